"""One self-contained HTML page."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import jinja2

from clusterkit.console import size_text
from clusterkit.hosts.names import by_value, fold, group
from clusterkit.report import chart, fleet, terminal
from clusterkit.report.chart import Chart, Series
from clusterkit.report.formats import printable
from clusterkit.results.compare import rankings
from clusterkit.results.record import CaseResult, Run
from clusterkit.results.triage import TriageRecord

_MOST_LINES = 8
_LARGEST_HEAT_MAP = 128


@dataclass(frozen=True)
class Sweeps:
    title: str
    series: list[Series]
    charts: list[Chart]
    arithmetic: str


def page(run: Run, logs: str = ".", baseline: Run | None = None) -> str:
    """Render the page. `logs` leads from where the page is kept to the run's folder."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"fold": fold, "size": size_text, "log": lambda path: quote(f"{logs}/{path}")}
    checks = fleet.checks_of(run)
    return environment.get_template("page.html").render(
        run=run,
        cases=list(terminal.with_alike_groups_as_one(run.cases)),
        host_grid=fleet.grid(run, checks),
        fleet_charts=list(fleet.charts(run, checks)),
        terminal=terminal,
        frame=chart,
        findings=list(terminal.triage_findings(run.triage)) if run.triage else [],
        heat=_heat_map(run.triage, list(run.hosts)) if run.triage else None,
        sweeps=[] if run.triage else list(_sweeps(run, baseline)),
        rankings=[] if run.triage else rankings(run),
        comparison=run.baseline,
        traits=_traits(run),
        serial_rows=[
            [host, *(parts.get(part, "") for part in ("host", "GPUs", "NICs"))]
            for host, parts in run.serial_numbers.items()
        ],
        again=lambda case: _again(run, case),
    )


def _sweeps(run: Run, baseline: Run | None) -> Iterator[Sweeps]:
    """Cases of one program and shape share a chart."""
    earlier = {case.title: case for case in baseline.cases} if baseline else {}
    alike: dict[tuple[str, int, int], list[CaseResult]] = {}
    for case in run.cases:
        if _points(case, "time_us") and not case.group_of:
            alike.setdefault((case.binary.rpartition("/")[2], case.ranks, len(case.hosts)), []).append(case)
    for (program, ranks, nodes), cases in alike.items():
        for start in range(0, len(cases), _MOST_LINES):
            shown = cases[start : start + _MOST_LINES]
            drawn = [(colour, case, False) for colour, case in enumerate(shown)]
            drawn += [(colour, earlier[case.title], True) for colour, case, _ in drawn if case.title in earlier]

            def series(measure: str, drawn: list[tuple[int, CaseResult, bool]] = drawn) -> list[Series]:
                return [
                    Series(f"{case.title} (baseline)" if dashed else case.title, colour, _points(case, measure), dashed)
                    for colour, case, dashed in drawn
                ]

            ceiling = max((case.ceiling for case in shown if case.ceiling), key=lambda c: c.busbw or 0, default=None)
            charts = [
                chart.chart(
                    "bus bandwidth, GB/s", series("busbw"), chart.sizes, ceiling=ceiling.busbw if ceiling else None
                ),
                chart.chart("time, µs", series("time_us"), chart.sizes, chart.decades),
            ]
            title = f"{program}, {ranks} ranks on {nodes} {'host' if nodes == 1 else 'hosts'}" + (
                " (CPU)" if shown[0].device == "cpu" else ""
            )
            yield Sweeps(title, series("busbw"), charts, ceiling.arithmetic if ceiling else "")


def _points(case: CaseResult, measure: str) -> list[tuple[int, float]]:
    """Each size's best."""
    best = {row.size: row for row in sorted(case.table, key=lambda row: -row.time_us) if row.size and row.time_us > 0}
    return [(size, getattr(best[size], measure)) for size in sorted(best)]


def _heat_map(found: TriageRecord, hosts: list[str]) -> tuple[list[str], list[tuple[int, int, str, str]]]:
    """Return the hosts by group, and each timed pair's place, colour class and text, its worst last.

    A large fleet shows the hosts that matter.
    """
    pairs = sorted((result for result in found.groups if len(result.hosts) < 4), key=lambda result: not result.good)
    apart = {host: number for number, members in enumerate(found.bad_groups, 1) for host in members}
    hosts = [host for alike in by_value({h: found.racks.get(h) for h in hosts}).values() for host in alike]
    hosts = hosts if found.racks else sorted(hosts, key=lambda host: apart.get(host, 0))
    doubted = {host for result in pairs if not result.good for host in result.hosts}
    kept = set(sorted(hosts, key=lambda host: host not in doubted)[:_LARGEST_HEAT_MAP])
    places = {host: index for index, host in enumerate(host for host in hosts if host in kept)}
    cells = []
    for result in pairs:
        share = (result.busbw or 0) / (found.reference_busbw or result.busbw or 1)
        shade = "good" if result.good else "slow" if share > 0.6 else "bad" if share else "dead"
        text = (
            f"{fold(result.hosts)} {' '.join(result.rails)}".rstrip()
            + f", round {result.round}: "
            + (f"{result.busbw:.4g} GB/s" if result.busbw else "failed")
        )
        members = [places[host] for host in result.hosts if host in places]
        cells += [(row, column, shade, text) for row in members for column in members if row != column]
    last = {cell[:2]: cell for cell in cells}
    return [f"{found.racks.get(host, '')} {host}".strip() for host in places], list(last.values())


def _traits(run: Run) -> list[tuple[str, list[tuple[str, list[str]]]]]:
    names = dict.fromkeys(name for facts in run.hosts.values() for name in facts)
    traits = [(name, group({host: facts.get(name, "none") for host, facts in run.hosts.items()})) for name in names]
    return sorted(traits, key=lambda trait: len(trait[1]) == 1)


def _again(run: Run, case: CaseResult) -> str:
    words = ["ckit", "deploy", "build", "run"]
    for name, value in (
        run.options | {"hosts": run.options.get("hosts") or fold(run.hosts if case.group_of else case.hosts)}
    ).items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [f"{flag}={value}"] if value else []
    return shlex.join([*words, f"--suite={case.suite}", f"--case={case.group_of or case.name}"])
