"""Read what py-spy and gdb print, and tell from a stack whether its rank waits for others. Pure."""

import re
from collections import Counter

Stack = tuple[str, ...]  # the innermost frame first, each as "function (place)"

GPU, PYTORCH = "a wait for the GPU", "a wait inside PyTorch"
_TORCH_CALL = re.compile(r"([a-z]\w*) \((?:.*/)?distributed_c10d\.py")
_MPI_CALL = re.compile(r"P?(MPI_\w+)")
_GPU_WAIT = re.compile(r"^(?:cu|cuda|hip)[A-Z]\w*(?:Synchronize|Query)|^p?nccl[A-Z]|\(lib(?:cuda|amdhip64|nccl|rccl)\b")
_PYTORCH_WAIT = re.compile(r"^(?:c10d::|gloo::|torch::autograd::ReadyQueue::pop)")
_POINT_TO_POINT = re.compile(r"(?i)send|recv|MPI_(?:Wait|Test)")
_NOISE = re.compile(r"pybind11::|std::_|0x\w+ \(libc[.-]|\?\?$")
_LONGEST_NAME = 100


def python_samples(text: str) -> Counter[Stack]:
    """Count the main thread's stacks in py-spy's raw record. A program that never imports `threading` names none."""
    samples: Counter[Stack] = Counter()
    name = ": MainThread" if "MainThread;" in text else ""
    for frames, count in re.findall(r"(?m)^thread \(\w+\)" + name + r";(.*) (\d+)$", text):
        samples[tuple(reversed(frames.split(";")))] += int(count)
    return samples


def native_stack(text: str) -> Stack:
    """Return the main thread's frames from py-spy or gdb, up to the innermost Python call."""
    name = '"MainThread"' if '"MainThread"' in text else ""
    if main := re.search(rf"(?m)^Thread \w+ \(.*{name}\n((?: +.*\n?)+)", text):
        inner = re.split(r"(?m)^ +\S+ \(.*(?:\.py|>):\d+\)$", main[1])[0]
        found = re.findall(r"(?m)^ +(.*) \(([^()]*)\)$", inner)
    else:
        inner = re.split(r"(?m)^#.* _?Py(?:Eval|Object)_", text)[0]
        found = re.findall(r"(?m)^#\d+ +(?:0x\w+ in )?([^(\n]*?) ?\(.*?(?: (?:from|at) (?:\S*/)?(\S+))?$", inner)
    frames = (f"{name[:_LONGEST_NAME]} ({place})" if place else name[:_LONGEST_NAME] for name, place in found)
    return tuple(frame for frame in frames if not _NOISE.match(frame))


def waiting_in(python: Stack, native: Stack = ()) -> str | None:
    """Name the call in which a rank waits for others, or for its GPU, which in turn may wait for them."""
    # PyTorch's calls use each other, and a profiler's wrapper may stand outside MPI's.
    calls = [*map(_TORCH_CALL.match, reversed(python)), *map(_MPI_CALL.match, native)]
    if call := next(filter(None, calls), None):
        return call[1]
    if any(map(_GPU_WAIT.search, native)):
        return GPU
    return PYTORCH if any(map(_PYTORCH_WAIT.match, native)) else None


def is_point_to_point(call: str | None) -> bool:
    return bool(call and _POINT_TO_POINT.search(call))


def is_collective(call: str | None) -> bool:
    return call not in (None, GPU, PYTORCH) and not is_point_to_point(call)
