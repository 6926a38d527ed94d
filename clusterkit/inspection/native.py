"""Take the ranks' native stacks, which show whether one waits for its GPU or for MPI. Each pauses its rank."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from clusterkit.facts.probe import Reading, gather_side_by_side
from clusterkit.inspection import stacks
from clusterkit.inspection.snapshot import Snapshot, WatchedRank
from clusterkit.inspection.watching import why_unread
from clusterkit.remote.fanout import fan_out
from clusterkit.remote.host import Host
from clusterkit.remote.quoting import quote
from clusterkit.scripts import script

_LIMIT = 12
_TAKEN_OF_THOSE_ALIKE = 2  # each costs a second of CPU


def add_native_stacks(hosts: Sequence[Host], snapshot: Snapshot) -> None:
    """Take them of a few ranks of each group that is alike in Python, and of every rank that has no Python stack."""
    readable = {(rank.process.host, rank.process.pid) for rank in snapshot.job.ranks if rank.process.is_readable}
    alike: dict[object, list[WatchedRank]] = defaultdict(list)
    for rank in snapshot.ranks:
        if rank.state in "RS" and not rank.has_moved and (rank.host, rank.pid) in readable:
            alike[(rank.python, rank.kernel_calls) if rank.python else rank].append(rank)
    chosen: dict[str, list[WatchedRank]] = defaultdict(list)
    for rank in (rank for ranks in alike.values() for rank in ranks[:_TAKEN_OF_THOSE_ALIKE]):
        chosen[rank.host].append(rank)
    with_chosen = [host for host in hosts if host.name in chosen]
    snapshot.errors |= fan_out(with_chosen, lambda host: _take_on(host, chosen[host.name], snapshot)).errors
    for ranks in alike.values():
        for rank in ranks:
            rank.native = rank.native or next((other.native for other in ranks if other.native), ())


def _take_on(host: Host, ranks: Sequence[WatchedRank], snapshot: Snapshot) -> None:
    for rank, reading in _ask(host, [rank for rank in ranks if rank.py_spy], _by_py_spy).items():
        rank.native = stacks.native_stack(reading.text)
    # py-spy cannot unwind everything, and often not in a container.
    for rank, reading in _ask(host, [rank for rank in ranks if not rank.native], _by_gdb).items():
        rank.native = stacks.native_stack(reading.text)
        if not rank.native:
            snapshot.could_not_read(host.name, f"native stacks: {why_unread(reading)}")
    # With no samples, only a second look shows whether a rank stays where it is.
    for rank, reading in _ask(host, [rank for rank in ranks if rank.native and not rank.is_python], _by_gdb).items():
        later = stacks.native_stack(reading.text)
        rank.native_changed = bool(later) and stacks.waiting_in((), later) != rank.call


def _ask(host: Host, ranks: Sequence[WatchedRank], command: Callable[[WatchedRank], str]) -> dict[WatchedRank, Reading]:
    if not ranks:
        return {}
    facts = gather_side_by_side(host, {str(rank.pid): command(rank) for rank in ranks}, _LIMIT)
    return {rank: facts[str(rank.pid)] for rank in ranks}


def _by_py_spy(rank: WatchedRank) -> str:
    return f"{quote(rank.py_spy or '')} dump --native -p {rank.pid}"


def _by_gdb(rank: WatchedRank) -> str:
    return script(Path(__file__).with_name("gdb.sh"), pid=rank.pid)
