"""An inspection as people read it: each distinct stack once, the odd ones last, and then the diagnosis."""

from collections.abc import Iterator, Sequence

from clusterkit.console import size_text
from clusterkit.hosts.names import fold, folded_lines, group
from clusterkit.inspection import Inspection, absent
from clusterkit.inspection.snapshot import Snapshot, WatchedRank, numbers_text, ranks_text
from clusterkit.secrets import mask

_MOST_NATIVE_FRAMES, _MOST_PYTHON_FRAMES, _MOST_EVENTS = 12, 25, 5
_STATES = {"T": "stopped", "t": "stopped by a debugger", "D": "in the kernel"}


def lines(inspection: Inspection) -> list[str]:
    snapshot, diagnosis = inspection.snapshot, inspection.diagnosis
    finding = diagnosis.finding
    verdict = [f"{diagnosis.state.upper()}: {f'{finding.cause}: ' if finding else ''}{diagnosis.summary}"]
    verdict += [*(f"  | {line}" for line in finding.evidence), f"  {finding.advice}"] if finding else []
    heading = f"job: {mask(snapshot.job.ranks[0].process.command)[:200]}"
    return list(map(mask, [heading, *_stacks(snapshot.ranks), *_surroundings(snapshot), *_gaps(snapshot), *verdict]))


def _stacks(ranks: Sequence[WatchedRank]) -> Iterator[str]:
    """Fold by the call where there is one: a rank that spins in it is in another function each moment."""
    places = {
        str(index): (_doing(rank), rank.python, () if rank.call or rank.python else rank.native)
        for index, rank in enumerate(ranks)
    }
    for (doing, python, _), indexes in group(places):
        alike = [ranks[int(index)] for index in indexes]
        yield f"== {alike[0].title if len(alike) == 1 else ranks_text(alike)}: {doing}"
        yield from (f"    {frame}" for frame in (*alike[0].native[:_MOST_NATIVE_FRAMES], *python[:_MOST_PYTHON_FRAMES]))


def _doing(rank: WatchedRank) -> str:
    if rank.state in _STATES:
        return _STATES[rank.state]
    if rank.has_moved:
        return "moving, and most often here" if rank.python else "moving"
    return f"in {rank.call}" if rank.call else "at work" if rank.is_busy else "asleep"


def _surroundings(snapshot: Snapshot) -> Iterator[str]:
    hosts = {rank.host: snapshot.hosts[rank.host] for rank in snapshot.ranks}
    if rates := [host.bytes_a_second for host in hosts.values()]:
        yield f"== sent by each host: {size_text(round(min(rates)))}B/s to {size_text(round(max(rates)))}B/s"
    use = {name: " ".join(f"{gpu.busy}/{gpu.memory_busy}" for gpu in h.gpus) for name, h in hosts.items() if h.gpus}
    if use:
        yield f"== each GPU's use and its memory's, in %\n{folded_lines(use)}"
    events = {name: tuple(host.kernel_events[-_MOST_EVENTS:]) for name, host in snapshot.hosts.items()}
    for logged, names in group({name: logged for name, logged in events.items() if logged}):
        yield from (f"== kernel log of {fold(names)}", *logged)
    if snapshot.ras:
        yield from ("== NCCL's RAS report", *filter(str.strip, snapshot.ras[-1].splitlines()))


def _gaps(snapshot: Snapshot) -> Iterator[str]:
    yield from (f"{fold(hosts)}: could not read {what}" for what, hosts in snapshot.unread.items())
    if snapshot.errors:
        yield folded_lines(snapshot.errors)
    if unseen := absent.unseen_numbers(snapshot):
        yield f"not found on these hosts: {numbers_text(unseen)}"
