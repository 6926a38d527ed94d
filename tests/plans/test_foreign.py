import json
from pathlib import Path

import pytest

from clusterkit.errors import InputError
from clusterkit.plans.load import load_plan
from clusterkit.plans.write import to_yaml
from tests.support.cli import DATA, needs_data


@needs_data
@pytest.mark.parametrize("path", sorted(DATA.glob("plans/*.expected.json")), ids=lambda path: path.name)
def test_real_plans_resolve_as_upstream_does_and_convert(path):
    expected = json.loads(path.read_text())
    plan = load_plan(str(path).replace(".expected", ""))
    assert [{key: getattr(case, key) for key in expected["cases"][0]} for case in plan.cases] == expected["cases"]
    Path("native.yaml").write_text(to_yaml(plan))
    native = load_plan("native.yaml")
    assert (native.cases, native.builds) == (plan.cases, plan.builds)


def runner_plan(configurations, system=None, suite=None, **top):
    suites = [{"name": "s", "config": "c", **(suite or {})}]
    Path("amd.json").write_text(
        json.dumps({"test_configurations": configurations, "test_suites": suites, **top}, indent=1)
    )
    return load_plan("amd.json", system)


def test_an_earlier_parent_beats_a_later_one_and_tests_merge_by_name():
    plan = runner_plan(
        {
            "a": {"timeout": 1, "env_variables": {"X": "a"}, "mpi_args": "--mca a 1", "tests": [{"name": "ta"}]},
            "b": {"timeout": 2, "env_variables": {"X": "b", "Y": "b"}, "tests": [{"name": "tb", "test_filter": "B.*"}]},
            "c": {
                "extends": ["a", "b"],
                "num_ranks": 2,
                "mpi_args": ["--mca", "c", "3"],
                "tests": [{"name": "tb", "timeout": 9}],
            },
        }
    )
    assert [(case.name, case.timeout) for case in plan.cases] == [("tb", 9), ("ta", 1)]
    assert (plan.cases[0].env, plan.cases[0].args) == ({"X": "a", "Y": "b"}, ["--gtest_filter=B.*"])
    assert plan.cases[0].mpi_args == ["--mca", "a", "1", "--mca", "c", "3"]


def test_variables_expand_by_upstreams_rules(monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    env = {"A": "${U:-${V:-$HOME/x}/y}", "B": "${UNSET}", "C": "${EMPTY:-d}", "D": "${U:-${UNSET}}"}
    (case,) = runner_plan({"c": {"env_variables": env, "tests": [{"name": "t"}]}}).cases
    assert case.env == {"A": f"{Path.home()}/x/y", "B": "${UNSET}", "C": "", "D": "${U:-${UNSET}}"}


def test_a_system_is_never_silently_left_out():
    one = {"c": {"tests": [{"name": "t"}]}}
    assert runner_plan(one, system_env_variables={"ib": {"X": "1"}}).cases[0].env == {"X": "1"}
    with pytest.raises(InputError, match="choose one"):
        runner_plan(one, system_env_variables={"ib": {}}, mpi_args={"roce": "-v"})
    with pytest.raises(InputError, match="did you mean 'roce'"):
        runner_plan(one, "rocee", mpi_args={"roce": "-v"})


def test_keys_that_upstream_ignores_are_named(capsys):
    tests = [{"name": "t", "test_filter": "X"}]
    runner_plan({"c": {"args": ["-v"], "is_gtest": False, "tests": tests}}, suite={"env_variables": {"A": "1"}})
    warnings = capsys.readouterr().err
    assert all(f"'{key}' has no effect" in warnings for key in ("args", "env_variables", "test_filter"))


def test_a_cycle_names_its_configurations():
    with pytest.raises(InputError, match="c -> d -> c"):
        runner_plan({"c": {"extends": "d"}, "d": {"extends": "c"}})


def test_build_sections_leave_the_target_to_the_hosts():
    flags = ["--debug", "-l", "--amdgpu_targets", "gfx950", "-t", "--enable-code-coverage"]
    plan = runner_plan(
        {"c": {"tests": [{"name": "t"}]}},
        build_configuration={"install_flags": flags, "cmake_options": {"A": "ON"}},
        rccl_tests_build_configuration={"install_flags": ["--mpi", "--enable-device-api"]},
    )
    assert plan.builds["rccl"].flags == ["--debug", "-t", "--cmake-options", "-DA=ON"]
    assert (plan.gpu, plan.builds["rccl-tests"].flags) == ("amd", ["ENABLE_DEVICE_API=1"])


def test_a_matrix_suite_needs_no_arguments_or_variables():
    Path("m.json").write_text('{"suites": [{"name": "s", "bins": ["a_perf", "b_perf"]}], "bench_args": "-b 8"}')
    assert [(case.name, case.args, case.ranks) for case in load_plan("m.json").cases] == [
        ("a_perf", ["-b", "8"], 8),
        ("b_perf", ["-b", "8"], 8),
    ]


@needs_data
def test_the_volcano_sample_is_the_shipped_plan():
    sample, shipped = load_plan(str(DATA / "kubernetes/oci-h100-job.yaml")), load_plan("oci-h100")
    sample.cases[0].suite = shipped.cases[0].suite
    assert (sample.cases, sample.container, sample.kubernetes.gpus) == (shipped.cases, shipped.container, 8)
