"""What the page shows of cases that cover the hosts, or that last: a grid of hosts against checks, and charts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from statistics import median

from clusterkit.hosts.names import by_value, fold
from clusterkit.report import chart
from clusterkit.report.chart import Chart, Series
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult, Run
from clusterkit.results.relative import medians, samples_of

_OUTLIER = 0.9  # of the median
_STYLES = ("bad", "failed", "absent", "skip", "warning", "outlier", "pass")  # the worst first
_MOST_ROWS = 32
_MOST_LINES, _MOST_POINTS = 6, 300


@dataclass(frozen=True)
class Cell:
    style: str  # one of _STYLES
    share: float | None = None  # its figure, against the median

    @property
    def text(self) -> str:
        word = {"outlier": "", "pass": "", "skip": "skipped", "absent": "not run"}.get(self.style, self.style)
        return " ".join(filter(None, [word, "" if self.share is None else f"{self.share:.0%}"])) or "pass"


@dataclass(frozen=True)
class Check:
    """The groups of one case and size."""

    groups: list[CaseResult]

    @cached_property
    def usual(self) -> list[Metric]:
        return medians(self.groups) or []

    @property
    def size(self) -> int:
        return len(self.groups[0].hosts)

    @property
    def figure(self) -> Metric | None:
        own = (metric for group in self.groups for sample in samples_of(group) for metric in sample.metrics)
        return next(iter(self.usual or own), None)


def checks_of(run: Run) -> list[Check]:
    groups = (case for case in run.cases if case.group_of)
    return [Check(list(alike)) for _, alike in groupby(groups, lambda case: (case.planned_title, len(case.hosts)))]


def grid(run: Run, checks: Sequence[Check]) -> tuple[list[str], list[tuple[str, list[Cell]]]]:
    """Return the columns' names, and each host with its cells. In a large fleet, hosts that fared alike share a row."""
    columns = [("doctor", _doctor_column(run))] if run.doctor else []
    columns += [(f"{check.groups[0].group_of} x {check.size}", _column(check)) for check in checks]
    hosts = dict.fromkeys([*run.hosts, *run.unusable_hosts, *run.bad_hosts])
    rows = {host: [column.get(host, Cell("absent")) for _, column in columns] for host in hosts}
    names = [name for name, _ in columns]
    if len(rows) <= _MOST_ROWS:
        return names, list(rows.items())
    alike = by_value({host: tuple(cell.style for cell in cells) for host, cells in rows.items()})
    shared = [
        (fold(hosts), [min(cells, key=_order) for cells in zip(*(rows[host] for host in hosts), strict=True)])
        for hosts in alike.values()
    ]
    return names, sorted(shared, key=lambda row: sorted(map(_order, row[1])))


def charts(run: Run, checks: Sequence[Check]) -> Iterator[Chart]:
    """Draw each case's first figure against the size of its groups, and against time."""
    planned = {f"{case['suite']}/{case['name']}": case for case in run.resolved_plan.get("cases", [])}
    by_case: dict[str, list[Check]] = {}
    for check in [*checks, *(Check([case]) for case in run.cases if case.samples and not case.group_of)]:
        by_case.setdefault(check.groups[0].planned_title, []).append(check)
    for title, by_size in by_case.items():
        settings = planned.get(title, {})
        expect = settings.get("expect") or {}
        measured = [(check, check.figure) for check in by_size if check.figure]
        if len(measured) > 1:
            yield _by_size(title, measured, expect.get("min_of_median"), expect.get("min_of_ceiling"))
        if settings.get("duration") or run.run_options.get("duration"):
            lasting = ((check.groups, usual) for check, usual in measured if any(each.samples for each in check.groups))
            yield from (_over_time(title, groups, usual, expect.get("min_of_median")) for groups, usual in lasting)


def _doctor_column(run: Run) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for each in run.doctor:
        cell = Cell("bad" if each.singles_out else each.level if each.level in ("failed", "warning") else "pass")
        cells |= {host: min(cell, cells.get(host, cell), key=_order) for host in each.hosts}
    return cells


def _column(check: Check) -> dict[str, Cell]:
    usual = {metric.title: metric for metric in check.usual}
    cells: dict[str, Cell] = {}
    for each in check.groups:
        share, blamed = _share_of_group(each, usual), each.blamed
        style = "failed" if each.has_failed else "skip" if each.status != "pass" else "pass"
        style = "outlier" if style == "pass" and share and share < _OUTLIER else style
        for host in each.hosts:
            cell = Cell("bad" if host in blamed else style, share)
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
    return _STYLES.index(cell.style), cell.share or 1


def _points(group: CaseResult, figure: Metric) -> list[tuple[float, float]]:
    """Return its value at each time; 0 where a failure left none."""
    return [
        (sample.at, next((metric.value for metric in sample.metrics if metric.title == figure.title), 0))
        for sample in samples_of(group)
    ]


def _by_size(
    title: str, measured: Sequence[tuple[Check, Metric]], of_median: float | None, of_ceiling: float | None
) -> Chart:
    middle, worst, by_median, by_ceiling = [], [], [], []
    for check, usual in measured:
        values = [value for each in check.groups for _, value in _points(each, usual) if value] or [0]
        middle.append((check.size, usual.value))
        worst.append((check.size, (min if usual.higher_is_better else max)(values)))
        if of_median and len(values) > 1:
            by_median.append((check.size, usual.limit(of_median)))
        if of_ceiling and (ceiling := check.groups[0].ceiling) and ceiling.busbw:
            by_ceiling.append((check.size, of_ceiling * ceiling.busbw))
    series = [Series("median", 0, middle), Series("worst group", 1, worst)]
    series += [Series(f"{of_median:.0%} of the median", 7, by_median, dashed=True)] if by_median else []
    series += [Series(f"{of_ceiling:.0%} of the ceiling", 6, by_ceiling, dashed=True)] if by_ceiling else []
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
        end, threshold = max(each.points[-1][0] for each in series), usual.limit(share)
        series.append(Series(f"{share:.0%} of the median", 7, [(0, threshold), (end, threshold)], dashed=True))
    which = f", the worst {len(shown)} of {len(groups)}" if len(groups) > len(shown) else ""
    return chart.chart(f"{title}: {_named(usual)}, by seconds{which}", series, chart.from_zero)


def _named(metric: Metric) -> str:
    return f"{metric.title} in {metric.unit}" if metric.unit else metric.title
