import json
import os
from pathlib import Path

import pytest

from clusterkit.plans.load import SHIPPED, load_plan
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
def test_commands_are_as_reviewed(ckit, name):
    """UPDATE_GOLDEN=1 writes them anew."""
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
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN / f"{name}.txt").write_text(done.out)
    assert done.out == (GOLDEN / f"{name}.txt").read_text()
    assert sorted(os.listdir()) == ["home"]


@needs_data
@pytest.mark.parametrize("name", ["ainic", "device-api"])
def test_cases_are_amds(ckit, name):
    expected = json.loads((DATA / f"plans/{name}.expected.json").read_text())["cases"]
    assert [
        {key: case[key] for key in expected[0]} for case in ckit("plan", "--plan", name, "--json").json["cases"]
    ] == expected


def test_ainic_is_short_and_checks_its_counters():
    counters = load_plan("ainic").cases[-4:]
    assert [(case.expect.counters, case.expect.min_busbw) for case in counters] == [
        ({"tx_rdma_ucast_bytes": "rises"}, floor) for floor in (10, None, 10, None)
    ]
    assert len((SHIPPED / "ainic.yaml").read_text().splitlines()) <= 150
