"""What a case prints: kept in its log, read as it comes, and timed."""

import re
import threading
import time
from collections.abc import Callable
from typing import BinaryIO

from clusterkit.results.log import LogReader
from clusterkit.secrets import mask_bytes

# mpirun's harmless complaint that our agent was quicker than its fork.
_QUICK_AGENT = re.compile(rb"(?m)^.*plm:\w+: Warning: setpgid\(.*\n")
_LONGEST_LINE = 1 << 16


class Transcript:
    def __init__(self, log: BinaryIO, reader: LogReader, request: bytes, serve: Callable[[str], None]) -> None:
        """What follows `request` on a line is our agent's, and goes to `serve`."""
        self._log, self._reader, self._request, self._serve = log, reader, request, serve
        self._writing = threading.Lock()
        self.unfinished_line = b""
        self.heard = self._last_row = time.monotonic()
        self.longest_gap: float | None = None  # between two rows

    def hear(self, chunk: bytes) -> None:
        """The launcher's output."""
        self.heard = time.monotonic()
        data = self.unfinished_line + chunk
        end = data.rfind(b"\n") + 1 if len(data) < _LONGEST_LINE or b"\n" in data else len(data)
        lines, self.unfinished_line = data[:end], data[end:]
        while self._request in lines:
            before, _, rest = lines.partition(self._request)
            line, _, after = rest.partition(b"\n")
            lines = before + after
            self._serve(line.decode())
        rows = len(self._reader.output.rows)
        self._write(_QUICK_AGENT.sub(b"", lines) if b"setpgid" in lines else lines)
        if len(self._reader.output.rows) != rows:
            self.longest_gap = max(self.longest_gap or 0, self.heard - self._last_row if rows else 0)
            self._last_row = self.heard

    def add(self, hostname: str, said: bytes) -> None:
        """A daemon's output."""
        self._write(b"".join(b"[%b:0] %b\n" % (hostname.encode(), line) for line in said.splitlines()))

    def finish(self) -> None:
        self._write(self.unfinished_line)

    def _write(self, lines: bytes) -> None:
        with self._writing:
            self._log.write(mask_bytes(lines))
            self._reader.feed(lines)
