"""Tell the first cause of a job's end from its victims, and name its rank and host. Pure."""

import re
import signal
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from clusterkit.console import counted
from clusterkit.results.causes import causes
from clusterkit.results.job_log import Call, Exit, Group, JobLog
from clusterkit.results.judge import Finding
from clusterkit.results.log import Hit, Output

_SYMPTOMS = ("collective-timeout", "remote-peer-lost", "ib-flushed", "job-ended")
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
_POINT_TO_POINT = re.compile(r"(?i)send|recv|coalesced")
_EXCEPTION = re.compile(r"(?:^|[ :])(?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?:: |$)")
_PASSED_ON = re.compile(r"ChildFailed|SignalException|CalledProcess|Dist\w+Error|ActorDied|Rendezvous|ProcessExited")
_FEWEST_AROUND_A_GAP = 5  # for a gap in the ranks to be a silent rank, and not a log that was cut


def of_job(output: Output) -> Finding | None:
    """Return None for a log that is not of ranks, or shows nothing against them."""
    job = output.job
    hits = [hit for hit in output.hits.values() if not causes()[hit.cause].finishes]
    symptoms = [hit for hit in hits if hit.cause in _SYMPTOMS]
    victims = _victims(hits, job)
    is_of_ranks = job.exits or job.groups or any(hit.rank is not None for hit in (*hits, *output.fatal))
    if not (is_of_ranks or any(hit.cause == "collective-timeout" for hit in hits)):
        return None
    # After its first complaint a rank is being torn down, and may crash. Only a fault of the hardware counts then.
    others = (hit for hit in hits if hit.cause not in _SYMPTOMS)
    roots = [hit for hit in others if hit.rank not in victims or causes()[hit.cause].weight > 2]
    roots += [*_exceptions(output.fatal, hits, victims), *_deaths(job.exits, victims, any_victim=bool(symptoms))]
    finding = _first_cause(roots) if roots else _in_collectives(job, victims, symptoms)
    if finding and finding.rank is not None:
        finding.host = job.host_of.get(finding.rank, finding.host)
    return finding


def _victims(hits: Sequence[Hit], job: JobLog) -> set[int]:
    """Return the ranks whose first word of trouble was that they waited, or lost a peer."""
    first = {hit.rank: hit for hit in reversed(hits)}
    waiting = {rank for group in job.groups.values() for rank in group.waiting if rank not in first}
    return waiting | {rank for rank, hit in first.items() if rank is not None and hit.cause in _SYMPTOMS}


def _exceptions(fatal: Sequence[Hit], with_a_cause: Sequence[Hit], victims: Collection[int]) -> Iterator[Hit]:
    known = {hit.rank for hit in with_a_cause}
    for hit in fatal:
        is_own = hit.rank is not None and hit.rank not in victims and hit.rank not in known
        if is_own and _EXCEPTION.search(hit.line) and not _PASSED_ON.search(hit.line):
            yield Hit("program-error", hit.line, hit.reporter, rank=hit.rank, at=hit.at)


def _deaths(exits: Sequence[Exit], victims: Collection[int], *, any_victim: bool) -> Iterator[Hit]:
    for each in (each for each in exits if each.rank not in victims):
        # The watchdog aborts, and its line may be in another file.
        if -each.status in _CRASHES and not (-each.status == signal.SIGABRT and any_victim and each.rank is None):
            yield Hit("rank-crashed", each.line.strip(), each.host, rank=each.rank)
        elif -each.status == signal.SIGKILL:
            yield Hit("rank-killed", each.line.strip(), each.host, rank=each.rank)


def _first_cause(roots: Sequence[Hit]) -> Finding:
    """Choose the most specific cause, and of those the earliest."""
    heaviest = max(causes()[hit.cause].weight for hit in roots)
    likeliest = [hit for hit in roots if causes()[hit.cause].weight == heaviest]
    if all(hit.at for hit in likeliest):
        likeliest.sort(key=lambda hit: hit.at or ())
    cause = likeliest[0].cause
    # A kill for memory is told by the kernel or the scheduler, and its rank by the launcher.
    own = [hit for hit in roots if hit.cause == cause or (cause, hit.cause) == ("host-out-of-memory", "rank-killed")]
    ranks, hosts = {hit.rank for hit in own} - {None}, {hit.named or hit.reporter for hit in own} - {None}
    finding = Finding(cause, evidence=list(dict.fromkeys(hit.line for hit in own))[:3])
    if causes()[cause].blame == "reporter":
        finding.rank = ranks.pop() if len(ranks) == 1 else None
        finding.host = hosts.pop() if len(hosts) == 1 else None
    if len(ranks) > 1:
        finding.summary += f" (on {len(ranks)} ranks)"
    return finding


def _in_collectives(job: JobLog, victims: set[int], symptoms: Sequence[Hit]) -> Finding | None:
    """Find the rank that the others waited for: one in another collective, or behind, or silent."""
    lines = [hit.line for hit in symptoms if hit.cause == "collective-timeout"][:2]
    groups = [] if job.has_subgroups else [group for group in job.groups.values() if group.waiting]
    if not (lines or groups):
        lost = [hit.line for hit in symptoms if hit.cause == "remote-peer-lost"]
        return Finding("remote-peer-lost", evidence=lost[:2]) if lost else None
    if mismatch := next(filter(None, map(_mismatch, groups)), None):
        mismatch.evidence = [hit.line for hit in symptoms if hit.rank == mismatch.rank][:1] + lines[:1]
        return mismatch
    finding = Finding("collective-timeout", evidence=lines)
    behind = {rank: how for group in groups for rank, how in _behind(group, victims)}
    suspects = behind or _stuck_earlier(groups) or _silent(job, victims)
    hosts = {job.host_of.get(rank) for rank in suspects}
    if len(suspects) == 1:
        ((finding.rank, how),) = suspects.items()
        finding.summary = (
            f"{counted(len(victims - {finding.rank}), 'rank')} waited for rank {finding.rank}, which {how}"
        )
    elif len(hosts) == 1 and None not in hosts and len(suspects) < len(victims):
        finding.host = hosts.pop()
        finding.summary = f"the others waited for {counted(len(suspects), 'rank')} of one host"
    else:
        finding.summary += "; the log does not prove which rank the others waited for"
    return finding


def _usual_call(group: Group) -> Call:
    return Counter(group.waiting.values()).most_common(1)[0][0]


def _mismatch(group: Group) -> Finding | None:
    usual = _usual_call(group)
    calls = {rank: call for rank, call in group.waiting.items() if call.number == usual.number}
    odd = [rank for rank, call in calls.items() if call != usual]
    if not odd or any(_POINT_TO_POINT.search(call.name) for call in calls.values()):
        return None

    def told(call: Call) -> str:
        return f"{call.name} of {call.size}" if call.size else call.name

    summary = f"collective {usual.number} is {told(calls[odd[0]])} on rank {odd[0]}, and {told(usual)} on "
    finding = Finding("collective-mismatch", summary + counted(len(calls) - len(odd), "rank"))
    finding.rank = odd[0] if len(odd) == 1 < len(calls) - 1 else None
    return finding


def _behind(group: Group, victims: Collection[int]) -> Iterator[tuple[int, str]]:
    """Leave out a rank that waits elsewhere itself."""
    usual = _usual_call(group)
    for rank, number in group.reached.items():
        if number < usual.number and rank not in victims and not _POINT_TO_POINT.search(usual.name):
            yield rank, f"never began collective {usual.number}"


def _stuck_earlier(groups: Sequence[Group]) -> dict[int, str]:
    """Return the one rank in an earlier collective, where all wait in one group."""
    if len(groups) != 1:
        return {}
    waiting, usual = groups[0].waiting, _usual_call(groups[0])
    if any(_POINT_TO_POINT.search(call.name) for call in waiting.values()):
        return {}
    earlier = {
        rank: f"is still in collective {call.number}" for rank, call in waiting.items() if call.number < usual.number
    }
    return earlier if len(earlier) == 1 and len(waiting) > 2 else {}


def _silent(job: JobLog, victims: set[int]) -> dict[int, str]:
    """Return the ranks that said nothing, unless the log may just lack their hosts' output."""
    members = set[int]().union(*(group.members for group in job.groups.values()))
    count = max(job.world, max([*job.host_of, *members, *victims], default=0) + 1)
    heard = victims.union(*(group.reached for group in job.groups.values()))
    if count > 2 * len(heard) or not (job.world or members or job.host_of or len(heard) >= _FEWEST_AROUND_A_GAP):
        return {}
    silent = set(range(count)) - heard
    is_shown = len(silent) == 1 or silent <= job.host_of.keys()
    return dict.fromkeys(silent, "said nothing") if is_shown else {}
