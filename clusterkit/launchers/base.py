"""What every launcher provides. Launchers only make text, so they are tested with no cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import ClassVar

from clusterkit.facts.mpi import Mpi
from clusterkit.job import Job
from clusterkit.plans.mpi_options import MpiOption, is_ours, parse_options
from clusterkit.results.judge import Finding

# mpirun would take Slurm's variables as its host list.
_WITHOUT_SLURM = """[ -z "$SLURM_JOB_ID$SLURM_JOBID" ] || unset $(env | grep -o '^SLURM_[A-Za-z0-9_]*')\n"""


@dataclass(frozen=True)
class Placement:
    """The hosts of one job, as a launcher sees them. The first is the head."""

    hosts: Sequence[str]
    addresses: Sequence[str] = ()  # on the network that MPI uses
    mpi: Mpi | None = None  # the head's
    interface: str | None = None  # a name, or a subnet where the names differ
    interface_by_host: Sequence[str] = ()
    other_interfaces: str = ""
    aliased: Sequence[str] = ()  # the hosts whose interface has several addresses
    oversubscribed: bool = False  # more ranks than cores
    settings: Mapping[str, str] = field(default_factory=dict)  # the MCA parameters that the image or site has set

    @property
    def interface_names(self) -> list[str]:
        return sorted(set(self.interface_by_host))


@dataclass(frozen=True)
class Daemon:
    """A process that the launcher wants on a host, and that we start through our own connection."""

    host: str
    script: str


@dataclass(frozen=True)
class SlurmStep:
    """How srun starts an MPI's ranks."""

    plugin: str  # for --mpi
    env: Mapping[str, str]
    binding: str = "none"  # as mpirun's --bind-to


class Launcher(ABC):
    rank_variable: ClassVar[str] = ""  # which holds each rank's number
    interface_variable: ClassVar[str | None] = None  # by which one rank can be given its own interface
    starts_on_controller: ClassVar[bool] = False
    runs_on_every_host: ClassVar[bool] = False  # then each daemon prints its own ranks' output, and ends with them
    chatter: ClassVar[bytes | None] = None  # a pattern for the lines that only come of how we start it

    def __init__(self, job: Job, placement: Placement) -> None:
        self.job, self.placement = job, placement

    @abstractmethod
    def command(self) -> list[str]:
        """Return the job as words that need no clusterkit."""

    @abstractmethod
    def start_script(self, rank: Sequence[str]) -> str:
        """Return the shell that starts `rank` as each rank."""

    def preamble(self) -> str:
        """Return the shell that comes before the launcher and each daemon."""
        return _WITHOUT_SLURM

    def rank_script(self, node_exports: str) -> str:
        """Return the shell that each rank runs first."""
        return ""

    def command_for(self, program: str | None) -> list[str]:
        """Return the command, with the path at which the head found the program."""
        same = copy(self)
        same.job = self.job.with_program(program) if program else self.job
        return same.command()

    def output_files(self) -> str | None:
        """Return a shell pattern for the files, in folders named rank.N, where it copies what each rank prints."""
        return None

    def rank_label(self) -> bytes | None:
        """Or else return the pattern of what it puts before each rank's lines. Its one group is the rank."""
        return None

    def daemon_marker(self) -> bytes | None:
        """Return how the launcher's output begins a request for a daemon."""
        return None

    def daemon(self, request: str) -> Daemon | None:
        """Read the rest of such a line."""
        return None

    def explain(self, finding: Finding, *, ranks_started: bool) -> Finding:
        """Add to a failure what only the launcher knows."""
        return finding

    def notes(self) -> list[str]:
        return []


class MpiLauncher(Launcher):
    title: ClassVar[str]

    @staticmethod
    @abstractmethod
    def recognises(mpi: Mpi) -> bool: ...

    @abstractmethod
    def slurm_step(self, run_on_head: Callable[[str], str]) -> SlurmStep | None:
        """Say how srun would start the same job, or None if it cannot."""

    @property
    def mpirun(self) -> list[str]:
        """The words that start the hosts' mpirun from any shell."""
        mpi = self.placement.mpi
        if not mpi or mpi.prefix == "/usr":
            return ["mpirun"]
        variables = [f"{name}={value}" for name, value in mpi.variables.items()]
        return [*(["env", *variables] if variables else []), f"{mpi.prefix}/bin/mpirun"]

    def plan_options(self) -> list[MpiOption]:
        """Return the plan's options, less those that say where ranks go."""
        return [option for option in parse_options(self.job.mpi_args) if not is_ours(option)]

    def slots(self, hosts: Sequence[str]) -> str:
        return ",".join(f"{host}:{ranks}" for host, ranks in zip(hosts, self.job.slots, strict=True))
