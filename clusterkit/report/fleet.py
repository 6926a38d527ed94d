"""What the page shows of cases that cover the hosts, or that last: a grid of hosts against checks, and charts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from clusterkit.hosts.names import fold
from clusterkit.report import chart
from clusterkit.report.chart import Chart, Series
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult, Run
from clusterkit.results.relative import medians, samples_of

_OUTLIER = 0.9  # of the median
_MOST_ROWS = 32  # beyond that, the hosts with nothing to remark share one row
_MOST_LINES, _MOST_POINTS = 6, 300


@dataclass(frozen=True)
class Cell:
    style: str  # pass, outlier, bad, failed, skip, or nothing if the host was left out
    share: float | None = None  # its worst figure, against the median

    @property
    def text(self) -> str:
        word = {"bad": "bad", "failed": "failed", "skip": "skipped", "": "not run"}.get(self.style, "")
        return " ".join(filter(None, [word, "" if self.share is None else f"{self.share:.0%}"])) or "pass"


def grid(run: Run) -> tuple[list[str], list[tuple[str, list[Cell]]]]:
    """Return the checks' names, and each host with its cell for each."""
    checks = _checks(run)
    columns = [_column(groups) for groups in checks]
    rows = [(host, [column.get(host, Cell("")) for column in columns]) for host in run.hosts]
    plain = [(host, cells) for host, cells in rows if all(cell.style in ("pass", "skip") for cell in cells)]
    if len(rows) > _MOST_ROWS and plain:
        hosts = {host for host, _ in plain}
        worst = [min(cells, key=_order) for cells in zip(*(cells for _, cells in plain), strict=True)]
        rows = [*(row for row in rows if row[0] not in hosts), (f"the worst of {fold(hosts)}", worst)]
    return [f"{groups[0].group_of} x {len(groups[0].hosts)}" for groups in checks], rows


def charts(run: Run) -> Iterator[Chart]:
    """Draw each case's first figure against the size of its groups, and against time."""
    planned = {f"{case['suite']}/{case['name']}": case for case in run.resolved_plan.get("cases", [])}
    by_case: dict[str, list[list[CaseResult]]] = {}
    for groups in [*_checks(run), *([case] for case in run.cases if case.samples and not case.group_of)]:
        by_case.setdefault(groups[0].planned_title, []).append(groups)
    for title, by_size in by_case.items():
        settings = planned.get(title, {})
        share = (settings.get("expect") or {}).get("min_of_median")
        measured = [(groups, usual) for groups in by_size if (usual := _first_figure(groups))]
        if len(measured) > 1:
            yield _by_size(title, measured, share)
        if settings.get("duration"):
            yield from (_over_time(title, groups, usual, share) for groups, usual in measured)


def _checks(run: Run) -> list[list[CaseResult]]:
    """Return the groups of each case and size."""
    groups = (case for case in run.cases if case.group_of)
    return [list(alike) for _, alike in groupby(groups, lambda case: (case.planned_title, len(case.hosts)))]


def _column(groups: Sequence[CaseResult]) -> dict[str, Cell]:
    usual = {metric.title: metric for metric in medians(groups) or []}
    cells: dict[str, Cell] = {}
    for group in groups:
        share = _share_of_group(group, usual)
        style = "failed" if group.has_failed else "skip" if group.status != "pass" else "pass"
        style = "outlier" if style == "pass" and share and share < _OUTLIER else style
        for host in group.hosts:
            cell = Cell("bad" if host in group.blamed else style, share)
            cells[host] = min(cell, cells.get(host, cell), key=_order)  # a host may fill up a second group
    return cells


def _share_of_group(group: CaseResult, usual: dict[str, Metric]) -> float | None:
    """Return that of its middle repetition if it passed, and of its worst if it was too slow."""
    by_sample = (
        min(filter(None, (_share(metric, usual.get(metric.title)) for metric in sample.metrics)), default=None)
        for sample in samples_of(group)
    )
    shares = list(filter(None, by_sample))
    if not shares or (group.has_failed and group.fast_enough is not False):
        return None
    return min(shares) if group.has_failed else median(shares)


def _share(metric: Metric, usual: Metric | None) -> float | None:
    if not usual or metric.value <= 0 or usual.value <= 0:
        return None
    return metric.value / usual.value if metric.higher_is_better else usual.value / metric.value


def _order(cell: Cell) -> tuple[int, float]:
    """Put the worst first."""
    return ["bad", "failed", "skip", "outlier", "pass"].index(cell.style), cell.share or 1


def _first_figure(groups: Sequence[CaseResult]) -> Metric | None:
    own = (metric for group in groups for sample in samples_of(group) for metric in sample.metrics)
    return next(iter(medians(groups) or own), None)


def _points(group: CaseResult, figure: Metric) -> list[tuple[float, float]]:
    """Return its value at each time; 0 where a failure left none."""
    return [
        (sample.at, next((metric.value for metric in sample.metrics if metric.title == figure.title), 0))
        for sample in samples_of(group)
    ]


def _threshold(usual: Metric, share: float) -> float:
    return usual.value * share if usual.higher_is_better else usual.value / share


def _by_size(title: str, measured: Sequence[tuple[Sequence[CaseResult], Metric]], share: float | None) -> Chart:
    middle, worst, thresholds = [], [], []
    for groups, usual in measured:
        size = len(groups[0].hosts)
        values = [value for group in groups for _, value in _points(group, usual) if value] or [0]
        middle.append((size, usual.value))
        worst.append((size, (min if usual.higher_is_better else max)(values)))
        thresholds += [(size, _threshold(usual, share))] if share and len(values) > 1 else []
    series = [Series("median", 0, middle), Series("worst group", 1, worst)]
    series += [Series("threshold", 7, thresholds, dashed=True)] if thresholds else []
    return chart.chart(f"{title}: {_named(measured[0][1])}, by hosts in a group", series, chart.counts)


def _over_time(title: str, groups: Sequence[CaseResult], usual: Metric, share: float | None) -> Chart:
    worse = min if usual.higher_is_better else max

    def merit(group: CaseResult) -> tuple[bool, float]:
        worst = worse(value for _, value in _points(group, usual))
        return not group.has_failed, worst if usual.higher_is_better else -worst

    def thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
        step = len(points) // _MOST_POINTS + 1
        return [worse(points[at : at + step], key=lambda point: point[1]) for at in range(0, len(points), step)]

    shown = sorted(groups, key=merit)[:_MOST_LINES]
    series = [Series(fold(group.hosts), colour, thinned(_points(group, usual))) for colour, group in enumerate(shown)]
    if share:
        end, threshold = max(each.points[-1][0] for each in series), _threshold(usual, share)
        series.append(Series("threshold", 7, [(0, threshold), (end, threshold)], dashed=True))
    which = f", the worst {len(shown)} of {len(groups)}" if len(groups) > len(shown) else ""
    return chart.chart(f"{title}: {_named(usual)}, by seconds{which}", series, chart.from_zero)


def _named(metric: Metric) -> str:
    return f"{metric.title} in {metric.unit}" if metric.unit else metric.title
