"""`min_of_median`: hold each group, and each repetition, against the others. Pure."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from clusterkit.results.judge import Finding
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult, Sample

_MOST_SHOWN = 8


def sample_of(result: CaseResult, at: float = 0) -> Sample:
    return Sample(round(at, 1), result.status == "pass", result.cause, _compared(result), result.log)


def medians(results: Sequence[CaseResult]) -> list[Metric] | None:
    """Return the usual figures of the passes, or None if there are not two. Of two in the middle, the better counts."""
    samples = [sample for result in results for sample in samples_of(result) if sample.passed]
    metrics = [metric for sample in samples for metric in sample.metrics]
    alike: dict[str, list[Metric]] = {}
    for metric in metrics:
        alike.setdefault(_kind(metric), []).append(metric)
    if len(samples) < 2 and all(len(each) < 2 for each in alike.values()):
        return None
    middle = {kind: sorted(each, key=lambda metric: metric.merit)[len(each) // 2] for kind, each in alike.items()}
    by_title = {metric.title: metric for metric in metrics}
    return [replace(metric, value=middle[_kind(metric)].value) for metric in by_title.values()]


def falls_short(usual: Sequence[Metric], share: float, result: CaseResult) -> bool:
    return bool(usual) and any(any(_shortfalls(usual, share, sample)) for sample in samples_of(result) if sample.passed)


def hold_against(usual: Sequence[Metric] | None, share: float, result: CaseResult) -> None:
    """Fail the result if any of its repetitions falls short of this share of the usual figures."""
    if usual is None or (result.table and not _compared(result)):
        why = "one rank communicates nothing" if result.table and result.ranks == 1 else "there is nothing like it"
        result.untested += [f"its speed against the median: {why}"] if result.status == "pass" else []
        return
    for sample in samples_of(result):
        if sample.passed and (findings := list(_shortfalls(usual, share, sample))):
            sample.passed, sample.cause = False, findings[0].cause
            if result.status == "pass":
                result.fail(findings[0])
                result.evidence = [finding.summary for finding in findings[1:_MOST_SHOWN]]
                result.fast_enough, result.log = False, sample.log
    if result.status == "pass":
        result.fast_enough = True


def samples_of(result: CaseResult) -> list[Sample]:
    return result.samples or [sample_of(result)]


def _kind(metric: Metric) -> str:
    return metric.name if metric.is_uniform else metric.title


def _compared(result: CaseResult) -> list[Metric]:
    """Return the metrics that count. Of a table's, that is its best rate: one small size's time is mostly jitter."""
    left_out = ("latency", "algbw", *([] if result.peak_busbw else ["busbw"])) if result.table else ()
    return [metric for metric in result.metrics if metric.name not in left_out]


def _shortfalls(usual: Sequence[Metric], share: float, sample: Sample) -> Iterator[Finding]:
    if not usual:
        yield Finding("missed-expectation", "min_of_median needs a figure, and the case measures none; see `metrics`")
    values = {metric.title: metric.value for metric in sample.metrics}
    for median in usual:
        if (value := values.get(median.title)) is None:
            yield Finding("missed-expectation", f"it measured no {median.title}, as the others did")
        elif value < median.limit(share) if median.higher_is_better else value > median.limit(share):
            summary = f"{replace(median, value=value)} is not {share:.0%} as good as the median, {median.value:.4g}"
            yield Finding("low-bandwidth", summary)
