"""JUnit, Markdown and CSV. Names and log text stay text in each."""

import csv
import io
import re
from xml.etree import ElementTree

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from clusterkit.report import terminal
from clusterkit.results.compare import rankings
from clusterkit.results.record import CaseResult, Run

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_CSV_COLUMNS = "plan rehearsal suite case status cause device nodes ranks repeat size type redop root placement"
_CSV_COLUMNS += " time_us algbw busbw wrong"


def printable(text: str) -> str:
    """XML cannot hold most control characters at all, so they are spelled out."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def junit(run: Run) -> str:
    suites: dict[str, TestSuite] = {}

    def add(suite: str, name: str, seconds: float = 0) -> TestCase:
        suite = printable(f"{suite} (rehearsal)" if run.rehearsal else suite)
        test = TestCase(printable(name), suite, seconds)
        suites.setdefault(suite, TestSuite(suite)).append(test)
        return test

    for case in [] if run.triage else run.cases:
        test = add(case.suite, case.name, case.seconds)
        if case.status != "pass":
            test.result = [_junit_result(case)]
        test.system_out = printable(
            "\n".join(filter(None, (case.speed_text(), *terminal.remarks(case), case.command, case.log)))
        )
    if run.triage:
        add("triage", "the search ran")
        for text, lines in [] if run.passed else terminal.triage_findings(run.triage):
            add("triage", text).result = [Failure(printable("\n".join(lines) or text))]
    else:
        if run.doctor:
            add("doctor", "the checks ran")
        for reason in run.other_reasons:
            add("hosts" if reason.kind == "host" else reason.kind, reason.subject).result = [
                Failure(printable(reason.text))
            ]
    report = JUnitXml(printable(run.plan))
    for suite in suites.values():
        report.append(suite)
    report.update_statistics()
    root = ElementTree.fromstring(report.tostring())
    del root.attrib["skipped"]  # Jenkins' schema allows it only on a suite
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _junit_result(case: CaseResult) -> Failure | Error | Skipped:
    """Choose JUnit's result. A case that should have run and did not is an error: CI must not show it green."""
    kind = Skipped if case.excused else Failure if case.has_failed else Error
    result = kind(printable(case.summary + (f" (on {case.host})" if case.host else "")), case.cause or case.status)
    result.text = printable("\n".join([*case.evidence, case.advice]))
    return result


def markdown(run: Run) -> str:
    def text(value: str) -> str:
        escaped = re.sub(r"[\\`*_\[\]|~$#!]", r"\\\g<0>", " ".join(printable(value).split()))
        return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")

    def table(rows: list[list[str]], headings: list[str]) -> str:
        return terminal.table([list(map(text, row)) for row in rows], list(map(text, headings)), "github")

    findings = list(terminal.triage_findings(run.triage)) if run.triage else []
    findings += [
        (
            f"{case.title}: {case.cause or case.status}{f' on {case.host}' if case.host else ''}: {case.summary}",
            case.evidence,
        )
        for case in terminal.failures(run)
    ]
    findings += [(str(reason), []) for reason in run.other_reasons if not run.triage]
    parts = [f"## {text(terminal.headline(run))}"]
    parts += ["\n  - ".join([f"- **{text(finding)}**", *map(text, evidence)]) for finding, evidence in findings]
    parts.append(
        table(
            [terminal.case_cells(case) for case in terminal.with_alike_groups_as_one(run.cases)],
            list(terminal.CASE_HEADINGS),
        )
    )
    parts += [f"- {text(line)}" for line in terminal.difference_lines(run)]
    for names, cases in rankings(run):
        parts += [
            f"### {text(cases[0].binary)} by environment",
            table(terminal.ranking_rows(names, cases), ["case", "peak busbw", *names]),
        ]
    return "\n\n".join(parts) + "\n"


def tidy_csv(run: Run) -> str:
    """One line for each measurement, and one for a case that has none."""

    def text(value: str | None) -> str:
        value = printable(value or "")
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value  # not a formula

    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    columns = _CSV_COLUMNS.split()
    writer.writerow(columns)
    for case in run.cases:
        about = [text(run.plan), run.rehearsal, text(case.suite), text(case.name), case.status, text(case.cause)]
        about += [case.device, len(case.hosts), case.ranks]
        lines = [
            [
                *about,
                repeat,
                row.size,
                text(row.type),
                text(row.redop),
                row.root,
                place,
                h.time_us,
                h.algbw,
                h.busbw,
                h.wrong,
            ]
            for repeat, rows in enumerate((case.table, *case.repeats), 1)
            for row in rows
            for place, h in zip(("out-of-place", "in-place")[-len(row.halves) :], row.halves, strict=False)
        ]
        writer.writerows(lines or [about + [None] * (len(columns) - len(about))])
    return file.getvalue()
