"""What was seen of a running job, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from clusterkit.errors import HostError
from clusterkit.facts.gpus import GpuUse
from clusterkit.hosts.names import fold
from clusterkit.inspection import stacks
from clusterkit.inspection.ranks import FoundJob
from clusterkit.inspection.stacks import Stack

_BUSY_SHARE = 0.1


@dataclass(eq=False)
class WatchedRank:
    """A rank's main thread, over the seconds that it was watched."""

    host: str
    pid: int
    number: int | None = None
    state: str = "S"  # as ps shows it; R if it changed
    inner_pid: int | None = None  # in its container
    kernel_calls: tuple[str, ...] = ()  # where it slept, at the start and at the end
    cpu_share: float = 0
    wakeups: int = 0
    bytes_written: int = 0
    is_python: bool = False
    samples: Counter[Stack] = field(default_factory=Counter)
    native: Stack = ()
    native_changed: bool = False
    py_spy: str | None = None  # its path, if it could read this rank

    @property
    def title(self) -> str:
        process = f"pid {self.pid}" if self.number is None else f"rank {self.number} (pid {self.pid})"
        return f"{process} on {self.host}"

    @property
    def python(self) -> Stack:
        return self.samples.most_common(1)[0][0] if self.samples else ()

    @property
    def call(self) -> str | None:
        return stacks.waiting_in(self.python, self.native)

    @property
    def is_unread(self) -> bool:
        """Whether nothing shows where it is. A Python rank's native stack alone seldom does."""
        return not (self.python or self.call or self.has_moved or (self.native and not self.is_python))

    @property
    def has_moved(self) -> bool:
        """Whether it got on. A step of a slow job can fall between two samples, but it wakes those that wait."""
        is_blocked = any("futex" in call for call in self.kernel_calls)  # one that polls wakes by itself
        was_woken = self.wakeups and is_blocked and stacks.waiting_in(self.python)
        return bool(len(self.samples) > 1 or self.native_changed or self.bytes_written or was_woken)

    @property
    def is_busy(self) -> bool:
        return self.has_moved or self.cpu_share > _BUSY_SHARE


@dataclass
class WatchedHost:
    bytes_a_second: float = 0
    gpus: Sequence[GpuUse] = ()
    kernel_events: Sequence[str] = ()


@dataclass
class Snapshot:
    job: FoundJob
    seconds: int
    ranks: list[WatchedRank] = field(default_factory=list)
    hosts: dict[str, WatchedHost] = field(default_factory=dict)  # those with no rank too
    errors: dict[str, HostError] = field(default_factory=dict)
    ras: Sequence[str] = ()  # its first report, and perhaps a later one
    unread: dict[str, list[str]] = field(default_factory=dict)  # the hosts, by what could not be read and why

    def could_not_read(self, host: str, what: str) -> None:
        self.unread.setdefault(what, []).append(host)


def numbers_text(numbers: list[int]) -> str:
    folded = fold(f"rank{number}" for number in numbers).removeprefix("rank").strip("[]")
    return f"rank{'s' if len(numbers) > 1 else ''} {folded}"


def ranks_text(ranks: Sequence[WatchedRank]) -> str:
    numbers = [rank.number for rank in ranks if rank.number is not None]
    who = numbers_text(numbers) if len(numbers) == len(ranks) else f"{len(ranks)} processes"
    return f"{who} on {fold(rank.host for rank in ranks)}"
