"""Offer the keys that ssh would offer, in its order, and then a password if the user has given one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from clusterkit.remote.password import Password
from clusterkit.remote.ssh.agent import Agent
from clusterkit.remote.ssh.config import SshSettings

_MOST_KEYS_BEFORE_A_PASSWORD = 4  # sshd hangs up after six tries


class LoginRefused(Exception):
    """No key that paramiko can use was accepted."""


class Login:
    """Stands where paramiko takes an authentication strategy."""

    def __init__(self, settings: SshSettings, host: str, password: Password | None) -> None:
        self._settings, self._host, self._password = settings, host, password

    def authenticate(self, transport: paramiko.Transport) -> None:
        settings = self._settings
        named = settings.values.get("identityagent", ["SSH_AUTH_SOCK"])[0]
        path = os.environ.get(named.removeprefix("$"), "") or os.path.expanduser(settings.expand(named))
        with closing(Agent(path, settings.timeout)) as agent:
            keys = filter(self._is_allowed, self._keys(agent.keys))
            for key in islice(keys, _MOST_KEYS_BEFORE_A_PASSWORD if self._password else None):
                try:
                    transport.auth_publickey(settings.get("user"), key)
                except paramiko.SSHException, EOFError, ValueError:
                    continue
                if transport.is_authenticated():
                    return
        if self._password:
            self._password.use(self._host, partial(self._is_accepted, transport, self._password.text))
        if not transport.is_authenticated():
            raise LoginRefused

    def _is_accepted(self, transport: paramiko.Transport, password: str) -> bool:
        try:
            transport.auth_password(self._settings.get("user"), password)
        except paramiko.BadAuthenticationType:  # it takes no password, so this one was not tried
            raise LoginRefused from None
        except paramiko.AuthenticationException:
            return False
        return True

    def _is_allowed(self, key: paramiko.PKey) -> bool:
        allowed = {name.partition("-cert-")[0] for name in accepted_signatures(self._settings)}
        kind = key.get_name().partition("-cert-")[0]
        return kind in allowed or (kind == "ssh-rsa" and bool(allowed & {"rsa-sha2-256", "rsa-sha2-512"}))

    def _keys(self, in_agent: Sequence[paramiko.PKey]) -> Iterator[paramiko.PKey]:
        files = self._settings.paths("identityfile")
        wanted = {_public_key(file) for file in files}
        yield from (key for key in in_agent if key.get_base64() in wanted)
        if self._settings.get("identitiesonly") != "yes":
            yield from (key for key in in_agent if key.get_base64() not in wanted)
        for file in files:
            for certificate in (*self._settings.paths("certificatefile"), None):
                if key := _private_key(file, certificate):
                    yield key


def accepted_signatures(settings: SshSettings) -> list[str]:
    # The second is the setting's name before OpenSSH 8.5.
    return (settings.get("pubkeyacceptedalgorithms") or settings.get("pubkeyacceptedkeytypes")).split(",")


def forget_keys() -> None:
    """Read the key files again at the next login: they may have changed since an earlier session."""
    _public_key.cache_clear()
    _private_key.cache_clear()


@cache
def _public_key(file: Path) -> str | None:
    with suppress(OSError, IndexError):
        return Path(f"{str(file).removesuffix('.pub')}.pub").read_text(errors="replace").split()[1]
    return None


@cache
def _private_key(file: Path, certificate: Path | None) -> paramiko.PKey | None:
    """None for a key that is missing, locked or held in hardware: ssh itself gets its turn with those."""
    with suppress(OSError, TypeError, ValueError, UnsupportedAlgorithm, UnknownKeyType, paramiko.SSHException):
        key = paramiko.PKey.from_path(file)
        if certificate:
            key.load_certificate(str(certificate))
        return key
    return None
