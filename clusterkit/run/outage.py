"""Tell a lost host from the controller's own loss of contact, and wait that out."""

import threading
from collections.abc import Collection
from dataclasses import dataclass

from clusterkit import console
from clusterkit.clock import clock
from clusterkit.deploy.hold import Busy, Hold
from clusterkit.errors import HostError
from clusterkit.hosts.names import fold
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.fanout import fan_out
from clusterkit.remote.host import Host
from clusterkit.remote.link import SILENCE_LIMIT
from clusterkit.remote.shell import BEAT

RECONNECT_WAIT = 120
_WAIT_FOR_THE_REST = 20  # once most hosts are back


@dataclass(frozen=True)
class Moment:
    outages: int
    asleep: float
    keeper_deaths: int


class Outages:
    def __init__(self, cluster: Cluster, hold: Hold, interrupt: threading.Event) -> None:
        self._cluster, self._hold, self._interrupt = cluster, hold, interrupt
        self._lock = threading.Lock()  # cases that run side by side meet the same outage
        self._reasons: list[str] = []
        self.gave_up = False

    def now(self) -> Moment:
        return Moment(len(self._reasons), clock.asleep(), self._cluster.keeper_deaths)

    def since(self, start: Moment, lost: Collection[str]) -> str | None:
        """Say what cut the controller off after `start`, if anything did, once it is over or has been given up on."""
        asleep = clock.asleep() - start.asleep
        leases_ended = asleep > SILENCE_LIMIT - 3 * BEAT
        if not (lost or leases_ended):
            return None
        with self._lock:
            if len(self._reasons) > start.outages:
                return self._reasons[-1]
            hosts = self._cluster.live
            silent = set(fan_out(hosts, self._hold.ping).errors)
            away = silent.union(lost)
            if leases_ended:
                reason = f"this machine was asleep or stopped for {asleep:.0f} s"
            elif self._cluster.keeper_deaths > start.keeper_deaths:
                reason = "a process that kept our connections has died"
            elif silent and len(away) > len(hosts) / 2:
                reason = f"this machine lost contact with {fold(away)} at once, so no host is to blame"
            else:
                return None
            console.say(f"{reason}; reconnecting, for up to {RECONNECT_WAIT} s")
            self.gave_up = not self._reconnect([host for host in hosts if host.name in away], len(hosts))
            self._reasons.append(reason)
            return reason

    def _reconnect(self, away: list[Host], total: int) -> bool:
        """Return whether most hosts are back. Then those that are not are dropped."""
        fan_out(away, Host.disconnect)
        deadline = clock.awake() + RECONNECT_WAIT
        errors: dict[str, HostError] = {}
        while away and clock.awake() < deadline and not self._interrupt.wait(1):
            errors = fan_out(away, self._hold.take).errors
            self._cluster.drop({name: error for name, error in errors.items() if isinstance(error, Busy)})
            away = [host for host in away if host.name in errors and host.name not in self._cluster.dropped]
            if len(away) <= total / 2:
                deadline = min(deadline, clock.awake() + _WAIT_FOR_THE_REST)
        if len(away) > total / 2 or self._interrupt.is_set():
            return False
        self._cluster.drop({host.name: errors[host.name] for host in away})
        return True
