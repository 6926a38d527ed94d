"""What every workload provides. The defaults suit a program whose exit status is its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from clusterkit.job import DEFAULT_TIMEOUT, USUAL_PYTHON, HostPaths, Job
from clusterkit.plans.model import Case, Kind
from clusterkit.results.judge import Finding
from clusterkit.results.log import LogReader, Output
from clusterkit.results.metrics import Metric, picked_metrics, table_metrics

_DEBUG_FILE = "${dir.logs}/nccl.%h.%p.log"
_DEBUG_ENV = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,NET,GRAPH", "NCCL_DEBUG_FILE": _DEBUG_FILE}


def with_debug(case: Case) -> Case:
    return replace(case, env=case.env | (case.debug_env or _DEBUG_ENV))


@dataclass(frozen=True)
class Program:
    """How a host finds the program."""

    name: str
    folders: Sequence[str] = ()  # searched before the PATH
    install: str = ""  # shell that runs once $binary is found, and may replace it


@dataclass(frozen=True)
class Rank:
    number: int
    host: str
    status: int | None  # None if the launcher ended it


@dataclass(frozen=True)
class Reports:
    """What the ranks of one launch left."""

    outputs: Sequence[Output]
    status: int | None  # the launcher's
    ranks: Sequence[Rank]
    hostnames: Sequence[str]
    folder: Path  # holds a folder for each host, with the files from its ${dir.logs}
    log: Path  # all that the launcher printed

    @cached_property
    def text(self) -> str:
        return self.log.read_text("utf-8", "replace")


class Workload:
    kind: ClassVar[Kind]
    is_benchmark: ClassVar[bool] = False  # it measures the network, so it runs alone and its transport is checked
    uses_collectives: ClassVar[bool] = True  # so the libraries that it loads are recorded
    is_client_and_server: ClassVar[bool] = False  # on exactly two hosts, which try one rail after another

    def __init__(self, case: Case) -> None:
        self.case = case

    @property
    def gpus_per_rank(self) -> int:
        return 1

    def check(self) -> None:
        """Refuse a case whose settings do not suit its kind."""

    @property
    def _is_python_script(self) -> bool:
        """As torchrun takes one: it need not be executable."""
        return not self.case.uses_mpi and self.case.binary.endswith(".py")

    def program(self, paths: HostPaths) -> Program:
        if self._is_python_script:
            return Program(paths.fill(self.case.python or USUAL_PYTHON))
        return Program(paths.fill(self.case.binary), [*map(paths.fill, self.case.binary_dirs), *paths.programs])

    def job(self, paths: HostPaths) -> Job:
        case = self.case
        named = {*case.env, *case.unset}
        reporting = {name: value for name, value in self.report_env().items() if name not in named}
        if not named & {"NCCL_DEBUG", "NCCL_DEBUG_FILE"}:  # NCCL's set-up goes to files, off the timed path
            reporting |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": _DEBUG_FILE}
        return Job(
            argv=[self.program(paths).name, *map(paths.fill, self.arguments())],
            slots=case.ranks_by_node(),
            paths=paths,
            env={name: paths.fill(value) for name, value in case.env.items()},
            unset=case.unset,
            cwd=case.cwd and paths.fill(case.cwd),
            launcher=case.launcher or "mpi",
            python=paths.fill(case.python or USUAL_PYTHON),
            mpi_args=case.mpi_args,
            timeout=case.timeout or DEFAULT_TIMEOUT,
            is_benchmark=self.is_benchmark,
            report_env={name: paths.fill(value) for name, value in reporting.items()},
            report_args=[paths.fill(arg) for arg in self.report_args()],
        )

    def arguments(self) -> list[str]:
        return [self.case.binary, *self.case.args] if self._is_python_script else self.case.args

    def report_args(self) -> list[str]:
        return []

    def report_env(self) -> dict[str, str]:
        return {}

    def rank_script(self) -> str:
        """Return shell that each rank runs first, with $rank and $logs set."""
        return ""

    def collect_script(self) -> str:
        """Return shell that each host runs afterwards in ${dir.logs}, to bring in files from elsewhere."""
        return ""

    def is_own_report(self, name: str) -> bool:
        """Tell whether we asked for this file, which `expect`'s patterns are then not about."""
        return False

    def phase(self, reader: LogReader, unfinished_line: bytes) -> str:
        """Say how far the program has come, for a hang."""
        return "while running"

    def reported_failure(self, reports: Reports) -> Finding | None:
        """Find a failure that the program itself reported, which outranks its exit status."""
        return None

    def unexplained_exit(self, reports: Reports) -> Finding | None:
        """Explain an exit status for which the log shows no cause."""
        return None

    def lack_of_evidence(self, reports: Reports) -> Finding | None:
        """Say what is missing for a pass, though every rank exited 0."""
        return None

    def skipped_ranks(self, reports: Reports) -> list[int]:
        return []

    def metrics(self, reports: Reports) -> list[Metric]:
        """Return what was measured. Any program may print a table as nccl-tests does."""
        measured = [metric for metric in table_metrics(reports.outputs[0].rows) if metric.name not in self.case.metrics]
        if not self.case.metrics:
            return measured
        with reports.log.open(encoding="utf-8", errors="replace") as lines:
            return measured + picked_metrics(self.case.metrics, lines)

    def notes(self, reports: Reports) -> list[str]:
        return []

    def export_check(self) -> str:
        """Return a shell test of the output in "$log", for an export, which has no Python."""
        return ":"
