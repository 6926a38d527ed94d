"""However a run ends, nothing of ours is left, and nothing is lost."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from clusterkit.remote.host import Host
from clusterkit.session import Options, Session
from tests.support.cli import sh, wait_for, write_plan

OURS = "orted|mpirun|sleep 60[01]"
STUBBORN = sh(
    "long", "echo begun; echo kept >${dir.logs}/note; trap '' TERM; setsid sleep 601 & sleep 600", timeout=200
)


def record():
    return json.loads(Path("out/run.json").read_text())


def begun(lab):
    wait_for(lambda: lab.running("sleep 601$") == ["node01", "node02"], 90, "the ranks")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.waits
@pytest.mark.usefixtures("kept_or_not")
def test_a_signal_leaves_no_process_of_ours_and_keeps_the_logs(lab, ckit, chain, number):
    lab.on("node02", "setsid sleep 777 >/dev/null 2>&1 &")
    running = ckit.start(*chain(sh("first", ":"), STUBBORN, sh("last", ":")), "--serial")
    begun(lab)
    running.send_signal(number)
    assert ckit.finish(running).status == (-9 if number == signal.SIGKILL else 130)
    wait_for(lambda: not lab.running(OURS), 10, "the clean-up")
    assert lab.running("sleep 777") == ["node02"]
    assert [case["status"] for case in record()["cases"]] == ["pass", "not-run", "not-run"]
    assert "begun" in Path("out/logs/002-long/output.log").read_text()
    assert number == signal.SIGKILL or Path("out/logs/002-long/node02/note").read_text() == "kept\n"


@pytest.mark.waits
@pytest.mark.usefixtures("kept_or_not")
def test_a_short_outage_loses_nothing_and_after_a_long_one_the_case_starts_again(lab, ckit, chain):
    def set_link(state):
        subprocess.run(["ip", "-n", lab.layout.namespace("switch"), "link", "set", "controller", state], check=True)

    brief = sh("brief", "sleep 6.5; echo after")
    running = ckit.start(*chain(brief, STUBBORN), "--serial")
    wait_for(lambda: lab.running("sleep 6.5$"), 90)
    try:
        set_link("down")
        time.sleep(9)
        set_link("up")
        begun(lab)
        set_link("down")
        wait_for(lambda: not lab.running(OURS), 45, "the leases")
        time.sleep(5)
    finally:
        set_link("up")
    begun(lab)  # once more
    running.terminate()
    said = ckit.finish(running).err
    assert "this machine lost contact with node[01-04] at once" in said
    assert ([case["status"] for case in record()["cases"]], record()["unusable_hosts"]) == (["pass", "not-run"], {})
    (first_try,) = Path("out/logs").glob("002-long.cut-off.*")
    assert (first_try / "node02/note").read_text() == "kept\n"
    assert Path("out/logs/001-brief/output.log").read_text() == "after\nafter\n"


@pytest.mark.usefixtures("kept_or_not")
def test_a_daemon_that_we_end_before_mpirun_is_no_lost_host(lab, monkeypatch):
    run, slowed = Host.run, []

    def slow_to_stop_mpirun(host, script, **options):
        if host.name == "node01" and options.get("stop"):  # the head runs no daemon
            slowed.append(options.pop("stop"))
        return run(host, script, **options)

    monkeypatch.setattr(Host, "run", slow_to_stop_mpirun)
    with Session(Options(plan=write_plan(sh("c", "sleep 600", timeout=1), nodes=2), hosts="lab")) as session:
        (case,) = session.run().cases
    assert (case.status, case.cause, case.host) == ("timeout", "hang", None)
    assert len(slowed) == 1


@pytest.mark.parametrize(("kind", "node"), [("down", "node01"), ("down", "node02"), ("freeze", "node02")])
@pytest.mark.waits
@pytest.mark.usefixtures("kept_or_not")
def test_a_lost_node_is_named_and_replaced_by_a_spare(lab, ckit, chain, kind, node):
    running = ckit.start(*chain(STUBBORN | {"timeout": 5}, sh("next", ":")), "--serial")
    begun(lab)
    lab.fault(kind, node)
    lost, after = ckit.finish(running).json["cases"]
    assert (lost["status"] != "pass", lost["cause"], lost["host"]) == (True, "node-lost", node)
    assert (after["status"], after["hosts"]) == (
        "pass",
        [name for name in ("node01", "node02", "node03") if name != node],
    )
    lab.heal()
    wait_for(lambda: not lab.running(OURS), 15, "the clean-up")


def test_resume_runs_what_is_left_of_the_same_plan(ckit):
    cases = [sh("a", "echo a >>ran"), sh("b", "echo b >>ran; [ -e second ] || sleep 60"), sh("c", "echo c >>ran")]
    running = ckit.start("run", "--plan", write_plan(*cases), "--hosts", "localhost", "--out", "out")
    wait_for(lambda: Path("ran").exists() and "b" in Path("ran").read_text())
    running.kill()
    ckit.finish(running)
    Path("second").touch()
    write_plan(*cases, timeout=9)
    assert "the plan has changed" in ckit("run", "--resume", "out", status=1).err
    write_plan(*cases)
    assert (
        "already holds a run"
        in ckit("run", "--plan", "plan.yaml", "--hosts", "localhost", "--out", "out", status=1).err
    )
    ckit("run", "--resume", "out", "--wait")
    assert Path("ran").read_text().split() == ["a", "b", "b", "c"]


def test_a_second_run_is_told_who_holds_the_nodes_and_can_wait(lab, ckit, chain):
    first = ckit.start(*chain(STUBBORN))
    begun(lab)
    quick = ("run", "--plan", write_plan(sh("c", ":"), path="other.yaml", name="other"))
    assert f"pid {first.pid}" in ckit(*quick, status=2).err
    assert "in use by root (plan trial-" in ckit("teardown", "--plan", "plan.yaml", status=2).err
    second = ckit.start(*quick, "--wait")
    assert any("waiting" in line for line in second.stderr)
    first.terminate()
    assert ckit.finish(second).status == 0


def test_a_full_disk_is_a_clear_error(lab, ckit):
    plan = write_plan(sh("c", "head -c 900000 /dev/urandom | base64"), nodes=2)
    Path("small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", "small"], check=True)
    try:
        assert "No space left on device" in ckit("run", "--plan", plan, "--out", "small/out", status=1).err
        assert json.loads(Path("small/out/run.json").read_text())["cases"][0]["status"] == "not-run"
    finally:
        subprocess.run(["umount", "small"], check=True)
    lab.on("node02", "mount -t tmpfs -o size=8k none /tmp; head -c 4096 /dev/zero >/tmp/full")
    try:
        case = ckit("run", "--plan", plan, "--json", status=2).cases["c"]
    finally:
        lab.on("node02", "umount -l /tmp")
    assert (case["cause"], case["host"]) == ("disk-full", "node02")


def test_correctness_cases_share_the_cluster_and_bandwidth_cases_do_not(lab, ckit, chain):
    meet = f"touch {lab.layout.shared}/met-{time.time_ns()}"
    marks = meet.split()[1]
    cases = [
        sh(name, f"{meet}.{name}; until [ -e {marks}.{other} ]; do sleep 0.1; done", image="")
        for name, other in ("ab", "ba")
    ]
    cases += [{"name": name, "binary": "all_reduce_perf", "args": "-b 1K -e 1K"} for name in "cd"]
    hosts = [case["hosts"] for case in ckit(*chain(*cases, build={"cpu-tests": {}})).json["cases"]]
    assert hosts == [["node01", "node02"], ["node03", "node04"], ["node01", "node02"], ["node01", "node02"]]


def test_a_detached_chain_outlives_its_terminal_and_can_be_followed(ckit):
    plan = write_plan(sh("c", "until [ -e go ]; do sleep 0.1; done; exit 1"))
    ckit("run", "--detach", "--plan", plan, "--hosts", "localhost")
    following = ckit.start("runs", "--follow")
    Path("go").touch()
    done = ckit.finish(following)
    assert (done.status, "FAILED: trial" in done.out) == (2, True)
