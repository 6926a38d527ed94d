"""A resolved plan: what every format is read into, and all that the stages see."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from clusterkit.scripts import script

MAX_CASES = 20_000
USUAL_GPUS = 8  # shown for "one rank a GPU" until the hosts have been seen
ON_GLOO = ("--backend", "gloo")  # the arguments that keep the PyTorch benchmark off the GPUs
RANK_SHELL_NAME = "rank"  # $0 of the shell that our own lines put before the program
HOST_IMAGE = "host"  # not pulled: an image made on each host around its own /usr

Kind = Literal["perf", "gtest", "pytest", "gpu-check", "perftest", "nvbandwidth", "dcgm", "command"]
LauncherName = Literal["mpi", "torchrun"]
GpuVendor = Literal["nvidia", "amd", "any"]
RecipeName = Literal[
    "generic", "nccl", "nccl-tests", "rccl", "rccl-tests", "mscclpp", "cpu-tests", "torch-tests", "gpu-check"
]
DEFAULT_BINARY = {  # for the kinds that need none
    "pytest": "pytest",
    "gpu-check": "gpu_check",
    "perftest": "ib_write_bw",
    "nvbandwidth": "nvbandwidth",
    "dcgm": "dcgmi",
}
VariableName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Label = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
Positive = Annotated[int, Meta(ge=1, le=1_000_000)]
PositiveFloat = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(gt=0, le=1)]
Size = Annotated[str, Meta(pattern=r"^\d+[KMGkmg]?$")]

# Paths and names that only a host can supply. They stay in a plan's values until a case starts.
PLACEHOLDER = re.compile(r"\$\{(build\.[\w-]+|dir\.\w+|site\.\w+)\}")


class Section(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Expect(Section):
    """What a case must show, beyond a correct result."""

    min_busbw: PositiveFloat | None = None
    min_busbw_at: dict[Size, PositiveFloat] = {}
    max_latency_us: PositiveFloat | None = None
    min: dict[Label, float] = {}  # by the metric's name
    max: dict[Label, float] = {}
    min_of_median: Share | None = None  # among the case's groups and repetitions
    retries_alone: Annotated[int, Meta(ge=0, le=10)] = 0  # for a group that falls short of `min_of_median`
    min_of_ceiling: Share | None = None
    counters: dict[Label, Literal["rises", "steady"]] = {}
    transport: Literal["rdma", "tcp"] | None = None
    pattern: str | None = None
    forbid: str | None = None


class MetricPattern(Section):
    """How to pick a figure out of a case's output."""

    pattern: str  # its one group is the number
    unit: str = ""
    higher_is_better: bool = True


class Container(Section):
    image: str | None = None
    engine: Literal["docker", "podman", "apptainer"] | None = None
    mounts: list[str] = []
    devices: list[str] = []
    privileged: bool = False
    options: list[str] = []
    relay: bool | None = None  # whether one host fetches the image for all; unless given, when that is quicker


class Build(Section):
    """One thing to compile. Its name is its recipe, unless it gives `recipe` or `script`."""

    recipe: RecipeName | None = None
    source: str | None = None
    ref: str | None = None
    default_ref: str | None = None  # for the recipe's own source only
    subdir: str | None = None
    flags: list[str] = []
    env: dict[VariableName, str] = {}
    needs: list[Label] = []
    script: str | None = None
    gpu: GpuVendor | None = None


class Upload(Section):
    source: str
    to: str


class Lifecycle(Section):
    """Local shell commands that start the machines before deploy, and stop them at teardown."""

    start: str | None = None
    stop: str | None = None
    env: dict[VariableName, str] = {}
    wait: Positive = 600


class SiteHints(Section):
    """How to find `${site.interface}` and `${site.hcas}` on the hosts."""

    interface: str | None = None  # used where every host has it
    hcas: str | None = None  # used where it selects the driver's devices
    hca_driver: str | None = None


class Slurm(Section):
    nodes: Positive | None = None
    account: str | None = None
    reservation: str | None = None
    qos: str | None = None
    time: str | None = None
    nodelist: str | None = None
    exclude: str | None = None
    gpus: Positive | None = None


class Kubernetes(Section):
    nodes: Positive | None = None
    gpus: Positive | None = None
    cpu: str | None = None
    memory: str | None = None
    queue: str | None = None
    rdma_resource: str | None = None
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, str]] = []
    wait: Positive = 600
    expire_hours: Positive = 12


class Case(Struct, kw_only=True):
    suite: str
    name: str
    binary: str
    args: list[str] = []
    kind: Kind = "command"
    nodes: int = 1
    ranks: int = 1
    all_nodes: bool = False  # then `nodes` is 1, and `ranks` is a node's, until `sized`
    rank_per_gpu: bool = False
    covers_hosts: bool = False  # it runs on groups of `nodes` hosts, which together are all
    doubles: bool = False  # and then on groups of twice the size, and so on up to all hosts
    within: str | None = None  # a label, of which a group's hosts have one value
    across: str | None = None  # or different ones
    timeout: int = 0
    duration: int = 0  # it is repeated for this many seconds
    usual_seconds: int = 0  # of one start, for the estimate
    env: dict[str, str] = {}
    env_by_host: dict[str, dict[str, str]] = {}  # triage's, which gives each host a NIC
    unset: list[str] = []
    reads_counters: bool = False  # those of ordinary interfaces too
    debug_env: dict[str, str] = {}
    mpi_args: list[str] = []
    expect: Expect | None = None
    metrics: dict[str, MetricPattern] = {}
    image: str | None = None
    binary_dirs: list[str] = []
    cwd: str | None = None
    launcher: LauncherName | None = None
    python: str | None = None
    requirements: str | None = None
    allow_skip: bool = False
    refs: dict[str, str] = {}  # by build, in place of the plan's
    variant_of: str | None = None  # the name that it shares with the cases that differ only in `refs`

    @property
    def title(self) -> str:
        return f"{self.suite}/{self.name}"

    @property
    def program(self) -> str:
        return PurePosixPath(self.binary).name

    @property
    def uses_mpi(self) -> bool:
        """Whether MPI starts it, if it has several ranks."""
        return self.launcher in (None, "mpi")

    @property
    def nodes_as_written(self) -> int | str:
        if self.covers_hosts:
            return "doubling" if self.doubles else {1: "each", 2: "pairs"}.get(self.nodes, f"groups of {self.nodes}")
        return "all" if self.all_nodes else self.nodes

    def at_ref(self, build: str, ref: str) -> Case:
        name, variant_of = f"{self.name}[{build}={ref}]", self.variant_of or self.name
        return replace(self, name=name, variant_of=variant_of, refs=self.refs | {build: ref})

    def ranks_by_node(self) -> list[int]:
        share, extra = divmod(self.ranks, self.nodes)
        return [share + (index < extra) for index in range(self.nodes)]


class Plan(Struct, kw_only=True):
    name: str
    cases: list[Case]
    file: str | None = None  # of a user's own plan, which tells it from another of the same name
    description: str = ""
    system: str | None = None
    system_is_assumed: bool = False  # the systems are named after GPU vendors, and the hosts have yet to choose
    doctor: bool = False  # whether a run begins with its checks
    gpu: GpuVendor | None = None
    container: Container | None = None
    builds: dict[str, Build] = {}
    uploads: list[Upload] = []
    packages: dict[str, str] = {}
    setup: list[str] = []
    lifecycle: Lifecycle | None = None
    init: str | None = None
    mpi: str | None = None
    interface: str | None = None
    site: SiteHints | None = None
    slurm: Slurm | None = None
    kubernetes: Kubernetes | None = None
    rehearsal: bool = False
    left_out: dict[str, str] = {}  # titles of the cases that a rehearsal cannot run, and why

    @property
    def images(self) -> list[str | None]:
        """Each place where cases run; None is the bare host."""
        return list(dict.fromkeys(case.image for case in self.cases))

    @property
    def setup_steps(self) -> list[str]:
        """The script that installs the packages, and then the plan's own."""
        arguments = [word for pair in self.packages.items() for word in pair]
        install = [script(Path(__file__).with_name("packages.sh"), arguments)] if self.packages else []
        return install + self.setup

    @property
    def on_cpu(self) -> bool:
        """Whether a benchmark on CPUs stands in for the GPU tests."""
        recipes = {build.recipe for build in self.builds.values()}
        benchmarks = [case for case in self.cases if collective_of(case.program)] if "torch-tests" in recipes else []
        return "cpu-tests" in recipes or (bool(benchmarks) and all(ON_GLOO[1] in case.args for case in benchmarks))


def collective_of(program: str) -> str | None:
    """Return the collective that one of nccl-tests' programs measures, by its name."""
    found = re.fullmatch(r"(\w+)_perf(?:_mpi)?", program)
    return found[1] if found else None


def default_kind(binary: str) -> Kind:
    return "perf" if collective_of(re.split(r"\W", binary)[-1]) else "command"
