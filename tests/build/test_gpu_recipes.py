"""The shipped recipes, with the real nvcc, on small projects that build as upstream's do."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from clusterkit.build.fetch_content import declared
from clusterkit.build.quick import only_funcs
from clusterkit.build.recipe import tasks_of
from clusterkit.errors import InputError
from clusterkit.facts.gpus import Toolkit, parse_targets, vendor_of
from clusterkit.plans.load import load_plan
from tests.support.cli import PROJECTS, TOOLS, commit, git, require, sh, with_standins, write_plan

HERE = ("--hosts", "localhost", "--plan", "plan.yaml")


def plan(library=(), tests=(), **case):
    require(shutil.which("nvcc"), "nvcc")
    builds = {
        "nccl": {"source": str(PROJECTS / "nccl"), "flags": list(library)},
        "nccl-tests": {"source": str(PROJECTS / "nccl-tests"), "flags": list(tests)},
    }
    return write_plan({"name": "c", "binary": "all_reduce_perf", "kind": "command", **case}, build=builds)


def test_the_detected_targets_reach_the_library_and_the_tests(ckit):
    plan()
    record = ckit("build", "run", "--out", "out", *HERE, "--json", env=with_standins(STANDIN_NVIDIA="9.0 8.0 9.0")).json
    assert [build["targets"] for build in record["builds"]] == [["80", "90"]] * 2
    assert Path("out/logs/001-c/output.log").read_text() == "library version 7\n"
    (program,) = Path.home().glob(".cache/clusterkit/builds/nccl-tests-*/bin/*")
    assert (program.name, set(re.findall(rb"-arch sm_(\d+)", program.read_bytes()))) == (
        "all_reduce_perf",
        {b"80", b"90"},
    )


@pytest.mark.parametrize(
    ("library", "tests", "message"),
    [
        (["NVCC_GENCODE=-arch=sm_80"], [], "libnccl.so has no code for 90, only for: 80"),
        ([], ["MPI=0"], "all_reduce_perf does not link MPI"),
    ],
)
def test_a_build_that_is_not_what_was_asked_for_is_refused(ckit, library, tests, message):
    plan(library, tests)
    assert message in ckit("build", "--arch", "90", *HERE, status=1).err


def test_the_tests_compile_on_another_node_while_the_library_does(lab, ckit):
    plan(["DELAY=4"])
    done = ckit("build", "--arch", "sm_90", "--plan", "plan.yaml")
    assert "nccl-tests: compiling on node02 while nccl does" in done.err
    logs = "".join(path.read_text() for path in Path("runs/builds").iterdir())
    (began,), (ended,) = (re.findall(rf"{event} ([\d.]+)", logs) for event in ("client began", "library ended"))
    assert float(began) < float(ended)


def test_work_with_no_plan_uses_the_nccl_of_a_pip_wheel(ckit):
    plan()
    wheel = Path("site/nvidia/nccl").absolute()
    make = ["make", "-C", PROJECTS / "nccl", "src.build", f"BUILDDIR={wheel}", "NVCC_GENCODE=-arch=sm_90"]
    subprocess.run([*make, f"CUDA_HOME={Path(shutil.which('nvcc')).resolve().parents[1]}"], check=True)
    (wheel / "lib/libnccl.so").resolve().rename("library")
    shutil.rmtree(wheel / "lib")
    os.renames("library", wheel / "lib/libnccl.so.2")
    commit(shutil.copytree(PROJECTS / "nccl-tests", "upstream"), "v1.0.0")
    Path("home/.gitconfig").write_text(
        f'[url "{Path.cwd()}/upstream"]\ninsteadOf = https://github.com/NVIDIA/nccl-tests'
    )
    env = with_standins(STANDIN_NVIDIA="9.0", PYTHONPATH=str(wheel.parents[1]))
    done = ckit("run", "--binary", "all_reduce_perf", "--hosts", "localhost", "--out", "out", env=env, status=None)
    assert f"using the nccl in {wheel}" in done.err
    assert next(Path("out/logs").glob("*/output.log")).read_text() == "library version 7\n"


def test_a_toolkit_that_cannot_serve_is_refused_before_compiling(ckit):
    plan()
    assert "too new for sm_60" in ckit("build", *HERE, env=with_standins(STANDIN_NVIDIA="6.0"), status=1).err
    old_driver = with_standins(STANDIN_NVIDIA="9.0", STANDIN_CUDA="11.4")
    assert "newer than the driver" in ckit("build", *HERE, env=old_driver, status=1).err
    assert "--arch" in ckit("build", *HERE, env=with_standins(), status=1).err
    assert not Path("runs").exists()
    problem = vendor_of("100").toolkit_problem(["100"], Toolkit("/usr/local/cuda", "12.4", ("80", "90")), [])
    assert re.search(r"too old for sm_100.*12\.8 or later", problem)


def test_targets_are_taken_as_people_write_them():
    assert parse_targets("sm_100, 9.0,80") == ["80", "90", "100"]
    for text in ("90,gfx942", "hopper"):
        with pytest.raises(InputError):
            parse_targets(text)


def test_a_quick_build_has_its_own_key_and_only_known_kernels(ckit):
    assert only_funcs(load_plan("mscclpp-fallback")) == "AllGather * *|AllReduce Sum f16 * *|Broadcast * *|SendRecv"
    for args in ("-c 0", "-d all", "-o avg", "-R 2"):
        plan(kind="perf", args=args)
        assert "--quick is refused" in ckit("build", "--quick", "--arch", "90", *HERE, status=1).err
    plan(kind="perf")
    ckit("build", "--quick", "--arch", "90", *HERE)
    assert any("only AllReduce Sum f32 * *|SendRecv" in path.read_text() for path in Path("runs/builds").iterdir())
    assert "missing or stale" in ckit("run", "--arch", "90", *HERE, status=1).err


@pytest.mark.parametrize(
    ("flags", "libraries"),
    [([], ["libmscclpp_collectives.so", "libmscclpp_nccl.so"]), (["-DOLD_LAYOUT=ON"], ["libmscclpp_nccl.so"])],
)
def test_both_layouts_of_mscclpp_build_on_a_node_with_no_internet(lab, ckit, flags, libraries):
    require(shutil.which("nvcc"), "nvcc")
    Path("json").mkdir()
    Path("json/json.hpp").touch()
    commit("json", "v3.12.0")
    git(".", "config", "--global", f"url.{Path('json').absolute()}.insteadOf", "https://example.invalid/json.git")
    build = {"source": str(PROJECTS / "mscclpp"), "flags": flags}
    write_plan(sh("c", "cd ${build.mscclpp}/lib; ls *.so"), build={"mscclpp": build})
    ckit("build", "run", "--out", "out", "--arch", "80,90", "--plan", "plan.yaml")
    assert Path("out/logs/001-c/output.log").read_text().split() == libraries


def test_what_cmake_would_download_is_read_in_both_forms():
    archive = "FetchContent_Declare(json URL https://example.invalid/n/json/releases/download/v3.11.3/json.tar.xz)"
    assert declared(archive, "json") == ("https://example.invalid/n/json.git", "v3.11.3")
    assert declared(f"# {archive}\nFetchContent_Declare(jsonc GIT_REPOSITORY x)", "json") is None


def test_only_mscclpps_own_source_defaults_to_the_release_that_reads_plans(monkeypatch):
    assert tasks_of(load_plan("mscclpp-plans"))[0].recipe.ref == "v0.8.0"
    monkeypatch.setenv("MSCCLPP_SOURCE", "/my/tree")
    assert tasks_of(load_plan("mscclpp-plans"))[0].recipe.ref is None


@pytest.mark.heavy
def test_the_gpu_check_compiles_for_cuda_and_does_not_pass_with_no_gpu(lab, ckit):
    """cuBLAS is only its headers and its stub here."""
    require((TOOLS / "cublas/.installed").exists(), "cuBLAS")
    (blas,), (stub,) = (TOOLS.glob(f"cublas/targets/*/{path}") for path in ("include", "lib/stubs"))
    build = {"env": {"CUDA_HOME": str(TOOLS / "cuda12")}, "flags": [f"-I{blas}", f"-L{stub}"]}
    plan = write_plan({"kind": "gpu-check", "env": {"LD_PRELOAD": f"{stub}/libcublas.so"}}, build={"gpu-check": build})
    done = ckit("build", "run", "--arch", "90", "--plan", plan, "--exclude", "node[02-04]", "--json", status=2)
    assert "GPU 0 failed: GPU(GetDeviceCount)" in str(done.json["cases"])
