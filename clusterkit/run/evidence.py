"""All that a case is judged by, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from clusterkit.errors import HostError, HostLost
from clusterkit.facts.probe import Facts
from clusterkit.plans.model import Case
from clusterkit.results.explain import read_log
from clusterkit.results.judge import Finding
from clusterkit.results.log import LogReader, Output
from clusterkit.run.libraries import Libraries
from clusterkit.workloads import Rank, Reports

LOG, HANG_REPORT, LAST_LINES = "output.log", "hang.txt", "failed-ranks.log"


@dataclass
class Observed:
    """What a launch saw happen."""

    reader: LogReader = field(default_factory=LogReader)
    status: int | None = None
    timed_out: bool = False
    interrupted: bool = False
    seconds: float = 0
    binary: str | None = None
    absent: dict[str, str] = field(default_factory=dict)  # hosts that lack the program
    errors: dict[str, HostError] = field(default_factory=dict)
    failed_daemons: dict[str, int] = field(default_factory=dict)
    ranks: list[Rank] = field(default_factory=list)
    counters: dict[str, dict[str, float]] = field(default_factory=dict)
    libraries: dict[str, Libraries] = field(default_factory=dict)
    clocks: dict[str, float] = field(default_factory=dict)
    stuck: Finding | None = None  # what an inspection of the ranks found
    phase: str = ""
    stalls: list[str] = field(default_factory=list)  # the phase of each
    matches: dict[str, str] = field(default_factory=dict)  # the first line that each of the plan's patterns matched
    last_lines: dict[str, list[str]] = field(default_factory=dict)  # of the ranks that failed, by host

    @property
    def lost(self) -> dict[str, HostLost]:
        return {name: error for name, error in self.errors.items() if isinstance(error, HostLost)}


@dataclass(frozen=True)
class CaseHost:
    name: str
    hostname: str
    address: str  # by which MPI knew it
    facts: Facts = field(default_factory=Facts)


@dataclass(frozen=True)
class Evidence:
    case: Case
    hosts: Sequence[CaseHost]
    observed: Observed
    folder: Path  # with the log, and a folder of collected files for each host

    @cached_property
    def host_logs(self) -> dict[Path, CaseHost]:
        files = {path: host for host in self.hosts for path in sorted((self.folder / host.name).rglob("*"))}
        return {path: host for path, host in files.items() if path.is_file() and path.suffix not in (".json", ".xml")}

    @cached_property
    def output(self) -> Output:
        """The launcher's output, with the signs that every other log holds."""
        first, *later = self.observed.reader.outputs
        for path, host in self.host_logs.items():
            later += read_log(path, host.hostname.partition(".")[0])
        for output in later:
            first.add_evidence(output)
        return first

    @cached_property
    def reports(self) -> Reports:
        observed, hostnames = self.observed, [host.hostname for host in self.hosts]
        outputs = [self.output, *observed.reader.outputs[1:]]
        return Reports(outputs, observed.status, observed.ranks, hostnames, self.folder, self.folder / LOG)

    @property
    def counters(self) -> dict[str, dict[str, float]]:
        printed = {self.host_named(name) or name: rises for name, rises in self.output.counters.items()}
        return {host: printed.get(host, {}) | rises for host, rises in self.observed.counters.items()}

    def host_named(self, name: str) -> str | None:
        """Find the hostfile's name for a host that a log knows by its hostname or address."""
        matches = [
            host.name
            for host in self.hosts
            if name in (host.name, host.address) or name.partition(".")[0] == host.hostname.partition(".")[0]
        ]
        return name if name in matches else matches[0] if len(matches) == 1 else None
