"""One Fabric connection a host, opened as the user's ssh would open it."""

import logging
import os
import random
import re
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import paramiko

from clusterkit.errors import HostLost, Refused, Unresolved
from clusterkit.hosts.hostfile import HostSpec
from clusterkit.remote.fanout import ConcurrencyLimit, interrupted
from clusterkit.remote.link import CommandLink, Link, Pipe
from clusterkit.remote.password import Password
from clusterkit.remote.shell import Stopped
from clusterkit.remote.ssh.auth import Login, LoginRefused, forget_keys
from clusterkit.remote.ssh.binary import Dropped, log_in
from clusterkit.remote.ssh.config import SshConfig, SshSettings, ssh_words
from clusterkit.remote.ssh.known_hosts import Entry, KnownHosts, UnknownHostKey
from clusterkit.remote.ssh.pipe import SSH_ERRORS, ChannelPipe, SessionRefused
from clusterkit.remote.ssh.transport import Connection, Transport

logging.getLogger("paramiko").addHandler(logging.NullHandler())
_ONLY_OPENSSH_READS = ("knownhostscommand", "revokedhostkeys")
_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<ipv6>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d+))?")
# A host's shells share one login, which ends soon after the last of them, or when the host stops answering.
_SHARED_LOGIN = ("-oControlMaster=auto", "-oControlPersist=2", "-oServerAliveInterval=10", "-oServerAliveCountMax=4")
_ATTEMPTS = 4
_LOGINS_AT_ONE_SERVER = 8
_HANDSHAKES = 128  # a distant one is mostly waiting; with more, our cores and the hosts take turns at being idle
_MOST_CONNECTIONS = 16  # to one host, where its MaxSessions is low


class NeedsOpenSsh(Exception):
    """paramiko cannot serve this host, but the ssh binary may."""


class SshRoutes:
    """What all connections share: trust, bastions, and the limits on handshakes."""

    def __init__(self, config: Path | None, known_hosts: KnownHosts, *, accept_new: bool, processes: int = 1) -> None:
        """Share the limits among this many `processes`, which each have routes of their own."""
        self.config, self.known_hosts, self.accept_new = SshConfig(config), known_hosts, accept_new
        self.password: Password | None = None
        self.proxies = ConcurrencyLimit(max(_LOGINS_AT_ONE_SERVER // processes, 1), patience=2)
        forget_keys()
        self.handshakes = ConcurrencyLimit(_HANDSHAKES // processes, patience=1)
        self._lock = threading.Lock()
        self._servers: defaultdict[object, ConcurrencyLimit] = defaultdict(
            lambda: ConcurrencyLimit(_LOGINS_AT_ONE_SERVER, patience=2)
        )
        self._bastions: dict[tuple[str, ...], SshLink] = {}
        self._sockets: tempfile.TemporaryDirectory[str] | None = None

    def control_path(self) -> str:
        """Name a new socket for ssh's ControlMaster, in a private folder whose path is short enough for one."""
        with self._lock:
            self._sockets = self._sockets or tempfile.TemporaryDirectory(
                prefix="clusterkit-ssh.", dir="/tmp", ignore_cleanup_errors=True
            )
            return f"{self._sockets.name}/{secrets.token_hex(4)}"

    def server(self, identity: object) -> ConcurrencyLimit:
        """sshd's default MaxStartups drops logins beyond ten at once."""
        with self._lock:
            return self._servers[identity]

    def bastion(self, hops: tuple[str, ...]) -> SshLink:
        hop = _HOP.fullmatch(hops[-1])
        if not hop:
            raise NeedsOpenSsh
        host = hop["ipv6"] or hop["host"]
        spec = HostSpec(host, host, hop["user"], int(hop["port"]) if hop["port"] else None)
        with self._lock:
            if hops not in self._bastions:
                # Resolved for itself, since ssh then refuses a bastion that would jump through itself.
                self._bastions[hops] = SshLink(spec, self, hops[:-1], SshSettings.resolve(spec, self.config.path))
            return self._bastions[hops]

    def close(self) -> None:
        for link in reversed(self._bastions.values()):
            link.close()
        if self._sockets:
            self._sockets.cleanup()


class _Trust(paramiko.MissingHostKeyPolicy):
    """Fabric's default accepts any key. The client is told of none, so that every key comes here."""

    def __init__(self, routes: SshRoutes, settings: SshSettings, known: list[Entry]) -> None:
        self._routes, self._settings, self._known = routes, settings, known

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        hosts = self._routes.known_hosts
        try:
            hosts.verify(self._settings, self._known, key.get_name(), key.get_base64(), key.fingerprint)
        except UnknownHostKey as unknown:
            if not _accepts_new(self._routes, self._settings):
                raise
            hosts.accept(unknown)


def _accepts_new(routes: SshRoutes, settings: SshSettings) -> bool:
    return routes.accept_new or settings.get("stricthostkeychecking") in ("accept-new", "false")


class SshLink(Link):
    def __init__(
        self, spec: HostSpec, routes: SshRoutes, hops: tuple[str, ...] = (), settings: SshSettings | None = None
    ) -> None:
        self._spec, self.routes, self._hops = spec, routes, hops
        self._lock = threading.Lock()
        self._settings = settings
        self._connection: Connection | None = None
        self._proxy: subprocess.Popen[bytes] | None = None
        self._openssh: CommandLink | None = None
        self._next: SshLink | None = None  # for the sessions that this connection has no room for
        self._failure: tuple[float, Exception] | None = None

    def open(self, kept_behind: Sequence[str] | None = None) -> Pipe:
        if not self._openssh:
            with suppress(NeedsOpenSsh):
                return self.open_channel()
        return self._with_retries(partial(self._log_in_by_binary, self.use_binary()))

    def use_binary(self) -> CommandLink:
        self._openssh = self._openssh or self._command_link()
        return self._openssh

    def stands_for(self, other: SshLink) -> bool:
        """Tell whether this link is connected as the other would be: with the same settings and trust, at each hop."""
        if not (self._connection and self._connection.is_connected) or self.settings != other.settings:
            return False
        if not self.routes.known_hosts.trusts_alike(other.routes.known_hosts, self.settings):
            return False
        hops = self._hops_to_it()
        return not hops or self.routes.bastion(hops).stands_for(other.routes.bastion(hops))

    def _hops_to_it(self) -> tuple[str, ...]:
        return self._hops or tuple(filter(None, self.settings.get("proxyjump").split(",")))

    def another(self) -> SshLink:
        """Return a link to the same host that shares no connection with this one."""
        return SshLink(self._spec, self.routes, self._hops, self._settings)

    def client(self) -> paramiko.SSHClient:
        try:
            self._transport()
        except NeedsOpenSsh:
            raise Refused("paramiko cannot log in to it; session.execute also tries the ssh binary") from None
        assert self._connection
        client: paramiko.SSHClient = self._connection.client
        return client

    def open_channel(self) -> Pipe:
        """Open a session on the first connection that has room for one."""
        link = self
        for _ in range(_MOST_CONNECTIONS):
            try:
                return ChannelPipe(link._transport(), self.settings.timeout)
            except SessionRefused:
                with link._lock:
                    link._next = link._next or self.another()
                link = link._next
        raise Refused("its sshd opens no session; see its MaxSessions")

    def _log_in_by_binary(self, link: CommandLink) -> Pipe:
        settings = self.settings
        first_hop = settings.get("proxyjump").partition(",")[0] or settings.get("proxycommand")
        with self.routes.server(first_hop or (settings.get("hostname"), settings.port)).admit():
            return log_in(link)

    def terminal(self, command: Sequence[str]) -> list[str]:
        return self._command_link().terminal(command)

    def close(self) -> None:
        self._disconnect()
        if self._next:
            self._next.close()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection and (transport := connection.client.get_transport()):
            if isinstance(transport.sock, socket.socket):
                with suppress(OSError):
                    transport.sock.shutdown(socket.SHUT_RDWR)  # wakes the thread that reads it
            with suppress(*SSH_ERRORS):
                transport.close()
        if proxy := self._proxy:
            self._proxy = None
            proxy.kill()
            proxy.wait()

    @property
    def settings(self) -> SshSettings:
        if self._settings is None:
            self._settings = self.routes.config.settings(self._spec)
        return self._settings

    def _command_link(self) -> CommandLink:
        settings = self.settings
        options = {
            "StrictHostKeyChecking": "accept-new" if _accepts_new(self.routes, settings) else "yes",
            "ConnectTimeout": f"{settings.timeout:.0f}",
            "RemoteCommand": "none",
            "ClearAllForwardings": "yes",
        }
        ssh = ["ssh", *(f"-o{key}={value}" for key, value in options.items())]
        words = ssh_words(self._spec, self.routes.config.path)
        shared = [] if settings.get("controlpath") else [*_SHARED_LOGIN, f"-oControlPath={self.routes.control_path()}"]
        return CommandLink([*ssh, *shared, "-T", "-oBatchMode=yes", *words], [*ssh, "-t", *words], joins=True)

    def _transport(self) -> paramiko.Transport:
        asked = time.monotonic()
        with self._lock:
            if self._failure and self._failure[0] > asked:
                raise self._failure[1]  # all who waited for one attempt share its result
            if not (self._connection and self._connection.is_connected):
                try:
                    self._connect()
                except (HostLost, NeedsOpenSsh) as error:
                    self._failure = (time.monotonic(), error)
                    raise
            assert self._connection
            transport: paramiko.Transport = self._connection.transport
            return transport

    def _connect(self) -> None:
        try:
            self._with_retries(lambda: self._handshake(self.settings))
        except BaseException:
            self._disconnect()
            raise

    def _with_retries[Value](self, log_in_once: Callable[[], Value]) -> Value:
        def attempt() -> Value:
            with self.routes.handshakes.admit():
                if interrupted.is_set():
                    raise Stopped("stopped")
                return log_in_once()

        for number in range(_ATTEMPTS - 1):
            with suppress(Dropped):
                return attempt()
            time.sleep(random.uniform(0.1, 0.4) * 2**number)
        return attempt()

    def _handshake(self, settings: SshSettings) -> None:
        self._disconnect()
        known = self.routes.known_hosts.entries(settings)
        markers = {entry.marker for entry in known}
        if (
            os.environ.get("CLUSTERKIT_SSH") == "openssh"
            or "@cert-authority" in markers  # paramiko cannot check a host certificate
            or any(map(settings.get, _ONLY_OPENSSH_READS))
        ):
            raise NeedsOpenSsh

        host, timeout = settings.get("hostname"), settings.timeout
        # A ProxyCommand usually logs in to one bastion, whatever the target.
        limit = self.routes.proxies if settings.get("proxycommand") else self.routes.server((host, settings.port))
        with limit.admit():
            started = time.monotonic()
            try:
                self._connection = Connection(
                    settings,
                    sock=self._dial(settings),
                    transport_factory=partial(Transport, settings, known),
                    auth_strategy=Login(settings, self._spec.name, self.routes.password),
                )
                self._connection.client.set_missing_host_key_policy(_Trust(self.routes, settings, known))
                self._connection.open()
            except LoginRefused, paramiko.ssh_exception.IncompatiblePeer:
                raise NeedsOpenSsh from None
            except SSH_ERRORS as error:
                if time.monotonic() - started >= timeout * 0.9:
                    raise HostLost(f"sshd did not answer within {timeout:g} s") from None
                if isinstance(error, EOFError | ConnectionError) or isinstance(error.__context__, EOFError | OSError):
                    raise Dropped("the connection was closed during the SSH handshake") from None
                raise Dropped(f"the SSH handshake failed: {error}") from None

    def _dial(self, settings: SshSettings) -> socket.socket | paramiko.Channel:
        address = (settings.get("hostname"), settings.port)
        if hops := self._hops_to_it():
            try:
                bastion = self.routes.bastion(hops)._transport()
                return bastion.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=settings.timeout)
            except UnknownHostKey:
                raise
            except HostLost as error:
                raise type(error)(f"bastion {hops[-1]}: {error}") from None
            except SSH_ERRORS as error:
                raise HostLost(f"bastion {hops[-1]} cannot reach it: {error}") from None
        if command := settings.get("proxycommand"):
            ours, theirs = socket.socketpair()
            with theirs:
                argv = ["sh", "-c", settings.expand(command)]
                self._proxy = subprocess.Popen(
                    argv, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
                )
            return ours
        try:
            sock = socket.create_connection(address, settings.timeout)
        except socket.gaierror, UnicodeError:
            raise Unresolved("unknown host: its name does not resolve") from None
        except OSError as error:
            reason = error.strerror or f"no answer within {settings.timeout:g} s"
            raise HostLost(f"cannot connect to port {settings.port}: {reason}") from None
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock
