import json
import subprocess
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.common import CHECKOUT, CKIT, DISCONNECT, LAB, benchmark, figure, inside, lab_up, seconds, shell
from clusterkit.lab import faults
from clusterkit.plans.load import load_plan
from clusterkit.plans.write import to_yaml

SOAK = 20


def rehearse(late_fault=None):
    """Return the record and the time. `late_fault` is called when two thirds of the soak have passed."""
    words = f"deploy build run --plan acceptance --rehearse --duration {SOAK} --json".split()
    started = time.perf_counter()
    with Path("record.json").open("w") as out:
        chain = subprocess.Popen([CKIT, *words], stdout=out, stderr=subprocess.PIPE, text=True)
    for line in chain.stderr:
        if late_fault and "soak/soak:" in line:
            time.sleep(SOAK * 2 / 3)
            late_fault()
            late_fault = None
    chain.wait()
    return json.loads(Path("record.json").read_text()), time.perf_counter() - started


def give_wrong_sums(node):
    source = CHECKOUT / "tests/projects/checks/faults.c"
    shell(f"mpicc -shared -fPIC -o {LAB.shared}/faults.so {source}")
    wrapper = f'FAULTY_HOST={node} FAULT=corrupt LD_PRELOAD={LAB.shared}/faults.so exec /tmp/all_reduce_perf "$@"'
    inside(node, f"""cd ~/.cache/clusterkit/builds/cpu-tests-*/bin; cp cpu_perf /tmp/all_reduce_perf; rm all_reduce_perf
printf '#!/bin/sh\\n%s\\n' '{wrapper}' >all_reduce_perf; chmod +x all_reduce_perf""")  # fmt: skip


@benchmark
def acceptance():
    """whom a rehearsal of plan acceptance blames on 16 nodes: when healthy, five times running, and with three faults"""
    for rate in ("200mbit", None):
        print(f" links of {rate or 'no limit'}")
        lab_up(16, rate)
        healthy = [rehearse() for _ in range(5)]
        failed = [reason for record, _ in healthy for reason in record["reasons"]]
        figure(f"healthy, in {[round(taken) for _, taken in healthy]} s: failures {failed or ''}", len(failed), "", 0)
        faults.inject(LAB, "slow", ["node06"])
        give_wrong_sums("node11")
        record, taken = rehearse(lambda: faults.inject(LAB, "slow", ["node16"]))
        verdict = "named exactly" if record["bad_hosts"] == ["node06", "node11", "node16"] else "MISSED"
        figure(f"slow, wrong sums, slow late in the soak: {verdict} {record['bad_hosts']}", taken, "s")


@benchmark
def acceptance_scale():
    """the stages of plan acceptance but the soak, each case a sleep of 5 s, on 8 nodes and on 64"""
    plan = load_plan("acceptance")
    sleeping = {"kind": "command", "binary": "sleep", "args": ["5"], "expect": None, "image": None}
    cases = [replace(case, **sleeping) for case in plan.cases if not case.duration]
    Path("plan.yaml").write_text(to_yaml(replace(plan, cases=cases, gpu=None, builds={}, packages={})))
    times = []
    for count in (8, 64):
        lab_up(count)
        shell(DISCONNECT)
        times.append(seconds(f"{CKIT} deploy build run --plan plan.yaml"))
    figure(f"{times[1]:.1f} s against {times[0]:.1f} s", times[1] / times[0], "times", 2)
