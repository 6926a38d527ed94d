"""The `ckit` command."""

from clusterkit import start_up


def main() -> None:
    start_up.prepare()
    from clusterkit.tasks.program import program  # importing Invoke takes half of a short command

    program.run()


if __name__ == "__main__":
    main()
