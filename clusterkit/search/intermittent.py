"""Find the hosts that are bad now and then, from many trials of pairs."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from clusterkit.results.triage import GroupResult, Spells

CHANCE = 0.001  # that any of the hosts is named by chance


@dataclass
class _Tally:
    tests: Counter[str]
    bad: Counter[str]

    @classmethod
    def of(cls, results: Sequence[GroupResult]) -> _Tally:
        bad = Counter(host for result in results if not result.good for host in result.hosts)
        return cls(Counter(host for result in results for host in result.hosts), bad)


def bad_now_and_then(
    now: Sequence[GroupResult], earlier: Sequence[GroupResult], hosts: Collection[str]
) -> Iterator[tuple[str, Spells]]:
    """Yield each host whose pairs are bad too often for chance, if that is not the doing of one partner.

    The likeliest comes first, and its pairs then count against no other. Earlier runs alone name nobody.
    """
    while True:
        results = [*now, *earlier]
        tally, failures = _Tally.of(results), sum(not result.good for result in results)
        chances = {
            host: _chance(
                tally.bad[host], tally.tests[host], failures - tally.bad[host], len(results) - tally.tests[host]
            )
            for host in _Tally.of(now).bad
            if tally.bad[host] > 2
        }
        unlikely = sorted((host for host in chances if chances[host] < CHANCE / len(hosts)), key=chances.__getitem__)
        if not (host := next((host for host in unlikely if _has_several_partners(host, results)), None)):
            return
        own, own_earlier = ([each for each in some if host in each.hosts] for some in (now, earlier))
        yield (
            host,
            Spells(
                bad=tally.bad[host],
                tests=tally.tests[host],
                others_bad=failures - tally.bad[host],
                others_tests=len(results) - tally.tests[host],
                bad_earlier=sum(not result.good for result in own_earlier),
                spans=_spans(own),
            ),
        )
        now, earlier = ([each for each in some if host not in each.hosts] for some in (now, earlier))


def _has_several_partners(host: str, results: Sequence[GroupResult]) -> bool:
    peers = Counter(
        peer for each in results if not each.good and host in each.hosts for peer in each.hosts if peer != host
    )
    return peers.total() - max(peers.values()) >= 2


def _chance(bad: int, tests: int, others_bad: int, others_tests: int) -> float:
    """Return the binomial chance of so many bad tests or more, at the rate of the pairs without that host."""
    rate = (others_bad + 1) / (others_tests + 2)  # Laplace's rule, so that a few good tests do not make it nil

    def exactly(count: int) -> float:
        ways = math.lgamma(tests + 1) - math.lgamma(count + 1) - math.lgamma(tests - count + 1)
        return math.exp(ways + count * math.log(rate) + (tests - count) * math.log1p(-rate))

    return sum(map(exactly, range(bad, tests + 1)))


def _spans(results: Sequence[GroupResult]) -> list[tuple[float, float]]:
    """Return when the first and the last of each unbroken run of bad tests began."""
    spans: list[tuple[float, float]] = []
    was_bad = False
    for result in results:
        if not result.good:
            spans.append((spans.pop()[0] if was_bad else result.at, result.at))
        was_bad = not result.good
    return spans
