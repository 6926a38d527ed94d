"""The report that nccl-tests writes with -J, turned into the lines that it prints, so that one judge serves both."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import msgspec
from msgspec import Struct

Figure = float | str  # one that is no number is the text "nan"


class _Device(Struct):
    rank: int
    hostname: str
    group: int = 0
    device: int = 0
    device_info: str = ""


class _Config(Struct):
    minimum_bytes: int
    maximum_bytes: int
    devices: list[_Device] = []
    nthreads: int = 1
    ngpus: int = 1
    step_factor: int = 1
    step_bytes: int = 1
    validation: int = 1


class _Half(Struct):
    alg_bw: Figure
    bus_bw: Figure
    time: Figure = 0
    cpu_time: Figure = 0
    nwrong: Figure | None = None


class _Result(Struct):
    size: int
    count: int
    type: str
    redop: str
    root: int | str
    out_of_place: _Half | None = None
    in_place: _Half | None = None


class _Check(Struct):
    okay: bool | str
    count: int = 0
    bandwidth: Figure = 0

    @property
    def word(self) -> str:
        return "FAILED" if self.okay in (False, "false") else "OK"


class _Report(Struct):
    args: list[str]
    config: _Config
    results: list[_Result] = []
    out_of_bounds: _Check | None = None
    average_bus_bandwidth: _Check | None = None
    errors: list[str] = []


def is_report(start: str) -> bool:
    return bool(re.match(r'\s*\{\s*"', start)) and all(f'"{key}"' in start for key in ("args", "nccl_version"))


def as_printed(text: str) -> str | None:
    """Return None for a report that is not whole, as after a crash."""
    try:
        return "".join(f"{line}\n" for line in _lines(msgspec.json.decode(text, type=_Report)))
    except msgspec.DecodeError:
        return None


def _lines(report: _Report) -> Iterator[str]:
    config = report.config
    step = f"{config.step_factor}(factor)" if config.step_factor > 1 else f"{config.step_bytes}(bytes)"
    yield from (f"# Collective test starting: {PurePosixPath(program).name}" for program in report.args[:1])
    sizes = f"minBytes {config.minimum_bytes} maxBytes {config.maximum_bytes} step: {step}"
    yield f"# nThread {config.nthreads} nGpus {config.ngpus} {sizes} validation: {config.validation}"
    for first in config.devices:  # it lists only the first GPU of each process
        for more in range(min(config.nthreads * config.ngpus, 1024)):
            place = f"on {first.hostname} device {first.device + more} [] {first.device_info}"
            yield f"# Rank {first.rank + more} Group {first.group} {place}"
    for result in report.results:
        halves = (_cells(half) for half in (result.out_of_place, result.in_place) if half)
        yield f"{result.size} {result.count} {result.type} {result.redop} {result.root} {' '.join(halves)}"
    if bounds := report.out_of_bounds:
        yield f"# Out of bounds values : {bounds.count} {bounds.word}"
    if average := report.average_bus_bandwidth:
        yield f"# Avg bus bandwidth : {average.bandwidth} {average.word}"
    yield from (f"# error: {error}" for error in report.errors if error)


def _cells(half: _Half) -> str:
    return f"{half.time or half.cpu_time} {half.alg_bw} {half.bus_bw} {'N/A' if half.nwrong is None else half.nwrong}"
