"""Blame needs evidence against that host."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clusterkit.results.judge import judge_file
from clusterkit.results.log import read_bytes
from clusterkit.run import outage
from clusterkit.run.options import RunOptions
from clusterkit.session import Options, Session
from tests.results.samples import header, row
from tests.support.cli import TOOLS, require, sh, write_plan

UNKNOWN = "node02:7:9 [0] new.cc:1 NCCL WARN the flux capacitor is empty"
CANCELLED = "slurmstepd: error: *** STEP 1.0 ON node01 CANCELLED AT 2026-03-04T09:20:15 ***"


@pytest.mark.waits
@pytest.mark.parametrize("seconds", [8, 45])
@pytest.mark.usefixtures("kept_or_not")
def test_a_controller_that_was_stopped_blames_no_case(lab, ckit, gate, seconds):
    running = ckit.start(
        "run", "--plan", write_plan(gate.case, sh("next", ":"), nodes=2, timeout=5), "--serial", "--json"
    )
    gate.reached()
    running.send_signal(signal.SIGSTOP)
    time.sleep(1 if seconds < 40 else seconds - 1)  # the longer one outlasts the leases
    gate.open()
    time.sleep(seconds - 1 if seconds < 40 else 1)
    running.send_signal(signal.SIGCONT)
    done = ckit.finish(running)
    assert (done.status, "asleep or stopped" in done.err) == (0, seconds > 40), done.err


@pytest.mark.usefixtures("kept_or_not")
@pytest.mark.waits
def test_when_no_host_comes_back_the_cases_are_left_to_be_resumed(lab, ckit, gate, monkeypatch):
    monkeypatch.setattr(outage, "RECONNECT_WAIT", 2)
    plan = write_plan(gate.case, sh("next", ":"), nodes=2)

    def cut():
        gate.reached()
        for node in reversed(lab.addresses):  # the case's own go last
            lab.fault("down", node)

    with ThreadPoolExecutor() as pool, Session(Options(plan=plan, hosts="lab")) as session:
        pool.submit(cut)
        run = session.run(RunOptions(serial=True))
    assert ([(case.status, case.host) for case in run.cases], run.unusable_hosts) == ([("not-run", None)] * 2, {})
    lab.heal()
    gate.open()
    ckit("run", "--resume", "latest")


def test_a_mistake_in_the_plan_blames_no_host(ckit):
    refusal = "echo $(hostname):1:1 [0] a.cc:1 NCCL WARN Unrecognized element token; exit 3"
    cases = [
        {"binary": "all_reduse_perf"},
        sh("algo", refusal),
        sh("library", "echo error while loading shared libraries; exit 127"),
    ]
    done = ckit("run", "--plan", write_plan(*cases), "--hosts", "localhost", "--json", status=2)
    assert [(case["status"], case["host"]) for case in done.json["cases"]] == [("fail", None)] * 3


@pytest.mark.parametrize("mpi", [None, "openmpi5", "mpich"])
def test_each_failing_host_is_named_with_its_own_lines(lab, ckit, mpi):
    require(not mpi or (TOOLS / mpi).exists(), mpi)
    script = """case $(hostname) in node02) echo disk on fire; exit 3 ;; node04) echo cable eaten >&2; exit 3 ;; esac
sleep 0.2; echo all is well here; sleep 20"""
    plan = write_plan(sh("c", script), nodes=4, **{"mpi": str(TOOLS / mpi)} if mpi else {})
    case = ckit("run", "--plan", plan, "--out", "out", "--json", status=2).cases["c"]
    assert (case["summary"], case["host"]) == ("2 ranks on node[02,04] exited 3", None)
    assert case["evidence"] == ["node02: disk on fire", "node04: cable eaten"]
    assert "disk on fire" in Path("out", case["log"]).read_text().splitlines()


def test_an_unknown_warning_in_a_hosts_file_is_shown_and_is_no_hang(lab, ckit):
    warn = f"[ $(hostname) != node02 ] || echo '{UNKNOWN}' >${{dir.logs}}/nccl.log"
    plan = write_plan(
        sh("exits", f"{warn}; exit 1"), sh("stops", f"{warn}; sleep 60", timeout=2), sh("passes", warn), nodes=2
    )
    exits, stops, passes = ckit("run", "--plan", plan, "--serial", "--json", status=2).json["cases"]
    assert (UNKNOWN in exits["evidence"], UNKNOWN in stops["evidence"], UNKNOWN in passes["notes"][0]) == (True,) * 3
    assert (stops["status"], stops["cause"], stops["host"]) == ("timeout", "unclassified", "node02")


@pytest.mark.parametrize(
    ("lines", "cause", "host"),
    [
        (["node02:7:9 [0] a.cc:1 NCCL WARN Call to ibv_reg_mr failed", CANCELLED], "memlock", "node02"),
        ([UNKNOWN, CANCELLED], "unclassified", "node02"),
        ([CANCELLED, "node01:1:1 [0] a.cc:1 NCCL WARN Connection closed by remote peer"], "job-ended", None),
        ([UNKNOWN, row(1024), "srun: error: node01: task 0: Terminated", CANCELLED], "job-ended", None),
        ([UNKNOWN], "unclassified", "node02"),
        ([UNKNOWN, row(1024)], "hang", None),
        ([UNKNOWN, UNKNOWN.replace("node02", "node01")], "unclassified", None),
        (["[1] [node01:3 :0] sock.c:1 UCX  ERROR connect(fd=9, dest_addr=172.17.0.1:4) failed: Connection refused", "[node01:3] pml_ucx.c:1 Error: ucp_ep_create(proc=1) failed: Destination is unreachable"], "mpi-wrong-interface", None),
    ],
)  # fmt: skip
def test_a_symptom_never_outranks_its_cause_and_an_unknown_error_is_shown(lines, cause, host):
    (finding,) = judge_file(read_bytes((header() + "\n".join(lines)).encode()))
    assert (finding.cause, finding.host, UNKNOWN in finding.evidence) == (cause, host, UNKNOWN in lines)
