"""Plan acceptance, and the stages that it is made of. GPUs, NICs and their tools are stand-ins."""

import json
from pathlib import Path

import pytest

from clusterkit.facts.probe import Facts, Reading
from clusterkit.plans.load import load_plan
from clusterkit.results.record import CaseResult
from clusterkit.run.estimate import expected_time
from clusterkit.run.soak import note_changes
from tests.support.cli import STANDINS, sh, with_standins, write_plan

XID = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."


@pytest.fixture
def replace_program(lab):
    """Puts a script on a node's PATH for one test."""
    placed = []

    def place(node, name, text):
        placed.append((node, name))
        lab.write(node, f"/usr/local/bin/{name}", text, mode=755)

    yield place
    for node, name in placed:
        lab.on(node, f"rm /usr/local/bin/{name}")


@pytest.mark.timed
def test_the_rehearsal_names_a_slow_host_and_goes_on_without_it(labs, ckit):
    labs.ensure(8, "100mbit").fault("slow", "node02")
    words = "deploy build run --plan acceptance --rehearse --duration 2 --out out --exclude node[06-08]"
    try:
        done = ckit(*words.split(), status=2)
    finally:
        labs.heal()
    record = json.loads(Path("out/run.json").read_text())
    assert record["bad_hosts"] == ["node02"]
    assert [case["name"] for case in record["cases"] if case["status"] == "fail"] == ["between[node[01-02]]"]
    later = [case for case in record["cases"] if case["suite"] in ("scale", "soak")]
    assert len(later) == 5 and not any("node02" in case["hosts"] for case in later)
    assert "with 2 s of soak" in done.err
    assert "nodes/gpus: a rehearsal runs only" in done.out.partition("not tested:")[2]


@pytest.mark.parametrize(
    ("gpus", "builds"),
    [({"STANDIN_NVIDIA": "9.0"}, "nccl-tests"), ({"STANDIN_AMD": "gfx942"}, "rccl-tests")],
    ids=["nvidia", "amd"],
)
def test_the_hosts_choose_the_vendors_system(ckit, gpus, builds):
    shown = ckit("build", "--dry", "--plan", "acceptance", "--hosts", "localhost", env=with_standins(**gpus)).out
    assert [line.split()[2] for line in shown.splitlines() if line.startswith("# build ")] == [builds, "gpu-check"]


def test_the_estimate_counts_sizes_leftovers_and_the_soak():
    cases = load_plan("acceptance").cases
    assert next(expected_time(cases, 16)).startswith("expect about 18 min, with 10 min of soak")
    assert next(expected_time(cases, 17)).startswith("expect about 21 min")
    assert not list(expected_time(load_plan("smoke").cases, 16))


def test_a_host_that_fails_doctor_or_a_suite_is_left_out_of_later_ones(lab, ckit, replace_program):
    replace_program("node02", "dmesg", f"#!/bin/sh\necho \"[$(cut -d' ' -f1 /proc/uptime)] {XID}\"")
    suites = [
        {"name": "first", "cases": [sh("a", "[ $(hostname) != node03 ]"), sh("b", ":")]},
        {"name": "second", "cases": [sh("c", ":")]},
    ]
    Path("plan.yaml").write_text(json.dumps({"doctor": True, "nodes": "each", "suites": suites}))
    record = ckit("run", "--plan", "plan.yaml", "--out", "out", "--json", status=2).json
    assert record["bad_hosts"] == ["node02", "node03"]
    assert [case["name"][0] + case["hosts"][0][-1] for case in record["cases"]] == "a1 a3 a4 b1 b3 b4 c1 c4".split()
    assert Path("out/good-hosts").read_text().split() == ["node01", "node04"]
    assert "node02: doctor: kernel log: NVRM: Xid" in Path("out/report.html").read_text()

    ckit("doctor", "--out", "alone", status=2)
    assert Path("alone/slurm-exclude").read_text() == "node02\n"
    assert "kernel log on node02" in ckit("report", "--run", "alone", "--format", "junit").out
    assert "cannot be resumed" in ckit("run", "--plan", "plan.yaml", "--resume", "alone", status=1).err


@pytest.mark.waits
def test_a_leftover_host_takes_turns_in_the_soak_and_an_xid_fails_it(lab, ckit, replace_program):
    replace_program("node04", "dmesg", "#!/bin/sh\ncat /tmp/kernel 2>/dev/null; :")
    fault = f"[ $(hostname) != node04 ] || echo \"[$(cut -d' ' -f1 /proc/uptime)] {XID}\" >/tmp/kernel"
    alone = "mkdir /tmp/in-use && sleep 0.1 && rmdir /tmp/in-use"
    plan = write_plan(sh("soak", f"{fault}; {alone}", nodes="groups of 3", duration=600))
    whole, last = ckit("run", "--plan", plan, "--duration", 3, "--json", status=2).json["cases"]
    assert (whole["status"], last["cause"], last["host"]) == ("pass", "gpu-xid", "node04")
    assert all(sample["passed"] for sample in last["samples"])
    assert abs(len(whole["samples"]) - len(last["samples"])) <= 1


def test_a_soak_records_what_rose_and_fails_only_for_new_faults():
    def facts(uptime, log, ecc, slowdowns):
        texts = {"uptime": uptime, "kernel_log": log, "ecc_counts": ecc, "slowdowns": slowdowns}
        return {"a": Facts({name: Reading(0, text) for name, text in texts.items()})}

    before = facts("50.0", f"[ 10.0] {XID}", "0, 2, 1", "0, 0, 0, 0")
    result = CaseResult(suite="s", name="c", status="pass", hosts=["a"])
    note_changes(result, before, facts("99.0", f"[ 10.0] {XID}", "0, 5, 1", "0, 7000, 0, [N/A]"))
    rises = {"GPU 0 corrected ECC errors": 3, "GPU 0 thermal slowdown, us": 7000}
    assert (result.status, result.counters, result.untested) == ("pass", {"a": rises}, [])
    note_changes(result, before, facts("99.0", "", "0, 2, 2", "0, 0, 0, 0"))
    assert (result.cause, result.host, result.evidence) == (
        "gpu-xid",
        "a",
        ["a: GPU 0 uncorrected ECC errors rose by 1"],
    )


def test_a_group_that_is_slow_only_beside_others_passes_with_retries(lab, ckit):
    once = "[ $(hostname) = node02 ] && mkdir /tmp/was-slow && echo rate 5"
    script = f"{once}; [ $(hostname) != node03 ] || echo rate 5; echo rate 10"
    expect = {"min_of_median": 0.9, "retries_alone": 2}
    case = sh("c", script, nodes="each", metrics={"rate": r"rate (\S+)"}, expect=expect)
    record = ckit("run", "--plan", write_plan(case), "--json", status=2).json
    lab.on("node02", "rmdir /tmp/was-slow")
    assert [case["status"] for case in record["cases"]] == ["pass", "pass", "fail", "pass"]


@pytest.mark.waits
def test_perftest_names_the_host_and_its_rail(lab, ckit, replace_program):
    for node in lab.addresses:
        replace_program(node, "ib_write_bw", (STANDINS / "ib_write_bw").read_text())
        lab.write(node, "/etc/rates", "")
    plan = write_plan({"kind": "perftest", "nodes": "pairs", "allow_skip": True, "expect": {"min_of_median": 0.9}})

    def failures():
        record = ckit("run", "--plan", plan, "--json", status=2).json
        return [(case["host"], case["summary"]) for case in record["cases"] if case["status"] != "pass"]

    assert "no active RDMA port" in ckit("run", "--plan", plan).out.partition("not tested:")[2]
    with lab.rdma(list(lab.addresses), {"mlx5_0": "mlx5_core", "mlx5_1": "mlx5_core"}):
        lab.write("node03", "/etc/rates", "mlx5_1 195")
        assert failures() == [("node03", "bandwidth of mlx5_1 195 Gb/s is not 90% as good as the median, 390")]
        lab.write("node03", "/etc/rates", "mlx5_1 broken")  # its client, on node04, is the one to report it
        ((host, summary),) = failures()
        assert (host, summary.partition(":")[0]) == ("node03", "mlx5_1")
    wrong = write_plan({"kind": "perftest", "nodes": 3})
    assert "takes `nodes: 2` or `pairs`" in ckit("run", "--plan", wrong, status=1).err
