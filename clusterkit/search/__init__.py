"""Find the smallest explanation of a fleet's measurements. Pure: the trials come through `measure`."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from clusterkit.hosts.names import by_value, fold
from clusterkit.results.triage import GroupResult, TriageRecord
from clusterkit.search.hosts import HostSearch
from clusterkit.search.intermittent import bad_now_and_then
from clusterkit.search.ledger import Group, Ledger, Measure, Outcome, Trial, hops, in_pairs
from clusterkit.search.rails import RailSearch
from clusterkit.search.uplinks import UplinkSearch

__all__ = ["Group", "Outcome", "Trial"]

_NOISY_SHARE = 0.01  # of a long watch's trials may be slow for no reason


@dataclass(frozen=True)
class Fabric:
    """What is known before the search."""

    racks: Mapping[str, str] = field(default_factory=dict)  # each host's, if all have one
    rails: Sequence[str] = ()
    line_busbw: float | None = None  # that a pair should reach
    uplink_busbw: float | None = None  # that all of a rack's pairs with another should reach together


class Search:
    def __init__(self, hosts: Sequence[str], measure: Measure, fabric: Fabric | None = None) -> None:
        self._hosts, self._fabric = list(hosts), fabric or Fabric()
        self._rack_of = {host: self._fabric.racks.get(host, "") for host in hosts}
        self._ledger = Ledger(measure, len(hosts), self._fabric.line_busbw)
        self._inside_racks = HostSearch(self._ledger, self._rack_of)
        self.record = self._ledger.record

    def run(
        self,
        *,
        all_pairs: bool = False,
        goes_on: Callable[[], bool] = lambda: False,
        earlier: Callable[[], Iterable[GroupResult]] = list,
    ) -> TriageRecord:
        """Search, and then keep testing while `goes_on`. `earlier` gives the pairs of past runs."""
        self._inside_racks.run(all_pairs=all_pairs)
        stages = list(self._further_stages())
        while stages:
            self._ledger.begin_round()
            stages = [stage for stage in stages if next(stage, "ended") is None]
        watched = self._watch(goes_on)
        self._weigh(earlier, watched)
        self._conclude()
        return self.record

    def timed_links(self) -> set[frozenset[str]]:
        timed = (result for result in self.record.groups if result.good or len(result.hosts) == 2)
        return {frozenset(hop) for result in timed for hop in hops(result.hosts)}

    def _further_stages(self) -> Iterator[Iterator[None]]:
        seen = self._inside_racks.seen
        racks = by_value({h: rack for h, rack in self._rack_of.items() if seen.part_of[h] is seen.main_of.get(rack)})
        if len(racks) > 1:
            yield UplinkSearch(self._ledger, racks, self._fabric.uplink_busbw).rounds()
        if len(self._fabric.rails) > 1:
            yield RailSearch(self._ledger, self._fabric.rails, self._circles(), set(seen.loners)).rounds()

    def _circles(self) -> list[list[str]]:
        """Split the hosts by rack and part, so that pairs cross no uplink. A lone host goes with the main part."""
        seen = self._inside_racks.seen
        parts = {
            h: seen.part_of[h] if seen.is_sound(h) else seen.main_of.get(rack) for h, rack in self._rack_of.items()
        }
        return list(by_value({host: (rack, parts[host]) for host, rack in self._rack_of.items()}).values())

    def _watch(self, goes_on: Callable[[], bool]) -> list[GroupResult]:
        """Pair each host with its two neighbours by turns, unless it has only failed: that costs time limits."""
        answering = {host for result in self.record.groups if result.busbw for host in result.hosts}
        circles = [kept for hosts in self._circles() if (kept := [host for host in hosts if host in answering])]
        watched: list[GroupResult] = []
        bad_links = set(map(frozenset, self.record.bad_links))
        cut_links = bad_links - {frozenset(result.hosts) for result in self.record.groups if result.busbw}
        bad_rounds = 0
        for number in itertools.count():
            # A fault with a steady beat could meet the same neighbour each time, and pass for a bad link.
            turn = number + bad_rounds // 2
            pairs = [
                pair for hosts in circles for pair in in_pairs(hosts[turn % len(hosts) :] + hosts[: turn % len(hosts)])
            ]
            pairs = [pair for pair in pairs if frozenset(pair) not in cut_links]
            if not (pairs and goes_on()):
                break
            results = self._ledger.run_round(pairs)
            bad_rounds += not all(result.good for result in results)
            watched += results
        return [result for result in watched if frozenset(result.hosts) not in bad_links]

    def _weigh(self, earlier: Callable[[], Iterable[GroupResult]], watched: Sequence[GroupResult]) -> None:
        """Name the hosts that are bad now and then, and note what is left of the watch's failures."""
        record, ledger = self.record, self._ledger
        if not (watched or ledger.unexplained):
            return
        grouped = {host for hosts in record.bad_groups for host in hosts}
        pairs = [each for each in record.plain_pairs if len(grouped.intersection(each.hosts)) != 1]
        for host, spells in bad_now_and_then(pairs, list(earlier()), self._hosts):
            record.spells[host] = spells
            ledger.blame(host, record.reasons[host] if host in record.bad_rails else str(spells))
        left = [each for each in watched if not each.good and set(each.hosts).isdisjoint(record.bad_hosts)]
        if len(left) > _NOISY_SHARE * len(watched) or not all(result.busbw for result in left):
            ledger.leave_unexplained(left, record.reference_busbw)

    def _conclude(self) -> None:
        record, bad = self.record, set(self.record.bad_hosts)
        record.bad_hosts = [host for host in self._hosts if host in bad]
        record.bad_links = [link for link in record.bad_links if bad.isdisjoint(link)]
        links = set(map(frozenset, record.bad_links))
        left = [
            each
            for each in self._ledger.unexplained
            if bad.isdisjoint(each.hosts) and frozenset(each.hosts) not in links
        ]
        if left and not self._inside_racks.seen.main_of:
            self._give_up(left)
        elif left:
            self._doubt(left)
        healthy = set(self._hosts) - bad
        record.untested_links = len(healthy) * (len(healthy) - 1) // 2 - sum(
            map(healthy.issuperset, self.timed_links())
        )
        record.decide()

    def _give_up(self, left: Sequence[GroupResult]) -> None:
        """Say what there is to say when no pair was good."""
        record, best = self.record, max(result.busbw or 0 for result in left)
        if record.slow_rails:
            return
        record.suspects = [host for host in self._hosts if host not in record.bad_hosts]
        if not best:
            record.doubts.append("no group passed, so no host stands out")
            record.next_step = "read a group's log, which `ckit explain latest` sums up, and run `ckit doctor`"
        elif all(result.lossy for result in left):
            record.fleet_problem = "packets are lost between every two hosts"
        else:
            line = self._fabric.line_busbw or record.reference_busbw or 0
            record.fleet_problem = (
                f"slow everywhere: the best pair reached {best:.4g} GB/s of the {line:.4g} that the links allow"
            )

    def _doubt(self, left: Sequence[GroupResult]) -> None:
        record = self.record
        in_pairs_left = {host for result in left if len(result.hosts) == 2 for host in result.hosts}
        record.suspects = [host for host in self._hosts if host in in_pairs_left]
        hosts = record.suspects or [host for result in left for host in result.hosts]
        record.doubts.append(f"a fault among {fold(hosts)} did not repeat")
        record.next_step = (
            record.next_step or "run `ckit triage --duration 120`, or longer, to catch what comes and goes"
        )
