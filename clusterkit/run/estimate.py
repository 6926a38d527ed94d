"""How long a run should take, by its cases' `usual_seconds`. Pure."""

import math
from collections.abc import Iterator, Sequence

from clusterkit.plans.model import Case
from clusterkit.run import groups


def expected_time(cases: Sequence[Case], hosts: int) -> Iterator[str]:
    """Yield a line, if every case says how long it takes."""
    if cases and all(case.usual_seconds for case in cases):
        whole, soaks = sum(_seconds(case, hosts) for case in cases), sum(case.duration for case in cases)
        soak = f", with {_time(soaks)} of soak" if soaks else ""
        yield f"expect about {_time(whole)}{soak}; less if a tool is absent, more after a fault"


def _seconds(case: Case, hosts: int) -> int:
    sizes = [size for size in groups.sizes(case, hosts) if size <= hosts]
    leftovers = sum(hosts % size > 0 for size in sizes) if case.covers_hosts and not case.duration else 0
    return (len(sizes) + leftovers) * (case.duration + case.usual_seconds)


def _time(seconds: int) -> str:
    return f"{seconds} s" if seconds < 120 else f"{math.ceil(seconds / 60)} min"
