#!/usr/bin/env python3
"""Time PyTorch's all-reduce, with the NCCL or RCCL that training loads. It prints nccl-tests' table.

Start it by torchrun, one rank a GPU. It needs only PyTorch.
"""

import argparse
import os
import socket
import sys
import time

import torch
import torch.distributed as dist

FLOAT_BYTES = 4
PERIOD = 7  # of the values, which stay small enough for every sum to be exact


def size(text):
    unit = "KMG".find(text[-1:].upper()) + 1
    return int(float(text[:-1] if unit else text) * 1024**unit)


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-b", "--minbytes", type=size, default=32 << 20)
    parser.add_argument("-e", "--maxbytes", type=size, default=32 << 20)
    parser.add_argument("-i", "--stepbytes", type=size, default=1 << 20)
    parser.add_argument("-f", "--stepfactor", type=int, default=1)
    parser.add_argument("-n", "--iters", type=int, default=20)
    parser.add_argument("-w", "--warmup_iters", type=int, default=1)
    parser.add_argument("--backend", choices=["nccl", "gloo"], default="nccl", help="gloo uses no GPU")
    options = parser.parse_args()
    if min(options.minbytes, options.stepbytes, options.iters) < 1:
        parser.error("-b, -i and -n must be above 0")
    return options


def sizes(options):
    current = options.minbytes
    while current <= options.maxbytes:
        yield current
        current = current * options.stepfactor if options.stepfactor > 1 else current + options.stepbytes


def say(text, end="\n"):
    if dist.get_rank() == 0:
        print(text, end=end, flush=True)


def print_header(options, device):
    on_gpu = device.type == "cuda"
    name = torch.cuda.get_device_name(device) if on_gpu else "CPU (host memory)"
    host = socket.gethostname().partition(".")[0]
    place = f"Pid {os.getpid():6} on {host:>10} device {device.index or 0:2}"
    own = f"#  Rank {dist.get_rank():2} Group  0 {place} [-] {name}"
    step = f"{options.stepfactor}(factor)" if options.stepfactor > 1 else f"{options.stepbytes}(bytes)"
    say(f"# PyTorch {torch.__version__}, by {options.backend}" + ("" if on_gpu else ". These are not GPU results."))
    say("# Collective test starting: all_reduce_perf")
    say(f"# nThread 1 nGpus 1 minBytes {options.minbytes} maxBytes {options.maxbytes} step: {step} validation: 1")
    # As bytes, since PyTorch's gathering of objects needs NumPy.
    line = torch.tensor(list(own.encode().ljust(256)[:256]), dtype=torch.uint8, device=device)
    lines = [torch.empty_like(line) for _ in range(dist.get_world_size())]
    dist.all_gather(lines, line)
    say("\n".join(bytes(each.tolist()).decode().rstrip() for each in lines))
    say(f"#{'size':>11}{'count':>14}{'type':>10}{'redop':>8}{'root':>8}{'time':>12}{'algbw':>11}{'busbw':>11}  #wrong")
    say(f"#{'(B)':>11}{'(elements)':>14}{'(us)':>38}{'(GB/s)':>11}{'(GB/s)':>11}")


def over_all_ranks(value, operation, device):
    """Reduce one number. Reading it back also waits for all the GPU's earlier work."""
    tensor = torch.tensor([value], dtype=torch.float64, device=device)
    dist.all_reduce(tensor, operation)
    return tensor.item()


def seconds_a_pass(values, options):
    values.zero_()
    for _ in range(options.warmup_iters):
        dist.all_reduce(values)
    over_all_ranks(0, dist.ReduceOp.MAX, values.device)
    started = time.perf_counter()
    for _ in range(options.iters):
        dist.all_reduce(values)
    if values.is_cuda:
        torch.cuda.synchronize()
    return over_all_ranks((time.perf_counter() - started) / options.iters, dist.ReduceOp.MAX, values.device)


def wrong_values(values):
    """Each rank gives 1 or more, so that leaving any out changes the sum."""
    ranks = range(dist.get_world_size())
    for phase in range(PERIOD):
        values[phase::PERIOD] = 1 + (dist.get_rank() + phase) % PERIOD
    dist.all_reduce(values)
    sums = [sum(1 + (rank + phase) % PERIOD for rank in ranks) for phase in range(PERIOD)]
    wrong = sum(int((values[phase::PERIOD] != sums[phase]).sum()) for phase in range(PERIOD))
    return int(over_all_ranks(wrong, dist.ReduceOp.SUM, values.device))


def main():
    options = read_options()
    device = torch.device("cpu")
    if options.backend == "nccl":
        # A launcher may show each rank only its own GPU.
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) if torch.cuda.device_count() > 1 else 0)
        torch.cuda.set_device(device)
    dist.init_process_group(options.backend)
    print_header(options, device)
    ranks, rates, failed_sizes = dist.get_world_size(), [], 0
    for count in (each // FLOAT_BYTES for each in sizes(options)):
        say(f"{count * FLOAT_BYTES:12}{count:14}{'float':>10}{'sum':>8}{-1:8}", end="")
        values = torch.empty(count, device=device)
        seconds, wrong = seconds_a_pass(values, options), wrong_values(values)
        algbw = count * FLOAT_BYTES / seconds / 1e9
        rates.append(algbw * 2 * (ranks - 1) / ranks)
        failed_sizes += wrong > 0
        say(f" {seconds * 1e6:11.2f} {algbw:10.5f} {rates[-1]:10.5f} {wrong:7}")
    say(f"# Out of bounds values : {failed_sizes} {'FAILED' if failed_sizes else 'OK'}")
    say(f"# Avg bus bandwidth    : {sum(rates) / max(len(rates), 1):.5f}")
    dist.destroy_process_group()
    return 1 if failed_sizes else 0


if __name__ == "__main__":
    sys.exit(main())
