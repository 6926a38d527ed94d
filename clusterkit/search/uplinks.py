"""Find the racks whose uplink is bad. Each is loaded by all its hosts: one pair cannot show a half-dead trunk."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high

from clusterkit.results.triage import GroupResult
from clusterkit.search.ledger import NOISE_FLOOR, SLOW, Group, Ledger, Trial, hops, in_pairs, judge, usual_rate


@dataclass(eq=False)
class Load:
    """The pairs between two racks."""

    racks: Group
    results: list[GroupResult]
    total: float
    strays: list[GroupResult]  # the few that the uplinks cannot have slowed, since the others were not


class UplinkSearch:
    def __init__(self, ledger: Ledger, racks: Mapping[str, list[str]], capacity: float | None) -> None:
        """`racks` holds sound hosts. `capacity` is what an uplink should carry, if that is known."""
        self._ledger, self._racks, self._capacity = ledger, racks, capacity
        self._link = ledger.record.reference_busbw or 0
        self._usual = 0.0
        self._strays: list[GroupResult] = []

    def rounds(self) -> Iterator[None]:
        """Do a round's trials each time that it is resumed."""
        loads = self._screen()
        best = {rack: max(load.total for load in loads if rack in load.racks) for rack in self._racks}
        # No fabric is built to carry less between two racks than between two hosts.
        self._usual = self._capacity or max(usual_rate(best.values()) or 0, self._link)
        failed = self._judge(loads)
        good = [rack for load in loads if load not in failed for rack in load.racks]
        # Beside a small rack, a large one has not been loaded fully.
        proven = {rack for load in loads if load not in failed for rack in load.racks if self._fills(load, rack)}
        doubted = list(dict.fromkeys(rack for load in failed for rack in load.racks if rack not in proven))
        if not failed:
            self._note_blocking(loads)
        elif partners := [rack for rack in dict.fromkeys(good) if rack not in doubted]:
            yield from self._beside_good_racks(doubted, partners, failed)
        else:
            yield
            self._blame_without_partner(failed)
        yield from self._retest_strays()

    def _screen(self) -> list[Load]:
        """Pair racks of like size. Of an odd number, the last three pair up in every way, by turns."""
        names = sorted(self._racks, key=lambda rack: -len(self._racks[rack]))
        if len(names) % 2 == 0:
            return self._load(in_pairs(names))
        first, *others = hops(names[-3:])
        return [*self._load([*in_pairs(names[:-3]), first]), *(load for pair in others for load in self._load([pair]))]

    def _load(self, rack_pairs: Sequence[Group]) -> list[Load]:
        trials = [
            [Trial(pair, is_load=True) for pair in zip(self._racks[one], self._racks[other], strict=False)]
            for one, other in rack_pairs
        ]
        results = iter(self._ledger.run([trial for batch in trials for trial in batch]))
        loads = []
        for racks, batch in zip(rack_pairs, trials, strict=True):
            own = [next(results) for _ in batch]
            middle = median_high(result.busbw or 0 for result in own)
            line = SLOW * self._link if middle >= SLOW * self._link else 0
            strays = [result for result in own if middle and (result.busbw or 0) <= line]
            total = sum(middle if result in strays else result.busbw or 0 for result in own)
            loads.append(Load(racks, own, total, strays))
            self._strays += strays
        return loads

    def _judge(self, loads: Sequence[Load]) -> list[Load]:
        """Return those that carried too little."""
        failed = [load for load in loads if load.total < SLOW * self._expected(load)]
        for load in loads:
            for result in load.results:
                result.good = load not in failed and result not in load.strays
        return failed

    def _expected(self, load: Load) -> float:
        return min(len(load.results) * self._link, self._usual)

    def _fills(self, load: Load, rack: str) -> bool:
        return len(load.results) >= SLOW * len(self._racks[rack]) or load.total >= SLOW * self._usual

    def _beside_good_racks(self, doubted: list[str], partners: list[str], failed: Sequence[Load]) -> Iterator[None]:
        bad = set()
        while doubted:
            yield
            for load in self._judge(self._load(list(zip(doubted, partners, strict=False)))):
                bad.add(load.racks[0])
                self._blame(load.racks[0], load, f"to {load.racks[1]}, whose uplink is good")
            doubted = doubted[len(partners) :]
        self._leave_unexplained([load for load in failed if bad.isdisjoint(load.racks)])

    def _blame_without_partner(self, failed: Sequence[Load]) -> None:
        again = self._judge(self._screen())
        if len(again) < len(failed):
            self._leave_unexplained(failed)
        elif len(again) == 1:
            larger, smaller = again[0].racks
            self._blame(smaller, again[0], f"to {larger}; with no third rack, the uplink of either may be at fault")
        else:
            self._ledger.record.fleet_problem = "the racks are good inside, and slow or cut between each other"

    def _blame(self, rack: str, load: Load, where: str) -> None:
        carried = f"{len(load.results)} pairs at once carry {load.total / self._expected(load):.0%} of the usual"
        self._ledger.record.add_group(self._racks[rack], f"the uplink of {rack}: {carried} {where}")

    def _leave_unexplained(self, loads: Sequence[Load]) -> None:
        for load in loads:
            self._ledger.unexplained += load.results if load.total < NOISE_FLOOR * self._expected(load) else []

    def _note_blocking(self, loads: Sequence[Load]) -> None:
        """Uplinks that carry less than their hosts do are built so, if several agree."""
        record = self._ledger.record
        saturated = [load for load in loads if load.total < SLOW * len(load.results) * self._link]
        if self._capacity or not saturated:
            return
        share = sum(load.total for load in saturated) / sum(len(load.results) * self._link for load in saturated)
        if len(saturated) > 1:
            record.notes.append(f"the uplinks alike carry {share:.0%} of what their racks' hosts could")
        else:
            racks = " and ".join(saturated[0].racks)
            record.doubts.append(f"between {racks}, {share:.0%} of what the hosts could carry gets through")
            record.next_step = "if the fabric is built so, give an uplink's rate by --uplink-gbps; else check its ports"

    def _retest_strays(self) -> Iterator[None]:
        """Try each twice more, with no load."""
        failing = self._strays
        for _ in range(2):
            if failing:
                yield
                again = self._ledger.run([Trial(tuple(result.hosts)) for result in failing])
                judge(again, self._link)
                failing = [result for result in again if not result.good]
        links = [(result.hosts[0], result.hosts[1]) for result in failing]
        self._ledger.record.bad_links += dict.fromkeys(links)
        self._ledger.leave_unexplained((each for each in self._strays if tuple(each.hosts) not in links), self._link)
