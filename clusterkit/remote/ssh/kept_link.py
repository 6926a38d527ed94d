"""A host's pipes by way of a keeper. Whatever a keeper cannot do, this process does by itself."""

import json
import select
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from clusterkit.clock import clock
from clusterkit.errors import HostLost, Refused, Unresolved
from clusterkit.hosts.hostfile import HostSpec
from clusterkit.remote.cores import Cores
from clusterkit.remote.fanout import interrupted
from clusterkit.remote.link import SILENCE_LIMIT, Link, Pipe
from clusterkit.remote.password import Password
from clusterkit.remote.shell import Stopped
from clusterkit.remote.ssh import keepers
from clusterkit.remote.ssh.frames import FrameReader, Kind, frame
from clusterkit.remote.ssh.known_hosts import KnownHosts
lazy from clusterkit.remote.ssh.link import SshLink, SshRoutes  # paramiko takes longer than a warm command

ERRORS = {error.__name__: error for error in (HostLost, Refused, Unresolved)}
_LONGEST_OPEN = 300  # thousands of hosts take turns


class Logins:
    """What the links of one command share."""

    def __init__(self, config: Path | None, hosts: int, *, accept_new: bool, password: Password | None = None) -> None:
        self.known_hosts, self.cores = KnownHosts(), Cores()
        self.keepers: keepers.Keepers | None = None
        self._config, self._accept_new, self._password = config, accept_new, password
        self._lock = threading.Lock()
        self._routes: SshRoutes | None = None
        if keepers.are_wanted() and not password:  # a keeper outlives the command, and a password must not
            with suppress(OSError):
                self.keepers = keepers.Keepers(config, hosts)

    def own_link(self, spec: HostSpec) -> SshLink:
        with self._lock:
            self._routes = self._routes or SshRoutes(self._config, self.known_hosts, accept_new=self._accept_new)
            self._routes.password = self._password
            return SshLink(spec, self._routes)

    def close(self) -> None:
        if self._routes:
            self._routes.close()
        if self.keepers:
            self.keepers.close()


class KeptLink(Link):
    def __init__(self, spec: HostSpec, logins: Logins) -> None:
        self._spec, self._logins = spec, logins
        self._lock = threading.Lock()
        self._own: SshLink | None = None
        self._keepers = logins.keepers
        self._wants_new_login = False

    @property
    def own(self) -> SshLink:
        with self._lock:
            self._own = self._own or self._logins.own_link(self._spec)
            return self._own

    def open(self, kept_behind: Sequence[str] | None = None) -> Pipe:
        if self._keepers:
            with suppress(OSError):
                if pipe := self._ask(self._keepers, kept_behind):
                    return pipe
            self._keepers = None
        self._logins.cores.use_all()
        return self.own.open()

    def terminal(self, command: Sequence[str]) -> list[str]:
        return self.own.terminal(command)

    def forget_kept(self) -> None:
        self._wants_new_login = True

    def close(self) -> None:
        self.forget_kept()
        if self._own:
            self._own.close()

    def _ask(self, through: keepers.Keepers, kept_behind: Sequence[str] | None) -> Pipe | None:
        spec, wants_new_login = self._spec, self._wants_new_login
        self._wants_new_login = False
        login = [spec.name, spec.address, spec.user, spec.port, spec.identity]
        request = [through.token, login, kept_behind, wants_new_login]
        pipe = _KeptPipe(through.connect(spec.name), through)
        try:
            kind, data = pipe.ask(json.dumps(request).encode())
        except BaseException:
            pipe.close()
            raise
        if kind == Kind.READY:
            pipe.kept_mark = data.decode()
            return pipe
        pipe.close()
        if kind == Kind.FAILED:
            name, text = json.loads(data)
            raise ERRORS[name](text)
        if kind == Kind.USE_SSH_BINARY:
            self.own.use_binary()
        return None


class _KeptPipe(Pipe):
    def __init__(self, sock: socket.socket, through: keepers.Keepers) -> None:
        self._socket, self._frames, self._keepers = sock, FrameReader(sock), through
        self._arrival = select.poll()
        self._arrival.register(sock, select.POLLIN)
        self._output_ended = self._is_gone = False
        self._status: int | None = None
        sock.settimeout(SILENCE_LIMIT)

    def ask(self, request: bytes) -> tuple[int, bytes]:
        self._socket.sendall(frame(Kind.OPEN, request))
        deadline = clock.awake() + _LONGEST_OPEN
        while not (answer := self._frames.take()):
            if interrupted.is_set():
                raise Stopped("stopped")
            if clock.awake() > deadline or (self._arrival.poll(500) and not self._frames.receive()):
                raise ConnectionError
        return answer

    def write(self, data: bytes) -> None:
        try:
            self._socket.sendall(frame(Kind.INPUT, data))
        except OSError:
            raise HostLost("the connection was lost") from None

    def end_input(self) -> None:
        with suppress(OSError):
            self._socket.sendall(frame(Kind.END_OF_INPUT))

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        if self._output_ended:
            return None
        return self._take_output() or self._receive(timeout) or (None if self._output_ended else (b"", b""))

    def status(self) -> int | None:
        deadline = clock.awake() + SILENCE_LIMIT
        while self._status is None and not self._is_gone and clock.awake() < deadline:
            self._receive(1)
        return self._status

    def keep(self, mark: str) -> None:
        with suppress(OSError):
            self._socket.sendall(frame(Kind.KEEP, mark.encode()))
        self.close()

    def close(self) -> None:
        self._output_ended = self._is_gone = True
        self._socket.close()

    def _receive(self, timeout: float) -> tuple[bytes, bytes] | None:
        if self._arrival.poll(max(timeout, 0) * 1000) and not self._is_gone and not self._frames.receive():
            self._keepers.deaths += not self._output_ended
            self._output_ended = self._is_gone = True
        return self._take_output()

    def _take_output(self) -> tuple[bytes, bytes] | None:
        stdout = stderr = b""
        while found := self._frames.take():
            kind, data = found
            if kind == Kind.STDOUT:
                stdout += data
            elif kind == Kind.STDERR:
                stderr += data
            elif kind == Kind.END_OF_OUTPUT:
                self._output_ended = True
            elif kind == Kind.STATUS:
                self._status, self._is_gone = int(data) if data else None, True
        return (stdout, stderr) if stdout or stderr else None
