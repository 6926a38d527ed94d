"""Time limits count only while we run: a controller that slept or was stopped has seen no host go silent."""

import threading
import time

_TICK, _LONGEST_TICK = 0.5, 2.0


class _Clock:
    def __init__(self) -> None:
        self._last = (_since_boot(), 0.0)  # the last tick, and the time asleep before it
        threading.Thread(target=self._tick, daemon=True).start()

    def awake(self) -> float:
        now, asleep = self._read()
        return now - asleep

    def asleep(self) -> float:
        return self._read()[1]

    def _read(self) -> tuple[float, float]:
        ticked, asleep = self._last
        now = _since_boot()
        return now, asleep + max(now - ticked - _LONGEST_TICK, 0)

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self._last = self._read()


def _since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # unlike the monotonic clock, it goes on while a laptop sleeps


clock = _Clock()
