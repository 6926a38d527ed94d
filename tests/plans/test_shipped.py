import json
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from clusterkit.plans.load import SHIPPED, load_plan
from clusterkit.results.expect import missed_patterns, note_matches
from tests.support.cli import DATA, needs_data

GOLDEN = Path(__file__).with_name("golden")
TARGETS = {
    "ainic": "gfx950",
    "device-api": "gfx950",
    "oci-h100": "90",
    "mscclpp-fallback": "80",
    "mscclpp-plans": "80",
    "nccl": "80,90",
}


@pytest.mark.parametrize("name", TARGETS)
def test_commands_are_as_reviewed(ckit, golden, name):
    env = {"MSCCL_USERS": "/data/msccl-users", "USER": "ann", "LOGNAME": "ann", "PATH": "/nowhere"}
    done = ckit(
        "deploy",
        "build",
        "run",
        "teardown",
        "--dry",
        "--plan",
        name,
        "--arch",
        TARGETS[name],
        "--hosts",
        "gpu[1-2].invalid",
        env=env,
    )
    golden(GOLDEN / f"{name}.txt", done.out)
    assert sorted(os.listdir()) == ["home"]


@needs_data
@pytest.mark.parametrize("name", ["ainic", "device-api"])
def test_cases_are_amds(ckit, name):
    expected = json.loads((DATA / f"plans/{name}.expected.json").read_text())["cases"]
    for case in expected:  # AMD's filters still name the suites that RCCL has renamed
        case["args"] = [
            re.sub(r"\*GinMPITest", "*MPITest", word).replace("*GinMPIStressTest", "*") for word in case["args"]
        ]
    assert [
        {key: case[key] for key in expected[0]} for case in ckit("plan", "--plan", name, "--json").json["cases"]
    ] == expected


def test_ainic_is_short_and_checks_its_counters():
    counters = load_plan("ainic").cases[-4:]
    assert [(case.expect.counters, case.expect.min_busbw) for case in counters] == [
        ({"tx_rdma_ucast_bytes": "rises"}, floor) for floor in (10, None, 10, None)
    ]
    assert len((SHIPPED / "ainic.yaml").read_text().splitlines()) <= 150


def test_ainics_parameters_leave_the_unit_tests_on_two_nodes(ckit):
    env = {"AINIC_NODES": "4", "AINIC_INTERFACE": "ens1", "AINIC_HCAS": "ionic", "AINIC_GID_INDEX": "1"}
    cases = ckit("plan", "--plan", "ainic", "--json", env=env).json["cases"]
    assert {(case["kind"], case["nodes"], case["mpi_args"][-1]) for case in cases} == {
        ("gtest", 2, "ens1"),
        ("perf", 4, "ens1"),
    }
    assert [cases[0]["env"][f"NCCL_{name}"] for name in ("SOCKET_IFNAME", "IB_HCA", "IB_GID_INDEX")] == [
        "ens1",
        "ionic",
        "1",
    ]


@pytest.mark.parametrize("suite", ["Gin", "Rma"])
def test_ainics_filters_fit_the_old_and_the_new_suites(suite):
    tests = [f"{suite}MPITest.{name}" for name in ("IPutBasic", "IGetBasic", "IPutSignalAdd", "MultipleInflightIGets")]
    tests.append(f"{suite}MPIStressTest.IPutSignalStress10k")
    for case, test in zip(load_plan("ainic").cases[8:13], tests, strict=True):
        assert any(fnmatchcase(test, pattern) for pattern in case.args[0].partition("=")[2].split(":"))


@pytest.mark.parametrize(
    ("plan", "silent_fallback"),
    [("device-api", "NCCL INFO cuMem functional probe failed on device 0; disabling cuMem"), ("mscclpp-plans", "")],
)
def test_a_feature_that_was_silently_off_does_not_pass(plan, silent_fallback):
    for case in load_plan(plan).cases:
        note_matches(case.expect, silent_fallback.encode(), matches := {})
        assert list(missed_patterns(case.expect, matches))
