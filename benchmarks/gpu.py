"""For a machine with an NVIDIA GPU, nvcc and PyTorch."""

import json
import shutil
import subprocess
from pathlib import Path

from benchmarks.common import CHECKOUT, CKIT, benchmark, figure, shell, write_plan

TORCH = """import json, time, torch

def rate(work, amount, seconds):
    work()
    torch.cuda.synchronize()
    started, passes = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        for _ in range(10):
            work()
        torch.cuda.synchronize()
        passes += 10
    return amount * passes / (time.perf_counter() - started)

def best_rate(copy, amount):
    times = []
    while sum(times) < 1:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(); copy(); end.record(); end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return amount / min(times)

a, b = (torch.randn(8192, 8192, device="cuda", dtype=torch.half) for _ in range(2))
source, target = (torch.randint(1 << 30, [1 << 28], device="cuda", dtype=torch.int32) for _ in range(2))
host = torch.ones(1 << 26, dtype=torch.int32).pin_memory()
print(json.dumps({
    "matmul": rate(lambda: a @ b.T, 2 * 8192**3 / 1e12, 3),
    "memory": best_rate(lambda: target.copy_(source), 2 * 2**30 / 1e9),
    "host-to-gpu": best_rate(lambda: target[: 1 << 26].copy_(host, non_blocking=True), 2**28 / 1e9),
    "gpu-to-host": best_rate(lambda: host.copy_(source[: 1 << 26], non_blocking=True), 2**28 / 1e9),
}))"""


@benchmark
def gpu_check():
    """our GPU check against PyTorch on the first GPU, and with one wrong bit in one product or in all"""
    if not shutil.which("nvidia-smi"):
        print("  this machine has no NVIDIA GPU")
        return
    shim = 'nvcc -shared -Xcompiler -fPIC $NVCC_GENCODE -o "$OUT/wrong.so" wrong_product.cu'
    builds = {
        "gpu-check": {},
        "fault": {"source": str(CHECKOUT / "tests/projects/checks"), "gpu": "any", "script": shim},
    }
    faults = [
        {"name": which, "env": {"LD_PRELOAD": "${build.fault}/wrong.so", "WRONG_PRODUCT": which}}
        for which in ("1", "2", "500", "all")
    ]
    plan = write_plan([{"name": "healthy", "duration": 25}, *faults], kind="gpu-check", build=builds, doctor=True)
    healthy, *faulty = json.loads(shell(f"{CKIT} build run {plan} --hosts localhost --json --out out", 2))["cases"]
    print(f"  healthy: {healthy['status']} in {healthy['seconds']:.1f} s")
    ours = [metric for sample in healthy["samples"] for metric in sample["metrics"] if metric["device"] == "GPU 0"]
    with_torch = Path(shutil.which("torchrun")).with_name("python3")
    for name, theirs in json.loads(subprocess.check_output([with_torch, "-c", TORCH])).items():
        values = [metric["value"] for metric in ours if metric["name"] == name]
        apart = max(abs(value / theirs - 1) for value in values)
        figure(f"{name}: {values} against {theirs:.1f}; apart by at most", 100 * apart, "%", 10)
    for case in faulty:
        print(f"  a wrong bit in product {case['name']}: {case['cause']}: {case['summary']}")
