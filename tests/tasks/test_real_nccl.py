"""The main job as a stranger would meet it: an ordinary user, rootless podman, a pulled image, apt, and NCCL's source."""

import json
import re
import shutil
from pathlib import Path

import pytest

from clusterkit.build.recipe import NATIVE
from tests.support import slurm
from tests.support.cli import PROJECTS, STANDINS
from tests.support.registry import IMAGES

PLAN = """extends: nccl
container: {mounts: [/usr/local/bin/nvidia-smi]}
args: -b 1K -e 64K -f 4 -n 2
suites: [{name: collectives, cases: [{binary: all_reduce_perf}]}]
"""
CHAIN = ("deploy", "build", "run", "--out", "out", "teardown", "--plan", "plan.yaml", "--arch", "90", "--quick")
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def site(labs):
    """Two nodes with two stand-in GPUs each, and a controller for Slurm."""
    lab = labs.fresh(3)
    slurm.start(lab)
    standin = (STANDINS / "nvidia-smi").read_text().replace("\n", '\nSTANDIN_NVIDIA="9.0 9.0"\n', 1)
    for node in lab.addresses:
        lab.write(node, "/usr/local/bin/nvidia-smi", standin, mode=755)
    yield lab
    labs.down()


@pytest.fixture
def chain(site, ckit):
    shutil.copytree(PROJECTS / "nccl-tests-on-cpu", "tests")
    shutil.copy(NATIVE / "cpu-tests/cpu_perf.c", "tests")
    Path("plan.yaml").write_text(PLAN)
    sources = {"NCCL_SOURCE": str(IMAGES / "nccl"), "NCCL_TESTS_SOURCE": str(Path("tests").absolute())}

    def run(*more):
        done = ckit(*CHAIN, *more, env={"NCCL_IMAGE": site.image("cuda"), **sources})
        record = json.loads(Path("out/run.json").read_text())
        (case,) = record["cases"]
        assert (case["status"], case["ranks"], case["hosts"]) == ("pass", 4, ["node01", "node02"])
        ((library, hosts),) = case["loaded"].items()
        assert (f"/{record['builds'][0]['key']}/lib/libnccl.so.2." in library, hosts) == (True, case["hosts"])
        assert site.as_user("node02", "podman ps -aq") == ""
        return done.err, record, Path("out", case["log"]).read_text()

    return run


def test_the_chain_compiles_nccl_spreads_it_and_passes(chain):
    said, record, log = chain("--hosts", "lab", "--exclude", "node03")
    assert "sm_90, quick): built on node01, copied to node02" in said
    assert re.search(r"compiling nccl on node01, 0:\d\d, line \d+: \w", said)
    assert log.count("library 22") == 4
    (ids,) = record["images"].values()
    assert list(ids) == ["node01", "node02"] and len(set(ids.values())) == 1


@pytest.mark.parametrize(
    "request_",
    [
        "--ntasks-per-node=2 --gpus-per-task=1",
        *(pytest.param(each, marks=pytest.mark.exhaustive) for each in ("--exclusive", "--gpus=4")),
    ],
)
def test_under_slurm_the_ranks_get_the_jobs_gpus(site, chain, monkeypatch, request_):
    slurm.use(site, monkeypatch)
    slurm.allocate(monkeypatch, "-N2", *request_.split())
    try:
        assert chain()[2].count("GPUs 0,1\n") == 4
    finally:
        slurm.cancel_all()
