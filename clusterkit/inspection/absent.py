"""Find the ranks that a job should have and has not, and the host that they were on. Pure."""

from collections import Counter

from clusterkit.errors import HostLost
from clusterkit.hosts.names import fold
from clusterkit.inspection.snapshot import Snapshot, numbers_text
from clusterkit.results.judge import Finding


def unseen_numbers(snapshot: Snapshot) -> list[int]:
    world = max((rank.world or 0 for rank in snapshot.job.ranks), default=0)
    unseen = set(range(world)) - {rank.number for rank in snapshot.ranks}
    return sorted(unseen) if len(snapshot.ranks) < world else []


def missing_ranks(snapshot: Snapshot) -> Finding | None:
    """Return None too where they may only be out of sight: another user's, or on hosts that were not given."""
    unseen = unseen_numbers(snapshot)
    if not unseen or snapshot.job.unreadable:
        return None
    who, only = numbers_text(unseen), unseen[0] if len(unseen) == 1 else None
    present = Counter(rank.host for rank in snapshot.ranks)
    usual = max(present.values(), default=0)
    expected = {rank.process.host: rank.ranks_on_host or usual for rank in snapshot.job.ranks}
    short = {host: count - present[host] for host, count in expected.items() if 0 < present[host] < count}
    empty = [host for host in snapshot.hosts if host not in present]
    lost = [host for host, error in snapshot.errors.items() if isinstance(error, HostLost)]
    if sum(short.values()) >= len(unseen):
        host = next(iter(short)) if len(short) == 1 else None
        return Finding("rank-missing", f"the job has lost {who}, of {' or '.join(short)}", host, rank=only)
    is_one_host = len(unseen) <= max(usual, *expected.values()) and len(empty) + len(snapshot.errors) == 1
    if lost and not empty:
        summary = f"{fold(lost)} cannot be reached, and {who} cannot be found"
        return Finding("node-lost", summary, lost[0] if is_one_host else None, rank=only)
    if empty:
        summary = f"{who} cannot be found, and {empty[0]} has none" if is_one_host else f"{who} cannot be found"
        return Finding("rank-missing", summary, empty[0] if is_one_host else None, rank=only)
    return None
