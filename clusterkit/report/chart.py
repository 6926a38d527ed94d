"""Geometry for the page's line charts. A plotting library takes longer for ten than this does for a thousand."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clusterkit.console import size_text

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 520, 270, 58, 506, 24, 240


@dataclass(frozen=True)
class Series:
    label: str
    colour: int
    points: Sequence[tuple[float, float]]
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[tuple[Series, list[tuple[float, float]]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    ceiling: tuple[float, str] | None


@dataclass(frozen=True)
class Axis:
    scale: Callable[[float], float]
    first: float
    last: float
    ticks: Sequence[tuple[float, str]]

    def share(self, value: float) -> float:
        """Say how far along the axis a value lies."""
        length = self.scale(self.last) - self.scale(self.first)
        return (self.scale(value) - self.scale(self.first)) / length if length else 0.5


def sizes(values: Sequence[float]) -> Axis:
    first, last = math.floor(math.log2(min(values))), math.ceil(math.log2(max(values)))
    powers = range(first, last + 1, (last - first) // 8 + 1)
    return Axis(math.log2, 2**first, 2**last, [(2**power, size_text(2**power)) for power in powers])


def counts(values: Sequence[float]) -> Axis:
    return Axis(math.log2, min(values), max(values), [(value, f"{value:g}") for value in sorted(set(values))])


def from_zero(values: Sequence[float]) -> Axis:
    top = max(*values, 0) or 1
    unit = 10.0 ** math.floor(math.log10(top / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= top / 5)
    return _with_ticks(float, [step * index for index in range(math.ceil(top / step) + 1)])


def decades(values: Sequence[float]) -> Axis:
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    return _with_ticks(math.log10, [10.0**power for power in range(low, max(high, low + 1) + 1)])


def _with_ticks(scale: Callable[[float], float], ticks: list[float]) -> Axis:
    labels = [(tick, f"{tick:,.6g}" if tick < 1e6 else f"{tick / 1e6:g}M") for tick in ticks]
    return Axis(scale, ticks[0], ticks[-1], labels)


def chart(
    title: str,
    series: Sequence[Series],
    across: Callable[[Sequence[float]], Axis],
    up: Callable[[Sequence[float]], Axis] = from_zero,
    ceiling: float | None = None,
) -> Chart:
    points = [point for each in series for point in each.points]
    x_axis = across([place for place, _ in points])
    y_axis = up([value for _, value in points] + ([ceiling] if ceiling else []))

    def x(place: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * x_axis.share(place), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * y_axis.share(value), 1)

    return Chart(
        title,
        [(each, [(x(place), y(value)) for place, value in each.points]) for each in series],
        [(x(tick), label) for tick, label in x_axis.ticks],
        [(y(tick), label) for tick, label in y_axis.ticks],
        (y(ceiling), f"ceiling {ceiling:.4g}") if ceiling else None,
    )
