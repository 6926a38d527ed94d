"""Which hosts go together, for a case that is placed `within` a label's groups or `across` them. Pure."""

import itertools
from collections.abc import Sequence

from clusterkit.hosts.labels import Labels, values_of
from clusterkit.hosts.names import by_value
from clusterkit.plans.model import Case


class Topology:
    def __init__(self, case: Case, labels: Labels) -> None:
        self._case = case
        self._key = case.within or case.across
        self._value_of = values_of(labels, self._key) if self._key else {}

    def choose(self, hosts: Sequence[str]) -> list[str] | None:
        """Return the first hosts that suit the case, if there are enough."""
        count, sets = self._case.nodes, self._sets(hosts)
        if self._case.across:
            by_turns = [host for turn in itertools.zip_longest(*sets) for host in turn if host]
            return by_turns[:count] if len(sets) > 1 and len(by_turns) >= count else None
        return next((each[:count] for each in sets if len(each) >= count), None)

    def pools(self, hosts: Sequence[str], size: int) -> list[list[str]]:
        """Return lists of hosts, in which neighbours make the groups of this size."""
        sets = self._sets(hosts)
        if not self._case.across:
            return sets
        ordered, stride = [host for each in sets for host in each], max(len(hosts) // size, 1)
        return [
            [
                *(host for first in range(stride) for host in ordered[first : stride * size : stride]),
                *ordered[stride * size :],
            ]
        ]

    def misfit(self, group: Sequence[str]) -> str | None:
        """Say so if a group that should span several values does not."""
        is_inside = self._case.across and len(group) > 1 and len(self._sets(group)) == 1
        return f"the way between groups, since its hosts have one {self._key}" if is_inside else None

    def lack(self) -> str:
        return f"it needs {self._case.nodes} hosts, {'of more than one' if self._case.across else 'in one'} {self._key}"

    def _sets(self, hosts: Sequence[str]) -> list[list[str]]:
        return list(by_value({host: self._value_of.get(host) for host in hosts}).values())
