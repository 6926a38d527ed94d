"""Find the bad NICs, rails and paths between rails, by trials in which each host uses one NIC."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from clusterkit.hosts.names import fold
from clusterkit.results.triage import GroupResult
from clusterkit.search.ledger import SLOW, Group, Ledger, Trial, hops, in_pairs, judge, usual_of

Nic = tuple[str, str]  # a host, and a rail
_MOST = 0.6  # of the hosts or pairs: a fault that so many share is the rail's


class RailSearch:
    def __init__(
        self, ledger: Ledger, rails: Sequence[str], circles: Sequence[list[str]], doubted: Collection[str]
    ) -> None:
        """Each host gets partners from its own circle. `doubted` are those that have failed with all their NICs."""
        self._ledger, self._rails, self._doubted = ledger, rails, doubted
        self._circle_of = {host: number for number, hosts in enumerate(circles) for host in hosts}
        alone = [hosts[0] for hosts in circles if len(hosts) == 1]  # as in a rack of one
        pairs = [pair for hosts in circles for pair in self._cover(hosts)]
        pairs += [(host, pair[0]) for host, pair in zip(alone, reversed(pairs), strict=False)]
        self._pairs = list(dict.fromkeys([*pairs, *ledger.record.bad_links]))
        self._results: list[GroupResult] = []
        self._usual: float | None = None
        self._usual_across: float | None = None
        self._can_cross = False  # whether a trial between rails is as quick as one along a rail

    def rounds(self) -> Iterator[None]:
        """Do a round's trials each time that it is resumed."""
        self._along_rails()
        if not self._usual:
            return
        self._across_rails()
        if follow_ups := list(self._follow_ups()):
            yield
            self._results += self._ledger.run(follow_ups)
            self._judge()
            self._conclude()

    def _cover(self, hosts: list[str]) -> list[Group]:
        """Put every host in a pair, a doubted one beside one that is not."""
        sound = [host for host in hosts if host not in self._doubted] or hosts
        doubted = [host for host in hosts if host in self._doubted] if sound is not hosts else []
        rest = sound[len(doubted) :]
        last = [(sound[-2], rest[-1])] if len(rest) % 2 and sound[1:] else []
        return [*zip(doubted, itertools.cycle(sound)), *in_pairs(rest), *last]

    def _along_rails(self) -> None:
        for number, rail in enumerate(self._rails):
            self._results += self._ledger.run([Trial(pair, (rail, rail)) for pair in self._pairs])
            if number == 1:  # a host that fails whatever the rail would cost a time limit on each
                alive = {tuple(result.hosts) for result in self._results if result.busbw}
                self._pairs = [pair for pair in self._pairs if pair in alive or set(pair).isdisjoint(self._doubted)]
                kept = set(self._pairs)
                self._results = [result for result in self._results if tuple(result.hosts) in kept]
        self._usual = usual_of(self._results)
        self._judge()

    def _across_rails(self) -> None:
        good, across = self._good_nics(), list[GroupResult]()
        for rails in hops(self._rails):
            across += self._ledger.run([Trial(pair, rails) for pair in self._pairs])
            if not any(result.busbw for result in across) and sum(good >= set(_nics(each)) for each in across) > 1:
                self._ledger.record.notes.append("no traffic passes between rails, as in a fabric with no spine")
                for result in across:
                    result.good = True
                return
        self._usual_across = usual_of(across)
        self._can_cross = (self._usual_across or 0) >= SLOW * (self._usual or 0)
        self._results += across
        self._judge()

    def _judge(self) -> None:
        for result in self._results:
            judge([result], self._usual if self._is_telling(result) else self._usual_across)

    def _is_telling(self, result: GroupResult) -> bool:
        return self._can_cross or len(set(result.rails)) == 1

    def _good_nics(self) -> set[Nic]:
        return {nic for result in self._results if result.good and self._is_telling(result) for nic in _nics(result)}

    def _follow_ups(self) -> Iterator[Trial]:
        """Try each NIC that has not passed beside one that has, and repeat the failures between NICs that have."""
        good, tried = self._good_nics(), set[Nic]()
        spares: dict[tuple[int, str], list[str]] = defaultdict(list)
        for host, rail in sorted(good):
            spares[self._circle_of[host], rail].append(host)
        for result in (result for result in self._results if not result.good):
            again = Trial(tuple(result.hosts), tuple(result.rails))
            if good.issuperset(_nics(result)):
                yield again
            for (host, rail), peer in zip(_nics(result), result.hosts[::-1], strict=True):
                if (host, rail) in good or (host, rail) in tried:
                    continue
                tried.add((host, rail))
                if self._can_cross and (other := next((each for each in self._rails if (peer, each) in good), None)):
                    yield Trial((host, peer), (rail, other))
                elif partners := spares[self._circle_of[host], rail]:
                    partners.append(partners.pop(0))  # so that the trials need few turns
                    yield Trial((host, partners[-1]), (rail, rail))
                else:
                    yield again

    def _conclude(self) -> None:
        record, good = self._ledger.record, self._good_nics()
        failures = [result for result in self._results if not result.good]
        times = Counter(nic for result in failures for nic in _nics(result))
        bad = {nic for nic, count in times.items() if nic not in good and count > 1}
        # A NIC whose only partners were bad is not shown to be so itself, unless its whole rail is.
        shown = {nic for result in failures if not good.isdisjoint(_nics(result)) for nic in _nics(result)}
        hosts = {host for pair in self._pairs for host in pair}
        on_rail = Counter(rail for _, rail in bad)
        record.slow_rails = [rail for rail in self._rails if on_rail[rail] > max(_MOST * len(hosts), 1)]
        own = {(host, rail) for host, rail in bad & shown if rail not in record.slow_rails}
        for host in sorted({host for host, _ in own}):
            self._blame_nics(host, [rail for rail in self._rails if (host, rail) in own])
        bad = own | {(host, rail) for host, rail in bad if rail in record.slow_rails}
        others = [result for result in failures if bad.isdisjoint(_nics(result))]
        repeats = Counter(_nics(result) for result in others)
        self._blame_paths([nics for nics, count in repeats.items() if count > 1])
        self._ledger.leave_unexplained(
            (result for result in others if repeats[_nics(result)] == 1),
            self._usual if self._can_cross else self._usual_across or self._usual,
        )

    def _blame_nics(self, host: str, rails: list[str]) -> None:
        """If most of a host's NICs are bad, the fault is not theirs."""
        if len(rails) <= len(self._rails) / 2:
            self._ledger.record.bad_rails[host] = rails
            self._ledger.blame(host, f"bad on {fold(rails)} beside NICs that are good, and good on its others")
        elif host not in self._ledger.record.bad_hosts:
            self._ledger.record.doubts.append(
                f"{host} is good with all its NICs, but bad on each of {fold(rails)} alone"
            )

    def _blame_paths(self, paths: Sequence[tuple[Nic, ...]]) -> None:
        record = self._ledger.record
        by_rails = Counter((first[1], second[1]) for first, second in paths)
        for (one, rail), (other, other_rail) in paths:
            name = rail if rail == other_rail else f"{rail} to {other_rail}"
            if by_rails[rail, other_rail] > max(_MOST * len(self._pairs), 1):
                record.slow_rails += [] if name in record.slow_rails else [name]
            else:
                record.bad_links += [] if (one, other) in record.bad_links else [(one, other)]
                record.bad_rails.setdefault(f"{one}-{other}", []).append(name)


def _nics(result: GroupResult) -> tuple[Nic, ...]:
    return tuple(zip(result.hosts, result.rails, strict=True))
