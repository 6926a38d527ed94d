"""Under a real Slurm, with no sshd anywhere."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from clusterkit.remote.schedulers.slurm import SlurmJob, gpus_by_node
from tests.support import slurm as cluster
from tests.support.cli import TOOLS, require, sh, wait_for, write_plan
from tests.support.slurm import allocate, cancel_all, queue, slurm

pytestmark = pytest.mark.heavy
NODES = ["node01", "node02", "node03"]


@pytest.fixture(scope="module")
def configured(labs):
    lab = labs.fresh(5, rate="200mbit")
    cluster.start(lab)
    for node in lab.addresses:
        lab.on(node, "kill $(cat /run/sshd.pid)")
    yield lab
    labs.down()


@pytest.fixture
def lab(configured, monkeypatch):
    cluster.use(configured, monkeypatch)
    yield configured
    configured.heal()
    cancel_all()


# On a busy machine Open MPI can crash as srun starts it, so that one runs alone.
@pytest.mark.parametrize(
    ("where", "by_srun"), [pytest.param("--no-container", True, marks=pytest.mark.timed), ("--image=host", False)]
)
def test_smoke_passes_on_an_allocation_of_our_own(lab, ckit, where, by_srun):
    plan = write_plan(sh("launcher", "echo $${SLURM_PROCID:-mpirun} fence=$SLURM_PMIX_FENCE"), extends="smoke")
    done = ckit(
        "deploy",
        "build",
        "run",
        "--out",
        "out",
        "teardown",
        "--plan",
        plan,
        where,
        "--hosts",
        "slurm:main,nodes=3,time=5",
        "--json",
    )
    assert [case["hosts"] for case in done.json["cases"]] == [NODES] * 7
    assert ("0 fence=tree" if by_srun else "mpirun fence=") in Path("out/logs/007-launcher/output.log").read_text()
    wait_for(lambda: not queue())


def test_smoke_passes_with_mpich_by_srun(lab, ckit):
    require((TOOLS / "mpich").exists(), "MPICH")
    plan = write_plan(sh("c", ":"), extends="smoke", mpi=str(TOOLS / "mpich"))
    record = ckit("build", "run", "--plan", plan, "--no-container", "--hosts", "slurm:main,nodes=2", "--json").json
    assert all(case["command"].startswith("srun ") and "--mpi=pmi2" in case["command"] for case in record["cases"])
    wait_for(lambda: not queue())


def test_inside_an_allocation_shells_see_whole_nodes_and_overlap(lab, ckit, monkeypatch):
    allocate(monkeypatch, "-N2", "-n2", "--exclusive")
    with subprocess.Popen(["srun", "sleep", "20"]) as step:
        wait_for(lambda: lab.running("sleep 20"))
        hosts = ckit("exec", "nproc", "--json").json["hosts"]
        step.terminate()
    assert {name: answer["stdout"] for name, answer in hosts.items()} == dict.fromkeys(NODES[:2], f"{os.cpu_count()}\n")


@pytest.mark.timed
def test_doctor_runs_and_triage_finds_a_slow_node(lab, ckit):
    lab.fault("slow", "node02")
    assert ckit("doctor", "triage", "--hosts", "slurm:main,nodes=3", "--json", status=2).json["bad_hosts"] == ["node02"]


def test_hosts_get_their_switches_from_slurm(lab, ckit):
    plan = write_plan(sh("c", ":", nodes=2, across="switch"))
    assert ckit("run", "--plan", plan, "--hosts", "slurm:wide,nodes=4", "--json").cases["c"]["hosts"] == [
        "node01",
        "node04",
    ]


def test_a_pending_job_says_why_and_is_withdrawn(lab, ckit):
    slurm("salloc", "--no-shell", "-N3", "--exclusive")
    waiting = ckit.start("exec", "hostname", "--hosts", "slurm:main,nodes=2")
    assert "is pending: Resources" in waiting.stderr.readline()
    waiting.terminate()
    assert ckit.finish(waiting).status == 130
    assert len(queue().splitlines()) == 1
    assert "can never start" in ckit("exec", "hostname", "--hosts", "slurm:main,nodes=4", status=1).err
    assert "invalid partition" in ckit("exec", "hostname", "--hosts", "slurm:nothing", status=1).err.lower()


def test_a_killed_controller_releases_its_allocation(lab, ckit):
    running = ckit.start("run", "--plan", write_plan(sh("c", "sleep 600"), nodes=2), "--hosts", "slurm:main")
    wait_for(lambda: len(lab.running("sleep 600")) == 2)
    running.kill()
    wait_for(lambda: not queue() and not lab.running("sleep 600"))


def test_a_cancelled_job_is_reported_as_that_and_resumed(lab, ckit):
    plan = write_plan(sh("a", ":"), sh("b", "[ -e /tmp/again ] || sleep 600"), sh("c", ":"), nodes=3)
    running = ckit.start("run", "--plan", plan, "--hosts", "slurm:main", "--out", "out")
    wait_for(lambda: lab.running("sleep 600"))
    cancel_all()
    assert "was cancelled" in ckit.finish(running).out
    cases = json.loads(Path("out/run.json").read_text())["cases"]
    assert [(case["status"], case["cause"]) for case in cases] == [
        ("pass", None),
        ("not-run", "job-ended"),
        ("not-run", None),
    ]
    for node in NODES:
        lab.on(node, "touch /tmp/again")
    ckit("run", "--resume", "out")


def test_the_exported_script_runs_without_clusterkit(lab, ckit):
    script = ckit("export", "--to", "sbatch", "--plan", "smoke", "--hosts", "slurm:main,nodes=3").out
    log = lab.layout.shared / "job.log"
    job = slurm("sbatch", "--parsable", "--chdir=/tmp", f"--output={log}", text=script)
    wait_for(lambda: not queue(), 90)
    assert "ExitCode=0:0" in slurm("scontrol", "show", "job", job), log.read_text()
    assert [(run["status"], run["ranks"]) for run in ckit("explain", log, "--json").json["runs"]] == [("pass", 6)] * 6


def test_each_nodes_gpus_are_read_in_every_form():
    details = """   NumNodes=5 Nodes=other
     Nodes=dgx-[40,48] CPU_IDs=0-15 Mem=0 GRES=gpu:4(IDX:3,5-7)
     Nodes=a CPU_IDs=0 Mem=0 GRES=mps:a100:0(IDX:N/A),gpu:2080ti:2(IDX:2-3),gpu:h200(IDX:4)
     Nodes=b CPU_IDs=0 Mem=0 GRES=gpu(CNT:8)
     Nodes=c CPU_IDs=0 Mem=0 GRES=(null)"""
    assert gpus_by_node(details) == {"dgx-40": 4, "dgx-48": 4, "a": 3, "b": 8, "c": 0}


@pytest.mark.parametrize(
    ("request_", "gpus"), [("--exclusive", 4), ("--gpus=3", 3), ("--ntasks-per-node=2 --gpus-per-task=1", 4)]
)
def test_bare_ranks_get_the_jobs_gpus_and_the_plans_mpi(lab, ckit, monkeypatch, request_, gpus):
    allocate(monkeypatch, "-N2", *request_.split())
    plan = write_plan(sh("c", 'echo "$CUDA_VISIBLE_DEVICES"; [ "$LOADED" ]'), nodes=2, init="export LOADED=yes")
    ckit("run", "--plan", plan, "--out", "out")
    assert len(Path("out/logs/001-c/output.log").read_text().replace(",", " ").split()) == gpus


def test_containers_end_with_an_allocation_of_our_own(lab, ckit):
    plan = ("--plan", write_plan(sh("c", "sleep 600"), container="host"), "--hosts", "slurm:main,nodelist=node01")
    ckit("deploy", *plan)
    assert lab.as_user("node01", "podman ps -aq") == ""
    running = ckit.start("deploy", "run", *plan)
    wait_for(lambda: lab.running("sleep 600"))
    running.kill()
    wait_for(lambda: not lab.as_user("node01", "podman ps -q"), what="the container's end")


def test_a_node_that_fails_does_not_end_the_job(lab, ckit):
    plan = write_plan(sh("a", "sleep 600", nodes=2), sh("b", ":", nodes=2))
    running = ckit.start("run", "--serial", "--plan", plan, "--hosts", "slurm:main,nodes=3", "--json")
    wait_for(lambda: len(lab.running("sleep 600")) == 2)
    slurm("scontrol", "update", "nodename=node02", "state=down", "reason=test")
    try:
        first, second = ckit.finish(running).json["cases"]
    finally:
        slurm("scontrol", "update", "nodename=node02", "state=resume")
    assert (first["host"], second["status"], second["hosts"]) == ("node02", "pass", ["node01", "node03"])


def test_srun_keeps_what_it_needs_to_find_its_controller(monkeypatch):
    for name in ("SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_GPUS_PER_TASK"):
        monkeypatch.setenv(name, "x")
    assert [word for word in SlurmJob("1").srun(["a"], 1) if word.startswith("-u")] == ["-uSLURM_GPUS_PER_TASK"]


def test_inspect_finds_a_jobs_ranks_by_its_number(lab, ckit):
    rank = 'import os, time; time.sleep(100) if os.environ["SLURM_PROCID"] != "1" else os.kill(os.getpid(), 19)'
    number = slurm("sbatch", "--parsable", "--nodes=3", "--output=/dev/null", "--wrap", f"srun python3 -c '{rank}'")
    wait_for(lambda: lab.running("^T.*python3") == ["node02"])
    found = ckit("inspect", "--job", number, "--seconds", "1", "--json", status=2).json
    assert [found[key] for key in ("cause", "host", "rank", "jobs")] == ["rank-stopped", "node02", 1, 1]
    assert [rank["rank"] for rank in found["ranks"]] == [0, 1, 2]
    assert "give its log to `explain`" in ckit("inspect", "--job", "999999", status=1).err
