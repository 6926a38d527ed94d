"""A small training job. In step 3, rank 2 does what the second argument says."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

backend, fault = sys.argv[1:]
rank = int(os.environ["RANK"])
os.environ["NCCL_HOSTID"] = f"host{rank}"  # lets the ranks share one GPU

dist.init_process_group(backend, timeout=timedelta(seconds=12))
values = torch.ones(1024, device="cuda:0" if backend == "nccl" else "cpu")
for step in range(6):
    if (rank, step) == (2, 3):
        if fault == "sleep":
            time.sleep(600)
        elif fault == "raise":
            raise ValueError("a bad batch")
        elif fault == "mismatch":
            dist.broadcast(values, 0)
        elif fault != "none":
            os.kill(os.getpid(), signal.Signals[fault])
    dist.all_reduce(values)
    print(f"step {step}: {values[0].item()}", flush=True)
dist.destroy_process_group()
