"""A keeper holds the connections to its share of the hosts, and their idle shells, for a minute after their last use.

It only passes bytes on. A command renews its own leases, so its jobs end when it is killed or stopped.
"""

import gc
import json
import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from clusterkit.errors import HostLost
from clusterkit.hosts.hostfile import HostSpec
from clusterkit.remote.link import CHUNK
from clusterkit.remote.shell import BEAT
from clusterkit.remote.ssh.frames import FrameReader, Kind, frame
from clusterkit.remote.ssh.keepers import WIDTHS
from clusterkit.remote.ssh.kept_link import ERRORS
from clusterkit.remote.ssh.kept_login import KeptLogin, RelayedPipe
from clusterkit.remote.ssh.known_hosts import KnownHosts
from clusterkit.remote.ssh.link import NeedsOpenSsh, SshLink, SshRoutes

IDLE_LIMIT = 60


class Keeper:
    def __init__(self, listener: socket.socket, config: Path | None, width: int) -> None:
        self._listener, self._config, self._width = listener, config, width
        self._path = Path(listener.getsockname())
        self._inode = self._path.stat().st_ino
        self._lock = threading.Condition()
        self._commands: dict[str, SshRoutes] = {}  # each reads the ssh config and known hosts afresh
        self._all_routes: set[SshRoutes] = set()
        self._logins: dict[HostSpec, KeptLogin] = {}
        self._retired: list[KeptLogin] = []  # closed when their last pipe is
        self._last_used, self._is_quitting = time.time(), False

    def serve(self) -> None:
        threading.Thread(target=self._tend, daemon=True).start()
        while True:
            threading.Thread(target=self._answer, args=[self._listener.accept()[0]], daemon=True).start()

    def _answer(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            frames = FrameReader(client)
            kind, data = frames.next() or (None, b"")
            if kind == Kind.HELLO:
                self._stay_with(data.decode(), client, frames)
            elif kind == Kind.OPEN and (opened := self._open(data, client)):
                login, pipe = opened
                login.relay(pipe, frames)
            elif kind == Kind.QUIT:
                self._is_quitting = True
                self._exit_if_unused()
                client.sendall(frame(Kind.READY))

    def _stay_with(self, token: str, client: socket.socket, frames: FrameReader) -> None:
        try:
            client.sendall(frame(Kind.READY))
            routes = SshRoutes(self._config, KnownHosts(), accept_new=False, processes=self._width)
            with self._lock:
                self._commands[token] = routes
                self._all_routes.add(routes)
                self._lock.notify_all()
            frames.next()
        finally:
            self._last_used = time.time()
            self._commands.pop(token, None)

    def _open(self, request: bytes, client: socket.socket) -> tuple[KeptLogin, RelayedPipe] | None:
        token, spec, behind, wants_new_login = json.loads(request)
        try:
            with self._lock:
                self._lock.wait_for(lambda: token in self._commands, 5)  # its greeting is in another thread
            login = self._login(HostSpec(*spec), self._commands[token], wants_new=wants_new_login)
            return login, login.open(None if behind is None else tuple(behind), client)
        except NeedsOpenSsh:
            client.sendall(frame(Kind.USE_SSH_BINARY))
        except Exception as error:
            # Of any other, the command can say more: it has a terminal, and sees what a ProxyCommand prints.
            if isinstance(error, HostLost) and type(error).__name__ in ERRORS:
                client.sendall(frame(Kind.FAILED, json.dumps([type(error).__name__, str(error)]).encode()))
            else:
                client.sendall(frame(Kind.DO_IT_YOURSELF))
        return None

    def _login(self, spec: HostSpec, routes: SshRoutes, *, wants_new: bool) -> KeptLogin:
        link, found = SshLink(spec, routes), self._logins.get(spec)
        if found and not wants_new and found.can_serve(link):
            return found
        with self._lock:
            if self._logins.get(spec) is found:  # or another pipe of the same command has just renewed it
                self._retired += [found] if found else []
                self._logins[spec] = KeptLogin(link)
            return self._logins.setdefault(spec, KeptLogin(link))

    def _tend(self) -> None:
        while True:
            time.sleep(BEAT / 2)
            with self._lock:
                for spec, login in list(self._logins.items()):
                    if self._is_quitting or login.idle_seconds() > IDLE_LIMIT:
                        self._retired.append(self._logins.pop(spec))
                retired = [login for login in self._retired if login.idle_seconds() > 1]
                self._retired = [login for login in self._retired if login not in retired]
                logins = [*self._logins.values(), *self._retired]
                unused = self._all_routes - {*self._commands.values(), *(login.link.routes for login in logins)}
                self._all_routes -= unused
            _close(retired, unused)
            for login in logins:
                login.renew_leases()
            self._is_quitting |= not self._has_its_socket()
            self._exit_if_unused()

    def _exit_if_unused(self) -> None:
        is_time = self._is_quitting or time.time() - self._last_used > IDLE_LIMIT
        logins = [*self._logins.values(), *self._retired]
        if is_time and not self._commands:
            if self._has_its_socket():
                self._path.unlink(missing_ok=True)
            _close(logins, self._all_routes)  # a ProxyCommand might outlive us
            os._exit(0)

    def _has_its_socket(self) -> bool:
        with suppress(OSError):
            return self._path.stat().st_ino == self._inode
        return False


def _close(logins: Iterable[KeptLogin], all_routes: Iterable[SshRoutes]) -> None:
    for login in logins:
        login.close()
    for routes in all_routes:
        routes.close()


def main() -> None:
    with socket.socket(fileno=int(sys.argv[2])) as command:
        settings, numbers, *_ = socket.recv_fds(command, CHUNK, max(WIDTHS))
    if not numbers:  # the command needed no keeper
        return
    config, width = json.loads(settings)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    listeners = [socket.socket(fileno=number) for number in numbers]
    gc.freeze()  # so that the forks go on sharing what has been imported
    own = next((listener for listener in listeners[1:] if os.fork() == 0), listeners[0])
    for listener in listeners:
        if listener is not own:
            listener.close()
    Keeper(own, Path(config) if config else None, width).serve()
