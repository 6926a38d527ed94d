"""The search for a bad commit, and differences between refs, on made-up measurements."""

import random

import pytest

from clusterkit.errors import ClusterError
from clusterkit.results.bisection import Commit, next_step
from clusterkit.results.differences import change_of_mean


def search(speed_at, broken=(), count=64):
    """A speed of 0 is a failure."""
    commits, runs = [Commit(str(number), "") for number in range(count + 1)], 0
    while isinstance(step := next_step(commits, 2), Commit):
        runs += 1
        if int(step.id) in broken:
            step.builds = False
        elif speed := speed_at(int(step.id)):
            step.failures.append([])
            step.merits.setdefault("busbw", []).append(speed)
        else:
            step.failures.append(["case"])
    return step, runs


@pytest.mark.parametrize(("noise", "hiccups", "most_runs"), [(0.005, 0, 26), (0.02, 0.03, 90)])
def test_a_loss_of_a_tenth_is_found_through_noise_and_commits_that_do_not_build(noise, hiccups, most_runs):
    right = 0
    for seed in range(200):
        chance = random.Random(seed)
        first = chance.randint(1, 64)
        broken = set(chance.sample(range(1, 64), 4)) - {first, first - 1}

        def speed(commit, chance=chance, first=first):
            return chance.gauss(1, noise) * (0.9 if commit >= first else 1) * (0.7 if chance.random() < hiccups else 1)

        answer, runs = search(speed, broken)
        assert answer.first_bad in (str(first), None) and runs <= most_runs, seed
        right += answer.first_bad == str(first)
    assert right >= 196


def test_failures_skips_and_ends_that_do_not_differ():
    assert search(lambda commit: commit < 20)[0].first_bad == "20"
    hidden, _ = search(lambda commit: commit < 20, broken={18, 19})
    assert (hidden.first_bad, hidden.candidates) == (None, ["18", "19", "20"])
    assert "no figure is surely 2% worse" in search(lambda commit: 1)[0].summary
    assert "no one commit" in search(lambda commit: 1 - commit / 200)[0].summary
    with pytest.raises(ClusterError, match="fails at --good"):
        search(lambda commit: 0)


def test_the_interval_holds_the_true_change_nineteen_times_in_twenty():
    chance, held, shown = random.Random(1), 0, 0
    for _ in range(1000):
        share, uncertainty = change_of_mean(*([chance.gauss(mean, 1) for _ in range(6)] for mean in (100, 97)))
        held, shown = held + (abs(share + 0.03) <= uncertainty), shown + (-share > uncertainty)
    assert 940 <= held <= 990 and shown > 970
