"""What `explain` shows. Kept apart from the other reports, since it should start at once."""

from collections.abc import Iterator

from clusterkit.console import counted, size_text
from clusterkit.results.explain import Explanation
from clusterkit.results.metrics import worst_by_name

_OWNERS = {"job": "the job or its set-up", "hardware": "the hardware", "either": "the hardware or the job"}


def explanation_lines(found: Explanation) -> Iterator[str]:
    blame = ("" if found.rank is None else f" in rank {found.rank}") + (f" on {found.host}" if found.host else "")
    verdict = f"{found.source}: {found.status.upper()}"
    if found.cause:
        yield f"{verdict}: {found.cause}{blame}: {found.summary}"
    else:
        yield f"{verdict}: {found.summary}" if found.status == "unknown" else verdict
    if found.rows:
        figures = [counted(found.rows, "row"), *([counted(found.ranks, "rank")] if found.ranks else [])]
        figures += [f"peak busbw {found.peak_busbw:g} GB/s" + (" (CPU)" if found.device == "cpu" else "")]
        figures += [f"average {found.avg_busbw:g}"] if found.avg_busbw is not None else []
        figures += ["validation was off"] if found.validated is False else []
        yield "  " + ", ".join(figures)
    else:
        yield from (f"  {metric}" for metric in worst_by_name(found.metrics).values())
    yield from (f"  note: {note}" for note in found.notes)
    if found.ceiling:
        share = f"; the peak is {found.ceiling.share:.0%} of it" if found.ceiling.share else ""
        yield f"  ceiling: {found.ceiling.arithmetic}{share}"
    if found.dips:
        yield f"  a dip at {', '.join(map(size_text, found.dips))}"
    for host, rises in found.counters.items():
        yield f"  counters on {host}: " + (
            ", ".join(f"{name} +{rise:g}" for name, rise in rises.items() if rise) or "still"
        )
    yield from (f"  | {line}" for line in found.evidence)
    if found.advice:
        yield f"  {found.advice}"
    if found.fault:
        yield f"  the fault lies with {_OWNERS[found.fault]}" + (f"; next: {found.next}" if found.next else "")
