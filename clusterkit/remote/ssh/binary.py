"""Shells through the ssh binary, for hosts that paramiko cannot serve."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress

from clusterkit.errors import HostLost, Refused
from clusterkit.remote.fanout import interrupted
from clusterkit.remote.link import CommandLink, Pipe
from clusterkit.remote.shell import Stopped

_LOGGED_IN = b"clusterkit-logged-in\n"
_LOGIN_TIMEOUT = 30.0
_REFUSAL = re.compile(r"(?i)permission denied \(|host key verification failed|access denied|account has expired")
_DROPPED = re.compile(r"kex_exchange_identification|ssh_exchange_identification|Connection (?:closed|reset) by")


class Dropped(HostLost):
    """The server hung up during the handshake, as sshd does past MaxStartups."""


def log_in(link: CommandLink) -> Pipe:
    """Open a pipe and wait for its login, so that the caller can limit how many are under way."""
    pipe = link.open()
    try:
        with suppress(HostLost):  # the first read will tell why
            pipe.write(b"echo " + _LOGGED_IN.rstrip() + b'; read -r s; eval "$s"\n')
        _await_login(pipe)
    except BaseException:
        pipe.close()
        raise
    return pipe


def _await_login(pipe: Pipe) -> None:
    stdout, stderr = b"", b""
    deadline = time.monotonic() + _LOGIN_TIMEOUT
    while _LOGGED_IN not in stdout:
        if interrupted.is_set():
            raise Stopped("stopped")
        if time.monotonic() > deadline:
            raise HostLost(f"no shell started within {_LOGIN_TIMEOUT:g} s")
        if (chunks := pipe.read(0.5)) is None:
            raise _failure(stderr.decode(errors="replace").strip().splitlines())
        stdout, stderr = stdout + chunks[0], stderr + chunks[1]


def _failure(lines: Sequence[str]) -> HostLost:
    # PAM's reason comes as a banner, before ssh's own last word.
    if refusal := next((line.strip() for line in reversed(lines) if _REFUSAL.search(line)), None):
        hint = " If the key has a passphrase, load it with ssh-add." if "denied (" in refusal else ""
        if re.search(r"denied \(.*(password|keyboard)", refusal):
            hint += " For a password, give --prompt-for-login-password."
        return Refused(re.sub(r"^(\S+)@\S+: ", r"as \1: ", refusal) + hint)  # without the address, so that hosts fold
    said = " ".join(line.strip() for line in lines[-2:]) or "the connection was closed before a shell started"
    is_only_dropped = bool(lines) and all(_DROPPED.search(line) or not line.strip() for line in lines[-2:])
    return Dropped(said) if is_only_dropped else HostLost(said)
