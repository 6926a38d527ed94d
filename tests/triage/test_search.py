import math
import random

import pytest

from clusterkit.results.triage import GroupResult
from clusterkit.search import Fabric, Outcome, Search
from tests.triage.simulation import Fleet, findings, names, score


def for_rounds(count):
    turns = iter(range(count))
    return lambda: next(turns, None) is not None


@pytest.mark.parametrize("count", [4, 5, 7, 16, 127, 1024, 4096])
@pytest.mark.parametrize(("labels", "rails", "rounds"), [(False, 1, 2), (True, 1, 3), (False, 4, 3), (True, 4, 3)])
def test_a_healthy_fleet_takes_two_rounds_or_three(count, labels, rails, rounds):
    for seed in range(1 if count > 1000 else 5):
        found = Fleet(
            count, seed=seed, rails=rails, rack_size=max(count // 8, 3) if count > 5 else 2, noise=0.02
        ).search(labels)
        assert found.verdict == "healthy" and found.rounds == rounds - (
            labels and count < 6
        )  # racks of two need no ring


def test_mixed_faults_are_named_at_their_level():
    named, blamed = score(enumerate([12, 16, 33, 64, 128, 257] * 20 + [1024, 4096]))
    assert named >= 0.99 and blamed < 0.001


def test_a_tenth_of_bad_hosts_is_found_in_four_rounds():
    injected = missed = healthy = blamed = longer = 0
    for seed, count in enumerate([10, 11, 33, 128, 257] * 10 + [4095]):
        chance = random.Random(seed)
        adjacent = names(count)[chance.randrange(count - count // 10) :][: count // 10]
        bad = set(adjacent if seed % 2 else chance.sample(names(count), count // 10))
        found = Fleet(count, dict.fromkeys(bad, 0.8), seed=seed).search()
        longer += found.rounds > 4  # noise has spoilt a good host's trial
        injected, missed = injected + len(bad), missed + len(bad - set(found.bad_hosts))
        healthy, blamed = healthy + count - len(bad), blamed + len(set(found.bad_hosts) - bad)
    assert missed / injected < 0.01 and longer <= 2
    assert blamed / healthy < 0.001


@pytest.mark.parametrize("count", [3, 4, 5, 6, 7, 9])
@pytest.mark.parametrize("share", [0, 0.5])
def test_one_bad_host_is_found_wherever_it_stands(count, share):
    for host in names(count):
        found = Fleet(count, {host: share}).search()
        assert (findings(found), found.suspects, found.verdict) == ({("host", host)}, [], "faulty")
        assert found.rounds <= 4


@pytest.mark.parametrize("count", [4, 7, 8, 13, 16, 100, 4096])
@pytest.mark.parametrize(("mesh", "share"), [(False, 0.5), (True, 0)])
def test_a_link_that_spoils_the_ring_is_found_in_log_rounds(count, mesh, share):
    chance = random.Random(count)
    for _ in range(1 if count > 1000 else 25):
        first = chance.randrange(count)
        link = (f"n{first}", f"n{(first + (chance.randrange(1, count) if mesh else 1)) % count}")
        found = Fleet(count, links={link: share}, mesh=mesh, noise=0.01).search()
        assert (found.bad_hosts, [set(each) for each in found.bad_links], found.doubts) == ([], [set(link)], [])
        assert found.rounds <= math.ceil(math.log2(count)) + 4 + mesh * count % 2


def test_two_bad_links_are_no_group():
    links = {("n3", "n4"): 0.5, ("n7", "n8"): 0.5}
    assert findings(Fleet(12, links=links).search()) == {("link", link) for link in links}


def test_other_links_need_all_pairs():
    fleet = Fleet(9, links={("n2", "n6"): 0.5})
    unaware, thorough = fleet.search(), fleet.search(all_pairs=True)
    assert (unaware.bad_links, unaware.untested_links) == ([], 27)
    assert (thorough.bad_links, thorough.untested_links) == ([("n2", "n6")], 0)


@pytest.mark.parametrize(("count", "size"), [(8, 2), (12, 4), (12, 5), (64, 7), (1024, 32), (4096, 1000)])
def test_a_group_is_inferred_with_no_labels(count, size):
    for seed in range(2 if count > 1000 else 30):
        chance = random.Random(seed)
        group = set(
            chance.sample(names(count), size) if seed % 2 else names(count)[chance.randrange(count - size) :][:size]
        )
        found = Fleet(count, groups=[(group, 0.25)], seed=seed).search(line=100)
        assert findings(found) == {("group", frozenset(group))}
        assert found.rounds <= math.log2(count) + 4


def test_all_pairs_names_a_group_and_not_its_links():
    group = set(names(4))
    assert findings(Fleet(12, groups=[(group, 0.25)]).search(all_pairs=True)) == {("group", frozenset(group))}


@pytest.mark.parametrize("racks", [3, 4, 5, 9, 128])
@pytest.mark.parametrize("uplink", [8, 4])
def test_a_half_dead_uplink_is_found_by_loading_it(racks, uplink):
    assert Fleet(8 * racks, rack_size=8, uplink=uplink).search(labels=True).verdict == "healthy"
    for rack in {0, racks // 2, racks - 1}:
        fleet = Fleet(8 * racks, {"n9": 0}, rack_size=8, uplink=uplink, uplinks={f"r{rack}": uplink / 2})
        found, group = fleet.search(labels=True), frozenset(names(8 * racks)[8 * rack :][:8]) - {"n9"}
        assert (findings(found), found.doubts) == ({("host", "n9"), ("group", group)}, [])
        assert found.rounds <= 5


def test_two_racks_need_the_uplinks_rate_unless_it_is_under_one_links():
    blocking = Fleet(16, rack_size=8, uplink=4)
    assert (blocking.search(labels=True).verdict, blocking.search(labels=True, uplink=400).verdict) == (
        "inconclusive",
        "healthy",
    )
    assert "--uplink-gbps" in blocking.search(labels=True).next_step
    for found in (blocking.search(labels=True, uplink=800), Fleet(16, rack_size=8, uplink=0.5).search(labels=True)):
        assert found.bad_groups == [names(16)[8:]]


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("share", [0, 0.5])
def test_one_nic_of_eight_is_named(count, share):
    for host in names(count):
        found = Fleet(count, rails=8, nics={(host, "rail3"): share}).search(line=100)
        assert (findings(found), found.doubts) == ({("nic", host, "rail3")}, [])


@pytest.mark.parametrize(
    ("faults", "named"),
    [
        ({"nics": {(None, "rail1"): 0.5}}, {("rail", "rail1")}),
        ({"paths": {("rail1", "rail2"): 0.5}}, {("rail", "rail1 to rail2")}),
        ({"paths": {None: 0}}, set()),
        ({"paths": {None: 0}, "nics": {("n5", "rail0"): 0.5}}, {("nic", "n5", "rail0")}),
        ({"paths": {None: 0.5}, "nics": {("n5", "rail0"): 0.25}}, {("nic", "n5", "rail0")}),
        ({"nics": {("n0", "rail1"): 0, ("n0", "rail2"): 0}}, {("nic", "n0", "rail1", "rail2")}),
    ],
)
def test_rails_and_the_paths_between_them(faults, named):
    found = Fleet(8, rails=4, **faults).search()
    assert (findings(found), found.verdict) == (named, "faulty" if named else "healthy")


def test_a_cluster_that_is_slow_everywhere_is_not_healthy():
    found = Fleet(8, dict.fromkeys(names(8), 0.3)).search(line=100)
    assert (found.verdict, found.bad_hosts) == ("faulty", [])
    assert "slow everywhere" in found.fleet_problem


def test_bad_hosts_in_every_first_pair_are_still_found():
    assert Fleet(4, {"n1": 0, "n2": 0}).search().bad_hosts == ["n1", "n2"]


@pytest.mark.parametrize(("bad_round", "suspects"), [(1, ["n2", "n3"]), (2, [])])
def test_a_fault_that_does_not_repeat_is_inconclusive(bad_round, suspects):
    found = Fleet(8, {"n2": lambda number: 0.49 if number == bad_round else 1}).search()
    assert (found.verdict, findings(found), found.suspects) == ("inconclusive", set(), suspects)
    assert "--duration" in found.next_step


def test_a_host_that_passed_once_is_condemned_with_the_reason():
    found = Fleet(8, {"n2": lambda number: 1 if number == 1 else 0.5}).search()
    assert findings(found) == {("host", "n2")} and "it passed in round 1" in found.reasons["n2"]


@pytest.mark.parametrize("count", [3, 4, 8, 64])
def test_a_host_that_is_slow_three_rounds_in_ten_is_named_with_its_times(count):
    for phase in range(10):
        fleet = Fleet(count, {"n2": lambda number, phase=phase: 0.25 if (number + phase) % 10 < 3 else 1}, seed=phase)
        found = fleet.search(line=100, goes_on=for_rounds(80))
        assert (findings(found), found.doubts) == ({("host", "n2")}, [])
        assert 0.2 < found.spells["n2"].bad / found.spells["n2"].tests < 0.4
        assert sum((first + phase) % 10 >= 3 for first, _ in found.spells["n2"].spans) <= 1  # noise can add one
    assert Fleet(count).search(goes_on=for_rounds(80)).verdict == "healthy"


@pytest.mark.parametrize("beat", [6, 7, 8])
def test_a_host_that_is_slow_to_a_steady_beat_meets_both_its_neighbours(beat):
    fleet = Fleet(8, {"n2": lambda number: 0.25 if number % beat == 5 else 1})
    found = fleet.search(line=100, goes_on=for_rounds(70))
    assert (findings(found), found.doubts) == ({("host", "n2")}, [])


@pytest.mark.parametrize(
    ("count", "losing", "rate", "verdict", "bad_hosts"),
    [
        *((count, "01234567", 95, "healthy", []) for count in (2, 8)),
        (8, "01234567", 20, "faulty", []),
        *((count, "1", 95, "faulty", ["1"]) for count in (3, 8)),
    ],
)
def test_loss_is_a_fault_unless_all_pairs_have_it_at_a_fair_rate(count, losing, rate, verdict, bad_hosts):
    def measure(_, trials):
        return [Outcome(rate, lossy=not set(losing).isdisjoint(trial.hosts)) for trial in trials]

    found = Search(list("01234567"[:count]), measure, Fabric(line_busbw=100)).run()
    assert (found.verdict, found.bad_hosts) == (verdict, bad_hosts)


def test_earlier_runs_settle_a_doubt_and_condemn_nobody_by_themselves():
    pairs = [("n1", "n2"), ("n2", "n3"), ("n4", "n5"), ("n0", "n7"), ("n3", "n4"), ("n0", "n1")] * 6
    earlier = [GroupResult(1, list(pair), 50, index > 20 or "n2" not in pair) for index, pair in enumerate(pairs)]
    found = Fleet(8, {"n2": lambda number: 0.5 if number == 1 else 1}).search(earlier=lambda: earlier)
    assert found.bad_hosts == ["n2"] and "8 times in earlier runs" in found.reasons["n2"]
    assert Fleet(8).search(earlier=lambda: earlier).verdict == "healthy"
