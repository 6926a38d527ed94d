"""What every GPU vendor's module provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from clusterkit.facts.check import Check
from clusterkit.facts.probe import Facts, Probes
from clusterkit.plans.model import GpuVendor, RecipeName


@dataclass(frozen=True)
class Gpu:
    vendor: GpuVendor
    model: str
    target: str  # such as "90" or "gfx942"


@dataclass(frozen=True)
class GpuUse:
    """In per cent of the last moment."""

    busy: int
    memory_busy: int


@dataclass(frozen=True)
class Toolkit:
    """A vendor's compiler and runtime on one node."""

    home: str
    version: str = ""
    targets: tuple[str, ...] = ()  # those that the compiler says it supports
    variables: dict[str, str] = field(default_factory=dict)  # what it needs in its environment, beside its home


class Vendor(ABC):
    name: ClassVar[GpuVendor]
    title: ClassVar[str]
    device: ClassVar[str]  # the file that shows that its driver is loaded
    home_variable: ClassVar[str]
    usual_home: ClassVar[str]
    runtime_folder: ClassVar[str]  # under the toolkit's home
    missing_toolkit: ClassVar[str]  # the message for a node that has none
    library: ClassVar[RecipeName]
    tests: ClassVar[RecipeName]
    target_pattern: ClassVar[str]
    probes: ClassVar[Probes]  # for `gpus`, `driver` and `trouble`
    link_probes: ClassVar[Probes] = {}
    user_probes: ClassVar[Probes]
    use_probes: ClassVar[Probes]
    state_probes: ClassVar[Probes]  # whose output is kept after a failed case
    toolkit_probes: ClassVar[Probes]
    driver_limit_probes: ClassVar[Probes] = {}
    check_probes: ClassVar[Probes]
    counter_probes: ClassVar[Probes]

    @abstractmethod
    def gpus(self, facts: Facts) -> list[Gpu]: ...

    @abstractmethod
    def find_library_script(self) -> str:
        """Return a script that prints the home of a library that is installed, or nothing."""

    @abstractmethod
    def use(self, facts: Facts) -> list[GpuUse]: ...

    @abstractmethod
    def driver(self, facts: Facts) -> str: ...

    @abstractmethod
    def trouble(self, facts: Facts) -> str | None:
        """Say why the vendor's tool is installed and gave no answer."""

    @abstractmethod
    def processes(self, facts: Facts) -> list[str]:
        """List the processes that have work on the GPUs."""

    @abstractmethod
    def used_mebibytes(self, facts: Facts) -> list[int]: ...

    @abstractmethod
    def firmware(self, facts: Facts) -> set[str]: ...

    @abstractmethod
    def serial_numbers(self, facts: Facts) -> list[str]:
        """Return each GPU's, from the check probes."""

    @abstractmethod
    def counters(self, facts: Facts) -> dict[str, float]:
        """Return the errors and the throttling so far. One with "uncorrected" in its name must never rise."""

    @abstractmethod
    def checks(self, facts: Facts, *, has_rdma: bool) -> Iterator[Check]: ...

    @abstractmethod
    def toolkit(self, facts: Facts) -> Toolkit | None: ...

    @abstractmethod
    def toolkit_problem(self, targets: Sequence[str], toolkit: Toolkit, drivers: Sequence[Facts]) -> str | None:
        """Say why this toolkit cannot build for these targets, or for the drivers of these nodes."""

    @abstractmethod
    def target_variables(self, targets: Sequence[str]) -> dict[str, str]: ...

    @abstractmethod
    def list_targets_script(self) -> str:
        """Define the shell function `list_targets FILE`. It fails for a file that hides its targets."""

    def label(self, target: str) -> str:
        return target

    def target_in_file(self, target: str) -> str:
        """Return the target as `list_targets` prints it."""
        return target

    def links_per_gpu(self, facts: Facts) -> list[int]:
        """Count each GPU's active links to the others, where those can be read."""
        return []

    def link_domain(self, facts: Facts) -> str | None:
        """Name the domain in which the GPUs' own links join this host to others, as in a GB200 rack."""
        return None


def granted(found: list[Gpu], facts: Facts, variable: str) -> list[Gpu]:
    """Keep as many GPUs as the variable lists. The vendor's tool shows more, if Slurm granted only some."""
    visible = facts["visible"].pairs.get(variable)
    return found[: len(visible.split(","))] if visible else found
