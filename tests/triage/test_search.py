import math
import random

import pytest

from clusterkit.run.search import Search, slow_rails


def names(count):
    return [f"n{number}" for number in range(count)]


def simulate(count, bad=None, links=None, seed=0, ring=True, all_pairs=False, line=None, noise=0.03):
    """A group is as fast as its slowest host or link; 0 is a failure."""
    bad, links, jitter = bad or {}, links or {}, random.Random(seed)

    def score(group):
        neighbours = {frozenset(pair) for pair in zip(group, group[1:] + group[:1], strict=True)} if links else ()
        used = (
            share
            for link, share in links.items()
            if (frozenset(link) in neighbours if ring else set(link) <= set(group))
        )
        return min([1, *(bad.get(host, 1) for host in group), *used]) * 100 * jitter.gauss(1, noise) or None

    def measure(_, groups):
        assert sum(map(len, groups)) == len({host for group in groups for host in group})
        return [score(group) for group in groups]

    return Search(names(count), measure, line).run(all_pairs=all_pairs)


@pytest.mark.parametrize("count", [4, 5, 7, 16, 127, 1024, 4096])
def test_a_healthy_cluster_takes_two_rounds(count):
    results = [simulate(count, seed=seed) for seed in range(10)]
    assert [(found.rounds, found.healthy) for found in results] == [(2, True)] * 10


def test_a_tenth_of_bad_hosts_is_found_in_three_rounds():
    injected = missed = healthy = blamed = 0
    for seed, count in enumerate([10, 11, 33, 128, 257] * 20 + [4095, 4096]):
        chance = random.Random(seed)
        start = chance.randrange(count - count // 10)
        adjacent = names(count)[start : start + count // 10]
        bad = set(adjacent if seed % 2 else chance.sample(names(count), count // 10))
        found = simulate(count, dict.fromkeys(bad, 0.8), seed=seed)
        assert found.rounds <= 3
        injected, missed = injected + len(bad), missed + len(bad - set(found.bad_hosts))
        healthy, blamed = healthy + count - len(bad), blamed + len(set(found.bad_hosts) - bad)
    assert missed / injected < 0.01
    assert blamed / healthy < 0.001


@pytest.mark.parametrize("count", [3, 4, 5, 6, 7, 9])
@pytest.mark.parametrize("share", [0, 0.5])
def test_one_bad_host_is_found_wherever_it_stands(count, share):
    for host in names(count):
        found = simulate(count, {host: share})
        assert (found.bad_hosts, found.bad_links, found.suspects) == ([host], [], [])


@pytest.mark.parametrize("count", [4, 7, 8, 13, 16, 100, 4096])
@pytest.mark.parametrize("ring", [True, False])
def test_a_link_that_slows_the_whole_is_found_in_log_rounds(count, ring):
    chance = random.Random(count)
    for _ in range(3 if count > 1000 else 25):
        first = chance.randrange(count)
        link = (f"n{first}", f"n{(first + (1 if ring else chance.randrange(1, count))) % count}")
        found = simulate(count, links={link: 0.5}, ring=ring, noise=0.01)
        assert (found.bad_hosts, [set(each) for each in found.bad_links]) == ([], [set(link)])
        assert found.rounds <= math.ceil(math.log2(count)) + 4


def test_other_links_need_all_pairs():
    links = {("n2", "n6"): 0.5}
    unaware, thorough = simulate(9, links=links), simulate(9, links=links, all_pairs=True)
    assert (unaware.bad_links, unaware.untested_links) == ([], 26)
    assert (thorough.bad_links, thorough.untested_links) == ([("n2", "n6")], 0)
    assert thorough.rounds <= 9 + 3


def test_a_cluster_that_is_slow_everywhere_is_not_healthy():
    found = simulate(8, dict.fromkeys(names(8), 0.3), line=100)
    assert (found.healthy, found.bad_hosts) == (False, [])
    assert "slow everywhere" in found.fleet_problem


def test_bad_hosts_in_every_first_pair_are_still_found():
    assert simulate(4, {"n1": 0, "n2": 0}).bad_hosts == ["n1", "n2"]


def test_a_fault_that_does_not_repeat_leaves_suspects():
    found = Search(
        names(8), lambda round, groups: [None if round == 1 and "n2" in group else 100 for group in groups]
    ).run()
    assert (found.bad_hosts, found.bad_links, found.suspects) == ([], [], ["n2", "n3"])


def test_a_rail_is_named_only_if_it_stands_out():
    assert slow_rails({"mlx5_0": 48, "mlx5_1": 24, "mlx5_2": None, "mlx5_3": 47}) == ["mlx5_1", "mlx5_2"]
    assert slow_rails({"mlx5_0": 24, "mlx5_1": 24}) == []
