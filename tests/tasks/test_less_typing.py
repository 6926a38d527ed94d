"""Defaults, overrides, and options wherever they stand."""

import json
from pathlib import Path

import pytest

from tests.support.cli import BIN, TESTS, sh, write_plan

INVOKE = (BIN / "invoke", "--search-root", TESTS.parent)
both = pytest.mark.parametrize("program", [(BIN / "ckit",), INVOKE], ids=["ckit", "invoke"])
HERE = ("--hosts", "localhost")


@both
def test_an_option_finds_the_one_task_that_has_it(ckit, program):
    def said(line, status=0):
        done = ckit(*line.split(), "--plan", "smoke", "--hosts", "a,b", "--dry", program=program, status=status)
        return done.out + done.err

    assert said("deploy --case alltoall_perf build run teardown").count("# run ") == 1
    assert "did you mean '--repeat'?" in said("deploy run --repaet 2", 1)
    assert "deploy and run each have --timeout" in said("deploy build --timeout 5 run", 1)
    assert "it goes with run" in said("deploy --repeat 2", 1)


def test_options_may_come_before_the_first_task(ckit):
    assert ckit(*HERE, "exec", "echo hosts").out.split()[-1] == "hosts"
    assert "put --hosts after a task's name" in ckit(*HERE, "exec", "true", program=INVOKE, status=1).err


def test_defaults_come_from_invokes_configuration(ckit):
    write_plan(sh("c", "true"))
    Path("invoke.yaml").write_text("clusterkit: {plan: plan.yaml, hosts: 'n[1-2]'}")
    assert ckit("plan", "--json").cases.keys() == {"c"}
    assert ckit("hosts").out.split() == ckit("-f", "invoke.yaml", "hosts", program=INVOKE).out.split() == ["n1", "n2"]
    assert ckit("hosts", env={"CLUSTERKIT_HOSTS": "m"}).out == "m\n"
    for text, message in (("clusterkit: {host: a}", "did you mean 'hosts'"), ("a: [\n", "invoke.yaml:2: ")):
        Path("invoke.yaml").write_text(text)
        assert message in ckit("hosts", status=1).err


def test_only_a_password_that_must_be_typed_prevents_detaching(ckit):
    chain = ("run", "--plan", write_plan(sh("c", "true")), *HERE, "--detach")
    assert "cannot ask for a password" in ckit(*chain, "--prompt-for-login-password", status=1).err
    Path("invoke.yaml").write_text("sudo: {password: secret}")
    ckit(*chain)
    assert "PASSED" in ckit("runs", "--follow").out


def test_overrides_apply_to_any_plan(ckit):
    line = "mpirun -np 16 -N 8 -x A=1 a_perf"
    (case,) = ckit(
        "plan", "--plan", line, "--nodes", "4", "--env", "A=x=y", "--env", "B", "--json", env={"B": "2"}
    ).json["cases"]
    assert (case["nodes"], case["ranks"], case["env"]) == (4, 32, {"A": "x=y", "B": "2"})
    assert " at v9" in ckit("build", "--plan", "nccl", "--ref", "nccl=v9", "--arch", "90", "--dry").out
    assert "did you mean 'nccl'" in ckit("plan", "--plan", "nccl", "--ref", "ncl=v9", status=1).err


def test_overrides_are_recorded_and_runs_knows_a_run_that_is_elsewhere(lab, ckit):
    plan = write_plan(sh("c", '[ "$NCCL_ALGO$NCCL_PROTO" = Tree ]'))
    done = ckit("run", "--plan", plan, "--env", "NCCL_ALGO=Tree", "--out", "far/away", env={"NCCL_PROTO": "LL"})
    assert "note: NCCL_PROTO is set here, and will not reach the ranks" in done.err
    assert json.loads(Path("far/away/run.json").read_text())["options"]["env"] == ["NCCL_ALGO=Tree"]
    assert len(ckit("runs", "--json").json["runs"]) == 1
    ckit("run", "--resume", "latest")
