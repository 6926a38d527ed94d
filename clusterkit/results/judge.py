"""One judge for `run` and `explain`. A pass needs positive evidence."""

import ipaddress
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from clusterkit.console import counted, size_text
from clusterkit.hosts.names import fold, group
from clusterkit.plans.model import Case
from clusterkit.plans.sweep import Sweep, flags_of
from clusterkit.results.causes import causes
from clusterkit.results.log import Hit, Output
from clusterkit.results.table import Row

_FEWEST_TYPES, _FEWEST_OPERATIONS = 9, 4  # that `all` has meant, in any release
_REDUCING = ("all_reduce", "reduce")
_BEYOND_ANY_LINK = 5000  # GB/s; NVLink 5 carries 900


@dataclass
class Finding:
    """Why a case did not pass."""

    cause: str
    summary: str = ""
    host: str | None = None
    evidence: list[str] = field(default_factory=list)
    rank: int | None = None
    pid: int | None = None

    def __post_init__(self) -> None:
        self.summary = self.summary or causes()[self.cause].meaning

    @property
    def advice(self) -> str:
        return causes()[self.cause].advice


def judge_log(output: Output) -> Finding | None:
    """Judge a run of which only its output is known."""
    # A test that exits 0 may well print the errors that it provokes.
    exited_well = output.exit_status == 0 and not (output.rows or output.headers)
    if output.exit_status or fatal_sign(output) or (output.has_fatal_error and not exited_well):
        return wrong_values(output) or explain_failure(output)
    if not (output.rows or output.headers):
        if output.gtest.get("FAILED"):
            return Finding("test-failed")
        if output.gtest and not output.hits:
            return None if output.gtest.get("PASSED") else Finding("no-tests", "no test passed")
        if output.exit_status == 0 and not (output.title or "").endswith("_perf"):
            return None
    if finding := wrong_values(output) or _ran_alone(output) or _impossible_figures(output):
        return finding
    if not output.finished:
        stopped = bool(output.rows or output.headers or output.ranks or output.has_heading)
        return explain_failure(output, hung=stopped)
    return _incomplete(output, output.sweep.sizes(output.size_limit) if output.sweep else 1)


def judge_table(outputs: Sequence[Output], case: Case, hostnames: Sequence[str]) -> Finding | None:
    """Judge a perf case that exited 0, against its plan."""
    output = outputs[0]
    sweep = Sweep.from_args(case.args)
    planned = [ranks * sweep.gpus_per_rank for ranks in case.ranks_by_node()]
    if finding := next(filter(None, map(wrong_values, outputs)), None):
        return finding
    if failed := [each for each in outputs if each.has_fatal_error]:
        return explain_failure(failed[-1])
    if case.ranks > 1 and (len(outputs) > 1 or _ran_alone(output) or len(output.ranks) == sweep.gpus_per_rank):
        return Finding("ranks-run-alone", evidence=[f"{case.ranks} processes were started"])
    if output.measured_ranks != output.ranks and not any(name.startswith("NCCL_TESTS_SPLIT") for name in case.env):
        return Finding("wrong-placement", "the ranks ran in several groups, by an NCCL_TESTS_SPLIT that the plan lacks")
    if not (output.rows and output.finished):
        return Finding("incomplete-results", "the table has no end" if output.rows else "no result table was printed")
    ran = Counter(rank.host for rank in output.ranks)
    wanted: Counter[str] = Counter()
    for hostname, ranks in zip(hostnames, planned, strict=True):
        wanted[hostname.partition(".")[0]] += ranks
    if len(output.ranks) != sum(planned) or len(ran) < len(hostnames) or sorted(ran.values()) != sorted(planned):
        absent = [hostname for hostname in wanted if hostname not in ran]
        summary = f"{counted(len(output.ranks), 'rank')} ran on {counted(len(ran), 'host')}"
        blamed = absent[0] if len(absent) == 1 and ran.keys() <= wanted.keys() else None
        return Finding("wrong-placement", f"{summary}; the plan has {sum(planned)} on {len(hostnames)}", blamed)
    if ran.keys() != wanted.keys():
        return Finding("wrong-placement", f"the ranks ran on {fold(ran)}, not on {fold(wanted)}")
    return _impossible_figures(output) or _incomplete(output, expected_rows(case, output.size_limit))


def expected_rows(case: Case, size_limit: int | None) -> int:
    sweep, flags = Sweep.from_args(case.args), flags_of(case.args)
    types = _FEWEST_TYPES if flags.get("d") == "all" else 1
    operations = _FEWEST_OPERATIONS if flags.get("o") == "all" and case.program.startswith(_REDUCING) else 1
    rooted = case.program.startswith(("broadcast", "reduce_perf", "scatter", "gather"))
    roots = case.ranks if rooted and flags.get("r") == "-1" else 1
    return sweep.sizes(size_limit) * sweep.cycles * types * operations * roots


def _incomplete(output: Output, expected: int) -> Finding | None:
    if len(output.rows) < max(expected, 1):
        return Finding("incomplete-results", f"{counted(len(output.rows), 'row')} of the {max(expected, 1)} asked for")
    if output.below_minimum:
        return Finding("low-bandwidth", "the average is below NCCL_TESTS_MIN_BW")
    return None


def _impossible_figures(output: Output) -> Finding | None:
    def sizes(listed: Sequence[int]) -> str:
        return ", ".join(map(size_text, listed[:12]))

    if output.unreadable:
        return Finding("impossible-results", f"a figure is not a number at {sizes(output.unreadable)}")
    timeless = [row.size for row in output.rows if row.size and not row.time_us]
    if timeless and len(output.measured_ranks) != 1:
        return Finding("impossible-results", f"no time passed at {sizes(timeless)}")
    return too_fast(output.rows, _BEYOND_ANY_LINK, "any link")


def too_fast(rows: Sequence[Row], most: float, limited_by: str) -> Finding | None:
    fastest = max(rows, key=lambda row: row.busbw, default=None)
    if fastest and fastest.busbw > most:
        rate = f"{fastest.busbw:g} GB/s at {size_text(fastest.size)}"
        return Finding("impossible-results", f"{rate} is far more than {limited_by} can carry")
    return None


def fatal_sign(output: Output) -> Finding | None:
    hits = [hit for hit in output.hits.values() if causes()[hit.cause].fatal]
    return _from_hits(output, hits) if hits else None


def wrong_values(output: Output) -> Finding | None:
    bad = [row for row in output.rows if any(half.wrong for half in row.halves)]
    if not (bad or output.out_of_bounds):
        return None
    sizes = list(dict.fromkeys(size_text(row.size) for row in bad))
    evidence = [f"wrong values at {', '.join(sizes[:12])}"] if bad else []
    return Finding("wrong-results", evidence=evidence or [f"Out of bounds values : {output.out_of_bounds} FAILED"])


def _ran_alone(output: Output) -> Finding | None:
    halves = [half for row in output.rows for half in row.halves]
    # A bus bandwidth of 0 beside a real rate means a communicator of one. That is right only if one was meant.
    silent = any(half.algbw > 0.05 for half in halves) and not any(half.busbw for half in halves)
    if output.headers > 1 or sum(rank.rank == 0 for rank in output.ranks) > 1:
        return Finding("ranks-run-alone", evidence=["the header is repeated"])
    if output.footers > 1:
        return Finding("ranks-run-alone", evidence=["the footer is repeated"])
    if not output.headers and _has_each_size_twice(output.rows):
        return Finding("ranks-run-alone", evidence=["the rows of several jobs are mixed"])
    if silent and len(output.measured_ranks) != 1:
        return Finding("ranks-run-alone", evidence=["every busbw is 0"])
    return None


def _has_each_size_twice(rows: Sequence[Row]) -> bool:
    """Tell mixed tables from one that repeats its whole sweep, as -N does."""
    points = [(row.size, row.type, row.redop, row.root) for row in rows if row.size]
    doubled = {first for first, second in pairwise(points) if first == second}
    return len(doubled) > 1 and len(doubled) > len(set(points)) / 2


def judge_file(outputs: Sequence[Output]) -> list[Finding | None]:
    """Each run in one log. Several runs of one rank each were most likely meant as one."""
    findings = [judge_log(output) for output in outputs]
    alone = [len(output.ranks) == 1 and not output.title for output in outputs]
    repeats = Counter((output.program, output.sweep) for output, lone in zip(outputs, alone, strict=True) if lone)
    return [
        Finding("ranks-run-alone", evidence=["the same run of one rank is there several times"])
        if lone and repeats[output.program, output.sweep] > 1 and not output.fatal
        else finding
        for output, lone, finding in zip(outputs, alone, findings, strict=True)
    ]


def explain_failure(output: Output, *, hung: bool = False) -> Finding:
    """Return the cause of a run that is known to have failed, with any error lines that match no cause."""
    finding = _likeliest_cause(output, hung=hung)
    finding.evidence += [line for line in unknown_error_lines(output) if line not in finding.evidence]
    return finding


def unknown_error_lines(output: Output) -> list[str]:
    """Return a few of them, the last to stop the run first, and each message once though many ranks print it."""
    unknown = set(output.unknown_errors)
    by_message: dict[str, str] = {}
    for hit in (*filter(unknown.__contains__, output.last_errors), *output.unknown_errors):
        by_message.setdefault(re.sub(r".*NCCL WARN|\d+", "", hit.line), hit.line)
    return list(by_message.values())[:5]


def _likeliest_cause(output: Output, *, hung: bool) -> Finding:
    """Choose the most specific sign, then the earliest."""
    hits = [hit for hit in output.hits.values() if not causes()[hit.cause].finishes]
    heaviest = max((causes()[hit.cause].weight for hit in hits), default=0)
    if hung and heaviest <= 1 and not any(hit.cause == "remote-peer-lost" for hit in hits):
        iommu = [hit for hit in output.hits.values() if hit.cause == "rocm-iommu"]
        if iommu:
            return _from_hits(output, iommu)
        if any(hit.cause == "unclassified" for hit in output.last_errors):
            return _unclassified(output, f"the output stopped {phase(output)}, at an error that is not known")
        return Finding("hang", f"the output stopped {phase(output)}")
    if heaviest < 2 and (odd := _disagreement(output)):
        return odd
    hits = [hit for hit in hits if causes()[hit.cause].weight == heaviest]
    # A warning that the run survives may still be why it failed later.
    roots = [hit for hit in output.hits.values() if hits and hits[0].cause in causes()[hit.cause].leads_to]
    hits = roots or hits
    if hits:
        finding = _from_hits(output, hits)
        if output.killed and heaviest < 2:
            finding.host = output.killed.reporter
            finding.evidence.insert(0, output.killed.line)
        return finding
    if output.killed:
        return Finding("unclassified", "a rank was killed by a signal", output.killed.reporter, [output.killed.line])
    if warnings := list(output.hits.values()):
        return _from_hits(output, warnings)
    if used_tcp(output) and not output.fatal:
        return Finding("socket-fallback")
    return _unclassified(output)


def _unclassified(output: Output, summary: str = "") -> Finding:
    """Name the host if every failing line is its own."""
    reporters = {hit.reporter for hit in (*output.fatal, *output.last_errors) if hit.reporter}
    lone = reporters.pop() if len(reporters) == 1 else None
    return Finding("unclassified", summary, lone, [hit.line for hit in output.fatal[:3]])


def _from_hits(output: Output, hits: list[Hit]) -> Finding:
    name = hits[0].cause
    hits = [hit for hit in hits if hit.cause == name]
    if name in ("transport-mismatch", "version-mismatch") and (odd := _disagreement(output)) and odd.cause == name:
        odd.evidence.insert(0, hits[0].line)
        return odd
    reporters = {hit.reporter for hit in hits if hit.reporter}
    named = {hit.named for hit in hits if hit.named}
    if name == "remote-peer-lost":  # a peer that lived to complain is no culprit
        named = {host for host in named if host not in reporters and not _is_address(host)}
    if not reporters:  # as when Slurm's daemon says why, and srun where
        reporters = {hit.reporter for hit in output.fatal if hit.reporter and "srun: error" in hit.line}
    suspects = named or (reporters if causes()[name].blame == "reporter" else set())
    summary = causes()[name].meaning + (f" (on {fold(suspects)})" if len(suspects) > 1 else "")
    return Finding(name, summary, suspects.pop() if len(suspects) == 1 else None, [hit.line for hit in hits[:3]])


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _disagreement(output: Output) -> Finding | None:
    for cause, by_host in (("version-mismatch", output.versions), ("transport-mismatch", output.networks)):
        groups = group({host: value for host, value in by_host.items() if host})
        if len(groups) > 1:
            on_tcp = next((hosts for value, hosts in groups if value == "Socket"), None)
            odd = on_tcp or (groups[-1][1] if len(groups[-1][1]) < len(groups[0][1]) else [])
            evidence = [f"{fold(hosts)}: {value}" for value, hosts in groups]
            return Finding(cause, host=odd[0] if len(odd) == 1 else None, evidence=evidence)
    return None


def used_tcp(output: Output) -> bool:
    return "Socket" in output.networks.values() or "via NET/Socket" in output.routes


def slow_path(output: Output) -> Finding | None:
    """Return a fallback that a finished run across hosts shows."""
    if len(output.hosts) == 1 or output.routes == {"via P2P/MNNVL"}:
        return None
    if used_tcp(output):
        if provider := [hit for hit in output.hits.values() if hit.cause == "rdma-provider-abi"]:
            return _from_hits(output, provider)
        on_tcp = [host for host, network in output.networks.items() if network == "Socket" and host]
        lone = on_tcp[0] if len(on_tcp) == 1 < len(output.networks) else None
        return Finding("socket-fallback", host=lone, evidence=["Using network Socket"])
    if output.routes & {"via NET/IB", "GPU Direct RDMA Disabled"} and "GDRDMA" not in output.routes:
        return Finding("gdr-disabled")
    return None


def phase(output: Output, size_in_progress: int | None = None) -> str:
    if output.finished:
        return "after the table, while shutting down"
    if size_in_progress is not None:
        return f"at size {size_text(size_in_progress)}"
    if output.rows:
        return f"after size {size_text(output.rows[-1].size)}"
    if output.has_heading:
        return "before the first size"
    return "in NCCL's start-up" if output.ranks else "in MPI's start-up"
