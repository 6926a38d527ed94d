"""Which groups to test next, and whom to blame. Pure: the tests come through `measure`."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from statistics import median

from clusterkit.results.record import GroupResult, TriageRecord

Group = tuple[str, ...]
Measure = Callable[[int, Sequence[Group]], Sequence[float | None]]
"""Tests one round's disjoint groups at the same time: each one's bus bandwidth, or None if it failed."""

# With 3% noise this is over four deviations below a healthy host, and about three above one that is 20% slow.
SLOW = 0.87
DOUBTFUL = 0.90  # midway: the line for a host that is under suspicion already
FLEET_FLOOR = 0.6  # of the line rate
_LARGE_RING_FLOOR = 0.7  # a large ring may lose some to scale alone


class Search:
    def __init__(self, hosts: Sequence[str], measure: Measure, line_busbw: float | None = None) -> None:
        self._hosts, self._measure, self._line_busbw = list(hosts), measure, line_busbw
        self._tested: set[frozenset[str]] = set()
        self._good: list[str] = []
        self._marginal: list[Group] = []
        self.record = TriageRecord()

    def run(self, *, all_pairs: bool = False) -> TriageRecord:
        if len(self._hosts) == 3:
            self._compare_three()
        elif (doubtful := self._screen()) is not None:
            unexplained = self._blame_hosts(doubtful)
            left_out = {*self.record.bad_hosts, *itertools.chain(*unexplained)}
            together = tuple(host for host in self._hosts if host not in left_out)
            ring = [together] if len(together) > 3 else []
            failing = self._failing([*unexplained, *ring])
            self._blame_links(unexplained, failing)
            if all_pairs:
                self._try_all_pairs()
            if together in failing and not (all_pairs and self.record.bad_links):
                self._search_inside(together)
        healthy = set(self._hosts) - set(self.record.bad_hosts)
        self.record.untested_links = len(healthy) * (len(healthy) - 1) // 2 - sum(x <= healthy for x in self._tested)
        self.record.bad_hosts.sort(key=self._hosts.index)
        blamed = {*self.record.bad_hosts, *itertools.chain(*self.record.bad_links)}
        self.record.suspects = [host for host in dict.fromkeys(self.record.suspects) if host not in blamed]
        return self.record

    def untested_peers(self, host: str) -> list[str]:
        others = (other for other in self._hosts if other != host and other not in self.record.bad_hosts)
        return [other for other in others if frozenset((host, other)) not in self._tested]

    def _screen(self) -> list[Group] | None:
        """Return the doubtful among pairs that are judged against each other; None if no pairing has a good one."""
        hosts = self._hosts
        for order in (hosts, hosts[1:] + hosts[:1], hosts[::2] + hosts[1::2])[: 1 if len(hosts) == 2 else 3]:
            groups = _pair_up(order)
            scores = self._round(groups)
            self._set_reference(scores)
            doubtful = self._judge(groups, scores)
            if reference := self.record.reference_busbw:
                if doubtful:  # a second round is needed anyway, so it takes in the pairs that only just passed
                    close = (group for group, s in zip(groups, scores, strict=True) if (s or 0) < DOUBTFUL * reference)
                    self._marginal = [group for group in close if group not in doubtful]
                doubted = set(itertools.chain(*doubtful, *self._marginal))
                self._good = [host for host in hosts if host not in doubted]
                return doubtful + self._marginal
        self._give_up()
        return None

    def _compare_three(self) -> None:
        """Three hosts have no spare partner, but their three pairs tell as much."""
        pairs: list[Group] = list(itertools.combinations(self._hosts, 2))
        scores = [self._round([pair])[0] for pair in pairs]
        self._set_reference(scores)
        failing = self._judge(pairs, scores)
        for number, result in enumerate(self.record.groups, 1):
            result.round = number
        if len(failing) == 3:
            self._give_up()
        elif len(failing) == 2:
            (host,) = set(failing[0]) & set(failing[1])
            self.record.bad_hosts.append(host)
            self.record.reasons[host] = "bad beside both other hosts, which are good together"
        else:
            self._blame_links(failing, self._failing(failing))

    def _set_reference(self, scores: Sequence[float | None]) -> None:
        """Note the usual score of the better groups, among those that are anywhere near the line rate."""
        floor = FLEET_FLOOR * (self._line_busbw or 0)
        if passing := sorted(score for score in scores if score and score >= floor):
            upper_quartile = passing[round(0.75 * (len(passing) - 1))]
            self.record.reference_busbw = median(score for score in passing if score >= SLOW * upper_quartile)

    def _give_up(self) -> None:
        best = max((group.busbw for group in self.record.groups if group.busbw), default=None)
        self.record.suspects = list(self._hosts)
        self.record.fleet_problem = (
            f"slow everywhere: the best pair reached {best:.4g} GB/s of the {self._line_busbw:.4g} that the links allow"
            if best
            else "no group passed, so no host stands out"
        )

    def _blame_hosts(self, doubtful: Sequence[Group]) -> list[Group]:
        """Test each doubted host beside a good one. Returns the groups that no bad host explains."""
        waiting = list(dict.fromkeys(itertools.chain(*doubtful)))
        partners = [host for host in self._good if host not in waiting]
        while waiting and partners:
            # From the far end, so that the partner is no neighbour whose link is in doubt as well.
            batch, waiting = list(zip(waiting, reversed(partners), strict=False)), waiting[len(partners) :]
            for suspect, partner in self._failing(batch, DOUBTFUL):
                self.record.bad_hosts.append(suspect)
                self.record.reasons[suspect] = f"bad in its own group, and again beside {partner}, which is good"
        bad = set(self.record.bad_hosts)
        self._good = [host for host in self._good if host not in bad]
        return [group for group in doubtful if not bad.intersection(group) and group not in self._marginal]

    def _blame_links(self, retested: Sequence[Group], failing: Sequence[Group]) -> None:
        """Of groups whose hosts are good beside others: one that failed again holds a bad link."""
        for group in retested:
            links: list[Group] = [group] if len(group) == 2 and group in failing else []
            if len(group) > 2 and group in failing:
                links = self._failing_links(itertools.combinations(group, 2))
            for first, second in links:
                self.record.bad_links.append((first, second))
            if not links:
                self.record.suspects += group

    def _search_inside(self, ring: Group) -> None:
        """All hosts together are bad, though each pair was good. A ring's own links come first."""
        found = len(self.record.bad_links) + len(self.record.bad_hosts)
        score = next(group.busbw for group in self.record.groups if tuple(group.hosts) == ring)
        paired = {frozenset(link) for g in self.record.groups if len(g.hosts) < 4 for link in _ring_links(g.hosts)}
        if failing := self._failing_links(link for link in _ring_links(ring) if frozenset(link) not in paired):
            unexplained = self._blame_hosts(failing)
            self._blame_links(unexplained, self._failing_links(unexplained))
        else:
            self.record.bad_links += [(first, second) for first, second in self._bisect(list(ring))]
        if found == len(self.record.bad_links) + len(self.record.bad_hosts):
            again = self._round([ring])
            self._judge([ring], again)
            if max(score or 0, again[0] or 0) < _LARGE_RING_FLOOR * (self.record.reference_busbw or 0):
                self.record.fleet_problem = "all hosts together are slow or fail, and no one link explains it"
            elif not score:
                self.record.suspects += ring

    def _bisect(self, hosts: list[str]) -> list[Group]:
        """Halve until both halves pass. The link then joins them, and each round halves both of its sides."""
        while True:
            if len(hosts) == 2:
                return self._failing([tuple(hosts)])
            left, right = _halves(hosts)
            if not (failing := self._failing([tuple(half) for half in (left, right) if len(half) > 1])):
                break
            hosts = list(failing[0])
        blocks = [(left, right)]
        while any(len(one) + len(other) > 2 for one, other in blocks):
            split = [(_halves(one), _halves(other)) for one, other in blocks]
            straight = [(a, b) for ones, others in split for a, b in zip(ones, others, strict=True) if a and b]
            crossed = [(a, b) for ones, others in split for a, b in zip(ones, others[::-1], strict=True) if a and b]
            failing = self._failing([(*a, *b) for a, b in straight])
            blocks = [(a, b) for a, b in straight if (*a, *b) in failing][:1] or crossed
        return self._failing([(*a, *b) for a, b in blocks])

    def _try_all_pairs(self) -> None:
        """Pair all hosts as in a round-robin tournament."""
        seats = [host for host in self._hosts if host not in self.record.bad_hosts]
        seats += [""] * (len(seats) % 2)
        done = {frozenset(group.hosts) for group in self.record.groups}
        failing = []
        for _ in seats[1:]:
            pairs = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
            ordered = (tuple(sorted(pair, key=self._hosts.index)) for pair in pairs if all(pair))
            failing += self._failing([pair for pair in ordered if frozenset(pair) not in done])
            seats = [seats[0], seats[-1], *seats[1:-1]]
        self._blame_links(failing, self._failing_links(failing))

    def _failing_links(self, links: Iterable[Group]) -> list[Group]:
        """Links may share hosts, so they take as many rounds as that needs."""
        waiting = list(links)
        failing: list[Group] = []
        while waiting:
            taken: set[str] = set()
            now, later = [], []
            for link in waiting:
                if taken.isdisjoint(link):
                    taken.update(link)
                    now.append(link)
                else:
                    later.append(link)
            failing, waiting = failing + self._failing(now), later
        return failing

    def _failing(self, groups: Sequence[Group], line: float = SLOW) -> list[Group]:
        return self._judge(groups, self._round(groups), line) if groups else []

    def _round(self, groups: Sequence[Group]) -> Sequence[float | None]:
        self.record.rounds += 1
        return self._measure(self.record.rounds, groups)

    def _judge(self, groups: Sequence[Group], scores: Sequence[float | None], line: float = SLOW) -> list[Group]:
        reference, failing = self.record.reference_busbw, []
        for group, score in zip(groups, scores, strict=True):
            good = bool(score and reference and score >= line * reference)
            self.record.groups.append(GroupResult(self.record.rounds, list(group), score, good))
            if good or len(group) == 2:
                self._tested.update(map(frozenset, _ring_links(group)))
            if not good:
                failing.append(group)
        return failing


def _pair_up(hosts: Sequence[str]) -> list[Group]:
    """Pair the hosts. An odd host joins the last pair."""
    starts = range(0, len(hosts) - 1, 2)
    return [tuple(hosts[start : start + 2 if start != starts[-1] else None]) for start in starts]


def _ring_links(hosts: Sequence[str]) -> list[Group]:
    return [*itertools.pairwise(hosts), (hosts[0], hosts[-1])]


def _halves(hosts: list[str]) -> tuple[list[str], list[str]]:
    middle = (len(hosts) + 1) // 2
    return hosts[:middle], hosts[middle:]


def slow_rails(scores: dict[str, float | None]) -> list[str]:
    """Return the NICs that stand out. When all are alike, the fault is the host's and not a rail's."""
    best = max(filter(None, scores.values()), default=0)
    return [rail for rail, score in scores.items() if (score or 0) < SLOW * best]
