"""Which trials would settle what a picture leaves open."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from clusterkit.hosts.names import by_value
from clusterkit.results.triage import GroupResult
from clusterkit.search.ledger import Group, hops
from clusterkit.search.picture import Part, Picture

# Two bad links cut a ring in two as well, so a group must fail beside the main part in a third pair.
FAILURES_OF_A_GROUP = 3
_MOST_TRIES_WITH_NO_GOOD_PARTNER = 3
_MOST_CANDIDATES = 8


def is_bad_link(tried: Sequence[GroupResult]) -> bool:
    """Ask three times of a slow pair, since a host's fault that comes and goes can fall on two."""
    needed = 3 if any(result.busbw for result in tried) else 2
    return len(tried) >= needed and not any(result.good for result in tried[-needed:])


class NextRound:
    """Books trials that share no host. Each method asks one kind of question, of the hosts that are still free."""

    def __init__(self, rack_of: Mapping[str, str], seen: Picture) -> None:
        self.trials: list[Group] = []
        self._rack_of, self._seen = rack_of, seen
        self._hosts = list(rack_of)
        self._place = {host: place for place, host in enumerate(rack_of)}
        self._free = set(rack_of)
        self._pools: dict[object, list[int]] = {}

    def partner_loners(self, *, from_main: bool) -> None:
        """Try each lone host beside a sound one: of the main part, once the parts have been joined."""
        seen = self._seen
        sound = by_value({host: rack for host, rack in self._rack_of.items() if seen.is_sound(host)})
        for host in (host for host in seen.loners if host not in seen.relapsed and sound):
            rack = self._rack_of[host] if self._rack_of[host] in sound else max(sound, key=lambda r: len(sound[r]))
            main, peers = seen.main_of[rack], seen.failed_beside[host]
            # One failure beside the main part may be a link's.
            is_told = (
                seen.failures_between(seen.part_of[host], main) > 1 if from_main else any(map(seen.is_sound, peers))
            )
            if not is_told:
                self._book_nearest(host, main if from_main else rack, main.hosts if from_main else sound[rack])

    def pair_loners(self, *, again: bool = False) -> None:
        """Try lone hosts beside each other, as they may be a group. Neighbours come first, then like rates."""
        seen = self._seen
        wanted = 1 if seen.main_of else _MOST_TRIES_WITH_NO_GOOD_PARTNER
        loners = [host for host in seen.loners if seen.failed_beside[host] and host not in seen.relapsed]
        untried = {
            h for h in loners if again or sum(not seen.is_sound(peer) for peer in seen.failed_beside[h]) < wanted
        }
        for first, second in itertools.pairwise(loners):
            if self._place[second] - self._place[first] == 1 and {first, second} <= untried:
                self._book_new(first, second)
        by_rate = sorted(loners, key=self._usual_rate)
        for among in ([host for host in by_rate if host in untried and host in self._free], by_rate):
            for index, host in enumerate(among):
                near = [
                    *among[index + 1 : index + _MOST_CANDIDATES],
                    *among[max(index - _MOST_CANDIDATES, 0) : index][::-1],
                ]
                for peer in near if host in untried else []:
                    self._book_new(host, peer)

    def retest_links(self, settled: Iterable[frozenset[str]], *, across_parts: bool) -> None:
        """Of a pair that failed though its hosts are sound, first prove each end anew, and then repeat it."""
        seen = self._seen
        for pair in sorted(seen.pairs.keys() - set(settled), key=lambda pair: seen.pairs[pair][0].round):
            tried = seen.pairs[pair]
            first, second = tried[0].hosts
            is_inside = seen.part_of[first] is seen.part_of[second]
            if tried[-1].good or not (is_inside or (across_parts and all(map(seen.is_sound, pair)))):
                continue
            unproven = [host for host in (first, second) if seen.last_pass[host] < tried[0].round]
            choices = [host for host in unproven if self._has_stranger(host, seen.part_of[host])]
            for host in choices:
                self._book_nearest(host, seen.part_of[host], seen.part_of[host].hosts)
            if not (choices or is_bad_link(tried)):
                self._book(first, second)

    def ring_each_rack(self) -> None:
        members = filter(self._is_undoubted, self._hosts)
        for hosts in by_value({host: self._rack_of[host] for host in members if host in self._free}).values():
            if len(hosts) > 2:
                self._book(*hosts)

    def try_hops(self, rings: Iterable[Sequence[str]]) -> None:
        for ring in rings:
            for hop in hops(ring):
                if all(map(self._is_undoubted, hop)):
                    self._book_new(*hop)

    def join_main(self) -> None:
        """Try each side part beside the main one, until it joins or is known to be apart."""
        seen = self._seen
        for part in seen.side_parts:
            main = seen.main_of[self._rack_of[part.hosts[0]]]
            self._book_between(part, main, FAILURES_OF_A_GROUP)

    def join_sides(self) -> None:
        """Try the side parts beside each other."""
        parts = self._seen.side_parts
        for distance in range(1, _MOST_CANDIDATES):
            for one, other in zip(parts, parts[distance:], strict=False):
                if self._rack_of[one.hosts[0]] == self._rack_of[other.hosts[0]]:
                    self._book_between(one, other, 2, most=1)

    def offer_loners_to_sides(self) -> None:
        """Try lone hosts beside each side part, the nearest first."""
        seen = self._seen
        for part in seen.side_parts[:_MOST_CANDIDATES]:
            places, rack = [self._place[host] for host in part.hosts], self._rack_of[part.hosts[0]]
            strangers = [
                host
                for host in seen.loners
                if self._rack_of[host] == rack and not seen.failures_between(seen.part_of[host], part)
                if host not in seen.relapsed
            ]
            strangers.sort(key=lambda host: max(places[0] - self._place[host], self._place[host] - places[-1], 1))
            for host in strangers:
                self._book_nearest(host, part, part.hosts)

    def _book_between(self, one: Part, other: Part, enough: int, most: int = FAILURES_OF_A_GROUP) -> None:
        wanted = len(self.trials) + min(enough - self._seen.failures_between(one, other), most)
        free = (host for host in one.hosts if host in self._free)
        for host in sorted(free, key=lambda host: len(self._seen.failed_beside[host])):
            if len(self.trials) >= wanted:
                return
            self._book_nearest(host, other, other.hosts)

    def _book_nearest(self, host: str, key: object, among: Sequence[str]) -> None:
        """Choose a near partner, to share the fewest switches with other trials. `key` stands for `among`."""
        if key not in self._pools:
            self._pools[key] = [self._place[each] for each in among]
        pool, spent = self._pools[key], []
        for place in _outwards(pool, self._place[host]) if host in self._free else ():
            if self._hosts[place] not in self._free:
                spent.append(place)
            elif self._book_new(host, self._hosts[place]):
                break
        for place in spent:
            del pool[bisect.bisect_left(pool, place)]

    def _book_new(self, first: str, second: str) -> bool:
        return first != second and not self._seen.has_tried(first, second) and self._book(first, second)

    def _book(self, *hosts: str) -> bool:
        if is_free := self._free.issuperset(hosts):
            self._free.difference_update(hosts)
            self.trials.append(tuple(sorted(hosts, key=self._place.__getitem__)))
        return is_free

    def _is_undoubted(self, host: str) -> bool:
        return self._seen.is_sound(host) or not self._seen.failed_beside[host]

    def _has_stranger(self, host: str, part: Part) -> bool:
        return any(other != host and not self._seen.has_tried(host, other) for other in part.hosts)

    def _usual_rate(self, host: str) -> float:
        seen = self._seen
        return max(seen.pairs[frozenset((host, peer))][-1].busbw or 0 for peer in seen.failed_beside[host])


def _outwards(places: Sequence[int], centre: int) -> Iterator[int]:
    right = bisect.bisect(places, centre)
    left = right - 1
    while left >= 0 or right < len(places):
        if right == len(places) or (left >= 0 and centre - places[left] < places[right] - centre):
            yield places[left]
            left -= 1
        else:
            yield places[right]
            right += 1
