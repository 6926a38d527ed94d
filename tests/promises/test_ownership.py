"""A run's hosts and files are its own until it ends."""

import json
from pathlib import Path

import pytest

from tests.support.cli import sh, wait_for, write_files, write_plan

FIRST, SECOND = (("--plan", "plan.yaml", "--exclude", others) for others in ("node[02-04]", "node01,node[03-04]"))
LIBRARY = {"x": {"source": "src", "script": 'cp word "$OUT"'}}


def stops():
    return Path("stops").read_text().split() if Path("stops").exists() else []


def test_a_refused_chain_changes_nothing_and_stops_no_machine(lab, ckit, gate):
    write_files({"check.sh": "exit 1", "src/word": "first"})
    settings = {"uploads": [{"source": "check.sh", "to": "~/check.sh"}], "lifecycle": {"stop": "echo stop >>stops"}}
    write_plan(
        gate.case, sh("must fail", "sh ~/check.sh"), sh("built", "cat ${build.x}/word"), build=LIBRARY, **settings
    )
    first = ckit.start("deploy", "build", "run", "teardown", *FIRST, "--json")
    gate.reached()
    write_files({"check.sh": "exit 0", "src/word": "second"})
    write_plan(sh("c", ":"), path="other.yaml", name="other", build=LIBRARY, **settings)
    other = ("--plan", "other.yaml", *FIRST[2:])
    colleague = {"LOGNAME": "colleague", "XDG_CACHE_HOME": str(Path("theirs").absolute())}
    for words, env in (
        (("deploy", "run", "teardown", *FIRST), {}),
        (("deploy", "run", "teardown", *other), colleague),
        (("teardown", "--plan", "other.yaml", "--exclude", "node01"), colleague),
        (("build", "--prune", *other), {}),
    ):
        assert f"pid {first.pid}" in ckit(*words, env=env, status=2).err
    assert "another chain of yours" in ckit("teardown", *FIRST[:2], "--hosts", "localhost", status=2).err
    assert stops() == []
    gate.open()
    assert [case["status"] for case in ckit.finish(first).json["cases"]] == ["pass", "fail", "pass"]
    assert stops() == ["stop"]


def test_on_a_shared_home_other_hosts_leave_a_live_runs_files_alone(lab, ckit, gate):
    write_files({"in/word": "first", "src/word": "first", "outside": "first"})
    reads = sh("c", "[ $(cat ${dir.work}/in/word ${build.x}/word ~/outside) = firstfirstfirst ]")
    outside = {"source": "outside", "to": "~/outside"}
    write_plan(gate.case, reads, uploads=[{"source": "in", "to": "in"}, outside], build=LIBRARY)
    with lab.shared_home() as home:
        first = ckit.start("deploy", "build", "run", *FIRST)
        gate.reached()
        ckit("deploy", "build", "run", "--case", "c", *SECOND)
        write_files({"in/word": "second", "src/word": "second"})
        assert "in use by" in ckit("deploy", *SECOND, status=2).err
        assert "kept the shared work folder" in ckit("teardown", *SECOND).err
        other = ("--plan", write_plan(sh("c", ":"), path="other.yaml", build=LIBRARY), *SECOND[2:])
        assert "pruned 0" in ckit("build", "--prune", *other).err
        write_files({"outside": "second"})
        write_plan(sh("c", ":"), path="other.yaml", uploads=[outside])
        assert "outside is in use by" in ckit("deploy", *other, status=2).err
        gate.open()
        assert ckit.finish(first).status == 0
        ckit("teardown", *SECOND)
        assert not list(home.glob(".cache/clusterkit/work/*/*/"))


def test_hosts_that_share_a_home_can_deploy_a_folder_again_and_again(lab, ckit):
    uploads = [{"source": "in", "to": to} for to in ("in", "~/in")]
    plan = write_plan(sh("c", "diff -r ${dir.work}/in ~/in"), nodes="all", uploads=uploads, setup=["cat in/*/*"])
    with lab.shared_home():
        for turn in range(4):
            write_files({f"in/{folder}/{number}": str(turn) for folder in range(turn + 1) for number in range(20)})
            ckit("deploy", "run", "--plan", plan)


def test_a_build_that_is_removed_under_a_run_fails_its_next_case(ckit):
    write_files({"src/word": ""})
    plan = write_plan(sh("first", "rm -r ${build.x}"), sh("next", ":"), build=LIBRARY)
    assert (
        "is gone"
        in ckit("build", "run", "--plan", plan, "--hosts", "localhost", "--json", status=2).cases["next"]["summary"]
    )


@pytest.mark.parametrize("words", [("run", "--case", "typo"), ("run", "--exclude", "typo"), ("run", "compare")])
def test_a_named_teardown_always_runs(ckit, words):
    plan = write_plan(sh("c", ":"), lifecycle={"stop": "echo stop >>stops"})
    ckit(*words, "teardown", "--plan", plan, "--hosts", "localhost", status=1)
    assert stops() == ["stop"]


def test_a_live_run_cannot_be_resumed_or_have_its_folder_taken(lab, ckit, gate):
    write_plan(gate.case, sh("fails once", f"! mkdir {gate.folder}/once"))
    first = ckit.start("run", *FIRST, "--out", "out")
    gate.reached()
    assert "still going" in ckit("run", "--resume", "out", status=2).err
    assert "already holds a run" in ckit("run", *SECOND, "--out", "out", status=1).err
    waiting = ckit.start("run", "--resume", "out", "--wait", "--json")
    assert "waiting" in waiting.stderr.readline()
    gate.open()
    assert ckit.finish(first).status == 2
    assert ckit.finish(waiting).cases["fails once"]["status"] == "fail"


@pytest.mark.parametrize("someone_comes", [False, True])
@pytest.mark.usefixtures("kept_or_not")
@pytest.mark.waits
def test_a_lost_hold_is_taken_again_unless_someone_else_has_had_the_host(lab, ckit, gate, someone_comes):
    write_plan(gate.case, sh("next", "! flock -n /tmp/clusterkit.lock true"))
    first = ckit.start("run", *FIRST, "--out", "out")
    gate.reached()
    # The keeper of the lock is the one sleeper that has its file open.
    lab.on("node01", "for pid in $(pgrep -xf 'sleep 2147483647'); do [ ! -e /proc/$pid/fd/9 ] || kill $pid; done")
    wait_for(lambda: "free" in ckit("status", *FIRST[2:]).out)
    if someone_comes:
        ckit("deploy", "--plan", write_plan(sh("c", ":"), path="other.yaml"), *FIRST[2:])
    gate.open()
    assert ckit.finish(first).status == (2 if someone_comes else 0)
    statuses = {case["status"] for case in json.loads(Path("out/run.json").read_text())["cases"]}
    assert statuses == {"not-run" if someone_comes else "pass"}
