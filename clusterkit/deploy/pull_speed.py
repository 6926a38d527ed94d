"""Whether every host should pull an image, as the first moments of the pulls show."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from clusterkit.remote.fanout import Background, fan_out
from clusterkit.remote.host import Host

_FAST = 50e6  # bytes a second: about what a host can unpack
_FLOWING = 200e3  # more than a login to a registry makes
_INTERVAL, _SAMPLES = 0.15, 3


@dataclass(frozen=True)
class _Counters:
    at: float
    received: int
    idle: int
    ticks: int

    @classmethod
    def of(cls, host: Host) -> _Counters:
        uptime, cpu, _, _, *interfaces = host.run(
            "cat /proc/uptime; head -n 1 /proc/stat; cat /proc/net/dev"
        ).stdout.splitlines()
        ticks = list(map(int, cpu.split()[1:]))
        received = sum(int(line.partition(":")[2].split()[0]) for line in interfaces)
        return cls(float(uptime.split()[0]), received, ticks[3], sum(ticks))

    def rate_since(self, earlier: _Counters) -> float:
        return (self.received - earlier.received) / max(self.at - earlier.at, _INTERVAL)


def is_fast_alone(host: Host, pull: Background[None]) -> bool:
    """Watch one host's pull. One that ends before it can be timed is fast enough."""
    last, slow_samples = _Counters.of(host), 0
    while slow_samples < _SAMPLES:
        if pull.done.wait(_INTERVAL):
            return True
        now = _Counters.of(host)
        rate, last = now.rate_since(last), now
        if rate > _FAST:
            return True
        if slow_samples or rate > _FLOWING:
            slow_samples += 1
    return False


def starve_each_other(hosts: Sequence[Host], pull: Background[None]) -> bool:
    """Tell whether hosts that all pull get little, though their CPUs are idle. `pull` is one of theirs."""
    if pull.done.wait(2):
        return False
    before = fan_out(hosts[:3], _Counters.of).values
    time.sleep(1)
    after = fan_out(hosts[:3], _Counters.of).values
    pairs = [(before[name], after[name]) for name in before.keys() & after]
    return bool(pairs) and all(
        _FLOWING < late.rate_since(early) < _FAST / 2 and late.idle - early.idle > (late.ticks - early.ticks) / 3
        for early, late in pairs
    )
