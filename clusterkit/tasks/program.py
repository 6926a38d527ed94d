"""`ckit`: the same tasks as `invoke` has in a checkout."""

import sys
from pathlib import Path

from invoke.exceptions import Exit
from invoke.program import Program

from clusterkit import __version__, console
from clusterkit.tasks import namespace
from clusterkit.tasks.chain import ChainExecutor
from clusterkit.tasks.command_line import with_leading_options_moved


class Ckit(Program):
    def normalize_argv(self, argv: list[str] | None) -> None:
        sys.argv[1:] = with_leading_options_moved(sys.argv[1:])
        super().normalize_argv(argv)

    def parse_collection(self) -> None:
        """Read ./invoke.yaml too, which Invoke does only beside a tasks.py. An invoke.py is never run."""
        super().parse_collection()
        for path in filter(Path.is_file, map(Path, ("invoke.yaml", "invoke.yml", "invoke.json"))):
            try:
                self.config.set_project_location(Path.cwd())
                self.config.load_project()
            except Exception as error:  # that of whichever parser Invoke has chosen
                line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else getattr(error, "lineno", 1)
                raise Exit(f"error: {path}:{line}: this is no valid mapping of Invoke's settings", 1) from None
            self.config.tasks.executor_class = None  # another project's would not know our chains
            return

    def parse_cleanup(self) -> None:
        """Print help and lists."""
        try:
            try:
                super().parse_cleanup()
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            console.drop_output()
            raise SystemExit(1) from None


program = Ckit(
    name="clusterkit",
    binary="ckit",
    binary_names=["ckit"],
    version=__version__,
    namespace=namespace,
    executor_class=ChainExecutor,
)
