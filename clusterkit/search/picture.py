"""What the pairs and rings so far show.

Hosts that good trials join, directly or through others, are a part. The largest part of a rack is its main one.
So a bad host stays alone, a bad group is a part that stays apart from the main one, and a bad link lies inside a part.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from clusterkit.results.triage import GroupResult


@dataclass(eq=False)
class Part:
    hosts: list[str]


class Picture:
    def __init__(self, rack_of: Mapping[str, str], results: Sequence[GroupResult]) -> None:
        """`rack_of` has every host, in order."""
        self.pairs: dict[frozenset[str], list[GroupResult]] = defaultdict(list)
        self.last_pass: dict[str, int] = {}  # its round
        self.passed_beside: dict[str, set[str]] = {host: set() for host in rack_of}
        self.failed_beside: dict[str, dict[str, int]] = {
            host: {} for host in rack_of
        }  # with the round of the last time
        for result in results:
            self._add(result)
        passes = [result.hosts for result in results if result.good]
        self.part_of = _parts(rack_of, passes)
        self.relapsed = {host for host in self.last_pass if self._has_relapsed(host)}
        if self.relapsed:
            self.part_of = _parts(rack_of, [[host for host in each if host not in self.relapsed] for each in passes])
        self.loners = [host for host in rack_of if not self.is_sound(host)]
        sizes = Counter((rack, self.part_of[host]) for host, rack in rack_of.items() if self.is_sound(host))
        self.main_of = {rack: part for (rack, part), _ in reversed(sizes.most_common())}
        mains = set(self.main_of.values())
        self.side_parts = [
            part for part in dict.fromkeys(part for (_, part), _ in sizes.most_common()) if part not in mains
        ]
        self._failures_between = Counter(
            frozenset(self.part_of[host] for host in pair) for pair, tried in self.pairs.items() if not tried[-1].good
        )

    def is_sound(self, host: str) -> bool:
        return len(self.part_of[host].hosts) > 1

    def has_tried(self, first: str, second: str) -> bool:
        return frozenset((first, second)) in self.pairs

    def failures_between(self, one: Part, other: Part) -> int:
        """Count the different pairs."""
        return self._failures_between[frozenset((one, other))]

    def _add(self, result: GroupResult) -> None:
        if result.good:
            self.last_pass.update(dict.fromkeys(result.hosts, result.round))
        if len(result.hosts) == 2:
            self.pairs[frozenset(result.hosts)].append(result)
            for host, peer in (result.hosts, result.hosts[::-1]):
                if result.good:
                    self.passed_beside[host].add(peer)
                else:
                    self.failed_beside[host][peer] = result.round

    def _has_relapsed(self, host: str) -> bool:
        """Tell whether, since its last pass, it has failed beside more of its own part than it ever passed beside."""
        since = [peer for peer, when in self.failed_beside[host].items() if when > self.last_pass[host]]
        count = sum(self.part_of[peer] is self.part_of[host] for peer in since)
        return count > max(len(self.passed_beside[host]), 1)


def _parts(hosts: Collection[str], passes: Sequence[Sequence[str]]) -> dict[str, Part]:
    part_of = {host: Part([host]) for host in hosts}
    for together in filter(None, passes):
        largest, *others = sorted({part_of[host] for host in together}, key=lambda part: -len(part.hosts))
        for part in others:
            largest.hosts += part.hosts
            part_of.update(dict.fromkeys(part.hosts, largest))
    for part in set(part_of.values()):
        part.hosts = []
    for host in hosts:  # in their own order
        part_of[host].hosts.append(host)
    return part_of
