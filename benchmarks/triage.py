import json
import subprocess
import time

from benchmarks.common import CKIT, LAB, benchmark, figure, lab_up, shell
from clusterkit.lab import faults

FAULTS = [
    ("slow", "node03", None),
    ("cut", "node06", None),
    ("down", "node01", None),
    ("freeze", "node08", None),
    ("slow", "node04", "node05"),
    ("cut", "node03", "node07"),
]


def search():
    started = time.perf_counter()
    done = subprocess.run([CKIT, "triage", "--json", "--timeout", "10"], capture_output=True)
    return json.loads(done.stdout), time.perf_counter() - started


@benchmark
def triage():
    """whom triage blames: on healthy labs ten times running, and with each fault on 16 nodes, at 200 Mb/s"""
    for count in (8, 16):
        lab_up(count, "200mbit")
        found = [search()[0] for _ in range(10)]
        alarms = sum(any(one[key] for key in ("bad_hosts", "bad_links", "suspects", "fleet_problem")) for one in found)
        figure(f"{count} healthy nodes, rounds {[one['rounds'] for one in found]}: alarms", alarms, "", 0)
    for kind, node, peer in FAULTS:
        faults.inject(LAB, kind, node, peer, None)
        found, taken = search()
        exact = (found["bad_hosts"], found["bad_links"]) == (([], [[node, peer]]) if peer else ([node], []))
        verdict = "named exactly" if exact else f"MISSED ({found['bad_hosts']}, {found['bad_links']})"
        figure(f"{kind} {node} {peer or ''}: {verdict} in {found['rounds']} rounds", taken, "s")
        shell(f"{CKIT} lab.heal")
