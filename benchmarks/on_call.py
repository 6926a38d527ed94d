"""`inspect` and `explain` on real PyTorch jobs. They need the PyTorch that `./dev test` installs."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.common import (
    CHECKOUT,
    CKIT,
    DISCONNECT,
    LAB,
    benchmark,
    by_turns,
    figure,
    inside,
    lab_up,
    seconds,
    shell,
)

PYTORCH = "/opt/clusterkit-tools/pytorch/bin"


def start_training(nodes, command_on):
    """Start the job, and return when it has taken a step."""
    script, orders = shutil.copy(CHECKOUT / "tests/projects/training/train.py", LAB.shared), LAB.shared / "orders"
    orders.write_text("none")
    shell(f"rm -f {orders}.*; mkfifo {orders}.pipe")
    for index, node in enumerate(nodes):
        job = f"env GLOO_SOCKET_IFNAME=eth0 {command_on(index)} {script} gloo {orders}"
        inside(node, f"setsid {job} </dev/null >{LAB.shared}/{node}.log 2>&1 &")
    while not Path(f"{orders}.begun").exists():
        time.sleep(0.5)
    return orders


def named(command):
    found = json.loads(subprocess.run([CKIT, *command.split(), "--json"], capture_output=True).stdout)
    if "error" in found:
        return "the job has ended"
    return " ".join(str(found[key]) for key in ("cause", "rank", "host"))


def limit_memory(node):
    """Have the kernel kill rank 2 when it takes a gigabyte more. Return the cgroup."""
    is_v1 = Path("/sys/fs/cgroup/memory").is_dir()
    group = Path("/sys/fs/cgroup", "memory" if is_v1 else "", "clusterkit-bench")
    group.mkdir(exist_ok=True)
    (group / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(str(1 << 30))
    inside(node, f"grep -lzx RANK=2 /proc/[0-9]*/environ | cut -d/ -f3 >{group}/cgroup.procs")
    return group


@benchmark
def training_faults():
    """8 ranks on 4 nodes by torchrun, with a fault in rank 2 on node02: what inspect and explain name"""
    torchrun = f"PATIENCE=25 {PYTORCH}/torchrun --nnodes 4 --nproc-per-node 2 --master-addr node01"
    for fault in ("end", "sleep", "SIGSTOP", "mismatch", "SIGSEGV", "raise", "hog"):
        nodes = lab_up(4)
        orders = start_training(nodes, lambda index: f"{torchrun} --node-rank {index}")
        before = named("inspect --match train.py")
        group = limit_memory("node02") if fault == "hog" else None
        orders.write_text(fault)
        time.sleep(2)
        live = named("inspect --match train.py")
        while subprocess.run([CKIT, "exec", "! pgrep -x pt_elastic"], input=b"", capture_output=True).returncode:
            time.sleep(2)
        if group:
            group.rmdir()
        shell(f"cat {LAB.shared}/node*.log >{fault}.log")
        print(f"  {fault:9} before: {before}; inspect: {live}; explain: {named(f'explain {fault}.log')}", flush=True)


@benchmark
def inspect_64():
    """inspect on 64 nodes, each with one rank of a PyTorch job"""
    nodes = lab_up(64)
    rank = "WORLD_SIZE=64 MASTER_ADDR=node01 MASTER_PORT=29500"
    orders = start_training(nodes, lambda index: f"RANK={index} {rank} {PYTORCH}/python3")
    orders.write_text("sleep")
    time.sleep(3)
    command = f"{CKIT} inspect --match train.py"
    figure("hung, on hosts that have yet to get py-spy", seconds(command, status=2), "s", 10)
    (cold,) = by_turns([f"! {command}"], 3, before=DISCONNECT)
    figure("hung, with no kept connection", cold, "s", 10)
    figure("hung, again", seconds(command, 3, status=2), "s", 10)
    print(f"  it names: {named('inspect --match train.py')}")
    orders.write_text("none")
    shell(f": >{orders}.pipe")
    figure("moving, which takes both cores", seconds(command, 3), "s", 10)
