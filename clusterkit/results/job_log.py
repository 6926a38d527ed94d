"""What a job's output tells of its ranks: where they are, how far each had come, and how they ended."""

import re
from dataclasses import dataclass, field

from clusterkit.results.origin import HOST, Origin
from clusterkit.secrets import mask

DEFAULT_GROUP = "0"
_LONGEST_LINE = 2000
# A line with none of these tells nothing here.
NEEDLES = (
    *("WorkNCCL(", "ast enqueued"),
    *("Root Cause", "Failures:", "host      :", "rank      :", "exitcode  :"),
    *("exits with return code", "died, exit code", "global_rank_mapping", "world_size", "world size", "ank 0 of"),
)
_NUMBER = r"(\d{1,9})"
_WORLD = re.compile(rf"\bworld[_ ]size[ =:.]+{_NUMBER}|ank 0 of {_NUMBER}")
_WORK = re.compile(rf"Rank {_NUMBER}\].*WorkNCCL\(SeqNum={_NUMBER}, OpType=(\w+)(?:, NumelIn={_NUMBER})?")
_ENQUEUED = re.compile(r"\[PG (?:ID \d+ PG GUID )?(\d+).*?[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,9})")
_FIELD = re.compile(rf"\b(host|rank|exitcode) +: ({HOST})")
_MAPPED = re.compile(rf"'({HOST})': \[([\d, ]+)\]")
_RETURNED = re.compile(r"(?:exits with return code =|died, exit code:) (-?\d{1,3})")


@dataclass(frozen=True)
class Call:
    """A collective that a rank waits in."""

    number: int
    name: str
    size: str  # only where all ranks must give the same


@dataclass
class Group:
    """A process group."""

    members: set[int] = field(default_factory=set)  # where they are known
    waiting: dict[int, Call] = field(default_factory=dict)
    reached: dict[int, int] = field(default_factory=dict)  # the number of each rank's last collective


@dataclass(frozen=True)
class Exit:
    """The first rank of a host to end, as its launcher saw it."""

    host: str | None
    rank: int | None
    status: int  # minus a signal's number
    line: str


class JobLog:
    def __init__(self) -> None:
        self.host_of: dict[int, str] = {}
        self.world = 0
        self.groups: dict[str, Group] = {}
        self.exits: list[Exit] = []
        self.has_subgroups = False  # then a timeout does not say in which group it was
        self._largest_communicator = 0
        self._summary: dict[str, str] = {}  # of the rank that torchrun is describing
        self._is_first_failure = False

    def group(self, name: str) -> Group:
        return self.groups.setdefault(name, Group())

    def read(self, line: str, origin: Origin) -> None:
        if len(line) > _LONGEST_LINE:
            line = mask(line)[:_LONGEST_LINE]  # in this order, or half a secret could stay
        if work := _WORK.search(line):
            self._wait(work, origin.rank)
        elif (enqueued := _ENQUEUED.search(line)) and origin.rank is not None:
            self.group(enqueued[1]).reached.setdefault(origin.rank, int(enqueued[2]))
        elif "Root Cause" in line or "Failures:" in line:
            self._is_first_failure = "Root Cause" in line
        elif found := _FIELD.search(line):
            self._describe(found[1], found[2], line)
        elif returned := _RETURNED.search(line):
            self.exits.append(Exit(origin.host, None, int(returned[1]), line))
        elif "global_rank_mapping" in line:
            self.host_of |= {int(n): host for host, ranks in _MAPPED.findall(line) for n in re.findall(_NUMBER, ranks)}
        elif world := _WORLD.search(line):
            self.world = max(self.world, int(world[1] or world[2]))

    def join(self, rank: int, size: int, host: str | None) -> None:
        """Take the largest communicator for the world: a smaller one numbers its ranks in its own way."""
        if size > self._largest_communicator:
            self.host_of = {} if self._largest_communicator else self.host_of
            self._largest_communicator, self.world = size, max(self.world, size)
        if size == self.world and host:
            self.host_of[rank] = host

    def _wait(self, work: re.Match[str], rank: int | None) -> None:
        in_group, number, name, size = int(work[1]), int(work[2]), work[3], work[4] or ""
        self.has_subgroups |= rank not in (None, in_group)
        call = Call(number, name, size if name in ("ALLREDUCE", "BROADCAST") else "")
        self.group(DEFAULT_GROUP).waiting.setdefault(in_group if rank is None else rank, call)

    def _describe(self, name: str, value: str, line: str) -> None:
        self._summary[name] = value
        host, rank = self._summary.get("host"), self._summary.get("rank", "")
        if name == "exitcode" and host and re.fullmatch(_NUMBER, rank) and re.fullmatch(r"-?\d{1,3}", value):
            self.host_of[int(rank)] = host
            self.exits += [Exit(host, int(rank), int(value), line)] if self._is_first_failure else []
