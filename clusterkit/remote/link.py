"""The interface to a host, and its simplest form: a local command with pipes."""

import os
import select
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from clusterkit.errors import HostLost, InputError
from clusterkit.remote.quoting import BOOTSTRAP, join

CHUNK = 1 << 18
SILENCE_LIMIT = 40  # seconds that either end waits for the other


class Pipe(ABC):
    """The streams of a shell that runs BOOTSTRAP."""

    kept_mark = ""  # if it leads to an idle shell of an earlier command, that shell's mark

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def end_input(self) -> None: ...

    @abstractmethod
    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        """Read what has come on stdout and stderr, which may be nothing; None once both have ended."""

    @abstractmethod
    def status(self) -> int | None:
        """Return the exit status after the streams have ended, or None if there is none."""

    @abstractmethod
    def close(self) -> None: ...

    def keep(self, mark: str) -> None:
        """Leave the idle shell at its end for a later command, where that can be done."""
        self.close()


class Link(ABC):
    @abstractmethod
    def open(self, kept_behind: Sequence[str] | None = None) -> Pipe:
        """Open a pipe. With `kept_behind`, an idle shell behind that wrapper will do, and this one may be kept."""

    @abstractmethod
    def terminal(self, command: Sequence[str]) -> list[str]:
        """Return the local command that runs `command` on the host with a terminal."""

    @abstractmethod
    def close(self) -> None: ...

    def forget_kept(self) -> None:
        """Use no login or shell of an earlier command from now on."""
        return


class ProcessPipe(Pipe):
    def __init__(self, argv: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        try:
            # Its own session, so that Ctrl-C reaches the controller alone, which then ends jobs in order.
            self._process = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
            )
        except FileNotFoundError:
            raise InputError(f"{argv[0]} is not installed on this machine") from None
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input = self._process.stdin
        self._outputs = (self._process.stdout, self._process.stderr)
        self._open = {stream.fileno() for stream in self._outputs}
        os.set_blocking(self._input.fileno(), False)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                if not _poll([self._input.fileno()], select.POLLOUT, SILENCE_LIMIT):
                    raise HostLost(f"accepted no data for {SILENCE_LIMIT} s")
                rest = rest[self._input.write(rest) or 0 :]
        except OSError, ValueError:
            raise HostLost("the connection was lost") from None

    def end_input(self) -> None:
        self._input.close()

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        if not self._open:
            return None
        chunks = {number: os.read(number, CHUNK) for number in _poll(list(self._open), select.POLLIN, timeout)}
        self._open -= {number for number, chunk in chunks.items() if not chunk}
        out, err = (chunks.get(stream.fileno(), b"") for stream in self._outputs)
        return out, err

    def status(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(SILENCE_LIMIT)
        return None

    def close(self) -> None:
        self._open.clear()
        for stream in (self._input, *self._outputs):
            stream.close()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _poll(descriptors: list[int], event: int, timeout: float) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, event)
    return [descriptor for descriptor, _ in poller.poll(timeout * 1000)]


class CommandLink(Link):
    """This machine, or a host that a local command reaches: ssh, srun or kubectl."""

    def __init__(self, prefix: Sequence[str] = (), terminal_prefix: Sequence[str] = (), *, joins: bool = False) -> None:
        """Start shells by a local command.

        `joins` says that the command hands its words to a login shell, as ssh does.
        """
        self._prefix, self._terminal_prefix, self._joins = prefix, terminal_prefix, joins

    def open(self, kept_behind: Sequence[str] | None = None) -> Pipe:
        return ProcessPipe([*self._prefix, *self._words(BOOTSTRAP)])

    def terminal(self, command: Sequence[str]) -> list[str]:
        return [*self._terminal_prefix, *self._words(command)]

    def close(self) -> None:
        """Each pipe is its own connection."""

    def _words(self, command: Sequence[str]) -> Sequence[str]:
        return [join(command)] if self._joins else command
