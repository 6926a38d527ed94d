"""Judge logs that are already on disk."""

import gzip
import re
import shlex
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import Literal, cast

from msgspec import Struct
from msgspec.structs import replace

from clusterkit.errors import InputError
from clusterkit.results import culprit, flight_recorder, json_report, record, tools
from clusterkit.results.causes import causes
from clusterkit.results.ceiling import Ceiling, Hardware, beyond_hardware, dips, for_measured_group, grade
from clusterkit.results.judge import (
    Finding,
    explain_failure,
    judge_file,
    judge_log,
    slow_path,
    unknown_error_lines,
    used_tcp,
)
from clusterkit.results.log import LogReader, Output
from clusterkit.results.metrics import Metric
from clusterkit.results.origin import Origin
from clusterkit.results.tools.base import ToolReport
from clusterkit.secrets import mask

_CHUNK = 1 << 17  # larger ones cost page faults
_CHUNKS_OF_A_TOOL = 16  # none of them prints more
_LARGEST_DUMP = 256 << 20
_MOST_FILES = 50_000
_GPUS_IN_A_RACK = 72


class Explanation(Struct, kw_only=True):
    status: str
    rows: int
    ranks: int | None
    peak_busbw: float | None
    avg_busbw: float | None
    cause: str | None = None
    host: str | None = None
    rank: int | None = None
    fault: str | None = None  # whose it is: job, hardware or either
    next: str = ""  # the command to run
    source: str = ""
    summary: str = ""
    evidence: list[str] = []
    advice: str = ""
    device: str | None = None
    validated: bool | None = None
    ceiling: Ceiling | None = None
    dips: list[int] = []
    counters: dict[str, dict[str, float]] = {}
    metrics: list[Metric] = []
    notes: list[str] = []
    excused: bool = False  # not passing did not fail its run


@dataclass(frozen=True)
class KnownFacts:
    """What the user says of the hardware, where the log does not."""

    gpu: str | None = None
    nodes: int | None = None
    gpus_per_node: int | None = None
    nics: int | None = None
    nic_gbps: float | None = None
    collective: str | None = None


def read_log(name: str | Path, host: str | None = None) -> list[Output]:
    return _outputs(_chunks(name), host)


def _outputs(chunks: Iterable[bytes], host: str | None = None) -> list[Output]:
    reader = LogReader(host)
    for chunk in chunks:
        reader.feed(chunk)
    return reader.finish()


def _chunks(name: str | Path) -> Iterator[bytes]:
    """Read a file, gzipped or not; `-` is stdin."""
    try:
        with ExitStack() as stack:
            raw = cast(BufferedReader, sys.stdin.buffer) if name == "-" else stack.enter_context(open(name, "rb"))
            start = raw.peek(2)[:2]
            if start in (b"\xff\xfe", b"\xfe\xff"):
                raise InputError(f"{name}: this is UTF-16; save the log as UTF-8")
            file = gzip.GzipFile(fileobj=raw) if start == b"\x1f\x8b" else raw
            while chunk := file.read(_CHUNK):
                yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def explain(name: str, facts: KnownFacts) -> Iterator[Explanation]:
    for found in _explain(name, facts):
        if found.status != "pass" and (cause := causes().get(found.cause or "")):
            found.fault = cause.fault
            found.next = _next_command(found, name)
        yield found


def _next_command(found: Explanation, name: str) -> str:
    hosts = shlex.quote(found.host or "HOSTS")
    grep = "zgrep -F" if name.endswith(".gz") else "grep -rhF"
    if found.cause == "program-error" and found.rank is not None and name != "-":
        return f"{grep} '[rank{found.rank}]' {shlex.quote(name)} | tail -n 40"
    if found.cause in ("rank-killed", "host-out-of-memory"):
        return f"ckit exec 'dmesg | grep -i killed' --sudo --hosts {hosts}"
    if found.fault == "job":  # the mend is in its own code or settings, so see what led up to the line
        words = found.evidence[0][-60:] if found.evidence and name != "-" else ""
        return f"{grep} -m 1 -B 20 -- {shlex.quote(words)} {shlex.quote(name)}" if words else ""
    return f"ckit doctor --hosts {hosts}" if found.host else f"ckit doctor triage --hosts {hosts}"


def _explain(name: str, facts: KnownFacts) -> Iterator[Explanation]:
    if name == "latest" or Path(name, record.RECORD).is_file():
        yield from _from_record(record.find_run(name))
        return
    if Path(name).is_dir():
        yield from _from_outputs(name, _read_files(sorted(filter(Path.is_file, Path(name).rglob("*"))), name), facts)
        return
    chunks = _chunks(name)
    start = list(islice(chunks, _CHUNKS_OF_A_TOOL + 1))
    if start and flight_recorder.is_dump(start[0]):
        raise InputError(f"{name}: this is a pickle or a flight-recorder dump; give the folder that has every rank's")
    text = re.sub(r"\r\n?", "\n", b"".join(start).decode("utf-8-sig", "replace"))
    if json_report.is_report(text):
        yield _from_json_report(name, b"".join([*start, *chunks]).decode("utf-8-sig", "replace"), facts)
        return
    outputs = _outputs(chain(start, chunks))
    reports = tools.read_any(text) if 0 < len(start) <= _CHUNKS_OF_A_TOOL else []
    yield from (_from_tool(name, outputs[0], report, facts) for report in reports)
    if reports and len(outputs) == 1 and not _shows_other_tests(outputs[0]):
        return
    yield from _from_outputs(name, outputs, facts)


def _read_files(paths: Sequence[Path], folder: str) -> list[Output]:
    """Read one job's files as one log. A file's name may tell its rank."""
    if not 0 < len(paths) <= _MOST_FILES:
        raise InputError(
            f"{folder} holds {len(paths):,} files, and no run; a job's folder may have 1 to {_MOST_FILES:,}"
        )
    reader = LogReader()
    for path in paths:
        chunks = _chunks(path)
        start = next(chunks, b"")
        if flight_recorder.is_dump(start):
            if path.stat().st_size > _LARGEST_DUMP:
                raise InputError(f"{path}: a flight-recorder dump may have 256 MB; if it is none, move it away")
            if number := re.search(r"(\d{1,7})\D*$", path.name):
                flight_recorder.add_dump(reader.output.job, str(path), b"".join([start, *chunks]), int(number[1]))
        elif b"\0\0\0" not in start[:1024]:  # as in a checkpoint or a core
            rank = re.search(r"(?i)rank[._-]?(\d{1,7})", str(path.relative_to(folder)))
            reader.usual = Origin(rank=int(rank[1]) if rank else None)
            for chunk in chain([start], chunks, [b"\n"]):
                reader.feed(chunk)
    return reader.finish()


def _from_outputs(name: str, outputs: Sequence[Output], facts: KnownFacts) -> Iterator[Explanation]:
    for number, (output, finding) in enumerate(zip(outputs, judge_file(outputs), strict=True), 1):
        source = output.title or (name if len(outputs) == 1 else f"{name}, run {number}")
        if finding and finding.cause != "wrong-results" and (output.has_fatal_error or output is outputs[-1]):
            finding = culprit.of_job(output) or finding
        explanation = _from_output(source, output, finding, facts)
        if finding and finding.cause in ("unclassified", "socket-fallback") and _shows_nothing(output):
            summary = "it shows neither a result nor a fault"
            explanation = replace(explanation, status="unknown", cause=None, host=None, summary=summary, advice="")
        yield explanation


def _shows_nothing(output: Output) -> bool:
    began = output.rows or output.headers or output.ranks or output.title or output.finished
    return not (began or output.hits or output.fatal or output.exit_status or output.job.exits)


def _shows_other_tests(output: Output) -> bool:
    return any((output.rows, output.headers, output.ranks, output.program, output.versions, output.gtest))


def _from_json_report(name: str, text: str, facts: KnownFacts) -> Explanation:
    printed = json_report.as_printed(text)
    output = _outputs([(printed or "").encode()])[0]
    cut_off = Finding("incomplete-results", "the report is not whole; the run's log may say why")
    return _from_output(name, output, judge_log(output) if printed else cut_off, facts)


def _from_tool(name: str, output: Output, report: ToolReport, facts: KnownFacts) -> Explanation:
    has_error = output.exit_status or output.fatal or output.hits
    error = explain_failure(output) if has_error and not _shows_other_tests(output) else None
    explanation = _from_output(
        name, Output(unknown_errors=output.unknown_errors), report.failure or error or report.gap, facts
    )
    return replace(explanation, metrics=report.metrics, notes=report.notes)


def device_of(output: Output) -> Literal["cpu", "gpu"] | None:
    if not output.ranks:
        return None
    return "cpu" if output.ranks[0].device.startswith("CPU") else "gpu"


def was_validated(output: Output) -> bool | None:
    return any(half.wrong is not None for row in output.rows for half in row.halves) if output.rows else None


def peak(output: Output) -> float | None:
    return max((row.busbw for row in output.rows), default=None)


def _from_output(source: str, output: Output, finding: Finding | None, facts: KnownFacts) -> Explanation:
    hardware = _hardware(output, facts)
    finding = finding or (beyond_hardware(hardware, output.rows) if hardware else None)
    # Only with RDMA NICs is TCP a failure. Without that knowledge it is worth a mention.
    failed = finding is not None or bool(facts.nics and used_tcp(output) and slow_path(output))
    finding = finding or slow_path(output)
    explanation = Explanation(
        status="fail" if failed else "pass",
        rows=len(output.rows),
        ranks=len(output.ranks) or None,
        peak_busbw=peak(output),
        avg_busbw=output.avg_busbw,
        source=source,
        device=device_of(output),
        validated=was_validated(output),
        ceiling=_ceiling(output, hardware, facts) if output.rows and not failed else None,
        dips=[] if failed else dips(output.rows),
        counters=output.counters,
    )
    if finding:
        explanation.cause, explanation.host, explanation.summary = finding.cause, finding.host, finding.summary
        explanation.rank = finding.rank
        explanation.evidence, explanation.advice = list(map(mask, finding.evidence)), finding.advice
    if not failed:
        explanation.evidence = [*explanation.evidence, *unknown_error_lines(output)]
    return explanation


def _ceiling(output: Output, hardware: Hardware | None, facts: KnownFacts) -> Ceiling:
    program = facts.collective or output.program
    if not (hardware and program):
        missing = "--collective" if hardware else "--nodes, --gpus-per-node and --collective"
        return Ceiling(None, f"unknown: the log does not say all that is needed; give {missing}")
    return grade(hardware, program, {}, output.rows)


def _hardware(output: Output, facts: KnownFacts) -> Hardware | None:
    nodes = facts.nodes or len(output.hosts)
    each = facts.gpus_per_node or (nodes and len(output.ranks) // nodes)
    if not (nodes and each):
        return None
    gpu = facts.gpu or (output.ranks[0].device if device_of(output) == "gpu" else None)
    hardware = Hardware(nodes=nodes, ranks_per_node=each, gpu=gpu, nics=facts.nics, nic_gbps=facts.nic_gbps)
    in_a_rack = bool(re.search(r"(?i)GB[23]00", gpu or "")) and nodes * each <= _GPUS_IN_A_RACK
    by_network = output.routes & {"via NET/Socket", "via NET/IB"}
    hardware.nvlink_between_hosts = (in_a_rack or "via P2P/MNNVL" in output.routes) and not by_network
    return for_measured_group(hardware, output)


def _from_record(path: Path) -> Iterator[Explanation]:
    """Show a run's own verdict, which rests on more than its logs: the plan, exit statuses and counters."""
    run = record.load(path)
    shared = set(Explanation.__struct_fields__).intersection(record.CaseResult.__struct_fields__) - {"excused"}
    for case in run.cases:
        same = {name: getattr(case, name) for name in shared}
        yield Explanation(**same, source=case.title, excused=case.excused or run.passed)
    for reason in run.other_reasons:
        unmeasured = Explanation(status="fail", rows=0, ranks=None, peak_busbw=None, avg_busbw=None)
        yield replace(unmeasured, source=reason.subject, summary=reason.text, evidence=[reason.text])
