"""The search, with real collectives."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from clusterkit import console
from clusterkit.clock import clock
from clusterkit.console import counted
from clusterkit.errors import ClusterError, is_down
from clusterkit.hosts.labels import Labels, usual_racks, values_of
from clusterkit.hosts.names import fold
from clusterkit.remote.fanout import together
from clusterkit.results import record
from clusterkit.results.ceiling import NIC_EFFICIENCY
from clusterkit.results.counters import packet_loss, troubles
from clusterkit.results.judge import Finding
from clusterkit.results.record import UNTESTED_LINKS, CaseResult, Run
from clusterkit.results.triage import TriageRecord
from clusterkit.run.executor import CaseExecutor
from clusterkit.run.host_lists import write_host_lists
from clusterkit.run.scheduling import size_on
from clusterkit.search import Fabric, Outcome, Search, Trial
from clusterkit.secrets import mask
from clusterkit.triage import choice
from clusterkit.triage.earlier import earlier_pairs
from clusterkit.triage.options import TriageOptions

_LOAD_PATIENCE = 3  # times the usual limit, since a sound uplink may be built to carry less than its hosts
_SAVE_EVERY = 5  # seconds
_MOST_COUNTERS = 3  # in one trial's note


def racks_of(labels: Labels, by: str | None) -> dict[str, str]:
    return {} if by == "none" else values_of(labels, by) if by else usual_racks(labels)


class Triage:
    def __init__(self, executor: CaseExecutor, run: Run, folder: Path, options: TriageOptions) -> None:
        self._executor, self._run, self._folder, self._options = executor, run, folder, options
        template = executor.readiness.at_site(executor.plan.cases[0])
        nodes = executor.readiness.nodes(template.image)
        self._nodes = {node.name: node for node in nodes}
        self._choice = (
            choice.on_cpus(template, nodes, executor.readiness, options.line_gbps)
            if executor.plan.on_cpu
            else choice.on_gpus(template, nodes, options.line_gbps)
        )
        # As many ranks as on the fullest host of all, so that groups compare.
        self._case = size_on(replace(self._choice.case, all_nodes=False), nodes)
        self._results: list[CaseResult] = []  # one for each of the record's trials
        self._started = self._saved = clock.awake()
        self._is_watching = False

    def run(self) -> None:
        options, racks = self._options, racks_of(self._executor.cluster.labels, self._options.by)
        uplink = options.uplink_gbps and options.uplink_gbps / 8 * NIC_EFFICIENCY
        search = Search(
            list(self._nodes), self._measure, Fabric(racks, list(self._choice.rails), self._choice.line_busbw, uplink)
        )
        found = self._run.triage = search.record
        found.racks = racks
        try:
            if len(self._nodes) > 1:
                search.run(
                    all_pairs=options.all_pairs, goes_on=self._goes_on, earlier=partial(earlier_pairs, self._nodes)
                )
            else:
                found.doubts.append("fewer than two hosts can be tested")
        except BaseException:
            found.doubts.append("the search did not finish")
            raise
        finally:
            self._account_for_hosts(found)
            self._mark_results(found)
            self._run.finished = record.now()
            record.save(self._run, self._folder)
        self._write_lists(found, search)

    def _goes_on(self) -> bool:
        left = self._started + (self._options.duration or 0) - clock.awake()
        if left > 0 and not self._is_watching:
            console.say(f"testing neighbours again and again, for {left:.0f} s")
            self._is_watching = True
        return left > 0

    def _measure(self, number: int, trials: Sequence[Trial]) -> list[Outcome]:
        rails = f" on {' and '.join(dict.fromkeys(trials[0].rails))}" if trials[0].rails else ""
        what = f"round {number}: {counted(len(trials), 'group')}{rails}{' between racks' * trials[0].is_load}"
        if not self._is_watching:
            console.say(what)
        at = round(clock.awake() - self._started, 1)
        with console.progress(what):
            results = [call.result() for call in together(partial(self._test, number, trial) for trial in trials)]
        if self._executor.ended:  # these results say nothing of the hosts
            raise ClusterError(self._executor.ended)
        self._results += results
        self._run.cases += [] if self._is_watching else results
        if not self._is_watching or clock.awake() - self._saved > _SAVE_EVERY:
            record.save(self._run, self._folder)
            self._saved = clock.awake()
        return [_outcome(trial, result, at) for trial, result in zip(trials, results, strict=True)]

    def _test(self, number: int, trial: Trial) -> CaseResult:
        hosts, rails = trial.hosts, "-".join(dict.fromkeys(trial.rails))
        suite, name = (
            f"round {number}",
            (",".join(hosts) if len(hosts) < 4 else fold(hosts)) + (rails and f" on {rails}"),
        )
        if gone := [host for host in hosts if host in self._executor.cluster.dropped]:
            return CaseResult(suite=suite, name=name, hosts=list(hosts), summary=f"{fold(gone)} is gone")
        usual = (self._run.triage and self._run.triage.reference_busbw) or 0
        case = replace(
            self._case,
            suite=suite,
            name=name,
            nodes=len(hosts),
            ranks=self._case.ranks * len(hosts),
            args=self._choice.load_args(usual) if trial.is_load else self._case.args,
            timeout=self._options.timeout or self._case.timeout * (_LOAD_PATIENCE if trial.is_load else 1),
            env_by_host={host: self._choice.rails[rail] for host, rail in zip(hosts, trial.rails, strict=False)},
        )
        others = hosts[1] if len(hosts) == 2 else len(hosts) - 1
        folder = self._folder / "logs" / f"round-{number}" / f"{hosts[0]}+{others}{rails and f'.{rails}'}"
        return self._executor.execute(case, [self._nodes[host] for host in hosts], folder, self._folder)

    def _account_for_hosts(self, found: TriageRecord) -> None:
        """Place each dropped host.

        One that cannot be reached is bad. One that is busy, or lacks what the test needs, is untested.
        """
        for name, error in self._executor.cluster.dropped.items():
            found.reasons[name] = mask(str(error))
            found.bad_hosts = [host for host in found.bad_hosts if host != name]
            (found.bad_hosts if is_down(error) else found.untested_hosts).append(name)
        found.bad_hosts.sort(key=[host.name for host in self._executor.cluster.hosts].index)
        if found.untested_hosts and not found.next_step:
            found.next_step = (
                f"run it again when {fold(found.untested_hosts)} can be used; --wait waits for a busy host"
            )

    def _mark_results(self, found: TriageRecord) -> None:
        """Fail the cases that were slow. Of a long watch's, keep only the failures."""
        searched = len(self._run.cases)
        for group, result in zip(found.groups, self._results, strict=False):
            if result.status == "pass":
                result.fast_enough = group.good
                if group.lossy and not group.good:
                    result.fail(Finding("packet-loss", group.note))
                elif not group.good:
                    result.fail(Finding("low-bandwidth", "slower than the rest, or than the line allows"))
        self._run.cases += [result for result in self._results[searched:] if result.status != "pass"]

    def _write_lists(self, found: TriageRecord, search: Search) -> None:
        # Leaving out one end of a bad link is enough to avoid it.
        avoid = {*found.bad_hosts, *(second for _, second in found.bad_links)}.union(*found.bad_groups)
        unsure = {*found.suspects, *found.untested_hosts, *(self._nodes if found.slow_rails else ())}
        write_host_lists(self._folder, self._executor.cluster.hosts, avoid, unsure)
        if len(self._nodes) <= choice.MOST_HOSTS_IN_A_MESH:
            timed, hosts = search.timed_links(), [host for host in self._nodes if host not in found.bad_hosts]
            peers = {host: [peer for peer in hosts if peer != host and {host, peer} not in timed] for host in hosts}
            (self._folder / UNTESTED_LINKS).write_text("".join(f"{h}: {fold(p)}\n" for h, p in peers.items() if p))


def _outcome(trial: Trial, result: CaseResult, at: float) -> Outcome:
    """Take the rate from the time, since a slow link's is printed with too few digits."""
    rises = [text for _, text in sorted(troubles(result.counters), reverse=True)[:_MOST_COUNTERS]]
    if result.status != "pass":
        failure = f"{result.cause}: {result.summary}" if result.cause else result.summary
        return Outcome(None, "; ".join([failure, *rises]), at=at)
    row = result.table[-1]
    time_us = max(half.time_us for half in row.halves) if trial.is_load else row.time_us  # that with most company
    busbw = row.size / time_us / 1000 * 2 * (result.ranks - 1) / result.ranks
    loss = None if trial.is_load or result.transport != "tcp" else packet_loss(result.counters)  # a full uplink drops
    return Outcome(busbw, loss or "; ".join(rises), lossy=bool(loss), at=at)
