"""The user's ssh settings for a host, as ssh itself resolves them."""

import getpass
import os
import re
import socket
import subprocess
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from clusterkit.errors import InputError
from clusterkit.hosts.hostfile import HostSpec
from clusterkit.remote.ssh.host_groups import HostGroups

CONNECT_TIMEOUT = 10.0


def ssh_words(spec: HostSpec, config: Path | None) -> list[str]:
    """ssh's arguments for this host."""
    options = {
        "-F": config,
        "-l": spec.user,
        "-p": spec.port,
        "-i": spec.identity and os.path.expanduser(spec.identity),
    }
    return [*(word for flag, value in options.items() if value for word in (flag, str(value))), "--", spec.address]


@dataclass(frozen=True)
class SshSettings:
    alias: str
    values: dict[str, list[str]]

    @classmethod
    def resolve(cls, spec: HostSpec, config: Path | None) -> SshSettings:
        """Ask `ssh -G`: paramiko's reader ignores Include and misreads Match and ProxyJump."""
        try:
            done = subprocess.run(
                ["ssh", "-G", "-T", *ssh_words(spec, config)], capture_output=True, text=True, stdin=subprocess.DEVNULL
            )
        except FileNotFoundError:
            raise InputError("ssh is not installed on this machine; install the OpenSSH client") from None
        if done.returncode:
            raise InputError(f"ssh rejects its configuration: {done.stderr.strip()}")
        values: dict[str, list[str]] = {}
        for line in done.stdout.splitlines():
            key, _, value = line.partition(" ")
            values.setdefault(key, []).append(value)
        values.pop("host", None)  # the alias, which differs among hosts that share these settings
        return cls(spec.address, values)

    def get(self, key: str) -> str:
        value = self.values.get(key, [""])[0]
        return "" if value == "none" else value

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def timeout(self) -> float:
        return float(self.get("connecttimeout") or 0) or CONNECT_TIMEOUT

    def paths(self, key: str) -> list[Path]:
        return [Path(os.path.expanduser(self.expand(value))) for value in self.values.get(key, []) if value != "none"]

    def known_hosts_files(self, key: str) -> list[Path]:
        # ssh joins them with spaces, and a path may hold one.
        return [Path(os.path.expanduser(path)) for path in re.split(r" (?=[/~])", self.get(key)) if path]

    def expand(self, text: str) -> str:
        if "%" not in text and "$" not in text:
            return text
        tokens = {
            "%": "%",
            "d": str(Path.home()),
            "h": self.get("hostname"),
            "i": str(os.getuid()),
            "k": self.get("hostkeyalias") or self.alias,
            "l": socket.gethostname(),
            "n": self.alias,
            "p": self.get("port"),
            "r": self.get("user"),
            "u": getpass.getuser(),
        }
        return re.sub(
            r"%(.)|\$\{(\w+)\}",
            lambda token: tokens.get(token[1], token[0]) if token[1] else os.environ.get(token[2], token[0]),
            text,
        )


class SshConfig:
    """Settings for many hosts, with one `ssh -G` for each kind of host."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._groups = HostGroups(path)
        self._lock = threading.Lock()
        self._kinds: dict[Hashable, SshSettings | None] = {}

    def settings(self, spec: HostSpec) -> SshSettings:
        if known := self._groups.of(spec.address):
            kind, hostname = (known[0], spec.user, spec.port, spec.identity), known[1]
            with self._lock:
                if kind not in self._kinds:
                    first = SshSettings.resolve(spec, self.path)
                    self._kinds[kind] = first if first.get("hostname") == hostname else None
            if alike := self._kinds[kind]:
                return SshSettings(spec.address, alike.values | {"hostname": [hostname]})
        return SshSettings.resolve(spec, self.path)
