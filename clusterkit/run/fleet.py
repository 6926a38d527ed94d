"""Run a case on groups that cover the hosts, all at the same time, and find the hosts behind their failures."""

import itertools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from clusterkit.console import counted
from clusterkit.deploy.node import Node
from clusterkit.hosts.names import fold
from clusterkit.plans.model import Case
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.fanout import ConcurrencyLimit, together
from clusterkit.results import relative
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult
from clusterkit.results.triage import TriageRecord
from clusterkit.run import groups
from clusterkit.run.executor import blank_result
from clusterkit.run.repetition import Repetitions
from clusterkit.run.topology import Topology
from clusterkit.search import Group, Outcome, Search, Trial
from clusterkit.workloads import workload_of


class _CutShort(Exception):
    """A test of the search did not run, so it says nothing of its hosts."""


class FleetRun:
    def __init__(
        self,
        cluster: Cluster,
        repeat: Callable[[Case, Sequence[Node], Path], Repetitions],
        case: Case,
        topology: Topology,
        nodes: Sequence[Node],
        logs: Path,
        say: Callable[[str], None],
    ) -> None:
        """`case` is sized for its smallest group."""
        self._cluster, self._repeat, self._topology = cluster, repeat, topology
        self._case, self._logs, self._say = case, logs, say
        self._nodes = {node.name: node for node in nodes}
        self._usual_of_pairs: list[Metric] | None = None

    def run(self) -> list[CaseResult]:
        """Return each group's result. If that is cut short, return the failures and one result for what is owed."""
        results: list[CaseResult] = []
        done = 0
        while size := self._next_size(self._hosts(results), done):
            pools, done = self._topology.pools(self._hosts(results), size), size
            results += self._cover([pool for pool in pools if len(pool) >= size], size)
            results += [self._skipped(pool) for pool in pools if len(pool) < size == self._case.nodes]
            if unfinished := next((result for result in results if result.status == "not-run"), None):
                owed = replace(blank_result(self._case), summary=unfinished.summary)
                return [*(result for result in results if result.has_failed), owed]
        return results or [replace(blank_result(self._case), summary="its hosts were lost")]

    def _next_size(self, hosts: list[str], done: int) -> int:
        most = max(map(len, self._topology.pools(hosts, 1)), default=0)
        return next(
            (size for size in groups.sizes(self._case, most) if done < size <= most and size >= self._case.nodes), 0
        )

    def _skipped(self, hosts: list[str]) -> CaseResult:
        result = blank_result(self._case)
        result.status, result.excused, result.summary = "skip", self._case.allow_skip, self._topology.lack()
        result.hosts, result.group_of, result.name = hosts, self._case.name, f"{self._case.name}[{fold(hosts)}]"
        return result

    def _hosts(self, results: Sequence[CaseResult]) -> list[str]:
        """List those that are still worth testing: a bad host would only spoil a larger group."""
        left_out = {*self._cluster.dropped, *(host for result in results for host in result.blamed)}
        return [host for host in self._nodes if host not in left_out]

    def _cover(self, pools: list[list[str]], size: int) -> list[CaseResult]:
        whole = [groups.whole_groups(pool, size) for pool in pools]
        hosts = fold(itertools.chain(*pools))
        self._say(f"{counted(sum(map(len, whole)), 'group')} of {counted(size, 'host')} on {hosts}")
        runs = []
        for pool, own in zip(pools, whole, strict=True):
            runs += [self._repetitions(group, self._logs) for group in own]
            if self._case.duration and (last := groups.last_group(pool, size, own[-1])):
                runs.append(self._repetitions(last, self._logs))
                runs[-2].turns = runs[-1].turns = ConcurrencyLimit(1, patience=threading.TIMEOUT_MAX / 2)
        results = _all_at_once([each.run for each in runs])
        if not self._case.duration:
            proven = _hosts_of(results, passed=True)
            lasts = (groups.last_group(pool, size, [host for host in proven if host in pool]) for pool in pools)
            runs += [self._repetitions(last, self._logs) for last in lasts if last]
            results += _all_at_once([each.run for each in runs[len(results) :]])
        usual = relative.medians(results)
        self._usual_of_pairs = usual if size == 2 else self._usual_of_pairs
        for each, result in zip(runs, results, strict=True):
            each.conclude(result, usual)
            result.untested += filter(None, [self._topology.misfit(result.hosts)])
            result.group_of, result.name = self._case.name, f"{self._case.name}[{fold(result.hosts)}]"
        if all(result.status != "not-run" for result in results):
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
        failures = [result for result in failures if not result.bad_hosts]  # or their own hardware has told
        suspects = [host for host in _hosts_of(failures, passed=False) if host not in dropped]
        unfit = {*dropped, *_hosts_of(results, passed=False)}
        proven = [host for host in _hosts_of(results, passed=True) if host not in unfit]
        hosts = groups.hosts_to_search(suspects, proven)
        if len(hosts) > 2:
            self._say(f"testing {fold(suspects)} beside other hosts")
            try:
                found = Search(hosts, self._measure).run()
            except _CutShort:
                return
            for result in failures:
                _note_search(result, found)

    def _measure(self, number: int, trials: Sequence[Trial]) -> list[Outcome]:
        """Score each pass alike: the case's own thresholds say what is too slow."""
        logs = self._logs / f"search-{number}"
        parts = [self._parts(trial.hosts) for trial in trials]
        runs = {part: self._repetitions(part, logs) for each in parts for part in each}
        results: dict[Group, CaseResult] = {}
        for turn in itertools.zip_longest(*parts):
            now = list(filter(None, turn))
            results |= zip(now, _all_at_once([runs[part].once for part in now]), strict=True)
        small = [part for part in results if len(part) < 4]  # a larger ring may lose some to scale alone
        self._usual_of_pairs = self._usual_of_pairs or relative.medians([results[part] for part in small])
        for part in small:
            runs[part].conclude(results[part], self._usual_of_pairs)
        if not all(result.status == "pass" or result.has_failed for result in results.values()):
            raise _CutShort
        return [Outcome(1 if all(results[part].status == "pass" for part in each) else None) for each in parts]

    def _parts(self, group: Group) -> list[Group]:
        """Split a larger group into pairs, for a client and a server."""
        if not workload_of(self._case).is_client_and_server:
            return [group]
        return [*groups.whole_groups(group, 2), *filter(None, [groups.last_group(group, 2, [])])]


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
    apart = [fold(hosts) for hosts in found.bad_groups if not set(hosts).isdisjoint(result.hosts)]
    result.evidence += [f"bad group {hosts}: {found.reasons[hosts]}" for hosts in apart]
    if not (result.bad_hosts or links or apart):
        result.evidence.append("further tests, in other groups, singled out no host")
    elif result.host not in result.bad_hosts:  # the log may have named a victim
        result.host = result.bad_hosts[0] if len(result.bad_hosts) == 1 else None
