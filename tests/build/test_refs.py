"""Comparing a build's refs, and bisecting them."""

import signal
from pathlib import Path

import pytest

from tests.support.cli import commit, wait_for, write_files, write_plan

pytestmark = pytest.mark.waits


@pytest.fixture
def history():
    """Nine commits of a program. v3 and v6 do not build, and from v5 on it is a tenth slower."""
    commits = []
    for number in range(9):
        program = f"#!/bin/sh\necho {number} >>/tmp/order\necho rate {90 if number >= 5 else 100}.$(($$ % 7))\n"
        write_files({"make.sh": "exit 1" if number in (3, 6) else 'install rate "$OUT"', "rate": program}, "source")
        commits.append(commit("source", f"v{number}"))
    return commits


def plan_with(**settings):
    build = {"tool": {"source": str(Path("source").absolute()), "script": "sh make.sh"}}
    return write_plan({"binary": "rate", "metrics": {"rate": r"rate ([\d.]+)"}, **settings}, build=build)


def test_refs_take_turns_and_their_difference_has_an_interval(lab, ckit, history):
    lab.on("node01", "rm -f /tmp/order")
    plan = plan_with(matrix={"ref": {"tool": ["v1", "v7"]}})
    run = ckit("build", "run", "--plan", plan, "--exclude", "node[02-04]", "--json").json
    (found,) = run["differences"]
    assert (found["after"], found["verdict"]) == ("tool=v7", "worse")
    assert found["change"] == pytest.approx(-0.1, abs=0.01) and found["uncertainty"] < 0.01
    assert "".join(lab.on("node01", "cat /tmp/order").split()) == "1771" * 3
    assert [build["commit"] for build in run["builds"]] == [history[1], history[7]]
    assert "tool=v7 against tool=v1: rate -" in ckit("report", "--format", "md").out.replace("\\", "")
    Path("again.yaml").write_text(ckit("plan", "--plan", plan, "--to", "yaml").out)
    assert ckit("plan", "--plan", "again.yaml", "--json").json == ckit("plan", "--plan", plan, "--json").json


def test_bisect_skips_what_does_not_build_and_goes_on_after_an_interrupt(lab, ckit, history):
    words = ("bisect", "--plan", plan_with(), "--good", "main~7", "--bad", "main", "--exclude", "node[02-04]", "--json")
    first = ckit.start(*words)
    wait_for(lambda: len(list(Path("runs").glob("bisections/*/*/run.json"))) > 3, 120)
    first.send_signal(signal.SIGINT)
    assert ckit.finish(first).status == 130
    done = ckit(*words)
    assert "going on with" in done.err and "bisect: skipping" in done.err and done.json["first_bad"] == history[5]
    assert "no ancestor" in ckit(*words[:3], "--good", "v5", "--bad", "v1", status=1).err
