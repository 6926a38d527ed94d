"""In a keeper: one host's connection, and the pipes on it."""

import socket
import threading
import time
from contextlib import suppress

from clusterkit.errors import HostLost
from clusterkit.remote.link import SILENCE_LIMIT, Pipe
from clusterkit.remote.shell import BEAT, BEAT_LINE, IDLE_LINE, PUT_AWAY_LINE
from clusterkit.remote.ssh.frames import FrameReader, Kind, frame
from clusterkit.remote.ssh.link import SshLink

_LONGEST_LIFE = 900  # for a new command, so that a login's groups and limits are never very old
_MOST_IDLE_SHELLS = 4
_SLOWEST_ANSWER = 2.0


class RelayedPipe:
    """Its output goes to the command that has it. While it is idle, only heartbeats come."""

    def __init__(self, pipe: Pipe, behind: tuple[str, ...] | None) -> None:
        self.pipe, self.behind, self.mark = pipe, behind, ""
        self.has_ended = False
        self.asked = self.heard = time.time()
        self._client: socket.socket | None = None
        self._sending = threading.Lock()

    @property
    def is_silent(self) -> bool:
        """Whether a heartbeat has gone unanswered, as after a change of network, or none was sent, as in sleep."""
        waited = time.time() - self.asked
        return waited > (_SLOWEST_ANSWER if self.heard < self.asked else SILENCE_LIMIT / 2)

    def give_to(self, client: socket.socket | None) -> None:
        with self._sending:
            self._client = client
            if client:
                client.sendall(frame(Kind.READY, self.mark.encode()))

    def pass_output_on(self) -> None:
        while (chunks := self.pipe.read(SILENCE_LIMIT)) is not None:
            if any(chunks):
                self.heard = time.time()
                kinds = (Kind.STDOUT, Kind.STDERR)
                self._send(b"".join(frame(kind, data) for kind, data in zip(kinds, chunks, strict=True) if data))
        self.has_ended = True
        self._send(frame(Kind.END_OF_OUTPUT))
        status = self.pipe.status()
        self._send(frame(Kind.STATUS, b"" if status is None else b"%d" % status))

    def _send(self, frames: bytes) -> None:
        with self._sending, suppress(OSError):
            if self._client:
                self._client.sendall(frames)


class KeptLogin:
    def __init__(self, link: SshLink) -> None:
        self.link = link
        self._lock = threading.Lock()
        self._idle: list[RelayedPipe] = []
        self._in_use = 0
        self._made = self._last_used = time.time()
        self._approved_for = link.routes

    def can_serve(self, wanted: SshLink) -> bool:
        """Tell whether a new command may use this login in the place of the one that it would make."""
        if wanted.routes is self._approved_for:
            return True
        is_sound = time.time() - self._made < _LONGEST_LIFE and not any(pipe.is_silent for pipe in self._idle)
        if is_sound and self.link.stands_for(wanted):
            self._approved_for = wanted.routes
        return self._approved_for is wanted.routes

    def open(self, behind: tuple[str, ...] | None, client: socket.socket) -> RelayedPipe:
        """Give the client the idle shell that is behind this wrapper, or else a new pipe."""
        with self._lock:
            self._in_use += 1
            found = next((pipe for pipe in self._idle if pipe.behind == behind and not pipe.has_ended), None)
            self._idle = [pipe for pipe in self._idle if pipe is not found]
        pipe = found
        try:
            pipe = found or RelayedPipe(self.link.open_channel(), behind)
            pipe.give_to(client)
        except BaseException:
            self._finish(pipe, is_kept=False)
            raise
        if not found:
            threading.Thread(target=pipe.pass_output_on, daemon=True).start()
        return pipe

    def relay(self, pipe: RelayedPipe, frames: FrameReader) -> None:
        """Pass the client's input on, until it gives the pipe back or goes."""
        is_kept = False
        try:
            while not is_kept and (found := frames.next()):
                kind, data = found
                with suppress(HostLost):  # the client learns of it from the output's end
                    if kind == Kind.INPUT:
                        pipe.pipe.write(data)
                    elif kind == Kind.END_OF_INPUT:
                        pipe.pipe.end_input()
                    elif kind == Kind.KEEP and len(self._idle) < _MOST_IDLE_SHELLS:
                        pipe.mark, pipe.asked, pipe.heard = data.decode(), time.time(), time.time()
                        pipe.pipe.write(IDLE_LINE + PUT_AWAY_LINE)
                        is_kept = True
        finally:
            self._finish(pipe, is_kept=is_kept)

    def idle_seconds(self) -> float:
        return 0 if self._in_use else time.time() - self._last_used

    def renew_leases(self) -> None:
        with self._lock:
            for pipe in list(self._idle):
                if pipe.has_ended:
                    self._idle.remove(pipe)
                    pipe.pipe.close()
                elif pipe.heard >= pipe.asked and time.time() - pipe.asked >= BEAT and not pipe.is_silent:
                    pipe.asked = time.time()
                    with suppress(HostLost):
                        pipe.pipe.write(BEAT_LINE)

    def close(self) -> None:
        self.link.close()

    def _finish(self, pipe: RelayedPipe | None, *, is_kept: bool) -> None:
        if pipe:
            pipe.give_to(None)
        if pipe and not is_kept:
            pipe.pipe.close()
        with self._lock:
            self._idle += [pipe] if pipe and is_kept else []
            self._in_use -= 1
            self._last_used = time.time()
