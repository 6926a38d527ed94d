"""Show that long work is going on: what runs where, for how long, and the last thing that it printed."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from clusterkit import console
from clusterkit.secrets import mask

_FIRST_LINE_AFTER, _LONGEST_PAUSE = 10, 60  # seconds, where there is no terminal
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x1f\x7f]")


@dataclass(eq=False)
class Activity:
    what: str
    host: str
    started: float = field(default_factory=time.monotonic)
    lines: int = 0
    last_output: bytes = b""

    def hear(self, chunk: bytes) -> None:
        self.lines += chunk.count(b"\n")
        self.last_output = (self.last_output + chunk)[-4096:]

    def describe(self, others: int) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        hosts = f"{self.host} and {others} more" if others else self.host
        text = f"{self.what} on {hosts}, {minutes}:{seconds:02}"
        if lines := self.last_output.decode(errors="replace").strip().splitlines():
            text += f", line {self.lines}: {' '.join(_CONTROL.sub(' ', mask(lines[-1])).split())[:100]}"
        return text


class Activities:
    def __init__(self) -> None:
        self._running: list[Activity] = []

    @contextmanager
    def doing(self, what: str, host: str) -> Iterator[Callable[[bytes], None]]:
        """Count this as running, and give the function that takes its output."""
        activity = Activity(what, host)
        self._running.append(activity)
        try:
            yield activity.hear
        finally:
            self._running.remove(activity)

    def describe(self) -> list[str]:
        """Return a line for each kind of work, about the host that began it first."""
        kinds: dict[str, list[Activity]] = {}
        for activity in list(self._running):
            kinds.setdefault(activity.what, []).append(activity)
        return [first.describe(len(others)) for first, *others in kinds.values()]


@contextmanager
def shown(title: str, activities: Activities) -> Iterator[None]:
    """Show activities on a live line, or where there is no terminal in lines that come ever more seldom."""
    done, started = threading.Event(), time.monotonic()

    def keep_showing(rewrite: Callable[[str], None]) -> None:
        if sys.stderr.isatty():
            while not done.wait(0.5):
                rewrite("\n".join(activities.describe()) or title)
        else:
            while not done.wait(min(max((time.monotonic() - started) / 2, _FIRST_LINE_AFTER), _LONGEST_PAUSE)):
                for line in activities.describe():
                    console.say(line)

    with console.progress(title) as rewrite:
        threading.Thread(target=keep_showing, args=[rewrite], daemon=True).start()
        try:
            yield
        finally:
            done.set()
