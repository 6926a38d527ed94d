"""Our own piped input, given to a command on every host."""

import os
import secrets
import select
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clusterkit.errors import InputError
from clusterkit.remote.fanout import Background
from clusterkit.remote.files import Archive
from clusterkit.remote.host import Host
from clusterkit.remote.link import CHUNK
from clusterkit.scripts import script

MAX_BYTES = 1 << 30


class PipedInput:
    """Reads stdin to its end in the background. A command that does not read it need not wait for that."""

    def __init__(self, first: bytes) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  # the reader may outlive every command
        self._reader = Background(lambda: self._read(first))

    @classmethod
    def if_any(cls) -> PipedInput | None:
        if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode):  # a terminal, or /dev/null
            return None
        if not select.select([0], [], [], 0)[0]:
            return cls(b"")
        first = os.read(0, CHUNK)
        return cls(first) if first else None

    def check(self) -> None:
        if self._reader.error:
            raise self._reader.error

    @contextmanager
    def given_to(self, command: str, host: Host, stop: threading.Event) -> Iterator[str]:
        """Give the script that runs the command with this input. `stop` is set if the input cannot be sent."""
        folder, ended = f"/tmp/clusterkit-input.{secrets.token_hex(8)}", threading.Event()
        host.run(f"mkdir -m 700 {folder} && mkfifo {folder}/pipe").checked("make room for the input")

        def send() -> None:
            while not self._reader.done.wait(0.05):
                if ended.is_set():
                    return
            try:
                self.check()
                receive = f"cd {folder} 2>/dev/null || exit 0; cat >part && {{ mv part whole || [ ! -e pipe ]; }}"
                host.feed(receive, Archive(self._file).chunks()).checked("send the input")
            except BaseException:
                stop.set()
                raise

        sender = Background(send)
        try:
            yield script(Path(__file__).with_name("with_input.sh"), folder=folder, command=command)
        finally:
            ended.set()
            if stop.is_set():
                sender.result()

    def _read(self, first: bytes) -> None:
        self._file.write(first)
        while chunk := os.read(0, CHUNK):
            self._file.write(chunk)
            if self._file.tell() > MAX_BYTES:
                raise InputError(f"stdin holds more than the limit of {MAX_BYTES >> 30} GB; use put")
        self._file.flush()
