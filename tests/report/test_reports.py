import csv
import io
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from clusterkit.report import formats
from clusterkit.report.page import page
from clusterkit.results.judge import Finding
from clusterkit.results.log import read_bytes
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult, Diagnosis, Run, Sample
from tests.results.samples import healthy
from tests.support.cli import require

HOSTILE = '=1+1 <img src=x onerror="document.title=1"><script>document.write("ran")</script> ]]> | *x* \x1b[0m\x00'


@pytest.fixture
def run():
    table = read_bytes(healthy().encode())[0].rows
    good = CaseResult(
        suite=HOSTILE, name=HOSTILE, status="pass", table=table, rows=3, peak_busbw=3, device="cpu", command=HOSTILE
    )
    bad = CaseResult(
        suite="s", name="bad", status="fail", cause="hang", host="node02", evidence=[HOSTILE], log="logs/a b/output.log"
    )
    others = [CaseResult(suite="s", name="never"), CaseResult(suite="s", name="excused", status="skip", excused=True)]
    return Run(
        plan=HOSTILE, cases=[good, bad, *others], hosts={"node01": {"driver": "1"}, "node02": {"driver": HOSTILE}}
    )


def test_the_page_in_a_browser_leads_with_failures_and_keeps_text_as_text(run):
    require(shutil.which("chromium"), "chromium")
    Path("page.html").write_text(page(run, baseline=run))
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    browser = [
        "chromium",
        "--headless",
        *quiet,
        "--disable-sync",
        "--user-data-dir=profile",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    dom = subprocess.check_output(
        [*browser, "--dump-dom", Path("page.html").absolute().as_uri()], text=True, stderr=subprocess.DEVNULL
    )
    assert not any(tag in dom for tag in ("<script", "<img", "<link"))
    assert dom.index("FAILED") < dom.index("hang on node02") < dom.index("<polyline")
    assert 'href="./logs/a%20b/output.log"' in dom
    assert dom.count("<polyline") == 4
    assert "CPU results" in dom


def test_junit_is_well_formed_and_never_green_for_what_did_not_run(run):
    root = ElementTree.fromstring(formats.junit(run))
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", None]
    assert sum(int(suite.get("skipped")) for suite in root) == 1
    assert root.find("*/testcase").get("name") == formats.printable(HOSTILE)


def test_csv_is_tidy_and_holds_no_formula(run):
    rows = list(csv.DictReader(io.StringIO(formats.tidy_csv(run))))
    assert [(row["size"], row["placement"], row["busbw"]) for row in rows[:2]] == [
        ("1024", "out-of-place", "2.0"),
        ("1024", "in-place", "3.0"),
    ]
    assert (len(rows), rows[0]["case"][:5]) == (9, "'=1+1")


def test_markdown_holds_no_markup_of_ours(run):
    text = formats.markdown(run)
    assert "<" not in text
    assert {line.replace("\\|", "").count("|") for line in text.splitlines() if line.startswith("|")} == {10}


def test_a_fleets_page_names_the_odd_host_first_and_stays_small():
    hosts = [f"gpu{number:04}" for number in range(1024)]

    def groups(name, size, times=1):
        for start in range(0, len(hosts), size):
            members, rate = hosts[start : start + size], [Metric("rate", 50 if start == 0 < size < 4 else 100, "GB/s")]
            samples = [Sample(5 * at, rate[0].value == 100, None, rate, "log") for at in range(times)]
            outcome = (
                {"status": "pass"} if samples[0].passed else {"status": "fail", "host": hosts[0], "fast_enough": False}
            )
            yield CaseResult(
                suite="s",
                name=f"{name}[{start}]",
                group_of=name,
                hosts=members,
                samples=samples,
                command="x" * 500,
                **outcome,
            )

    cases = [*groups("each", 1), *(case for power in range(1, 11) for case in groups("sweep", 2**power))]
    planned = [{"suite": "s", "name": "soak", "duration": 600, "expect": {"min_of_median": 0.9}}]
    run = Run(
        cases=[*cases, *groups("soak", 2, 120)], hosts={host: {} for host in hosts}, resolved_plan={"cases": planned}
    )
    text = page(run)
    assert len(text) < 200_000
    order = [
        "Bad hosts: gpu0000",
        '"bad">bad 50%',
        '"failed">failed 50%',
        "<th>gpu[0002-1023]",
        "by hosts in a",
    ]
    assert sorted(order, key=text.index) == order
    assert "by seconds, the worst 6 of 512" in text and "90% of the median" in text

    for number, case in enumerate(run.cases):
        case.fail(Finding("hang", f"failure {number}", case.hosts[-1], ["x" * 300] * 20))
    run.doctor = [Diagnosis("ECC errors", "failed", [host], f"{host} has some", "Drain it.", True) for host in hosts]
    run.serial_numbers = {
        host: {"GPUs": "1653724055181 " * 8, "NICs": "mlx5_0=a088:c203:0012:3456 " * 8} for host in hosts
    }
    run.decide()
    assert len(page(run)) < 1_500_000
