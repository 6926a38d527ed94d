"""What a case prints: kept in its log, read as it comes, and timed."""

import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import filterfalse
from typing import BinaryIO

from clusterkit.clock import clock
from clusterkit.launchers import Launcher
from clusterkit.results.log import LogReader
from clusterkit.run.scratch import KEPT_LINES
from clusterkit.secrets import mask_bytes

_LONGEST_LINE = 1 << 16


class Transcript:
    def __init__(
        self,
        log: BinaryIO,
        reader: LogReader,
        launcher: Launcher,
        serve: Callable[[str], None],
        search: Callable[[bytes], None],
    ) -> None:
        """Pass the launcher's requests for daemons to `serve`, and the rest, with no secret masked yet, to `search`."""
        self._log, self._reader, self._serve, self._search = log, reader, serve, search
        self._label = (label := launcher.rank_label()) and re.compile(label + rb"([^\n\x1d]*\n?)")
        self.last_lines: defaultdict[int, deque[bytes]] = defaultdict(lambda: deque(maxlen=KEPT_LINES))  # by rank
        self._request, self._chatter = launcher.daemon_marker(), launcher.chatter and re.compile(launcher.chatter)
        self._writing = threading.Lock()
        self.unfinished_line = b""
        self.heard = self._last_row = clock.awake()
        self.longest_gap: float | None = None  # between two rows

    def hear(self, chunk: bytes) -> None:
        """Take a piece of the launcher's output."""
        self.heard = clock.awake()
        data = self.unfinished_line + chunk
        end = data.rfind(b"\n") + 1 if len(data) < _LONGEST_LINE or b"\n" in data else len(data)
        lines, self.unfinished_line = data[:end], data[end:]
        while self._request and self._request in lines:
            before, _, rest = lines.partition(self._request)
            line, _, after = rest.partition(b"\n")
            lines = before + after
            self._serve(line.decode())
        rows = len(self._reader.output.rows)
        if self._chatter and self._chatter.search(lines):
            lines = b"".join(filterfalse(self._chatter.search, lines.splitlines(keepends=True)))
        self._write(self._without_labels(lines))
        if len(self._reader.output.rows) != rows:
            self.longest_gap = max(self.longest_gap or 0, self.heard - self._last_row if rows else 0)
            self._last_row = self.heard

    def add(self, hostname: str, said: bytes) -> None:
        """Take a daemon's output."""
        self.heard = clock.awake() if said else self.heard
        self._write(b"".join(b"[%b:0] %b\n" % (hostname.encode(), line) for line in said.splitlines()))

    def finish(self) -> None:
        self._write(self._without_labels(self.unfinished_line))

    @property
    def unfinished_text(self) -> bytes:
        return self._label.sub(rb"\2", self.unfinished_line) if self._label else self.unfinished_line

    def _without_labels(self, lines: bytes) -> bytes:
        def keep(labelled: re.Match[bytes]) -> bytes:
            self.last_lines[int(labelled[1])].append(labelled[2])
            return labelled[2]

        return self._label.sub(keep, lines) if self._label else lines

    def _write(self, lines: bytes) -> None:
        with self._writing:
            self._log.write(mask_bytes(lines))
            self._reader.feed(lines)
            self._search(lines)
