"""Which of the counters that rose mean trouble."""

import re
from collections.abc import Iterator, Mapping

Counters = Mapping[str, Mapping[str, float]]
"""For each host, how much each counter rose, over all its NICs."""

_TROUBLE = re.compile(r"err|discard|drop|downed|recovery|timeout|retr|out_?o.?f|slowdown")
_LOSSY_SHARE, _FEWEST_RETRANSMITS = 0.005, 20


def troubles(counters: Counters) -> Iterator[tuple[float, str]]:
    """Yield each rise, with its text."""
    for host, rises in counters.items():
        yield from (
            (rise, f"{host}: {name} rose by {rise:,.0f}") for name, rise in rises.items() if _TROUBLE.search(name)
        )


def packet_loss(counters: Counters) -> str | None:
    """Say so if a host sent many TCP segments again. Near by, TCP recovers so soon that the rate hardly shows it."""
    for host, rises in counters.items():
        again, sent = rises.get("tcp_retransmits", 0), rises.get("tcp_segments_sent", 0)
        if again >= max(_LOSSY_SHARE * sent, _FEWEST_RETRANSMITS):
            return f"{host} sent {again / max(sent, again):.1%} of its TCP segments again"
    return None
