"""How far two sets of repeated figures differ, and how sure that is. Pure."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from clusterkit.results.metrics import Metric, table_metrics
from clusterkit.results.record import CaseResult, Difference, Run

# Student's t for a 95% interval, by degrees of freedom. Between two entries, the larger value holds.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 10: 2.23, 15: 2.13, 30: 2.04, 120: 1.98}


def measured(case: CaseResult) -> list[Sequence[Metric]]:
    """Return the metrics of each start that passed. Of a table's two rates, one is enough."""
    if not case.table:
        return [sample.metrics for sample in case.samples if sample.passed] or [case.metrics]
    left_out = "algbw" if case.peak_busbw else "busbw"
    return [[each for each in table_metrics(rows) if each.name != left_out] for rows in (case.table, *case.repeats)]


def figures(case: CaseResult) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for metric in (metric for metrics in measured(case) for metric in metrics):
        found.setdefault(metric.title, []).append(metric.value)
    return found


def change_of_mean(before: Sequence[float], after: Sequence[float]) -> tuple[float, float | None]:
    """Return the change of the mean as a share of the first, and half of its 95% interval, by Welch's test."""
    usual = abs(fmean(before))
    share = (fmean(after) - fmean(before)) / usual
    if min(len(before), len(after)) < 2:
        return share, None
    parts = [(variance(values) / len(values), len(values) - 1) for values in (before, after)]
    if not (total := sum(part for part, _ in parts)):
        return share, 0
    freedom = total**2 / sum(part**2 / count for part, count in parts)
    return share, _T[max(each for each in _T if each <= max(freedom, 1))] * math.sqrt(total) / usual


def differences(run: Run) -> list[Difference]:
    """Hold each ref's figures against those of the first ref that passed the same case."""
    found = []
    first: dict[str, CaseResult] = {}
    for case in (case for case in run.cases if case.variant_of and case.status == "pass"):
        title = f"{case.suite}/{case.variant_of}"
        base = first.setdefault(title, case)
        before, after = figures(base), figures(case)
        for metric in measured(case)[0] if base.refs != case.refs else ():
            if fmean(before.get(metric.title, [0])):
                share, uncertainty = change_of_mean(before[metric.title], after[metric.title])
                is_shown = uncertainty is not None and abs(share) > uncertainty
                is_better = (share > 0) == metric.higher_is_better
                difference = Difference(title, _refs(base), _refs(case), metric.title, share, uncertainty, "worse")
                difference.verdict = "no difference shown" if not is_shown else "better" if is_better else "worse"
                found.append(difference)
    return found


def _refs(case: CaseResult) -> str:
    return ",".join(f"{build}={ref}" for build, ref in case.refs.items())
