"""Find the one pair that spoils a ring, in about log2(N) rounds."""

from collections.abc import Sequence

from clusterkit.results.triage import GroupResult
from clusterkit.search.ledger import Ledger

Block = tuple[list[str], list[str]]


def halve(ledger: Ledger, hosts: list[str]) -> list[GroupResult]:
    """Return that pair's failure, if it comes to one.

    Halve until both halves pass. The link then joins them, and each round halves both of its sides.
    """

    def failing(groups: Sequence[list[str]]) -> list[GroupResult]:
        return [result for result in ledger.run_round(map(tuple, groups)) if not result.good]

    while failed := failing([half for half in _halves(hosts) if len(half) > 1]):
        hosts = failed[0].hosts
        if len(hosts) == 2:
            return failed[:1]
    blocks = [_halves(hosts)]
    while any(len(one) + len(other) > 2 for one, other in blocks):
        split = [(_halves(one), _halves(other)) for one, other in blocks]
        straight = [(a, b) for ones, others in split for a, b in zip(ones, others, strict=True) if a and b]
        crossed = [(a, b) for ones, others in split for a, b in zip(ones, others[::-1], strict=True) if a and b]
        spoiled = [result.hosts for result in failing([a + b for a, b in straight])]
        blocks = [(a, b) for a, b in straight if a + b in spoiled][:1] or crossed
    return failing([a + b for a, b in blocks])


def _halves(hosts: list[str]) -> Block:
    middle = (len(hosts) + 1) // 2
    return hosts[:middle], hosts[middle:]
