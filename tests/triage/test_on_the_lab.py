from pathlib import Path

import pytest

from tests.support.cli import PROJECTS, sh, wait_for, write_plan

pytestmark = pytest.mark.timed


@pytest.fixture
def lab(labs):
    yield labs.ensure(8, rate="100mbit")
    labs.heal()


def test_a_healthy_lab_raises_no_alarm_and_is_near_its_ceiling(lab, ckit):
    found = ckit("triage", "--json", "--out", "out").json
    # Load can add rounds, so test_search.py is what holds a healthy fleet to two.
    assert (found["bad_hosts"], found["bad_links"]) == ([], [])
    assert len(Path("out/good-hosts").read_text().split()) == 8
    (case,) = ckit("run", "--binary", "all_reduce_perf", "--args", "-b 2M -e 2M -n 3", "--nodes", "2", "--json").json[
        "cases"
    ]
    assert 0.6 < case["ceiling"]["share"] < 1.15  # load can only lower it


@pytest.mark.parametrize(
    ("kind", "node", "peer"),
    [
        ("loss", "node03", None),
        pytest.param("cut", "node03", None, marks=pytest.mark.exhaustive),
        ("down", "node01", None),
        ("freeze", "node04", None),
        ("slow", "node02", "node03"),
        ("cut", "node01", "node03"),
    ],
)
def test_each_fault_is_named_exactly(lab, ckit, kind, node, peer):
    ckit("lab.fault", "--kind", kind, "--node", node, *(["--peer", peer] if peer else []))
    found = ckit("triage", "--json", "--out", "out", "--timeout", "4", "--exclude", "node[05-08]", status=2).json
    assert (found["bad_hosts"], found["bad_links"]) == (([], [[node, peer]]) if peer else ([node], []))
    assert found["verdict"] == "faulty" and found["rounds"] <= (7 if peer else 4)
    assert Path("out/slurm-exclude").read_text() == f"{peer or node}\n"


def test_a_corrupting_host_is_found_and_a_busy_one_left_alone(lab, ckit):
    build = {
        "cpu-tests": {},
        "faults": {"source": str(PROJECTS / "checks"), "script": 'mpicc -shared -fPIC -o "$OUT/f.so" faults.c'},
    }
    env = {"LD_PRELOAD": "${build.faults}/f.so", "FAULT": "corrupt", "FAULTY_HOST": "node06"}
    ckit.start(
        "run", "--plan", write_plan(sh("c", "sleep 600"), path="busy.yaml", name="busy"), "--exclude", "node[02-08]"
    )
    wait_for(lambda: lab.running("sleep 600", ["node01"]))
    found = ckit(
        "triage", "--plan", write_plan({"binary": "all_reduce_perf"}, build=build, env=env), "--json", status=2
    ).json
    assert (found["bad_hosts"], found["untested_hosts"]) == (["node06"], ["node01"])


def test_compare_catches_a_slowed_link_and_not_a_healthy_repeat(lab, ckit):
    run = ("run", "--binary", "all_reduce_perf", "--args", "-b 1K -e 1M -f 4 -n 3", "--nodes", "2")
    ckit(*run, "--repeat", "2", "--out", "runs/base")
    for _ in range(2):
        ckit(*run, "--repeat", "2", "--baseline", "base")
    lab.fault("slow", "node02")
    assert "REGRESSION" in ckit(*run, "--baseline", "base", status=2).out
    assert ckit("compare", "runs/base/run.json", "latest", "--json", status=2).json["cases"][0]["verdict"] == "slower"
    assert ckit("compare", "latest", "base", "--json").json["cases"][0]["verdict"] == "faster"
    assert len(ckit("runs", "--case", "all_*", "--json").json["runs"]) == 4


def test_a_half_dead_uplink_and_a_slow_nic_are_named_together(labs, ckit):
    labs.fresh(1)
    ckit("lab.up", "--nodes", 6, "--racks", 3, "--nics", 2, "--link-rate", "100mbit")
    ckit("lab.fault", "--kind", "uplink", "--node", "node03", "--rate", "100mbit")
    ckit("lab.fault", "--kind", "slow", "--node", "node06", "--nic", "eth1")
    found = ckit("triage", "--json", "--out", "out", status=2).json
    assert (found["bad_groups"], found["bad_rails"]) == ([["node03", "node04"]], {"node06": ["eth1"]})
    assert Path("out/good-hosts").read_text() == "node01 rack=rack1\nnode02 rack=rack1\nnode05 rack=rack3\n"
    page = Path("out/report.html").read_text()
    assert page.index("bad group node[03-04]: the uplink of rack2") < page.index("rack2 node03")
