"""Real PyTorch, on CPUs and by gloo, on hosts with no MPI."""

from pathlib import Path

import pytest

from tests.support.cli import require, write_plan
from tests.support.training import PYTORCH, Training

pytestmark = pytest.mark.waits
SETTINGS = {"launcher": "torchrun", "python": f"{PYTORCH}/python3", "timeout": 200}


@pytest.fixture
def without_mpi(lab):
    require(PYTORCH.exists(), "PyTorch")
    for node in lab.addresses:
        lab.on(node, "mount --bind /dev/null $(readlink -f /usr/bin/mpirun)")
    yield
    for node in lab.addresses:
        lab.on(node, "umount $(readlink -f /usr/bin/mpirun)")


def test_the_benchmark_passes_by_its_table_and_never_falls_back_to_cpus(lab, ckit, without_mpi):
    cases = [
        {"name": "gloo", "args": "-b 1K -e 16K -f 4 -n 2 --backend gloo", "nodes": 2, "ranks": 3},
        {"name": "no GPU", "nodes": 1},
    ]
    plan = write_plan(*cases, binary="all_reduce_perf", build={"torch-tests": {}}, **SETTINGS)
    before = lab.on("node01", "ls /tmp")
    done = ckit("deploy", "build", "run", "--plan", plan, "--json", status=2)
    passed = done.cases["gloo"]
    assert [passed[key] for key in ("status", "rows", "device", "validated")] == ["pass", 3, "cpu", True]
    assert done.cases["no GPU"]["status"] == "fail"
    assert not [name for name in lab.on("node01", "ls /tmp").split() if "torch" in name and name not in before]


def test_the_first_cause_of_a_jobs_end_is_told_from_its_victims(lab, ckit, without_mpi):
    job, cases = Training(lab), []
    for fault in ("raise", "SIGKILL"):
        (job.folder / fault).write_text(fault)
        cases.append({"name": fault, "args": ["gloo", str(job.folder / fault)]})
    plan = write_plan(*cases, binary=job.script, nodes=3, **SETTINGS)
    done = ckit("run", "--plan", plan, "--out", "out", "--json", status=2)
    found = {name: (case["cause"], case["host"], case["summary"][:7]) for name, case in done.cases.items()}
    assert found == {"raise": ("program-error", "node03", "rank 2:"), "SIGKILL": ("rank-killed", "node03", "rank 2:")}
    assert "ValueError: a bad batch" in Path("out", done.cases["raise"]["log"]).read_text()
    assert lab.running("train.py|torch.distributed") == []


def test_a_rank_that_fails_after_the_head_has_ended_fails_the_case(ckit, without_mpi):
    script = '[ "$RANK" = 0 ] || { sleep 2; echo "last words"; exit 3; }'
    plan = write_plan({"name": "late", "binary": "sh", "args": ["-c", script]}, nodes=2, **SETTINGS)
    late = ckit("run", "--plan", plan, "--out", "out", "--json", status=2).cases["late"]
    assert (late["status"], late["host"]) == ("fail", "node02")
    assert "last words" in Path("out", late["log"]).read_text()


def test_triage_takes_pytorch_where_there_is_no_mpi(lab, ckit, without_mpi):
    plan = write_plan({"binary": "train.py"}, **SETTINGS)
    done = ckit("triage", "--plan", plan, "--exclude", "node[03-04]", "--out", "out", "--json", status=None)
    assert "using PyTorch's all-reduce" in done.err
    assert (done.json["bad_hosts"], done.json["reference_busbw"] > 0) == ([], True)


def test_a_python_without_pytorch_and_an_export_are_refused(lab, ckit):
    plan = write_plan({"binary": "train.py"}, launcher="torchrun", nodes=2, python="/usr/bin/python3")
    assert "/usr/bin/python3 cannot import torch on node[01-04]" in ckit("run", "--plan", plan, status=1).err
    assert "not by torchrun" in ckit("export", "--to", "sbatch", "--plan", plan, status=1).err
    assert "--nnodes=2 --nproc-per-node=1" in ckit("run", "--plan", plan, "--dry").out
