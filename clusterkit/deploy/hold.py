"""Who is using a node. A hold is a file lock that dies with its shell, so a lost controller leaves none."""

import os
import secrets
import socket
import time

from clusterkit.deploy.naming import local_user
from clusterkit.errors import HostError
from clusterkit.remote.host import Host
from clusterkit.remote.quoting import quote
from clusterkit.remote.shell import Shell

_LOCK = "/tmp/clusterkit.lock"
_HOLDER = 'cat "$(ls -t /tmp/clusterkit.holder.* | head -n 1)"'
_BUSY = 75


class Busy(HostError):
    """Another run holds the host."""


class Claim:
    def __init__(self, deployment: str) -> None:
        self._token = secrets.token_hex(4)
        controller = f"{socket.gethostname()}, pid {os.getpid()}"
        self._note = f"{_tag(deployment)} from {controller}, since {time.strftime('%F %T')} #{self._token}"
        self._shells: list[Shell] = []

    def take(self, host: Host) -> None:
        # Every user can lock a file that they can read.
        result, shell = host.hold(f"""[ -e {_LOCK} ] || (umask 022; : >>{_LOCK}) || exit
exec 9<{_LOCK}
flock -n 9 || {{ sleep 0.3; flock -n 9; }} || {{ {_HOLDER}; exit {_BUSY}; }}
note=$(mktemp /tmp/clusterkit.XXXXXX) && echo {quote(self._note)} >"$note" && chmod 644 "$note" &&
  mv -fT "$note" "/tmp/clusterkit.holder.$(id -u)" || exit
sleep 2147483647 >/dev/null 2>&1 &""")
        self._shells.append(shell)
        if result.status != _BUSY:
            result.checked("take the host's lock")
        elif self._token not in result.stdout:
            raise Busy(f"held by {result.stdout.rpartition(' #')[0] or 'another run'}")

    def release(self) -> None:
        while self._shells:
            self._shells.pop().close()


def holder(host: Host) -> str | None:
    return host.run(f"[ ! -e {_LOCK} ] || flock -n 9 9<{_LOCK} || {_HOLDER}").stdout.rpartition(" #")[0] or None


def unless_running(deployment: str | None) -> str:
    """Shell text that stops a script while a run is using this deployment, or with None any of this user's."""
    return f"""if [ -e {_LOCK} ] && {_HOLDER} 2>/dev/null | grep -qF {quote(_tag(deployment))} &&
  ! flock -w 1 9 9<{_LOCK}
then echo "it is in use by $({_HOLDER})" >&2; exit 1; fi"""


def _tag(deployment: str | None) -> str:
    return f"{local_user()} (plan " + (f"{deployment})" if deployment else "")
