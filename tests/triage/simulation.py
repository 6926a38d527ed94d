"""A fleet in a few numbers. A trial is as fast as its slowest host, NIC, link or share of an uplink; 0 is a failure."""

import random
from collections import Counter
from dataclasses import dataclass, field

from clusterkit.search import Fabric, Outcome, Search
from clusterkit.search.ledger import hops


def names(count):
    return [f"n{number}" for number in range(count)]


@dataclass
class Fleet:
    count: int
    hosts: dict = field(default_factory=dict)  # a share, or a function from the round to one
    links: dict = field(default_factory=dict)
    groups: list = field(default_factory=list)  # each a set of hosts, and the share at which they reach the rest
    rack_size: int = 0
    uplink: float = 1e9  # in links
    uplinks: dict = field(default_factory=dict)  # of the racks that differ
    rails: int = 1
    nics: dict = field(default_factory=dict)  # by host and rail; the host None is all of them
    paths: dict = field(default_factory=dict)  # by two rails; the key None is all that differ
    mesh: bool = False  # whether a ring needs every link between its hosts
    noise: float = 0.03
    seed: int = 0

    def search(self, labels=False, line=None, uplink=None, **options):
        self._jitter = random.Random(self.seed)
        racks = {host: self._rack(host) for host in names(self.count)} if labels else {}
        fabric = Fabric(racks, [f"rail{number}" for number in range(self.rails)], line, uplink)
        return Search(names(self.count), self._measure, fabric).run(**options)

    def _rack(self, host):
        return f"r{int(host[1:]) // (self.rack_size or self.count)}"

    def _racks_crossed(self, trial):
        racks = {self._rack(host) for host in trial.hosts}
        return racks if len(racks) > 1 else ()

    def _measure(self, number, trials):
        assert sum(len(trial.hosts) for trial in trials) == len({host for trial in trials for host in trial.hosts})
        flows = Counter(rack for trial in trials for rack in self._racks_crossed(trial))
        shares = (min(self._limits(number, trial, flows)) for trial in trials)
        return [Outcome(100 * share * self._jitter.gauss(1, self.noise) or None, at=number) for share in shares]

    def _limits(self, number, trial, flows):
        hosts = set(trial.hosts)
        yield 1
        for share in (self.hosts[host] for host in hosts & self.hosts.keys()):
            yield share(number) if callable(share) else share
        for link in (link for link in self.links if hosts.issuperset(link)):
            if self.mesh or {link, link[::-1]} & set(hops(trial.hosts)):
                yield self.links[link]
        yield from (share for group, share in self.groups if not (hosts <= group or hosts.isdisjoint(group)))
        yield from (self.uplinks.get(rack, self.uplink) / flows[rack] for rack in self._racks_crossed(trial))
        used = set(zip(trial.hosts, trial.rails)) | {(None, rail) for rail in trial.rails}  # noqa: B905
        for (host, rail), share in self.nics.items():
            if (host, rail) in used or (not trial.rails and (host is None or host in hosts)):
                yield share if trial.rails else (self.rails - 1 + share) / self.rails
        if len(set(trial.rails)) > 1:
            yield self.paths.get(trial.rails, self.paths.get(None, 1))


def with_mixed_faults(seed, count):
    """Return a fleet, whether its search has labels, and what that should find."""
    chance, hosts = random.Random(seed), names(count)
    labels = count >= 16 and chance.random() < 0.4
    fleet = Fleet(count, seed=seed, rack_size=max(min(count // 4, 32), 4), rails=chance.choice([1, 1, 4]))
    faults = set()

    def share():
        return chance.choice([0, 0.25, 0.5, 0.8])

    if chance.random() < 0.6 and labels:
        rack = chance.randrange(count // fleet.rack_size)
        fleet.uplinks[f"r{rack}"] = chance.choice([0, 0.25, fleet.rack_size / 2])
        group = set(hosts[rack * fleet.rack_size :][: fleet.rack_size])
    elif chance.random() < 0.6 and not labels:
        size = chance.randint(3, count // 3)
        group = set(
            chance.sample(hosts, size) if chance.random() < 0.3 else hosts[chance.randrange(count - size) :][:size]
        )
        fleet.groups.append((group, share()))
    else:
        group = set()
    bad = chance.sample(hosts, chance.randint(0, max(count // 50, 1)))
    fleet.hosts = {host: share() for host in bad}
    faults |= {("host", host) for host in bad} | ({("group", frozenset(group.difference(bad)))} if group else set())
    first = 2 * chance.randrange(count // 2)
    if chance.random() < 0.4 and not {*(link := tuple(hosts[first : first + 2]))} & {*bad, *group}:
        fleet.links[link] = share()
        faults.add(("link", link))
    host = chance.choice(hosts)
    if fleet.rails > 1 and not any(host in each for each in (bad, *fleet.links, group)):
        fleet.nics[host, "rail2"] = share()
        faults.add(("nic", host, "rail2"))
    return fleet, labels, faults


def findings(found):
    named = {
        ("nic", host, *found.bad_rails[host]) if host in found.bad_rails else ("host", host) for host in found.bad_hosts
    }
    named |= {("group", frozenset(hosts)) for hosts in found.bad_groups} | {("rail", rail) for rail in found.slow_rails}
    return named | {("link", link) for link in found.bad_links}


def score(runs):
    """Return the share of the faults that are named at their level, and that of the healthy hosts that are blamed."""
    injected = named = healthy = blamed = 0
    for seed, count in runs:
        fleet, labels, faults = with_mixed_faults(seed, count)
        found = fleet.search(labels, line=100)
        injected, named = injected + len(faults), named + len(faults & findings(found))
        guilty = {*fleet.hosts, *(host for host, _ in fleet.nics)}
        guilty |= {host for kind, hosts, *_ in faults if kind == "group" for host in hosts}
        healthy += count - len(guilty)
        blamed += len({*found.bad_hosts, *(host for hosts in found.bad_groups for host in hosts)} - guilty)
    return named / injected, blamed / healthy
