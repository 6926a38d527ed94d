"""Verdicts from the reports that gtest and pytest write."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
lazy from junitparser import JUnitXml

from clusterkit.results.judge import Finding


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)


class _Failure(msgspec.Struct):
    failure: str = ""


class _Test(msgspec.Struct):
    name: str
    classname: str = ""
    status: str = "RUN"
    result: str = "COMPLETED"
    failures: list[_Failure] = []


class _Suite(msgspec.Struct):
    testsuite: list[_Test] = []


class _Report(msgspec.Struct):
    testsuites: list[_Suite] = []


def read_gtest(path: Path) -> Tally | None:
    try:
        report = msgspec.json.decode(path.read_text(errors="replace"), type=_Report)
    except OSError, msgspec.DecodeError:
        return None
    tally = Tally()
    for test in (test for suite in report.testsuites for test in suite.testsuite if test.status == "RUN"):
        if test.failures:
            tally.failures.append(f"{test.classname}.{test.name}: {' '.join(test.failures[0].failure.split())}")
        elif test.result == "SKIPPED":
            tally.skipped += 1
        else:
            tally.passed += 1
    return tally


def read_junit(path: Path) -> Tally | None:
    try:
        report = JUnitXml.fromfile(str(path))
    except OSError, SyntaxError:
        return None
    tally = Tally()
    for test in (test for suite in report for test in suite):
        if test.is_skipped:
            tally.skipped += 1
        elif test.is_passed:
            tally.passed += 1
        else:
            tally.failures.append(f"{test.classname}.{test.name}: {test.result[0].message}")
    return tally


def failed_tests(tallies: Mapping[int, Tally], host_of_rank: Mapping[int, str]) -> Finding | None:
    failing = {rank: tally.failures for rank, tally in tallies.items() if tally.failures}
    if not failing:
        return None
    hosts = {host_of_rank[rank] for rank in failing}
    all_reported = tallies.keys() >= host_of_rank.keys()
    lone = hosts.pop() if all_reported and len(hosts) == 1 < len(set(host_of_rank.values())) else None
    evidence = [f"rank {rank}: {failure[:300]}" for rank, failures in failing.items() for failure in failures]
    among = f"{len(host_of_rank)} ranks" if all_reported else f"the {len(tallies)} that reported"
    return Finding("test-failed", f"a test failed on {len(failing)} of {among}", lone, evidence[:3])


def nothing_tested(tallies: Mapping[int, Tally]) -> Finding | None:
    if not tallies:
        return Finding("incomplete-results", "no rank wrote a test report")
    if not all(tally.passed or tally.skipped for tally in tallies.values()):
        return Finding("no-tests")
    return None


def all_skipped_on(tallies: Mapping[int, Tally]) -> list[int]:
    return [rank for rank, tally in tallies.items() if not tally.passed]
