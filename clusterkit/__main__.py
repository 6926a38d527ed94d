"""The `ckit` command."""

from clusterkit import start_up
lazy from clusterkit.tasks.program import program  # importing Invoke takes half of a short command


def main() -> None:
    start_up.prepare()
    program.run()


if __name__ == "__main__":
    main()
