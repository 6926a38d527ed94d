"""The trials of a search: how they are run, and what counts as good."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from clusterkit.results.triage import GroupResult, TriageRecord

Group = tuple[str, ...]

# With 3% noise this is over four deviations below a healthy host, and about three above one that is 20% slow.
SLOW = 0.87
DOUBTFUL = 0.90  # midway: the line for a pair that is tried because of a doubt
NOISE_FLOOR = 0.7  # a dip above this that does not repeat is noise, and a large ring may lose as much to its size
FLEET_FLOOR = 0.6  # of the line rate


@dataclass(frozen=True)
class Trial:
    hosts: Group
    rails: tuple[str, ...] = ()  # the one NIC that each host is to use
    is_load: bool = False  # one of many pairs that share an uplink


@dataclass(frozen=True)
class Outcome:
    busbw: float | None  # None if it failed
    note: str = ""
    lossy: bool = False
    at: float = 0


Measure = Callable[[int, Sequence[Trial]], Sequence[Outcome]]
"""Given the round's number, runs trials that share no host, all at the same time."""


class Ledger:
    def __init__(self, measure: Measure, host_count: int, line_busbw: float | None = None) -> None:
        self._measure, self._host_count, self.line_busbw = measure, host_count, line_busbw
        self._is_loss_usual = False
        self._is_new_round = True
        self.record = TriageRecord()
        self.unexplained: list[GroupResult] = []

    def begin_round(self) -> None:
        """Begin the next trials that are chosen together. A round with none is not counted."""
        self._is_new_round = True

    def run(self, trials: Sequence[Trial]) -> list[GroupResult]:
        """Return a result for each, not yet judged. Those that share a host take turns."""
        results = {}
        for turn in _turns(trials):
            self.record.rounds += self._is_new_round
            self._is_new_round, number = False, self.record.rounds
            for trial, outcome in zip(turn, self._measure(number, turn), strict=True):
                results[trial] = GroupResult(
                    number, list(trial.hosts), outcome.busbw, False, outcome.note,
                    outcome.at, list(trial.rails), trial.is_load, outcome.lossy and not self._is_loss_usual,
                )  # fmt: skip
                self.record.groups.append(results[trial])
        return [results[trial] for trial in trials]

    def run_round(self, groups: Iterable[Group]) -> list[GroupResult]:
        """Run a round of plain trials, and judge them against the usual pair."""
        self.begin_round()
        results = self.run([Trial(group) for group in groups])
        if not self.record.reference_busbw:
            self.record.reference_busbw = self._usual_pair(results)
            self._forgive_usual_loss(results)
        judge(results, self.record.reference_busbw)
        return results

    def _forgive_usual_loss(self, results: Sequence[GroupResult]) -> None:
        """TCP finds a link's rate by losing packets. If all pairs do so at a fair rate, no host stands out."""
        measured = [result for result in results if result.busbw]
        if not (self.record.reference_busbw and all(result.lossy for result in measured)):
            return
        if self._host_count > 2 and set.intersection(*(set(result.hosts) for result in measured)):
            return  # it may be the doing of the host that they share
        self._is_loss_usual = True
        self.record.notes.append("every pair sent TCP segments again, as on a full link, so only rates were judged")
        for result in measured:
            result.lossy = False

    def _usual_pair(self, results: Sequence[GroupResult]) -> float | None:
        if not self.line_busbw:
            return usual_of(results)
        # A few quick pairs may then set it, since none can be quick by a fluke.
        rates = [result.busbw for result in results if result.busbw and result.busbw >= FLEET_FLOOR * self.line_busbw]
        return usual_rate(rates, quantile=0.9)

    def leave_unexplained(self, results: Iterable[GroupResult], reference: float | None) -> None:
        """Note those that no finding accounts for, unless they may be noise."""
        self.unexplained += [each for each in results if (each.busbw or 0) <= NOISE_FLOOR * (reference or 0)]

    def blame(self, host: str, reason: str) -> None:
        self.record.bad_hosts += [] if host in self.record.bad_hosts else [host]
        self.record.reasons[host] = reason


def judge(results: Iterable[GroupResult], reference: float | None, line: float = SLOW) -> None:
    for result in results:
        result.good = bool(reference and (result.busbw or 0) >= line * reference and not result.lossy)


def usual_of(results: Iterable[GroupResult]) -> float | None:
    return usual_rate(result.busbw for result in results if result.busbw)


def usual_rate(rates: Iterable[float], quantile: float = 0.75) -> float | None:
    """Return the median of those near this quantile or above, so that many slow ones do not set it."""
    if not (ordered := sorted(rates)):
        return None
    high = ordered[round(quantile * (len(ordered) - 1))]
    return median(rate for rate in ordered if rate >= SLOW * high)


def in_pairs(hosts: Sequence[str]) -> list[Group]:
    """Pair neighbours. An odd host is left over."""
    return list(zip(hosts[::2], hosts[1::2], strict=False))


def hops(ring: Sequence[str]) -> list[Group]:
    return list(zip(ring, [*ring[1:], ring[0]], strict=True))


def _turns(trials: Sequence[Trial]) -> Iterator[list[Trial]]:
    waiting = list(dict.fromkeys(trials))
    while waiting:
        taken: set[str] = set()
        now, later = [], []
        for trial in waiting:
            if taken.isdisjoint(trial.hosts):
                taken.update(trial.hosts)
                now.append(trial)
            else:
                later.append(trial)
        yield now
        waiting = later
