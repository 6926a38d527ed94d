"""A pipe over an SSH channel. Fabric's `run` is quadratic in its output and damages UTF-8, so we read it ourselves."""

import select
import time
from contextlib import suppress
from functools import partial

import paramiko

from clusterkit.errors import HostLost
from clusterkit.remote.fanout import Background
from clusterkit.remote.link import CHUNK, SILENCE_LIMIT, Pipe
from clusterkit.remote.quoting import BOOTSTRAP, join

SSH_ERRORS = (paramiko.SSHException, OSError, EOFError)
_WINDOW = 1 << 20  # the most that one host can have waiting in our memory


class SessionRefused(HostLost):
    """The connection is sound, but has as many sessions as its sshd allows."""


class ChannelPipe(Pipe):
    def __init__(self, transport: paramiko.Transport, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        try:
            self._channel = transport.open_session(window_size=_WINDOW, timeout=timeout)
            # exec_command waits for its reply with no limit.
            request = Background(partial(self._channel.exec_command, join(BOOTSTRAP)))
            if request.done.wait(timeout):
                request.result()
            else:
                raise TimeoutError
        except SSH_ERRORS as error:
            if time.monotonic() >= deadline:
                transport.close()
            if transport.is_active():
                raise SessionRefused(f"could not open a shell: {error}") from None
            raise HostLost("could not open a shell: the connection was lost") from None
        self._channel.settimeout(SILENCE_LIMIT)
        self._arrival = select.poll()
        self._arrival.register(self._channel.fileno(), select.POLLIN)

    def write(self, data: bytes) -> None:
        try:
            self._channel.sendall(data)
        except SSH_ERRORS:
            raise HostLost("the connection was lost") from None

    def end_input(self) -> None:
        with suppress(*SSH_ERRORS):
            self._channel.shutdown_write()

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        channel = self._channel
        ended = channel.eof_received or channel.closed
        if not (channel.recv_ready() or channel.recv_stderr_ready()):
            if ended:
                return None
            self._arrival.poll(max(timeout, 0) * 1000)
        try:
            return (
                channel.recv(CHUNK) if channel.recv_ready() else b"",
                channel.recv_stderr(CHUNK) if channel.recv_stderr_ready() else b"",
            )
        except SSH_ERRORS:
            return None

    def status(self) -> int | None:
        self._channel.status_event.wait(SILENCE_LIMIT)
        return None if self._channel.exit_status == -1 else self._channel.exit_status

    def close(self) -> None:
        with suppress(*SSH_ERRORS):
            self._channel.close()
