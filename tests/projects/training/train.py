"""A small training job: train.py BACKEND ORDERS.

In each step, rank 2 does what the file ORDERS says. Writing to the pipe ORDERS.pipe wakes it.
"""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

backend, orders = sys.argv[1], Path(sys.argv[2])
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
os.environ["NCCL_HOSTID"] = f"host{rank}"  # lets the ranks share one GPU
device = "cuda:0" if backend == "nccl" else "cpu"


def load_batch(order):
    if order == "slow":
        time.sleep(1.3)
    elif order == "sleep":
        Path(f"{orders}.pipe").read_text()
    elif order == "kernel":  # the parent of a vfork is in state D until its child has opened the pipe
        opening = (os.POSIX_SPAWN_OPEN, 0, f"{orders}.pipe", os.O_RDONLY, 0)
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}, file_actions=[opening]), 0)
    elif order == "mismatch":
        dist.broadcast(torch.ones(4, device=device), 0)
    elif order == "hog":
        torch.ones(1 << 29)
    elif order == "raise":
        raise ValueError("a bad batch")
    elif order.startswith("SIG"):
        os.kill(os.getpid(), signal.Signals[order])
    while order == "busy" and orders.read_text() == order:
        sum(range(100_000))


def receive(values):
    dist.recv(values, (rank - 1) % world)


def pipeline(order):
    """The first, the middle and the last stages each wait on a line of their own."""
    values = torch.ones(4, device=device)
    if rank == 0:
        dist.send(values, 1)
        receive(values)
    elif rank < world - 1:
        receive(values)
        load_batch(order)
        time.sleep(0.2)
        dist.send(values, rank + 1)
    else:
        receive(values)
        dist.send(values, 0)


dist.init_process_group(backend, timeout=timedelta(seconds=int(os.environ.get("PATIENCE", 600))))
in_stages = has_ended = False
while not has_ended:
    order = orders.read_text() if rank == 2 else ""
    if rank == 2 and in_stages >= order.startswith("pipeline "):
        Path(f"{orders}.begun").write_text(order)
    (pipeline if in_stages else load_batch)(order.removeprefix("pipeline "))
    totals = torch.tensor([rank, order == "end", order.startswith("pipeline")], dtype=torch.float32, device=device)
    dist.all_reduce(totals)
    total, has_ended, in_stages = totals.tolist()
    assert total == sum(range(world))
    time.sleep(0.02)
print(f"rank {rank} ended well")
dist.destroy_process_group()
