"""Plan ainic at a site with other names: the real hipcc, on small projects of upstream's layout. GPUs and NICs are stand-ins."""

import shutil
from pathlib import Path

import pytest

from tests.support.cli import PROJECTS, STANDINS

NODES = ["node01", "node02"]
NICS = {"rocep9s0": "ionic", "rocep121s0": "ionic", "rocep200s0": "bnxt_en"}
PLAN = "extends: ainic\ncontainer: {mounts: [/usr/local/bin/rocminfo]}\n"
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def site(labs):
    lab = labs.fresh(2)
    standin = (STANDINS / "rocminfo").read_text().replace("\n", '\nSTANDIN_AMD="gfx942 gfx942"\n', 1)
    for node in NODES:
        lab.write(node, "/usr/local/bin/rocminfo", standin, mode=755)
    with lab.rdma(NODES, NICS):
        yield lab
    labs.down()


@pytest.fixture
def ainic(site, ckit):
    for name in ("rccl", "rccl-tests"):
        shutil.copytree(PROJECTS / name, f"mono/projects/{name}")
    Path("plan.yaml").write_text(PLAN)
    usual = {"ROCM_IMAGE": site.image("rocm")} | dict.fromkeys(
        ("RCCL_SOURCE", "RCCL_TESTS_SOURCE"), str(Path("mono").absolute())
    )

    def run(*more, status, **env):
        return ckit("deploy", "build", "run", "--plan", "plan.yaml", "--json", *more, env=usual | env, status=status)

    return run


def test_a_wrong_name_is_refused_before_compiling_with_its_origin(ainic):
    ainic(status=1, AINIC_HCAS="mlx5")  # while others still get the image, the first host may begin to compile
    said = ainic(status=1, AINIC_HCAS="mlx5").err
    assert "NCCL_IB_HCA=mlx5 matches no active RDMA port on node[01-02]" in said
    assert "ainic.yaml:15, from $AINIC_HCAS" in said
    said += ainic(status=1, AINIC_INTERFACE="eno0").err
    assert "ainic.yaml:6, from $AINIC_INTERFACE" in said
    assert "compiling" not in said


def test_it_finds_the_sites_names_builds_for_gfx942_and_hears_every_rank(site, ainic):
    done = ainic("--case", "A9_*:A10_*:A11_*:A14_*", "--out", "out", status=2, AINIC_GID_INDEX="1")
    assert f"interface: {site.NIC} (the hosts share it, and not all have eno0)" in done.err
    assert "HCAs: rocep121s0,rocep9s0 (the ionic devices)" in done.err
    assert [(build["name"], build["targets"]) for build in done.json["builds"]] == [
        ("rccl", ["gfx942"]),
        ("rccl-tests", ["gfx942"]),
    ]
    passed, on_rank_1, on_both, absent = done.json["cases"]
    assert [passed["env"][f"NCCL_{name}"] for name in ("SOCKET_IFNAME", "IB_HCA", "IB_GID_INDEX")] == [
        site.NIC,
        "rocep121s0,rocep9s0",
        "1",
    ]
    assert (passed["status"], [path.rpartition("/")[2] for path in passed["loaded"]]) == ("pass", ["librccl.so.1.0"])
    assert (on_rank_1["cause"], on_rank_1["host"]) == ("test-failed", "node02")
    assert "damaged" in Path("out", on_rank_1["log"]).with_name("node02").joinpath("rccl_test_rank_1.log").read_text()
    assert (on_both["summary"], on_both["host"]) == ("a test failed on 2 of 2 ranks", None)
    assert (absent["status"], absent["excused"]) == ("skip", True)


def test_where_only_rank_0_reports_no_host_is_blamed(ainic):
    Path("plan.yaml").write_text(f"{PLAN}env: {{RCCL_MPI_LOG_ALL_RANKS: 0}}\n")
    cases = ainic("--case", "A10_*:A11_*", status=2).json["cases"]
    assert [(case["cause"], case["host"]) for case in cases] == [("test-failed", None)] * 2


def test_a_failed_build_shows_the_compilers_error_and_not_gits(ainic):
    Path("mono/projects/rccl-tests/src/client.cpp").write_text("int main() { return nothing; }")
    said = ainic("--case", "A9_*", status=1).err.partition("failed on")[2]
    assert ("undeclared identifier 'nothing'" in said, "git" in said) == (True, False)


def test_acceptance_takes_the_amd_system_and_compiles_the_gpu_check(ainic):
    """The image has rocBLAS's headers, and no kernels."""
    build = "{rccl-tests: null, gpu-check: {flags: ['-Wl,--unresolved-symbols=ignore-all']}}"
    Path("plan.yaml").write_text(PLAN.replace("ainic", "acceptance") + f"build: {build}\ndoctor: false")
    record = ainic("--case", "gpus", status=2).json
    assert (record["system"], [(build["name"], build["targets"]) for build in record["builds"]]) == (
        "amd",
        [("gpu-check", ["gfx942"])],
    )
