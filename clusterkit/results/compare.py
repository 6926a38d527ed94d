"""Two runs, case by case and size by size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean, median, median_low

from msgspec.structs import replace

from clusterkit.console import counted
from clusterkit.errors import InputError
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.results.differences import change_of_mean, figures, measured
from clusterkit.results.metrics import Metric
from clusterkit.results.record import BuildRecord, CaseChange, CaseResult, Comparison, Run, SizeChange

_USUAL_THRESHOLD = 0.10
# Less than this is jitter, whatever share of a small size's time it is. CPU ranks wait on the scheduler.
_JITTER_US = {"gpu": 5.0, "cpu": 3000.0}
Point = tuple[str, str | None, int | None, int]
Times = dict[Point, list[list[float]]]
"""For each size, each half's time in each repeat."""


def require_alike(before: Run, after: Run) -> None:
    def kind(run: Run) -> set[str]:
        return {"rehearsal"} if run.rehearsal else {case.device.upper() for case in run.cases if case.device}

    if kind(before) and kind(after) and kind(before) != kind(after):
        first, second = ("/".join(sorted(kind(run))) for run in (before, after))
        raise InputError(f"a {first} run cannot be compared with a {second} run")


def require_repeats(threshold: float | None, runs: Sequence[Run], planned_starts: int = 2) -> None:
    starts = [len(measured(case)) for run in runs for case in run.cases if case.status == "pass" and case.metrics]
    if threshold and threshold / 100 < _USUAL_THRESHOLD and min([*starts, planned_starts]) < 2:
        raise InputError("a threshold below 10% needs repeats in both runs, to tell a loss from noise: give --repeat 6")


def compare(before: Run, after: Run, threshold: float | None = None) -> Comparison:
    """Judge `after`. `threshold` is the least change that counts, in per cent."""
    least = threshold / 100 if threshold else _USUAL_THRESHOLD
    require_alike(before, after)
    old, new = ({case.title: case for case in run.cases} for run in (before, after))
    not_selected = set(after.not_selected)
    cases = [
        CaseChange(title, "not selected", case.peak_busbw)
        if case.planned_title in not_selected
        else _compare_case(case, new.get(title), least)
        for title, case in old.items()
    ]
    cases += [
        CaseChange(title, "broken" if case.has_failed else "new", None, case.peak_busbw, detail=case.summary)
        for title, case in new.items()
        if title not in old
    ]
    regressed = any(case.is_regression for case in cases)
    return Comparison(regressed, cases, list(dict.fromkeys(_changes(before, after))))


def against(baseline: Run, run: Run) -> Run:
    """Return a copy of the run whose verdict takes this baseline in."""
    copy = replace(run, baseline=compare(baseline, run, run.run_options.get("threshold")))
    copy.decide()
    return copy


def _shape(case: CaseResult) -> str:
    return f"{counted(case.ranks, 'rank')} on {counted(len(case.hosts), 'host')}"


def _compare_case(old: CaseResult, new: CaseResult | None, least: float) -> CaseChange:
    if new is None:
        return CaseChange(old.title, "missing", old.peak_busbw)
    change = CaseChange(old.title, "same", old.peak_busbw, new.peak_busbw)
    before, after = _times(old), _times(new)
    if new.has_failed and not old.has_failed:
        change.verdict, change.detail = "broken", new.summary
    elif old.status == "pass" and new.status != "pass":
        change.verdict, change.detail = "missing", new.summary
    elif old.status != "pass" and new.status == "pass":
        change.verdict = "mended"
    elif old.status != "pass":
        change.detail = f"{new.status} in both" if old.status == new.status else f"{old.status}, now {new.status}"
    elif _shape(old) != _shape(new):
        change.verdict, change.detail = "not comparable", f"{_shape(new)}, and it was {_shape(old)}"
    elif lost := before.keys() - after.keys():
        change.verdict, change.detail = "missing", f"{len(lost)} of {len(before)} sizes are gone"
    elif before:
        _compare_times(change, before, after, _JITTER_US[old.device or "gpu"], max(least, _USUAL_THRESHOLD))
        if least < _USUAL_THRESHOLD and (sizes := _small_losses(before, after, least)):
            change.verdict, change.sizes = "slower", sizes
    else:
        _compare_metrics(change, _typical(old), _typical(new), least)
    return change


def _compare_times(change: CaseChange, before: Times, after: Times, jitter: float, least: float) -> None:
    """Compare out of place with out of place, and in place with in place. Only the baseline tells the noise."""
    if all(_are_close(halves, after[point], least) for point, halves in before.items()):  # as most cases are
        return
    spreads = {point: max(map(_spread, halves)) for point, halves in before.items()}
    usual = min(median(spreads.values()), 1)
    by_size = [
        [
            SizeChange(point[-1], min(old), median_low(new), least + max(usual, spreads[point]))
            for old, new in zip(halves, after[point], strict=False)
        ]
        for point, halves in before.items()
    ]

    def loss(size: SizeChange) -> float:
        """Return it in multiples of the noise."""
        return size.slowdown / size.noise if size.after_us - size.before_us > jitter else 0

    def gain(size: SizeChange) -> float:
        return (size.before_us / size.after_us - 1) / size.noise if size.before_us - size.after_us > jitter else 0

    in_both_halves = _lasting([min(halves, key=loss) for halves in by_size], loss)
    slower = in_both_halves or _in_one_half([max(halves, key=loss) for halves in by_size], loss)
    change.sizes = slower or _lasting([min(halves, key=gain) for halves in by_size], gain)
    change.verdict = "slower" if slower else "faster" if change.sizes else "same"


def _small_losses(before: Times, after: Times, least: float) -> list[SizeChange]:
    """Find the losses below the usual threshold, which only both runs' repeats can tell from noise."""
    sizes = []
    for point in before:
        old, new = (list(map(min, zip(*times[point], strict=False))) for times in (before, after))
        if (uncertainty := change_of_mean(old, new)[1]) is None:
            return []
        sizes.append(SizeChange(point[-1], fmean(old), fmean(new), max(least, uncertainty)))
    return _lasting(sizes, lambda size: size.slowdown / size.noise)


def _compare_metrics(change: CaseChange, before: Sequence[Metric], after: Sequence[Metric], least: float) -> None:
    """Compare cases that have no table. Only the threshold allows for their noise."""
    now = {metric.title: metric for metric in after}
    if gone := [metric.title for metric in before if metric.title not in now]:
        change.verdict, change.detail = "missing", f"{', '.join(gone)} was not measured"
        return
    moved = [old for old in before if abs(now[old.title].value - old.value) > least * abs(old.value)]
    worse = [old for old in moved if (now[old.title].value < old.value) == old.higher_is_better]
    change.verdict = "slower" if worse else "faster" if moved else "same"
    change.detail = ", ".join(f"{now[old.title]}, from {old.value:.4g}" for old in worse or moved)


def _typical(case: CaseResult) -> Sequence[Metric]:
    """Return each metric's median over the repetitions."""
    values = figures(case)
    return [replace(metric, value=median(values.get(metric.title, [metric.value]))) for metric in case.metrics]


def _times(case: CaseResult) -> Times:
    times: Times = {}
    for row in (row for table in (case.table, *case.repeats) for row in table if row.size and row.time_us):
        halves = times.setdefault((row.type, row.redop, row.root, row.size), [[] for _ in row.halves])
        for samples, half in zip(halves, row.halves, strict=False):
            samples.append(half.time_us)
    return times


def _are_close(before: list[list[float]], after: list[list[float]], least: float) -> bool:
    """Tell whether each half is within the least noise that there can be."""
    most = 1 + least
    return all(1 / most <= median_low(new) / min(old) <= most for old, new in zip(before, after, strict=False))


def _spread(times: list[float]) -> float:
    """How far the typical time is from the best."""
    return median(times) / min(times) - 1


def _in_one_half(sizes: list[SizeChange], loss: Callable[[SizeChange], float]) -> list[SizeChange]:
    """Return the losses that cannot be one hiccup: twice the noise, at neighbouring sizes."""
    large = [loss(size) > 2 for size in sizes]
    padded = [len(sizes) == 1, *large, False]
    return [size for index, size in enumerate(sizes) if large[index] and (padded[index] or padded[index + 2])]


def _lasting(sizes: list[SizeChange], in_noises: Callable[[SizeChange], float]) -> list[SizeChange]:
    """Return the sizes beyond the noise, less those that stand alone and only just."""
    excess = list(map(in_noises, sizes))
    padded = [0.0, *excess, excess[-1]]
    return [
        size
        for index, size in enumerate(sizes)
        if excess[index] > 3 or (excess[index] > 1 and max(padded[index], padded[index + 2]) > 1)
    ]


def _changes(before: Run, after: Run) -> Iterator[str]:
    for label, hosts in (
        ("gone", before.hosts.keys() - after.hosts.keys()),
        ("new", after.hosts.keys() - before.hosts),
    ):
        if hosts:
            yield f"hosts {label}: {fold(hosts)}"
    facts = {
        host: "; ".join(_differences(before.hosts[host], after.hosts[host]))
        for host in before.hosts.keys() & after.hosts
    }
    yield from folded_lines({host: text for host, text in sorted(facts.items()) if text}).splitlines()
    yield from _build_changes(before, after)
    if before.provision and after.provision and before.provision != after.provision:
        yield "the uploads or set-up steps"
    cases = {case.title: case for case in before.cases}
    for case in after.cases:
        if earlier := cases.get(case.title):
            yield from _differences(_settings(earlier), _settings(case))


def _build_changes(before: Run, after: Run) -> Iterator[str]:
    def version(build: BuildRecord) -> str:
        commit, plus, edits = build.commit.partition("+")
        return commit[:12] + plus + edits + (" (quick)" if build.only_funcs else "")

    old, new = ({f"{build.name} commit": version(build) for build in run.builds} for run in (before, after))
    yield from _differences(old, new)
    keys = {build.key for build in before.builds}
    for build in after.builds:
        if build.key not in keys and old.get(f"{build.name} commit") == version(build):
            yield f"{build.name}: other edits, flags or tools, at the same commit"


def _settings(case: CaseResult) -> dict[str, str]:
    settings = {"args": " ".join(case.args), "ranks": str(case.ranks), "image": case.image, "library": case.library}
    return case.env | {name: value for name, value in settings.items() if value}


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            yield f"{key}: {old.get(key, '(unset)')} -> {new.get(key, '(unset)')}"


def rankings(run: Run) -> list[tuple[list[str], list[CaseResult]]]:
    """Cases that differ only in their environment, fastest first, with the variables that differ."""
    rivals: dict[object, list[CaseResult]] = {}
    for case in run.cases:
        if case.status == "pass" and case.peak_busbw is not None and not case.group_of:
            rivals.setdefault(
                (*case.refs.items(), case.binary, *case.args, case.ranks, case.image, *case.hosts), []
            ).append(case)
    found = []
    for cases in rivals.values():
        names = sorted({name for case in cases for name in case.env})
        if differing := [name for name in names if len({case.env.get(name) for case in cases}) > 1]:
            found.append((differing, sorted(cases, key=lambda case: -(case.peak_busbw or 0))))
    return found
