"""Which of this machine's cores a thread runs on. The threads and processes that it starts inherit that."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PROCESSOR = 36  # in /proc's stat, counted from the field after the program's name


class Cores:
    def __init__(self) -> None:
        self._all = os.sched_getaffinity(0)

    @contextmanager
    def only_one(self) -> Iterator[None]:
        """For hundreds of threads that do little: passing Python's lock between cores costs more than their work."""
        with suppress(OSError):  # a sandbox may refuse
            current = Path("/proc/thread-self/stat").read_text().rpartition(")")[2].split()[_PROCESSOR]
            os.sched_setaffinity(0, {int(current)})
        try:
            yield
        finally:
            self.use_all()

    def use_all(self) -> None:
        with suppress(OSError):
            os.sched_setaffinity(0, self._all)
