"""Named measurements, which `expect`, `compare` and the reports treat alike."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from clusterkit.plans.model import MetricPattern
from clusterkit.results.table import Row


class Metric(Struct, frozen=True):
    name: str
    value: float
    unit: str
    higher_is_better: bool = True
    device: str = ""  # the GPU or NIC, where a case measures each
    is_uniform: bool = False  # every device should give the same, so one host's can be compared with each other

    @property
    def title(self) -> str:
        return f"{self.name} of {self.device}" if self.device else self.name

    @property
    def merit(self) -> float:
        """The value, with the sign that makes more better."""
        return self.value if self.higher_is_better else -self.value

    def limit(self, share: float) -> float:
        """Return the value that is this share as good."""
        return self.value * share if self.higher_is_better else self.value / share

    def __str__(self) -> str:
        return f"{self.title} {self.value:.4g} {self.unit}".rstrip()


def worst_by_name(metrics: Iterable[Metric]) -> dict[str, Metric]:
    worst: dict[str, Metric] = {}
    for metric in metrics:
        if metric.name not in worst or metric.merit < worst[metric.name].merit:
            worst[metric.name] = metric
    return worst


def table_metrics(rows: Sequence[Row]) -> list[Metric]:
    """Sum up a table of sizes: its best rates, and the time of its smallest size."""
    rows = [row for row in rows if row.size]
    if not rows:
        return []
    return [
        Metric("busbw", max(row.busbw for row in rows), "GB/s"),
        Metric("algbw", max(half.algbw for row in rows for half in row.halves), "GB/s"),
        Metric("latency", min(rows, key=lambda row: row.size).time_us, "us", higher_is_better=False),
    ]


def picked_metrics(patterns: Mapping[str, MetricPattern], lines: Iterable[str]) -> list[Metric]:
    """Return the worst figure that each pattern finds, since every rank may print one."""
    found: dict[str, list[float]] = {name: [] for name in patterns}
    for line in lines:
        for name, how in patterns.items():
            for text in re.findall(how.pattern, line):
                found[name].append(number(text))
    return [
        Metric(name, (min if how.higher_is_better else max)(found[name]), how.unit, how.higher_is_better)
        for name, how in patterns.items()
        if found[name] and all(map(math.isfinite, found[name]))
    ]


def number(text: str) -> float:
    """Return NaN for what is none."""
    with suppress(ValueError):
        return float(text)
    return math.nan
