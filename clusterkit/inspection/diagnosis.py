"""From a snapshot to the rank that holds a job up. Pure.

The guilty rank is seldom the one whose stack is rarest, since a pipeline's stages differ by design. It is the one that
does not wait, while the others do.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from clusterkit.console import counted
from clusterkit.inspection import absent, ras, stacks
from clusterkit.inspection.snapshot import Snapshot, WatchedRank, ranks_text
from clusterkit.results.causes import causes
from clusterkit.results.judge import Finding
from clusterkit.results.log import read_bytes

State = Literal["stuck", "moving", "idle", "unknown"]

_WORKING_BYTES_A_SECOND = 1e6  # a stuck job's heartbeats are far below this
_LEAST_WAITING_SHARE, _MOST_WAITING_SHARE = 0.2, 0.6


@dataclass(frozen=True)
class Diagnosis:
    state: State
    summary: str
    finding: Finding | None = None


def needs_native_stacks(snapshot: Snapshot) -> bool:
    is_sampled = any(rank.python for rank in snapshot.ranks)
    return not _is_moving(snapshot) and (is_sampled or not _hardware_is_working(snapshot))


def diagnose(snapshot: Snapshot) -> Diagnosis:
    ranks, watched = snapshot.ranks, f"in {snapshot.seconds} s"
    if not ranks:
        return Diagnosis("unknown", "the job ended, or its hosts stopped answering, while it was watched")
    if finding := _stopped(ranks) or (None if _is_moving(snapshot) else _why_stuck(snapshot)):
        finding = _with_kernel_events(finding, snapshot)
        return Diagnosis("stuck", finding.summary, finding)
    if _is_moving(snapshot):
        return Diagnosis("moving", f"the ranks got on {watched}{_straggler(ranks)}")
    if _hardware_is_working(snapshot):
        return Diagnosis("moving", f"most ranks stayed in one call {watched}, but their NICs or GPUs are at work")
    if any(rank.is_unread for rank in ranks):
        return Diagnosis("unknown", f"nothing shows progress {watched}, and some stacks could not be read")
    waiting = [rank for rank in _waiting(ranks) if not stacks.is_point_to_point(rank.call)]
    if waiting and any(rank.is_busy and not (rank.call or rank.has_moved or rank.native) for rank in ranks):
        waited = f"{counted(len(waiting), 'rank')} waited"
        return Diagnosis("unknown", f"{waited}, and no native stack shows whether the others work or spin in a wait")
    if any(rank.is_busy and not (rank.call and not rank.has_moved) for rank in ranks):
        return Diagnosis("moving", "some ranks are at work, as the stages of a pipeline are in turn")
    if any(rank.call for rank in ranks) or absent.unseen_numbers(snapshot):
        return Diagnosis("unknown", f"no rank that was found got on {watched}, and none stands out")
    return Diagnosis("idle", f"no rank got on {watched}, but none waits for another")


def _is_moving(snapshot: Snapshot) -> bool:
    counts_rose = len(snapshot.ras) > 1 and _ras_outliers(snapshot, 0) != _ras_outliers(snapshot, 1)
    return counts_rose or _is_most([rank.has_moved for rank in snapshot.ranks])


def _hardware_is_working(snapshot: Snapshot) -> bool:
    """Tell by traffic, and by the GPUs' memory: a GPU that only waits in a collective is 100% busy too."""
    hosts = [snapshot.hosts[name] for name in {rank.host for rank in snapshot.ranks}]
    sending = [host.bytes_a_second > _WORKING_BYTES_A_SECOND for host in hosts]
    return _is_most(sending) or _is_most([gpu.memory_busy > 0 for host in hosts for gpu in host.gpus if gpu.busy])


def _is_most(answers: Sequence[bool]) -> bool:
    return 2 * sum(answers) > len(answers)


def _why_stuck(snapshot: Snapshot) -> Finding | None:
    ranks, is_working = snapshot.ranks, _hardware_is_working(snapshot)
    if in_kernel := [rank for rank in ranks if rank.state == "D" and not (rank.wakeups or rank.is_busy)]:
        where = f", in {in_kernel[0].kernel_calls[-1]}" if in_kernel[0].kernel_calls else ""
        return _blame("rank-in-kernel", in_kernel, f"stuck in the kernel{where}")
    waiting = _waiting(ranks)
    others = [rank for rank in ranks if rank not in waiting and not rank.is_unread]
    may_be_waiting = waiting or all(rank.is_unread for rank in ranks)
    if may_be_waiting and not is_working and (missing := absent.missing_ranks(snapshot)):
        return missing
    if waiting and others and (finding := _waited_for(others, waiting, is_working=is_working)):
        return finding
    if finding := _named_by_ras(snapshot):
        return finding
    if others or is_working or absent.unseen_numbers(snapshot) or not all(rank.call for rank in ranks):
        return None
    return _in_another_call(ranks) or _all_waiting(snapshot)


def _stopped(ranks: Sequence[WatchedRank]) -> Finding | None:
    stopped = [rank for rank in ranks if rank.state in "Tt"]
    by_debugger = " by a debugger" if all(rank.state == "t" for rank in stopped) else ""
    return _blame("rank-stopped", stopped, f"stopped{by_debugger}") if stopped else None


def _waiting(ranks: Sequence[WatchedRank]) -> list[WatchedRank]:
    """Return the ranks that waited throughout, if they are at least half.

    Under a framework whose calls we do not know, take those that stay where another does.
    """
    still = [rank for rank in ranks if not rank.has_moved]
    places = Counter(rank.python for rank in still if rank.python and not rank.is_busy)
    for waiting in (
        [rank for rank in still if rank.call],
        [rank for rank in still if rank.call or places[rank.python] > 1],
    ):
        if 2 * len(waiting) >= len(ranks):
            return waiting
    return []


def _waited_for(others: Sequence[WatchedRank], waiting: Sequence[WatchedRank], *, is_working: bool) -> Finding | None:
    # Without a native stack, one that spins may be waiting for its GPU.
    if not all(rank.native or rank.has_moved or (rank.python and not rank.is_busy) for rank in others):
        return None
    if len(others) > 1 and not any(rank.call for rank in waiting):
        return None
    place = next(iter(others[0].python or others[0].native), "")
    waited = f"{counted(len(waiting), 'rank')} waited"
    if not any(rank.is_busy for rank in others):
        is_doubtful = is_working and (len(others) > 1 or others[0].number is None)
        return None if is_doubtful else _blame("rank-elsewhere", others, f"asleep in {place}, while {waited}")
    if is_working or len({rank.host for rank in others}) > 1 or any(stacks.is_point_to_point(r.call) for r in waiting):
        return None
    return _blame("rank-busy", others, f"at work{f' in {place}' if place else ''}, while {waited}")


def _in_another_call(ranks: Sequence[WatchedRank]) -> Finding | None:
    usual, count = Counter(rank.call for rank in ranks).most_common(1)[0]
    odd = [rank for rank in ranks if rank.call != usual]
    if len(odd) == 1 < count and stacks.is_collective(usual):
        return _blame("collective-mismatch", odd, f"in {odd[0].call}, while {count} ranks are in {usual}")
    return None


def _all_waiting(snapshot: Snapshot) -> Finding | None:
    """Two looks by a debugger may find a healthy job in one call both times, so this needs samples."""
    if len(snapshot.ranks) < 2 or not all(rank.python for rank in snapshot.ranks):
        return None
    calls = ", ".join(f"{count} in {call}" for call, count in Counter(r.call for r in snapshot.ranks).most_common())
    return Finding("all-ranks-wait", f"every rank waited for {snapshot.seconds} s, and none stands out: {calls}")


def _ras_outliers(snapshot: Snapshot, report: int) -> dict[WatchedRank, str]:
    """Match by process id, since the report may be another job's. Containers repeat ids, and then the number tells."""
    found: dict[WatchedRank, str] = {}
    for outlier in ras.outliers(snapshot.ras[report]):
        alike = [rank for rank in snapshot.ranks if rank.inner_pid == outlier.pid]
        found |= {rank: outlier.how for rank in alike if len(alike) == 1 or rank.number == outlier.rank}
    return found


def _named_by_ras(snapshot: Snapshot) -> Finding | None:
    if not snapshot.ras or len(outliers := _ras_outliers(snapshot, -1)) != 1:
        return None
    ((rank, how),) = outliers.items()
    return Finding("rank-behind", f"{rank.title} {how}", rank.host, rank=rank.number, pid=rank.pid)


def _blame(cause: str, ranks: Sequence[WatchedRank], how: str) -> Finding:
    if len(ranks) == 1:
        return Finding(cause, f"{ranks[0].title} is {how}", ranks[0].host, rank=ranks[0].number, pid=ranks[0].pid)
    hosts = {rank.host for rank in ranks}
    return Finding(cause, f"{ranks_text(ranks)} are {how}", hosts.pop() if len(hosts) == 1 else None)


def _with_kernel_events(finding: Finding, snapshot: Snapshot) -> Finding:
    """Prefer a fault of the hardware, if only one host has logged any and nothing speaks for another."""
    faults = {
        name: hit
        for name, host in snapshot.hosts.items()
        for hit in read_bytes("\n".join(host.kernel_events).encode())[0].hits.values()
        if causes()[hit.cause].fault == "hardware"
    }
    if len(faults) == 1 and causes()[finding.cause].fault != "job":
        ((name, hit),) = faults.items()
        if finding.host == name or (finding.host is None and any(rank.host == name for rank in snapshot.ranks)):
            summary = f"{finding.summary}; {name} logged a fault"
            return replace(finding, cause=hit.cause, summary=summary, host=name, evidence=[hit.line])
    return finding


def _straggler(ranks: Sequence[WatchedRank]) -> str:
    def waiting_share(rank: WatchedRank) -> float:
        return sum(count for stack, count in rank.samples.items() if stacks.waiting_in(stack)) / rank.samples.total()

    if len(ranks) < 2 or not all(rank.samples for rank in ranks):
        return ""
    slowest, next_slowest, *_ = sorted(ranks, key=waiting_share)
    if waiting_share(slowest) > _LEAST_WAITING_SHARE or waiting_share(next_slowest) < _MOST_WAITING_SHARE:
        return ""
    share = f"{waiting_share(next_slowest):.0%}"
    return f", but slowly: the others wait {share} of the time or more, for {slowest.title} in {slowest.python[0]}"
