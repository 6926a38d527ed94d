"""How a case covers the hosts. Pure."""

from collections.abc import Iterator, Sequence

from clusterkit.plans.model import Case
from clusterkit.search import Group


def sizes(case: Case, hosts: int) -> Iterator[int]:
    size = case.nodes
    while case.doubles and size < hosts:
        yield size
        size *= 2
    yield hosts if case.doubles else size


def whole_groups(hosts: Sequence[str], size: int) -> list[Group]:
    return [tuple(hosts[start : start + size]) for start in range(0, len(hosts) - size + 1, size)]


def last_group(hosts: Sequence[str], size: int, proven: Sequence[str]) -> Group | None:
    """Fill up the hosts that `whole_groups` leaves over, so that their figures compare. Proven hosts come first."""
    covered = len(hosts) - len(hosts) % size
    spare = list(dict.fromkeys([*reversed(proven), *reversed(hosts[:covered])]))
    chosen = {*hosts[covered:], *spare[: size - len(hosts) % size]}
    return tuple(host for host in hosts if host in chosen) if covered < len(hosts) else None


def hosts_to_search(suspects: Sequence[str], proven: Sequence[str]) -> list[str]:
    """Add as many proven hosts as there are suspects, for partners, and pair up evenly if they suffice."""
    return [*suspects, *proven[: len(suspects)]]
