"""What a search found: the part `triage` of a record. As there, only add fields, with defaults."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from clusterkit.hosts.names import fold

_MOST_SPANS = 8


class GroupResult(Struct):
    """One trial."""

    round: int
    hosts: list[str]
    busbw: float | None
    good: bool
    note: str = ""
    at: float = 0  # seconds after the search began
    rails: list[str] = []  # the one NIC that each host used
    is_load: bool = False  # one of many pairs that shared an uplink, and were judged by their sum
    lossy: bool = False


class Spells(Struct):
    """How often a host's pairs were bad, and when."""

    bad: int
    tests: int
    others_bad: int  # of the pairs without it
    others_tests: int
    bad_earlier: int  # those of `bad` that were in past runs
    spans: list[tuple[float, float]]  # in seconds after the search began

    def __str__(self) -> str:
        spans = [f"{first:.0f}" + (f"-{last:.0f}" if round(last) > round(first) else "") for first, last in self.spans]
        when = ", ".join(spans[:_MOST_SPANS]) + (" s and later" if spans[_MOST_SPANS:] else " s")
        earlier = f", and {self.bad_earlier} times in earlier runs" if self.bad_earlier else ""
        others = f"the other pairs were in {self.others_bad} of {self.others_tests}"
        return f"bad in {self.bad} of {self.tests} tests, where {others}: at {when}{earlier}"


class TriageRecord(Struct, kw_only=True):
    verdict: Literal["healthy", "faulty", "inconclusive"] | None = None  # the first release stored none
    bad_hosts: list[str] = []
    bad_links: list[tuple[str, str]] = []
    bad_groups: list[list[str]] = []  # each is sound inside, and slow to the rest
    rounds: int = 0
    suspects: list[str] = []
    untested_hosts: list[str] = []
    untested_links: int = 0
    bad_rails: dict[str, list[str]] = {}  # of a bad host, or of a bad link as FIRST-SECOND
    slow_rails: list[str] = []  # across the hosts: a rail, or the path "ONE to OTHER"
    spells: dict[str, Spells] = {}
    fleet_problem: str | None = None
    doubts: list[str] = []  # what no finding explains
    next_step: str = ""
    notes: list[str] = []
    reference_busbw: float | None = None
    reasons: dict[str, str] = {}  # by host, or by a bad group's folded hosts
    racks: dict[str, str] = {}  # each host's
    groups: list[GroupResult] = []

    def __post_init__(self) -> None:
        if self.verdict is None:
            self.decide()

    def decide(self) -> None:
        self.verdict = "faulty" if any(self.faults()) else "inconclusive" if any(self.open_questions()) else "healthy"

    def add_group(self, hosts: list[str], reason: str) -> None:
        self.bad_groups.append(hosts)
        self.reasons[fold(hosts)] = reason

    @property
    def plain_pairs(self) -> list[GroupResult]:
        return [each for each in self.groups if len(each.hosts) == 2 and not (each.rails or each.is_load)]

    def faults(self) -> Iterator[tuple[str, str]]:
        """Yield each finding's subject, and why it is one."""

        def nics(name: str) -> str:
            return f" (rail {', '.join(self.bad_rails[name])})" if name in self.bad_rails else ""

        for hosts in map(fold, self.bad_groups):
            yield f"bad group {hosts}", self.reasons.get(hosts, "")
        for rail in self.slow_rails:
            yield f"bad rail {rail}", "it is slow or cut between most hosts"
        for host in self.bad_hosts:
            yield f"bad host {host}{nics(host)}", self.reasons.get(host, "")
        for first, second in self.bad_links:
            yield f"bad link {first} - {second}{nics(f'{first}-{second}')}", "both are good beside other hosts"
        if self.fleet_problem:
            yield "the fleet", self.fleet_problem

    def open_questions(self) -> Iterator[tuple[str, str]]:
        yield from (("unexplained", doubt) for doubt in self.doubts)
        yield from ((f"{host} was not tested", self.reasons.get(host, "")) for host in self.untested_hosts)
