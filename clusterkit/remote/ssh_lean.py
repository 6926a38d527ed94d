"""Fabric's connection and paramiko's transport, less what is too costly to do for a thousand hosts."""

from collections.abc import Iterable
from typing import Any

import fabric
import paramiko
from paramiko.packet import Packetizer

from clusterkit.remote.known_hosts import Entry
from clusterkit.remote.ssh_config import SshSettings

_CONFIG = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
_QUICK_EXCHANGE = "ecdh-sha2-nistp256"  # sshd has OpenSSL's code for it, and only portable C for curve25519


class Connection(fabric.Connection):  # type: ignore[misc]
    # Fabric would write some attributes into the Config, which could then not be shared between threads.
    __setattr__ = object.__setattr__

    def __init__(self, settings: SshSettings, **connect_kwargs: Any) -> None:
        deadlines = {"banner_timeout": settings.timeout, "auth_timeout": settings.timeout}
        super().__init__(
            settings.get("hostname"),
            user=settings.get("user"),
            port=settings.port,
            config=_CONFIG,
            connect_timeout=settings.timeout,
            connect_kwargs=connect_kwargs | deadlines,
        )


class _Packetizer(Packetizer):
    def start_handshake(self, timeout: float) -> None:
        """The connection has a deadline already, and this one would cost a thread."""


class Transport(paramiko.Transport):
    _active_check_timeout = 5.0  # paramiko's 0.1 s would keep a core busy

    def __init__(self, settings: SshSettings, known: Iterable[Entry], sock: Any, **options: Any) -> None:
        super().__init__(sock, packetizer_class=_Packetizer, **options)
        kinds = {entry.kind.replace("ssh-rsa", "rsa-sha2-512") for entry in known if not entry.marker}
        security = self.get_security_options()
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in kinds)
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "gcm" not in cipher)
        if _QUICK_EXCHANGE in settings.get("kexalgorithms"):
            security.kex = sorted(security.kex, key=lambda kex: not kex.startswith(("mlkem", _QUICK_EXCHANGE)))
