"""Do one thing for many hosts at once. One host's failure never hides another's result."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from clusterkit.errors import ClusterError, HostError
from clusterkit.hosts.names import folded_lines

_LONGEST_WIND_DOWN = 8.0


class _Interrupt(threading.local):
    """Each thread shares one event with the calls that it starts. Ctrl-C sets it, and their jobs end."""

    def __init__(self) -> None:
        self.event = threading.Event()

    def is_set(self) -> bool:
        return self.event.is_set()

    def wait(self, seconds: float) -> None:
        self.event.wait(seconds)

    def stop_started_calls(self) -> None:
        """Stop the calls that this thread has started so far. What it starts from now on runs, as a teardown must."""
        self.event.set()
        self.event = threading.Event()


interrupted = _Interrupt()


class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass
class Outcomes[Value]:
    values: dict[str, Value] = field(default_factory=dict)
    errors: dict[str, HostError] = field(default_factory=dict)

    def all(self) -> dict[str, Value]:
        if self.errors:
            raise ClusterError(folded_lines(self.errors))
        return self.values


class Background[Value]:
    """A call in a thread that never delays the controller's exit."""

    def __init__(self, call: Callable[[], Value]) -> None:
        self.done = threading.Event()
        self.error: BaseException | None = None
        threading.Thread(target=self._run, args=(call, interrupted.event), daemon=True).start()

    def _run(self, call: Callable[[], Value], interrupt: threading.Event) -> None:
        interrupted.event = interrupt
        try:
            self._value = call()
        except BaseException as error:
            self.error = error
        finally:
            self.done.set()

    def result(self) -> Value:
        self.done.wait()
        if self.error:
            raise self.error
        return self._value


@contextmanager
def winding_down[Value](calls: Iterable[Background[Value]]) -> Iterator[None]:
    """On Ctrl-C, give these calls time to end their jobs."""
    try:
        yield
    except KeyboardInterrupt:
        interrupted.stop_started_calls()
        deadline = time.monotonic() + _LONGEST_WIND_DOWN
        for call in calls:
            call.done.wait(deadline - time.monotonic())
        raise


def together[Value](calls: Iterable[Callable[[], Value]]) -> list[Background[Value]]:
    """Run all at once, and wait for all."""
    started: list[Background[Value]] = []
    with winding_down(started):
        started.extend(Background(call) for call in calls)
        for call in started:
            call.done.wait()
    return started


def fan_out[Item: Named, Value](items: Iterable[Item], work: Callable[[Item], Value]) -> Outcomes[Value]:
    def bind(item: Item) -> Callable[[], Value]:
        return lambda: work(item)

    listed = list(items)
    outcomes: Outcomes[Value] = Outcomes()
    for item, call in zip(listed, together(map(bind, listed)), strict=True):
        if isinstance(call.error, HostError):
            outcomes.errors[item.name] = call.error
        else:
            outcomes.values[item.name] = call.result()
    return outcomes


class ConcurrencyLimit:
    """Admits `width` callers at a time. One that has been inside for `patience` seconds no longer counts,
    so frozen hosts cannot hold up the rest."""

    def __init__(self, width: int, patience: float) -> None:
        self._width, self._patience = width, patience
        self._queue = threading.Lock()
        self._room = threading.Condition()
        self._inside: dict[object, float] = {}

    @contextmanager
    def admit(self) -> Iterator[None]:
        ticket = object()
        with self._queue, self._room:
            while len(self._inside) >= self._width:
                oldest, entered = next(iter(self._inside.items()))
                if not self._room.wait(entered + self._patience - time.monotonic()):
                    self._inside.pop(oldest, None)
            self._inside[ticket] = time.monotonic()
        try:
            yield
        finally:
            with self._room:
                self._inside.pop(ticket, None)
                self._room.notify()
