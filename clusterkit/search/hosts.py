"""Find the bad hosts, links and groups inside each rack: pairs, then a ring, then whatever those leave open."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from clusterkit.hosts.names import by_value, fold
from clusterkit.results.triage import GroupResult
from clusterkit.search.halving import halve
from clusterkit.search.ledger import DOUBTFUL, NOISE_FLOOR, Group, Ledger, in_pairs, judge
from clusterkit.search.picture import Picture
from clusterkit.search.questions import FAILURES_OF_A_GROUP, NextRound, is_bad_link


class HostSearch:
    def __init__(self, ledger: Ledger, rack_of: Mapping[str, str]) -> None:
        """`rack_of` has every host, in order. With no labels, all are in one rack."""
        self._ledger, self._record, self._rack_of = ledger, ledger.record, rack_of
        self._results: list[GroupResult] = []
        self._rings: list[GroupResult] | None = None  # once they have been run
        self._cut_links: set[frozenset[str]] = set()  # that halving has found
        self._usual_limit = int(math.log2(len(rack_of))) + 4  # of rounds; later ones ask only what they must
        self.seen = Picture(rack_of, [])

    def run(self, *, all_pairs: bool = False) -> None:
        self._screen()
        self._settle()
        if all_pairs and self.seen.main_of:
            for pairs in _tournament(list(filter(self.seen.is_sound, self._rack_of))):
                self._add(self._ledger.run_round(pair for pair in pairs if not self.seen.has_tried(*pair)))
            self._settle()
        for ring in self._unexplained_rings():
            self._search_inside(ring)
        self._conclude()

    def _screen(self) -> None:
        hosts, racks = list(self._rack_of), by_value(self._rack_of)
        pairs = [pair for members in racks.values() for pair in in_pairs(members)]
        pairs += [(host, hosts[hosts.index(host) - 1]) for host, *others in racks.values() if not others]
        results = self._ledger.run_round(itertools.combinations(hosts, 2) if len(hosts) == 3 else pairs)
        fastest = max(results, key=lambda result: result.busbw or 0)
        usual = self._record.reference_busbw or math.inf
        if NOISE_FLOOR * (fastest.busbw or 0) > usual and not self._ledger.line_busbw:
            share = usual / (fastest.busbw or 0)
            self._record.doubts.append(f"the usual pair reaches only {share:.0%} of what {fold(fastest.hosts)} do")
            self._record.next_step = "give the rate of a link by --line-gbps"
        if not all(result.good for result in results):  # then those that only just passed get a second look too
            line = DOUBTFUL * (self._record.reference_busbw or 0)
            results = [result for result in results if not result.good or (result.busbw or 0) >= line]
        self._add(results)

    def _settle(self) -> None:
        last = self._record.rounds + 3 * self._usual_limit
        while self._record.rounds < last and (trials := self._next_trials()):
            results = self._ledger.run_round(trials)
            judge([each for each in results if len(each.hosts) == 2], self._record.reference_busbw, DOUBTFUL)
            self._add(results)
            if rings := [result for result in results if len(result.hosts) > 2]:
                self._rings = rings

    def _next_trials(self) -> list[Group]:
        seen, coming = self.seen, NextRound(self._rack_of, self.seen)
        if self._rings is None:
            if any(seen.failed_beside[host] for host in seen.loners):
                coming.partner_loners(from_main=False)
            if not seen.main_of:
                coming.pair_loners()
            if coming.trials or not seen.main_of:
                return coming.trials
            coming.retest_links((), across_parts=True)
            coming.pair_loners()
            coming.ring_each_rack()
            self._rings = []
            if coming.trials:
                return coming.trials
        coming.try_hops(ring.hosts for ring in self._rings if not ring.good)
        coming.retest_links(self._cut_links, across_parts=False)
        coming.partner_loners(from_main=True)
        coming.join_main()
        if self._record.rounds < self._usual_limit:
            coming.join_sides()
            coming.offer_loners_to_sides()
        if self._record.rounds < 4 or coming.trials:
            coming.pair_loners(again=bool(coming.trials))
        return coming.trials

    def _add(self, results: Sequence[GroupResult]) -> None:
        self._results += results
        self.seen = Picture(self._rack_of, self._results)

    def _unexplained_rings(self) -> list[GroupResult]:
        """List those that are too slow for their size, though their hosts are one part and every hop is good."""
        seen, floor = self.seen, NOISE_FLOOR * (self._record.reference_busbw or 0)
        bad_links = [pair for pair, tried in seen.pairs.items() if is_bad_link(tried)]
        return [
            ring
            for ring in self._rings or []
            if (ring.busbw or 0) < floor and len({seen.part_of[host] for host in ring.hosts}) == 1
            if not any(map(set(ring.hosts).issuperset, bad_links))
        ]

    def _search_inside(self, ring: GroupResult) -> None:
        """Seek a link that the ring needs and does not carry its data on, as MPI's start does."""
        for result in halve(self._ledger, ring.hosts):
            self._add([result])
            self._cut_links |= set() if result.busbw else {frozenset(result.hosts)}
        self._settle()
        if ring in self._unexplained_rings() and not any(map(set(ring.hosts).issuperset, self._cut_links)):
            (again,) = self._ledger.run_round([tuple(ring.hosts)])
            if (again.busbw or 0) < NOISE_FLOOR * (self._record.reference_busbw or 0):
                self._record.fleet_problem = (
                    f"{fold(ring.hosts)} together are slow or fail, and no one link explains it"
                )
            else:
                self._ledger.unexplained.append(ring)

    def _conclude(self) -> None:
        seen, record = self.seen, self._record
        failures = [result for result in self._results if not result.good and len(result.hosts) == 2]
        if not seen.main_of:
            self._ledger.unexplained += failures
            return
        for host in seen.loners:
            if reason := self._reason_against(host):
                self._ledger.blame(host, reason)
        groups = [
            part
            for part in seen.side_parts
            if seen.failures_between(part, seen.main_of[self._rack_of[part.hosts[0]]]) >= FAILURES_OF_A_GROUP
        ]
        for part in groups:
            record.add_group(part.hosts, "they are good with each other, and slow or cut to the rest")
        for pair, tried in seen.pairs.items():
            first, second = tried[0].hosts
            if seen.part_of[first] is seen.part_of[second] and (is_bad_link(tried) or pair in self._cut_links):
                record.bad_links.append((first, second))
        links = set(map(frozenset, record.bad_links))

        def is_explained(result: GroupResult) -> bool:
            parts = {seen.part_of[host] for host in result.hosts}
            return frozenset(result.hosts) in links or (len(parts) == 2 and not parts.isdisjoint(groups))

        self._ledger.leave_unexplained(itertools.filterfalse(is_explained, failures), record.reference_busbw)

    def _reason_against(self, host: str) -> str | None:
        seen = self.seen
        peers = seen.failed_beside[host]
        good = list(filter(seen.is_sound, peers))
        if len(peers) < 2 or not good:
            return None
        reason = f"bad beside {fold(peers)}, of which {fold(good)} {'is' if len(good) == 1 else 'are'} good with others"
        passed = seen.last_pass.get(host)
        return reason + (f"; it passed in round {passed}, and never after" if passed else "")


def _tournament(hosts: Sequence[str]) -> Iterator[list[Group]]:
    """Pair all hosts, as in a round robin."""
    seats = [*hosts, *[""] * (len(hosts) % 2)]
    place = {host: place for place, host in enumerate(hosts)}
    for _ in seats[1:]:
        pairs = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        yield [tuple(sorted(pair, key=place.__getitem__)) for pair in pairs if all(pair)]
        seats = [seats[0], seats[-1], *seats[1:-1]]
