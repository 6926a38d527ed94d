import json
import subprocess
import time
from statistics import median

from benchmarks.common import CKIT, benchmark, figure, lab_up, shell
from tests.triage import simulation

RACK = [[f"node{number:02}" for number in range(5, 9)]]
# The lab's shape; and for each fault on it, its options, triage's options, and what must be found.
LABS = [
    ({"count": 16}, [
        ("slow --node node03", "", {"bad_hosts": ["node03"]}),
        ("cut --node node06", "", {"bad_hosts": ["node06"]}),
        ("down --node node01", "", {"bad_hosts": ["node01"]}),
        ("freeze --node node08", "", {"bad_hosts": ["node08"]}),
        ("slow --node node04 --peer node05", "", {"bad_links": [["node04", "node05"]]}),
        ("cut --node node03 --peer node07", "", {"bad_links": [["node03", "node07"]]}),
    ]),
]  # fmt: skip
HARD_LABS = [
    ({"count": 12, "racks": 3}, [
        (None, "", {}),
        (None, "--by none", {}),
        ("uplink --node node05", "", {"bad_groups": RACK}),
        ("uplink --node node05", "--by none", {"bad_groups": RACK}),
        ("uplink --node node05 --rate 400mbit", "", {"bad_groups": RACK}),
        ("slow --node 'node[02-05]' --peer 'node[01,06-12]'", "--by none", {"bad_groups": [["node02", "node03", "node04", "node05"]]}),
        ("loss --node node07", "--by none", {"bad_hosts": ["node07"]}),
    ]),
    ({"count": 2, "nics": 8}, [
        (None, "", {}),
        ("slow --node node02 --nic eth5", "", {"bad_hosts": ["node02"], "bad_rails": {"node02": ["eth5"]}}),
    ]),
    ({"count": 8}, [
        (None, "--duration 40", {}),
        ("flap --node node03", "--duration 100", {"bad_hosts": ["node03"]}),
    ]),
]  # fmt: skip
NOTHING = {"bad_hosts": [], "bad_links": [], "bad_groups": [], "bad_rails": {}, "slow_rails": [], "doubts": []}


def search(options):
    started = time.perf_counter()
    done = subprocess.run(f"rm -rf runs; {CKIT} triage --json --timeout 10 {options}", shell=True, capture_output=True)
    return json.loads(done.stdout), time.perf_counter() - started


def try_faults(labs, times):
    for shape, faults in labs:
        print(f" {shape}")
        lab_up(rate="200mbit", **shape)
        for fault, options, expected in faults:
            shell(f"{CKIT} lab.heal" + (f"; {CKIT} lab.fault --kind {fault}" if fault else ""))
            runs = [search(options) for _ in range(times)]
            named = [{key: found[key] for key in NOTHING} for found, _ in runs]
            wrong = [each for each in named if each != NOTHING | expected]
            outcome = f"MISSED {wrong}" if wrong else f"right {times} of {times}"
            rounds = [found["rounds"] for found, _ in runs]
            figure(f"{fault or 'healthy'} {options}: {outcome}, rounds {rounds}", median(t for _, t in runs), "s")


@benchmark
def triage():
    """what triage names, for each lasting fault of a host or link, at 200 Mb/s"""
    try_faults(LABS, 1)


@benchmark
def triage_hard():
    """the same for racks, rails, loss and flapping, and on healthy labs, five times running"""
    try_faults(HARD_LABS, 5)


@benchmark
def triage_simulated():
    """seeded fleets of 12 to 4,096 hosts with 3% noise and mixed faults"""
    named, blamed = simulation.score(enumerate([12, 16, 33, 64, 128, 257] * 300 + [1024, 4096] * 20, 1000))
    figure("faults not named at their level", 100 * (1 - named), "%", 1)
    figure("healthy hosts blamed", 100 * blamed, "%", 0.1)
