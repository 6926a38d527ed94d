"""Which commit a bisection should try next, and when it is done. Pure: all follows from the measurements so far."""

import math
from dataclasses import dataclass
from statistics import median

from msgspec import Struct

from clusterkit.errors import ClusterError
from clusterkit.results.differences import change_of_mean

USUAL_THRESHOLD = 2  # per cent
_STARTS_AT_THE_ENDS, _MOST_STARTS = 4, 12
_STARTS_AT_THE_ANSWER, _STARTS_AT_A_FAILURE = 5, 3


class Commit(Struct):
    id: str
    subject: str
    builds: bool = True
    failures: list[list[str]] = []  # for each run, the cases that failed
    merits: dict[str, list[float]] = {}  # each run's figures, by case and metric, signed so that more is better

    @property
    def title(self) -> str:
        return f"{self.id[:12]} ({self.subject})"


class Answer(Struct):
    first_bad: str | None
    summary: str
    candidates: list[str] = []  # where commits that could not be judged hide which one it is


@dataclass(frozen=True)
class _Symptom:
    """What the bad end shows: these cases fail, or this figure is worse."""

    failing: frozenset[str] = frozenset()
    figure: str = ""
    good: float = 0
    bad: float = 0
    noise: float = 0  # the standard deviation of one start

    def is_in(self, commit: Commit) -> bool | None:
        """Return None for a commit that cannot show it, since it does not build or fails in another way."""
        if self.failing:
            return any(map(self.failing.intersection, commit.failures)) if commit.builds else None
        values = commit.merits.get(self.figure)
        return median(values) < (self.good + self.bad) / 2 if values else None

    def is_within_noise(self, commit: Commit) -> bool:
        if not (values := commit.merits.get(self.figure)):
            return False
        from_the_middle = abs(median(values) - (self.good + self.bad) / 2)
        return from_the_middle < max(3 * self.noise, (self.good - self.bad) / 4) / math.sqrt(len(values))


def next_step(commits: list[Commit], threshold: float) -> Commit | Answer:
    """Return the commit to run once more, or the answer. The first commit is the good end, and the last the bad one."""
    symptom = _symptom(commits[0], commits[-1], threshold)
    if not isinstance(symptom, _Symptom):
        return symptom
    tried = [place for place, commit in enumerate(commits) if commit.failures or not commit.builds]
    for commit in (commits[place] for place in tried):
        if symptom.is_within_noise(commit) and len(commit.failures) < _MOST_STARTS:
            return commit
    verdicts = {place: symptom.is_in(commits[place]) for place in tried} | {0: False, len(commits) - 1: True}
    high = min(place for place, is_bad in verdicts.items() if is_bad)
    low = max(place for place, is_bad in verdicts.items() if is_bad is False and place < high)
    if untried := [place for place in range(low + 1, high) if place not in verdicts]:
        return commits[min(untried, key=lambda place: abs(2 * place - low - high))]
    # One wrong step would have led to a wrong answer, and it would be at one of these two.
    for commit in (commits[low], commits[high]):
        if len(commit.failures) < (_STARTS_AT_THE_ANSWER if symptom.figure else _STARTS_AT_A_FAILURE):
            return commit
    return _answer(symptom, commits[low], commits[low + 1 : high + 1])


def _symptom(good: Commit, bad: Commit, threshold: float) -> _Symptom | Commit | Answer:
    """Find how the ends differ, or else which of them to run."""
    for name, end in (("--good", good), ("--bad", bad)):
        if not end.builds:
            raise ClusterError(f"{name}, {end.title}, does not build")
    if failed := [case for cases in good.failures for case in cases]:
        raise ClusterError(f"{failed[0]} fails at --good, {good.title}")
    if failed := [case for cases in bad.failures for case in cases]:
        return _Symptom(failing=frozenset(failed)) if len(good.failures) > 1 else good
    behind = min(good, bad, key=lambda end: len(end.failures))
    if len(behind.failures) < _STARTS_AT_THE_ENDS:
        return behind
    losses = {}
    for figure in good.merits.keys() & bad.merits:
        before, after = (_without_hiccups(end.merits[figure]) for end in (good, bad))
        share, uncertainty = change_of_mean(before, after) if sum(before) else (0, None)
        if uncertainty is not None and -share > max(2 * uncertainty, threshold / 100):
            losses[figure] = -share / (uncertainty + 0.001)
    if not losses:
        nothing = f"the plan passes at both ends, and no figure is surely {threshold:g}% worse at {bad.title}"
        return behind if len(behind.failures) < _MOST_STARTS else Answer(None, nothing)
    figure = max(sorted(losses), key=lambda name: losses[name])
    ends = [end.merits[figure] for end in (good, bad)]
    deviations = [abs(value - median(values)) for values in ends for value in values]
    return _Symptom(figure=figure, good=median(ends[0]), bad=median(ends[1]), noise=1.5 * median(deviations))


def _without_hiccups(merits: list[float]) -> list[float]:
    """Leave out the worst quarter: a disturbance only ever slows a start."""
    return sorted(merits)[len(merits) // 4 :]


def _answer(symptom: _Symptom, last_good: Commit, suspects: list[Commit]) -> Answer:
    last = suspects[-1]
    if symptom.failing:
        failed = sorted({case for cases in last.failures for case in cases})
        shown = f"{', '.join(failed)} failed in {sum(map(bool, last.failures))} of {len(last.failures)} runs"
    else:
        before, after = (median(commit.merits[symptom.figure]) for commit in (last_good, last))
        shown = f"{symptom.figure} went from {abs(before):.5g} to {abs(after):.5g}"
        shown += f", and is {abs(symptom.good):.5g} and {abs(symptom.bad):.5g} at the two ends"
        if before - after < (symptom.good - symptom.bad) / 2:
            return Answer(None, f"no one commit holds half of the loss: at {last.title}, {shown}", [last.id])
    if len(suspects) == 1:
        return Answer(last.id, f"the first bad commit is {last.title}: {shown}")
    summary = f"the first bad commit is one of {len(suspects)}, up to {last.title}: {shown}"
    return Answer(None, f"{summary}. The others do not build, or fail.", [commit.id for commit in suspects])
