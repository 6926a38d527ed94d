"""Fabric's connection and paramiko's transport, set up as the user's ssh config says."""

from collections.abc import Iterable
from typing import Any

import fabric
import paramiko

from clusterkit.remote.ssh.auth import accepted_signatures
from clusterkit.remote.ssh.config import SshSettings
from clusterkit.remote.ssh.known_hosts import Entry

_CONFIG = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
_RSA_SIGNATURES = ("ssh-rsa", "rsa-sha2-256", "rsa-sha2-512")
_QUICK_EXCHANGE = "ecdh-sha2-nistp256"  # sshd has OpenSSL's code for it, and only portable C for curve25519
_IDLE_WAKE_UP = 5.0  # paramiko's 0.1 s would keep a core busy with a thousand hosts


class Connection(fabric.Connection):  # type: ignore[misc]
    inline_ssh_env = True  # an attribute that the class lacks is kept in the Config, which all threads share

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


class Transport(paramiko.Transport):
    def __init__(self, settings: SshSettings, known: Iterable[Entry], sock: Any, **options: Any) -> None:
        refused = [name for name in _RSA_SIGNATURES if name not in accepted_signatures(settings)]
        options["disabled_algorithms"] = {"pubkeys": refused}
        super().__init__(sock, **options)
        sock.settimeout(_IDLE_WAKE_UP)

        def allowed(names: Iterable[str], setting: str) -> list[str]:
            listed = settings.get(setting).split(",")
            return [name for name in names if name in listed]

        kinds = {entry.kind.replace("ssh-rsa", "rsa-sha2-512") for entry in known if not entry.marker}
        offer = self.get_security_options()
        offer.key_types = sorted(allowed(offer.key_types, "hostkeyalgorithms"), key=lambda kind: kind not in kinds)
        offer.ciphers = sorted(allowed(offer.ciphers, "ciphers"), key=lambda cipher: "gcm" not in cipher)
        offer.digests = allowed(offer.digests, "macs")
        exchanges = allowed(offer.kex, "kexalgorithms")
        offer.kex = sorted(exchanges, key=lambda kex: not kex.startswith(("mlkem", _QUICK_EXCHANGE)))
