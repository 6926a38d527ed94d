"""From the evidence of a launch to the case's result. Pure, but for reading the collected files."""

import signal
from collections.abc import Iterator
from pathlib import Path

from clusterkit.console import counted
from clusterkit.errors import DiskFull
from clusterkit.hosts.names import fold, folded_lines, group
from clusterkit.job import DEFAULT_TIMEOUT
from clusterkit.launchers import Launcher
from clusterkit.results import culprit, judge
from clusterkit.results.causes import causes
from clusterkit.results.explain import device_of, peak, was_validated
from clusterkit.results.job_log import Exit
from clusterkit.results.judge import Finding
from clusterkit.results.record import CaseResult
from clusterkit.run import libraries
from clusterkit.run.evidence import HANG_REPORT, LOG, Evidence
from clusterkit.run.grading import grade_passed
from clusterkit.workloads import Rank, workload_of

_MOST_HOSTS_SHOWN = 8  # that differ; the record has all


def fill_result(result: CaseResult, evidence: Evidence, launcher: Launcher) -> None:
    observed, case, workload = evidence.observed, evidence.case, workload_of(evidence.case)
    _note_measurements(result, evidence)
    result.notes += launcher.notes() + workload.notes(evidence.reports)
    if observed.interrupted:
        result.status, result.summary = "not-run", "interrupted"
    elif finding := _failure(evidence, launcher):
        result.failed_hosts = {
            host.name: observed.last_lines[host.name][-5:]
            for host in evidence.hosts
            if host.name in observed.last_lines
        }
        finding.evidence += _own_lines(result.failed_hosts, finding.evidence)
        result.fail(finding, "timeout" if observed.timed_out else "fail")
        result.correct = False if finding.cause in ("wrong-results", "test-failed") else None
    elif skipped := workload.skipped_ranks(evidence.reports):
        result.status, result.summary = "skip", f"every test was skipped on {counted(len(skipped), 'rank')}"
        result.excused = case.allow_skip
    else:
        result.status, result.correct = "pass", None if result.validated is False else True
        grade_passed(result, evidence)
        result.notes += [f"it stalled {phase}, and a debugger may have paused it then" for phase in observed.stalls[:3]]
    result.host = result.host and evidence.host_named(result.host)
    if result.cause and len(evidence.hosts) == 1 and not causes()[result.cause].lies_with_host:
        result.host = None  # with no other host to compare, it may as well be the plan
    absent_everywhere = len(observed.absent) == len(evidence.hosts)  # else it is the hosts that differ
    if (absent_everywhere or result.cause == "no-tests") and case.allow_skip:
        result.status, result.excused = "skip", True


def _own_lines(failed_hosts: dict[str, list[str]], shown: list[str]) -> list[str]:
    """Return each failing host's last lines, under its name. Hosts that say the same are folded."""
    ends = {host: tuple(line[:300] for line in lines[-3:]) for host, lines in failed_hosts.items()}
    return [
        f"{fold(hosts)}: {line}"
        for lines, hosts in group(ends)[:_MOST_HOSTS_SHOWN]
        for line in lines
        if not (line.strip() in shown and any(host in line for host in hosts))
    ]


def _note_measurements(result: CaseResult, evidence: Evidence) -> None:
    observed, output = evidence.observed, evidence.output
    result.exit, result.seconds = observed.status, round(observed.seconds, 3)
    result.metrics = workload_of(evidence.case).metrics(evidence.reports)
    result.table, result.rows, result.peak_busbw = output.rows, len(output.rows), peak(output)
    result.avg_busbw, result.device, result.validated = output.avg_busbw, device_of(output), was_validated(output)
    result.library = ", ".join(sorted(set(output.versions.values()))) or None
    result.loaded = libraries.hosts_by_library(observed.libraries)
    result.counters = {host: rose for host, rises in evidence.counters.items() if (rose := _risen(rises))}


def _failure(evidence: Evidence, launcher: Launcher) -> Finding | None:
    observed, output, case = evidence.observed, evidence.output, evidence.case
    workload, ranks_started = workload_of(case), bool(output.ranks)
    if observed.errors:
        return _host_failure(evidence)
    if observed.absent:
        lone = next(iter(observed.absent)) if len(observed.absent) == 1 else None
        lines = folded_lines(observed.absent).splitlines()
        return Finding("binary-missing", f"{case.program} cannot be started on {fold(observed.absent)}", lone, lines)
    # First, since whatever else went wrong did so in a library that was not meant.
    version = next(iter(output.versions.values()), None)
    if finding := libraries.wrong_library(observed.libraries, case.env.get("LD_PRELOAD", ""), version):
        return finding
    if observed.timed_out:
        return judge.wrong_values(output) or launcher.explain(_hang(evidence), ranks_started=ranks_started)
    if finding := workload.reported_failure(evidence.reports) or judge.wrong_values(output):
        return finding
    if observed.status != 0 or any(rank.status for rank in observed.ranks):
        of_job = None if case.uses_mpi else _first_cause_in_job(evidence)
        finding = of_job or launcher.explain(_crash(evidence), ranks_started=ranks_started)
        if finding.cause == "unclassified":
            return workload.unexplained_exit(evidence.reports) or finding
        return finding
    return judge.fatal_sign(output) or _missing_ranks(evidence) or workload.lack_of_evidence(evidence.reports)


def _missing_ranks(evidence: Evidence) -> Finding | None:
    case, ranks = evidence.case, evidence.observed.ranks
    ran = [sum(rank.host == host.name and rank.status == 0 for rank in ranks) for host in evidence.hosts]
    if ran == case.ranks_by_node():
        return None
    summary = f"{counted(sum(ran), 'rank')} finished on {counted(sum(map(bool, ran)), 'host')}"
    return Finding("wrong-placement", f"{summary}; the plan has {case.ranks} on {case.nodes}")


def _host_failure(evidence: Evidence) -> Finding:
    errors = evidence.observed.errors
    lost = evidence.observed.lost
    blamed, text = lost or errors, folded_lines(lost or errors)
    full = any(isinstance(error, DiskFull) for error in errors.values())
    cause = "node-lost" if lost else "disk-full" if full else "unclassified"
    summary = f"{fold(lost)} stopped answering" if lost else text
    return Finding(cause, summary, next(iter(blamed)) if len(blamed) == 1 else None, text.splitlines() if lost else [])


def _hang(evidence: Evidence) -> Finding:
    observed = evidence.observed
    finding = judge.explain_failure(evidence.output, hung=True)
    odd = observed.stuck
    no_end = f"no end within {evidence.case.timeout or DEFAULT_TIMEOUT} s"
    if finding.cause == "unclassified" and not odd:
        finding.summary = f"{no_end}, after an error that is not known"
    if finding.cause != "hang" and not (odd and finding.cause == "unclassified"):
        return finding
    finding = Finding("hang", f"{no_end}: ", evidence=finding.evidence)
    if sum(rank.status == 0 for rank in observed.ranks) == evidence.case.ranks:
        finding.summary += "every rank exited 0, but the launcher went on; one may have left a process behind"
        return finding
    finding.summary += f"it stopped {observed.phase}"
    finding.evidence[:0] = [odd.summary, *odd.evidence] if odd else []
    finding.evidence.append(f"each rank's state is in {evidence.folder / HANG_REPORT}")
    finding.host = odd.host if odd else None
    return finding


def _first_cause_in_job(evidence: Evidence) -> Finding | None:
    """Read a PyTorch job's log as `explain` does, with what we know of each rank's host and end."""
    job, ranks = evidence.output.job, evidence.observed.ranks
    job.world, job.host_of = evidence.case.ranks, {rank.number: rank.host for rank in ranks}
    job.exits = [
        Exit(rank.host, rank.number, 128 - rank.status, next(_how_they_ended([rank], [])))
        for rank in ranks
        if rank.status and rank.status - 128 in signal.valid_signals()
    ]
    finding = culprit.of_job(evidence.output)
    if finding and finding.rank is not None and f"rank {finding.rank}" not in finding.summary:
        finding.summary = f"rank {finding.rank}: {finding.summary}"
    return finding


def _crash(evidence: Evidence) -> Finding:
    observed, output = evidence.observed, evidence.output
    if output.below_minimum:
        return Finding("low-bandwidth", "the average is below NCCL_TESTS_MIN_BW")
    finding = judge.explain_failure(output)
    unstarted = observed.failed_daemons if not observed.ranks else {}
    failed = [rank for rank in observed.ranks if rank.status]
    # Those that a signal killed came first; the others may be their victims.
    killed = [rank for rank in failed if (rank.status or 0) - 128 in signal.valid_signals()]
    crashed = [rank for rank in killed if rank.status != 128 + signal.SIGTERM]  # which is the launcher's
    first = crashed or killed or failed
    if crashed and finding.cause in ("unclassified", "mpi-wrong-interface", "socket-connect"):
        finding = Finding("rank-crashed", host=finding.host, evidence=finding.evidence)
    says_little = finding.cause in ("unclassified", "rank-crashed", "node-lost")
    if finding.cause == "node-lost":  # it answers us, so only its daemon was lost
        finding = Finding("unclassified", "mpirun lost one of its daemons", finding.host, finding.evidence)
    elif finding.cause in ("unclassified", "rank-crashed", "remote-peer-lost", "pmix-init") and (first or unstarted):
        hosts = {rank.host for rank in first} or set(unstarted)
        victims_only = finding.cause == "remote-peer-lost" and not killed
        if len(hosts) == 1 < len(evidence.hosts) and not victims_only:
            finding.host = next(iter(hosts))
        elif says_little and len(hosts) == len(evidence.hosts):
            finding.host = None  # often only the first rank says what all of them refuse
        if says_little and first:
            finding.summary = "; ".join(_how_they_ended(first, [rank for rank in failed if rank not in first]))
        elif says_little:
            finding.summary = f"MPI's daemon did not start on {fold(unstarted)}"
    elif finding.host is None and len(hosts := {rank.host for rank in failed} or set(unstarted)) == 1:
        local = finding.cause in ("library-missing", "mpi-daemon-missing")  # these messages name no host
        finding.host = hosts.pop() if local and len(evidence.hosts) > 1 else None
    if says_little and not any(observed.last_lines.values()):
        named = any(hit.reporter for hit in output.fatal)
        last_words = [] if named or observed.last_lines else _last_words(evidence.folder / LOG)
        finding.evidence = list(
            dict.fromkeys([*last_words, *(finding.evidence if named else judge.unknown_error_lines(output))])
        )
    elif says_little:  # each host's own lines follow
        own = {line.strip() for lines in observed.last_lines.values() for line in lines[-3:]}
        finding.evidence = [line for line in judge.unknown_error_lines(output) if line not in own]
    return finding


def _how_they_ended(first: list[Rank], others: list[Rank]) -> Iterator[str]:
    by_status: dict[int, list[Rank]] = {}
    for rank in sorted(first, key=lambda rank: rank.number) + others:
        by_status.setdefault(rank.status or 0, []).append(rank)
    for status, ranks in by_status.items():
        who = f"rank {ranks[0].number}" if len(ranks) == 1 else f"{len(ranks)} ranks"
        killed = f"{'was' if len(ranks) == 1 else 'were'} killed by signal {status - 128}"
        how = killed if status - 128 in signal.valid_signals() else f"exited {status}"
        yield f"{who} on {fold(rank.host for rank in ranks)} {how}"


def _risen(rises: dict[str, float]) -> dict[str, float]:
    return {name: rise for name, rise in sorted(rises.items()) if rise}


def _last_words(log: Path) -> list[str]:
    """Read the end of the log, before Open MPI's framed paragraphs."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 8192, 0))
        parts = file.read().decode(errors="replace").split("-" * 74)
    lines = "".join(parts[::2]).strip().splitlines() or "".join(parts).strip().splitlines()[:3]
    return [line[:300] for line in lines[-3:] if line.strip()]
