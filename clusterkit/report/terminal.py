"""What the terminal shows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from tabulate import tabulate

from clusterkit.console import counted, size_text
from clusterkit.hosts.names import by_value, fold
from clusterkit.results.compare import rankings
from clusterkit.results.counters import troubles
from clusterkit.results.record import EXCLUDE_LIST, GOOD_HOSTS, CaseResult, Comparison, Difference, Run
from clusterkit.results.triage import GroupResult, TriageRecord

CASE_HEADINGS = ("suite", "case", "status", "hosts", "peak busbw", "of ceiling", "correct", "fast enough", "time")
_YES_NO = {True: "yes", False: "no", None: ""}
_MOST_LINES, _MOST_FAILED_GROUPS, _MOST_TRIALS = 30, 5, 5


def table(rows: Sequence[Sequence[object]], headings: Sequence[str], style: str = "simple") -> str:
    return tabulate(rows, headings, tablefmt=style, disable_numparse=True)


def headline(run: Run) -> str:
    kind = "rehearsal of " if run.rehearsal else ""
    labels = []
    if any(reason.kind == "baseline" for reason in run.other_reasons):
        labels.append(", and a regression from the baseline")
    if run.unusable_hosts and not run.triage:
        labels.insert(0, f", but {fold(run.unusable_hosts)} not tested")
    if any(case.device == "cpu" for case in run.cases):
        labels.append(" (CPU results: no GPU was tested)")
    if any(build.only_funcs for build in run.builds):
        labels.append(" (quick build)")
    if run.triage:
        outcome = {"healthy": "HEALTHY", "faulty": "NOT HEALTHY"}.get(run.triage.verdict or "", "INCONCLUSIVE")
        extent = f"{counted(len(run.hosts), 'host')} in {counted(run.triage.rounds, 'round')}"
        return f"{outcome}: triage of {extent}{''.join(labels)}"
    return f"{'PASSED' if run.passed else 'FAILED'}: {kind}{run.plan}: {run.tally()}{''.join(labels)}"


def case_cells(case: CaseResult) -> list[str]:
    share = case.ceiling.share if case.ceiling else None
    return [
        case.suite,
        case.name,
        "flaky" if case.flaky else case.status,
        fold(case.hosts),
        case.speed_text(),
        f"{share:.0%}" if share else "",
        "validation off" if case.validated is False else _YES_NO[case.correct],
        _YES_NO[case.fast_enough],
        f"{case.seconds:.1f} s" if case.seconds else "",
    ]


def remarks(case: CaseResult) -> list[str]:
    return case.notes + ([f"a dip at {', '.join(map(size_text, case.dips))}"] if case.dips else [])


def failures(run: Run) -> list[CaseResult]:
    return [] if run.triage else [case for case in with_alike_groups_as_one(run.cases) if not case.acceptable]


def not_tested(run: Run) -> list[str]:
    """Say what was not tested, though that does not fail the run."""
    hosts: dict[str, list[str]] = {}
    for case in run.cases:
        is_excused = case.excused and case.status != "pass"
        why = "its program is absent" if case.cause == "binary-missing" else case.summary
        for text in [why] if is_excused else case.untested:
            hosts.setdefault(f"{case.planned_title}: {text}", []).extend(case.hosts)
    for each in run.doctor:
        if each.level == "could-not-check":
            hosts.setdefault(f"doctor: {each.check}: {each.evidence}", []).extend(each.hosts)
    return at_most([text + (f" (on {fold(on)})" if on else "") for text, on in hosts.items()])


def why_bad(run: Run) -> list[str]:
    """Give the first finding against each bad host."""
    first: dict[str, str] = {}
    for each in run.doctor:
        first = dict.fromkeys(each.hosts if each.singles_out else [], f"doctor: {each.check}: {each.evidence}") | first
    for case in run.cases:
        for host in case.blamed:
            first.setdefault(host, f"{case.planned_title}: {case.cause}: {case.summary}")
    return at_most([f"{fold(hosts)}: {text}" for text, hosts in by_value(dict(sorted(first.items()))).items()])


def warnings(run: Run) -> list[str]:
    """List doctor's, and the error counters and throttling that rose in a soak."""
    lines = [f"{fold(each.hosts)}: {each.check}: {each.evidence}" for each in run.doctor if each.level == "warning"]
    soaks = (case for case in run.cases if case.samples)
    rises = [(rise, f"{text} in {case.planned_title}") for case in soaks for rise, text in troubles(case.counters)]
    return at_most(lines) + at_most([line for _, line in sorted(rises, reverse=True)])


def at_most(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more} more, which the record has"] if more > 1 else lines


def difference_lines(run: Run) -> list[str]:
    def line(each: Difference) -> str:
        interval = " after one start" if each.uncertainty is None else f" ± {each.uncertainty:.1%}"
        figure = f"{each.metric} {each.change:+.1%}{interval}"
        return f"{each.case}: {each.after} against {each.before}: {figure}, {each.verdict}"

    return list(map(line, run.differences))


def ranking_rows(names: Sequence[str], cases: Sequence[CaseResult]) -> list[list[str]]:
    return [[case.name, case.speed_text(), *(case.env.get(name, "") for name in names)] for case in cases]


def with_alike_groups_as_one(cases: Sequence[CaseResult]) -> Iterator[CaseResult]:
    """Let the slowest of a case's groups stand for all of its size that ended alike. The first failures stay apart."""
    alike: dict[object, list[CaseResult]] = {}
    seen: Counter[object] = Counter()
    for index, case in enumerate(cases):
        outcome = (case.planned_title, len(case.hosts), case.status, case.cause)
        seen[outcome] += 1
        is_folded = case.group_of and (case.acceptable or seen[outcome] > _MOST_FAILED_GROUPS)
        alike.setdefault(outcome if is_folded else index, []).append(case)
    for groups in alike.values():
        slowest = min(groups, key=_speed)
        count = f"{len(groups)}{'' if slowest.acceptable else ' more'} x {len(slowest.hosts)}"
        name = f"{slowest.group_of}, {'slowest of ' if slowest.metrics else ''}{count}"
        hosts = [host for each in groups for host in each.hosts]
        yield replace(slowest, name=name, hosts=hosts) if groups[1:] else slowest


def _speed(case: CaseResult) -> list[float]:
    return [*(metric.merit for metric in case.metrics), -case.seconds]


def _host_lists(folder: Path) -> str:
    return f"good hosts: {folder / GOOD_HOSTS}\nfor Slurm: --exclude=$(cat {folder / EXCLUDE_LIST})"


def run_summary(run: Run, folder: Path) -> Iterator[str]:
    rows = [case_cells(case) for case in with_alike_groups_as_one(run.cases)]
    used = [index for index in range(len(CASE_HEADINGS)) if any(row[index] for row in rows)]
    yield table([[row[index] for index in used] for row in rows], [CASE_HEADINGS[index] for index in used])
    if not run.rehearsal:
        yield from difference_lines(run)
        for names, cases in rankings(run):
            yield f"\n{cases[0].binary} {' '.join(cases[0].args)}, by environment:"
            differing = (" ".join(f"{name}={case.env[name]}" for name in names if name in case.env) for case in cases)
            yield tabulate(
                [(c.speed_text(), c.name, env) for c, env in zip(cases, differing, strict=True)], tablefmt="plain"
            )
    notes = {
        note: None
        for case in run.cases
        if not run.rehearsal
        for note in (f"{case.planned_title}: {r}" for r in remarks(case))
    }
    yield from (f"note: {note}" for note in notes)
    for case in failures(run):
        if case.cause:
            yield f"\n{case.title}: {case.cause}{f' on {case.host}' if case.host else ''}: {case.summary}"
            yield from (f"  | {line}" for line in case.evidence)
            yield f"  {case.advice}" + (f"\n  log: {folder / case.log}" if case.log else "")
    passed_over = [case for case in failures(run) if not case.cause]
    for summary in dict.fromkeys(case.summary for case in passed_over):
        yield f"\n{counted(sum(case.summary == summary for case in passed_over), 'case')} did not run: {summary}"
    yield from at_most([f"\n{reason}" for reason in run.other_reasons if reason.kind != "baseline"])
    if run.doctor or any(case.group_of or case.untested or case.samples for case in run.cases):
        for heading, lines in (("not tested:", not_tested(run)), ("warnings:", warnings(run))):
            yield from ["\n  ".join([f"\n{heading}", *lines])] if lines else []
    if run.doctor or any(case.group_of and not case.excused for case in run.cases):
        yield "\n  ".join([f"\nbad hosts: {fold(run.bad_hosts) or 'none'}", *why_bad(run)])
        yield _host_lists(folder)
    if run.baseline:
        yield ""
        yield from comparison_summary(run.baseline)
    yield f"\n{headline(run)}\n{folder}"


def triage_findings(found: TriageRecord) -> Iterator[tuple[str, list[str]]]:
    """Each finding, with its evidence."""
    bad = [group for group in found.groups if not group.good]

    def line(group: GroupResult) -> str:
        usual, outcome = found.reference_busbw, "" if group.note else "failed"
        if group.busbw:
            outcome = f"{group.busbw:.4g} GB/s" + (f", {group.busbw / usual:.0%} of the usual" if usual else "")
        ends = [f"{host} {rail}" for host, rail in zip(group.hosts, group.rails, strict=False)]
        note = "" if group.good else group.note
        return (
            f"round {group.round}, {' to '.join(ends) or fold(group.hosts)}: {'; '.join(filter(None, [outcome, note]))}"
        )

    def evidence(hosts: Sequence[str], shows: Callable[[set[str]], object]) -> list[str]:
        """Return the bad trials that show it, and a good one of the first two hosts."""
        good = [next((g for g in found.groups if g.good and host in g.hosts), None) for host in hosts[:2]]
        shown = [group for group in bad if shows(set(group.hosts))][-_MOST_TRIALS:]
        return list(dict.fromkeys(map(line, [*shown, *filter(None, good)])))

    lines = [evidence(hosts, set(hosts).intersection) for hosts in found.bad_groups]
    lines += [
        [line(group) for group in bad if group.rails and group.rails[0] in rail][:_MOST_TRIALS]
        for rail in found.slow_rails
    ]
    lines += [evidence([host], {host}.issubset) for host in found.bad_hosts]
    lines += [evidence(link, set(link).issubset) for link in found.bad_links]
    lines += [evidence([], bool)] if found.fleet_problem else []
    lines += [evidence([], set(found.suspects).intersection if found.suspects else bool) for _ in found.doubts]
    lines += [[] for _ in found.untested_hosts]
    for (subject, text), shown in zip([*found.faults(), *found.open_questions()], lines, strict=True):
        yield f"{subject}: {text}", shown


def triage_remarks(found: TriageRecord) -> list[str]:
    usual = [f"a usual pair reaches {found.reference_busbw:.4g} GB/s"] if found.reference_busbw else []
    return [*usual, *found.notes, *([f"next: {found.next_step}"] if found.next_step else [])]


def triage_summary(run: Run, folder: Path) -> Iterator[str]:
    assert run.triage
    for finding, evidence in triage_findings(run.triage):
        yield "\n  | ".join([finding, *evidence])
    yield from triage_remarks(run.triage)
    if run.triage.untested_links:
        links = counted(run.triage.untested_links, "link")
        yield f"{links} not timed ({folder / 'untested-links'}); --all-pairs covers them"
    yield _host_lists(folder)
    yield headline(run)


def comparison_summary(comparison: Comparison) -> Iterator[str]:
    rows = []
    for case in comparison.cases:
        speeds = ("" if speed is None else f"{speed:.4g}" for speed in (case.before_busbw, case.after_busbw))
        rows.append([case.title, case.verdict, *speeds, case.explanation])
    yield table(rows, ("case", "verdict", "before, GB/s", "after, GB/s", ""))
    yield "\n  ".join(["\nwhat changed:", *(comparison.changes or ["nothing that the records show"])])
    yield "\nREGRESSION" if comparison.regressed else "\nno regression"
