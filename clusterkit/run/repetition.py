"""Run a case on one group of hosts as often as is asked, and make one result of that."""

import itertools
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from msgspec.structs import replace

from clusterkit.clock import clock
from clusterkit.deploy.node import Node
from clusterkit.plans.model import Case, Expect
from clusterkit.remote.fanout import ConcurrencyLimit
from clusterkit.results import relative
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult, Sample
from clusterkit.run.executor import CaseExecutor
from clusterkit.run.options import RunOptions
from clusterkit.run.soak import HardwareWatch
from clusterkit.workloads import with_debug

_USUAL_REPEATS_OF_A_VARIANT = 6
_MOST_FAILURES_IN_A_ROW = 10  # a soak's later ones would tell no more


class Repetitions:
    def __init__(
        self,
        executor: CaseExecutor,
        options: RunOptions,
        run_folder: Path,
        case: Case,
        nodes: Sequence[Node],
        logs: Path,
    ) -> None:
        """`case` is sized. The logs go to the folder `logs`, and then to LOGS.2 and so on."""
        self._executor, self._options, self._run_folder = executor, options, run_folder
        self._case, self._nodes = replace(case, timeout=options.timeout or case.timeout), nodes
        self._folders = _unused_folders(logs)
        self.turns: ConcurrencyLimit | None = None  # shared with a group that has some of the same hosts

    def run(self) -> CaseResult:
        """Return the first result that is no pass, or else the first, with a sample of each."""
        return in_turns([self])[0]

    def steps(self) -> Generator[None, None, CaseResult]:
        """Do as `run` does, and pause before each further start."""
        watch = HardwareWatch(self._nodes) if self._case.duration else None
        started = clock.awake()
        result = last = self.once()
        samples, counters = [relative.sample_of(result)], [result.counters]
        while self._goes_on(last, samples, at := clock.awake() - started):
            yield
            last = self.once()
            if last.status == "pass" or last.has_failed:
                samples.append(relative.sample_of(last, at))
                counters.append(last.counters)
            if result.status == "pass" and last.status != "pass":
                result = last
            elif result.status == "pass" and not self._case.duration:  # a soak's tables would swell the record
                result.repeats.append(last.table)
        if len(samples) > 1:
            result.samples, result.counters = samples, _totals(counters)
        if watch and (result.status == "pass" or result.has_failed):
            watch.finish(result, self._executor.cluster.dropped)
        if self._options.rerun_failed and result.has_failed and self._is_intact():
            result = self._with_second_try(result)
        result.excused |= result.status == "skip" and self._options.allow_skips
        return result

    def once(self, *, debug: bool = False) -> CaseResult:
        case = with_debug(self._case) if debug or self._options.debug else self._case
        with self.turns.admit() if self.turns else nullcontext():
            return self._executor.execute(case, self._nodes, next(self._folders), self._run_folder)

    def conclude(self, result: CaseResult, usual: Sequence[Metric] | None) -> None:
        """Hold the result against the usual figures, and say how often it failed. No other group may be running."""
        expect = self._case.expect or Expect()
        share = expect.min_of_median
        if share and not (usual and expect.retries_alone and self._is_excused_by_retries(result, usual, share)):
            relative.hold_against(usual, share, result)
        if failures := [sample for sample in result.samples if not sample.passed]:
            when = f", first after {failures[0].at:.0f} s" if self._case.duration else ""
            result.summary = f"failed {len(failures)} of {len(result.samples)}{when}: {result.summary}"

    def _is_excused_by_retries(self, result: CaseResult, usual: Sequence[Metric], share: float) -> bool:
        """Tell whether its shortfalls are not to count, since other groups' load may have caused them."""
        assert self._case.expect
        if result.status != "pass" or not relative.falls_short(usual, share, result):
            return result.status != "pass"
        for _ in range(self._case.expect.retries_alone):
            again = self.once()
            if again.status == "not-run":
                result.status, result.summary = again.status, again.summary
                return True
            if again.status != "pass":
                return False
            if not relative.falls_short(usual, share, again):
                result.fast_enough = True
                result.notes.append("it fell short beside other groups, and not alone")
                return True
        return False

    def _goes_on(self, last: CaseResult, samples: Sequence[Sample], seconds: float) -> bool:
        if last.status != "pass" and not (last.has_failed and self._is_intact()):
            return False
        recent = samples[-_MOST_FAILURES_IN_A_ROW:]
        is_hopeless = len(recent) == _MOST_FAILURES_IN_A_ROW and not any(sample.passed for sample in recent)
        wanted = self._options.repeat or (_USUAL_REPEATS_OF_A_VARIANT if self._case.variant_of else 1)
        return len(samples) < wanted or (seconds < self._case.duration and not is_hopeless)

    def _is_intact(self) -> bool:
        executor = self._executor
        return not (executor.interrupt.is_set() or any(node.name in executor.cluster.dropped for node in self._nodes))

    def _with_second_try(self, result: CaseResult) -> CaseResult:
        again = self.once(debug=True)
        result.flaky = again.status == "pass"
        result.notes.append(f"{'flaky: passed' if result.flaky else again.status} on a second try ({again.log})")
        if result.cause == "unclassified" and again.cause not in (None, "unclassified"):
            told = ("cause", "host", "summary", "evidence", "advice")
            return replace(result, **{key: getattr(again, key) for key in told})
        return result


def in_turns(rivals: Sequence[Repetitions]) -> list[CaseResult]:
    """Run them in the order A B, B A, A B and so on, so that a drift in the hosts' speed falls on all alike."""
    going = [(place, each.steps()) for place, each in enumerate(rivals)]
    results: dict[int, CaseResult] = {}
    while going:
        for place, steps in going:
            try:
                next(steps)
            except StopIteration as end:
                results[place] = end.value
        going = [(place, steps) for place, steps in reversed(going) if place not in results]
    return [results[place] for place in range(len(rivals))]


def _unused_folders(first: Path) -> Iterator[Path]:
    later = (Path(f"{first}.{number}") for number in itertools.count(2))
    return (folder for folder in itertools.chain([first], later) if not folder.exists())


def _totals(counters: Sequence[dict[str, dict[str, float]]]) -> dict[str, dict[str, float]]:
    totals: dict[str, Counter[str]] = {}
    for by_host in counters:
        for host, rises in by_host.items():
            totals.setdefault(host, Counter()).update(rises)
    return {host: dict(rises) for host, rises in totals.items()}
