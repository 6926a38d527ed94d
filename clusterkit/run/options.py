"""How to run a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clusterkit.results.record import Run

_KEPT = (
    "repeat",
    "timeout",
    "duration",
    "debug",
    "rerun_failed",
    "allow_skips",
    "parallel",
    "serial",
    "force",
    "threshold",
)


@dataclass(frozen=True)
class RunOptions:
    suites: Sequence[str] = ()
    cases: Sequence[str] = ()
    out: str | None = None
    repeat: int | None = None  # once, or where refs are compared, six times
    timeout: int | None = None
    duration: int | None = None  # in place of the plan's, or for every case if it gives none
    debug: bool = False
    rerun_failed: bool = False
    allow_skips: bool = False
    parallel: bool = False
    serial: bool = False
    wait: bool = False
    force: bool = False
    baseline: Run | None = None  # a regression from it fails the run
    threshold: float | None = None  # the least slowdown, in per cent, that is one

    def recorded(self) -> dict[str, int | float | bool]:
        """Return those that were given, and that say how the cases run."""
        usual = RunOptions()
        given = {name: getattr(self, name) for name in _KEPT if getattr(self, name) != getattr(usual, name)}
        return given | ({"baseline": True} if self.baseline else {})

    def over(self, recorded: Mapping[str, float]) -> RunOptions:
        """Fill in what is not given from the run that is resumed."""
        kept: dict[str, Any] = {name: value for name, value in {**recorded, **self.recorded()}.items() if name in _KEPT}
        return replace(self, **kept)
