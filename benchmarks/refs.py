"""The library developer's loop, on a lab whose links are limited to 200 Mb/s."""

import json
import random
import time
from pathlib import Path

from benchmarks.common import CHECKOUT, CKIT, benchmark, lab_up, shell, write_plan

# An all-reduce that also moves this share more.
EXTRA_DATA = """
int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  static float extra[1 << 20];
  if (count > 4096) PMPI_Allreduce(MPI_IN_PLACE, extra, count * %f, MPI_FLOAT, MPI_SUM, comm);
  return PMPI_Allreduce(in, out, count, type, op, comm);
}
"""


def repository(folder, additions):
    """The CPU benchmark, with a commit for each addition to its source. Return the commits and the plan's flag."""
    source = (CHECKOUT / "clusterkit/build/native/cpu-tests/cpu_perf.c").read_text()
    git = f"git -C {folder} -c user.name=bench -c user.email=bench@example.invalid"
    shell(f"git init -q -b main {folder}")
    for number, addition in enumerate(additions):
        Path(folder, "cpu_perf.c").write_text(f"{source}{addition}/* {number} */\n")
        shell(f"{git} add -A; {git} commit -qm 'Change {number}'; {git} tag v{number}")
    case = {"binary": "all_reduce_perf", "args": "-b 1M -e 1M -w 1 -n 4", "nodes": 2}
    case["env"] = {"OMPI_MCA_btl_tcp_eager_limit": str(1 << 20)}
    plan = write_plan([case], build={"cpu-tests": {"source": str(Path(folder).absolute())}})
    return shell(f"{git} rev-list --reverse main").split(), plan


@benchmark
def bisect():
    """A loss of 10% among 64 commits, of which four do not build, five times"""
    lab_up(2, "200mbit")
    for seed in range(5):
        chance = random.Random(seed)
        first = chance.randint(1, 64)
        broken = chance.sample(sorted(set(range(1, 64)) - {first - 1, first}), 4)
        additions = ["#error\n" if n in broken else EXTRA_DATA % 0.1 if n >= first else "" for n in range(65)]
        commits, plan = repository(f"source{seed}", additions)
        started = time.perf_counter()
        found = json.loads(shell(f"{CKIT} bisect {plan} --good v0 --bad main --json || :"))
        outcome = "right" if found.get("first_bad") == commits[first] else "WRONG"
        print(f"  commit {first}: {outcome} in {time.perf_counter() - started:.0f} s: {found.get('summary', found)}")


@benchmark
def two_refs():
    """One ref against one that is the same, and against one that moves 3% more, five times"""
    lab_up(2, "200mbit")
    _, plan = repository("source", ["", "", EXTRA_DATA % 0.03])
    refs = " ".join(f"--ref cpu-tests=v{number}" for number in range(3))
    for _ in range(5):
        print("".join(line for line in shell(f"{CKIT} build run {plan} {refs}").splitlines(True) if ": busbw" in line))
    for number in range(3):
        shell(f"{CKIT} build run {plan} --ref cpu-tests=v{number} --repeat 6 --out v{number}")
    print(shell(f"for after in v1 v2; do {CKIT} compare v0 $after --threshold 2 || :; done"))
