"""Run a case on groups that cover the hosts, all at the same time, and find the hosts behind their failures."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from clusterkit.console import counted
from clusterkit.deploy.node import Node
from clusterkit.hosts.names import fold
from clusterkit.plans.model import Case
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.fanout import together
from clusterkit.results import relative
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult, TriageRecord
from clusterkit.run import groups
from clusterkit.run.executor import blank_result
from clusterkit.run.repetition import Repetitions, note_failure_rate
from clusterkit.run.search import Group, Search


class _CutShort(Exception):
    """A test of the search did not run, so it says nothing of its hosts."""


class FleetRun:
    def __init__(
        self,
        cluster: Cluster,
        repeat: Callable[[Case, Sequence[Node], Path], Repetitions],
        case: Case,
        nodes: Sequence[Node],
        logs: Path,
        say: Callable[[str], None],
    ) -> None:
        """`case` is sized for its smallest group."""
        self._cluster, self._repeat = cluster, repeat
        self._case, self._logs, self._say = case, logs, say
        self._nodes = {node.name: node for node in nodes}
        self._share = case.expect and case.expect.min_of_median
        self._usual_of_pairs: list[Metric] | None = None

    def run(self) -> list[CaseResult]:
        """Return each group's result. If that is cut short, return the failures and one result for what is owed."""
        results: list[CaseResult] = []
        done = 0
        while size := next((size for size in groups.sizes(self._case, len(self._hosts(results))) if size > done), 0):
            hosts, done = self._hosts(results), size
            if len(hosts) < max(size, self._case.nodes):
                break
            results += self._cover(hosts, size)
            if unfinished := next((result for result in results if result.status == "not-run"), None):
                owed = replace(blank_result(self._case), summary=unfinished.summary)
                return [*(result for result in results if result.has_failed), owed]
        return results or [replace(blank_result(self._case), summary="its hosts were lost")]

    def _hosts(self, results: Sequence[CaseResult]) -> list[str]:
        """List those that are still worth testing: a bad host would only spoil a larger group."""
        left_out = {*self._cluster.dropped, *(host for result in results for host in result.blamed)}
        return [host for host in self._nodes if host not in left_out]

    def _cover(self, hosts: list[str], size: int) -> list[CaseResult]:
        whole = groups.whole_groups(hosts, size)
        self._say(f"{counted(len(whole), 'group')} of {counted(size, 'host')} on {fold(hosts)}")
        results = _all_at_once([self._repetitions(group, self._logs).run for group in whole])
        if last := groups.last_group(hosts, size, _hosts_of(results, passed=True)):
            results.append(self._repetitions(last, self._logs).run())
        if self._share:
            usual = relative.medians(results)
            self._usual_of_pairs = usual if size == 2 else self._usual_of_pairs
            for result in results:
                relative.hold_against(usual, self._share, result)
        for result in results:
            result.group_of, result.name = self._case.name, f"{self._case.name}[{fold(result.hosts)}]"
            note_failure_rate(result, self._case)
        self._blame(results, size)
        return results

    def _repetitions(self, group: Group, logs: Path) -> Repetitions:
        each = self._case.ranks // self._case.nodes
        case = replace(self._case, nodes=len(group), ranks=each * len(group))
        folder = logs / (f"{group[0]}+{len(group) - 1}" if group[1:] else group[0])
        return self._repeat(case, [self._nodes[host] for host in group], folder)

    def _blame(self, results: Sequence[CaseResult], size: int) -> None:
        failures = [result for result in results if result.has_failed]
        if size == 1:
            for result in failures if _hosts_of(results, passed=True) else []:
                result.host = result.hosts[0]
            return
        if len(failures) == len(results) > 2:  # what fails everywhere is more likely the plan
            return
        dropped = self._cluster.dropped
        suspects = [host for host in _hosts_of(results, passed=False) if host not in dropped]
        proven = [host for host in _hosts_of(results, passed=True) if host not in suspects and host not in dropped]
        hosts = groups.hosts_to_search(suspects, proven)
        if len(hosts) > 2:
            self._say(f"testing {fold(suspects)} beside other hosts")
            try:
                found = Search(hosts, self._measure).run()
            except _CutShort:
                return
            for result in failures:
                _note_search(result, found)

    def _measure(self, number: int, tested: Sequence[Group]) -> list[float | None]:
        """Score each pass alike: the case's own thresholds say what is too slow."""
        logs = self._logs / f"search-{number}"
        results = _all_at_once([self._repetitions(group, logs).once for group in tested])
        if not all(result.status == "pass" or result.has_failed for result in results):
            raise _CutShort
        small = [result for result in results if len(result.hosts) < 4]  # a larger ring may lose some to scale alone
        if self._share:
            self._usual_of_pairs = self._usual_of_pairs or relative.medians(small)
            for result in small:
                relative.hold_against(self._usual_of_pairs, self._share, result)
        return [1.0 if result.status == "pass" else None for result in results]


def _all_at_once(calls: Sequence[Callable[[], CaseResult]]) -> list[CaseResult]:
    return [call.result() for call in together(calls)]


def _hosts_of(results: Sequence[CaseResult], *, passed: bool) -> list[str]:
    chosen = (result for result in results if (result.status == "pass" if passed else result.has_failed))
    return list(dict.fromkeys(host for result in chosen for host in result.hosts))


def _note_search(result: CaseResult, found: TriageRecord) -> None:
    result.bad_hosts = [host for host in found.bad_hosts if host in result.hosts]
    links = [link for link in found.bad_links if set(link) <= set(result.hosts)]
    result.evidence += [f"{host}: {found.reasons[host]}" for host in result.bad_hosts]
    result.evidence += [f"bad link {first} - {second}: both are good beside other hosts" for first, second in links]
    if not (result.bad_hosts or links):
        result.evidence.append("further tests, in other groups, singled out no host")
    elif len(result.bad_hosts) == 1 and not result.host:
        result.host = result.bad_hosts[0]
