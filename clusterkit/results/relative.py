"""`min_of_median`: hold each group, and each repetition, against the others. Pure."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from clusterkit.results.judge import Finding
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult, Sample


def sample_of(result: CaseResult, at: float = 0) -> Sample:
    return Sample(round(at, 1), result.status == "pass", result.cause, _compared(result), result.log)


def medians(results: Sequence[CaseResult]) -> list[Metric] | None:
    """Return the usual figures of the passes, or None if there are not two. Of two in the middle, the better counts."""
    samples = [sample for result in results for sample in samples_of(result) if sample.passed]
    if len(samples) < 2:
        return None
    alike: dict[str, list[Metric]] = {}
    for metric in (metric for sample in samples for metric in sample.metrics):
        alike.setdefault(metric.title, []).append(metric)
    return [sorted(metrics, key=lambda metric: metric.merit)[len(metrics) // 2] for metrics in alike.values()]


def hold_against(usual: Sequence[Metric] | None, share: float, result: CaseResult) -> None:
    """Fail the result if any of its repetitions falls short of this share of the usual figures."""
    if usual is None:
        result.notes += ["min_of_median had nothing to compare it with"] if result.status == "pass" else []
        return
    for sample in samples_of(result):
        if sample.passed and (finding := next(_shortfalls(usual, share, sample), None)):
            sample.passed, sample.cause = False, finding.cause
            if result.status == "pass":
                result.fail(finding)
                result.fast_enough, result.log = False, sample.log
    if result.status == "pass":
        result.fast_enough = True


def samples_of(result: CaseResult) -> list[Sample]:
    return result.samples or [sample_of(result)]


def _compared(result: CaseResult) -> list[Metric]:
    """Return the metrics that count. Of a table's, that is its best rate: one small size's time is mostly jitter."""
    left_out = ("latency", "algbw" if result.peak_busbw else "busbw") if result.table else ()
    return [metric for metric in result.metrics if metric.name not in left_out]


def _shortfalls(usual: Sequence[Metric], share: float, sample: Sample) -> Iterator[Finding]:
    if not usual:
        yield Finding("missed-expectation", "min_of_median needs a figure, and the case measures none; see `metrics`")
    values = {metric.title: metric.value for metric in sample.metrics}
    for median in usual:
        if (value := values.get(median.title)) is None:
            yield Finding("missed-expectation", f"it measured no {median.title}, as the others did")
        elif value < share * median.value if median.higher_is_better else value * share > median.value:
            summary = f"{replace(median, value=value)} is not {share:.0%} as good as the median, {median.value:.4g}"
            yield Finding("low-bandwidth", summary)
