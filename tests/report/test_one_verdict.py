"""The exit status and every report show the record's verdict."""

import json
from pathlib import Path

from clusterkit.results import record
from clusterkit.results.compare import against
from clusterkit.results.metrics import Metric
from clusterkit.results.record import CaseResult, Run
from tests.support.cli import sh, write_plan


def shown(ckit, folder):
    reports = [ckit("report", "--run", folder, "--format", kind).out for kind in ("html", "md", "junit")]
    return {
        "html": "PASSED" in reports[0],
        "md": "PASSED" in reports[1],
        "junit": "<failure" not in reports[2] and "<error" not in reports[2],
        "runs": "PASSED" in ckit("runs", "--json").json["runs"][-1]["result"],
        "explain": ckit("explain", folder, status=None).status == 0,
        "record": json.loads(Path(folder, "run.json").read_text())["verdict"] == "pass",
    }


def test_a_regression_fails_everywhere(ckit):
    here = ("--hosts", "localhost", "--plan", write_plan(sh("a", ":"), sh("b", ":")))
    ckit("run", *here, "--out", "runs/1")
    assert set(shown(ckit, "runs/1").values()) == {True}
    write_plan(sh("a", ":"))
    done = ckit("run", *here, "--out", "runs/2", "--baseline", "runs/1", status=2)
    assert "FAILED" in done.out and "PASSED" not in done.out
    assert set(shown(ckit, "runs/2").values()) == {False}


def test_an_untested_host_fails_everywhere_and_an_allowed_skip_nowhere(ckit):
    cases = [
        CaseResult(suite="s", name="a", status="pass"),
        CaseResult(suite="s", name="b", status="skip", excused=True),
    ]
    for number, unusable in enumerate(({}, {"gpu07": "its GPUs are in use"})):
        folder = record.new_folder("", f"runs/{number}")
        record.save(Run(cases=cases, started=f"2026-01-0{number + 1}T00:00:00+00:00", unusable_hosts=unusable), folder)
        assert set(shown(ckit, str(folder)).values()) == {not unusable}


def test_metrics_are_compared_in_their_own_direction():
    def run(rate, wait):
        metrics = [Metric("rate", rate, "TFLOP/s"), Metric("wait", wait, "ms", higher_is_better=False)]
        return Run(cases=[CaseResult(suite="s", name="a", status="pass", metrics=metrics)])

    assert run(10, 5).cases[0].speed_text() == "rate 10 TFLOP/s, wait 5 ms"
    assert against(run(10, 5), run(20, 1)).passed
    (reason,) = against(run(10, 5), run(9.5, 8)).reasons
    assert str(reason) == "s/a is slower against the baseline: wait 8 ms, from 5"
