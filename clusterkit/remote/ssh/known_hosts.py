"""Host keys, trusted as ssh trusts them. paramiko's own check refuses wildcards, aliases and marker lines."""

import base64
import hmac
import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from clusterkit.errors import InputError, Refused
from clusterkit.remote.ssh.config import SshSettings
from clusterkit.remote.ssh.host_groups import matches


class UnknownHostKey(Refused):
    def __init__(self, line: str, fingerprint: str, file: Path | None) -> None:
        super().__init__("unknown host key; check it, then pass --accept-new to trust it")
        self.line, self.fingerprint, self.file = line, fingerprint, file


@dataclass(frozen=True)
class Entry:
    marker: str
    kind: str
    key: str
    place: str


@dataclass
class _File:
    text: str = ""
    plain: dict[str, list[Entry]] = field(default_factory=dict)
    patterns: list[tuple[list[str], Entry]] = field(default_factory=list)
    hashed: list[tuple[bytes, bytes, Entry]] = field(default_factory=list)

    def add(self, line: str, place: str) -> None:
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) < 3 or words[0].startswith("#"):
            return
        entry = Entry(marker, words[1], words[2], place)
        if words[0].startswith("|1|"):
            with suppress(ValueError):  # ssh skips a damaged line too
                salt, digest = map(base64.b64decode, words[0][3:].split("|"))
                self.hashed.append((salt, digest, entry))
        elif re.search(r"[*?!]", words[0]):
            self.patterns.append((words[0].lower().split(","), entry))
        else:
            for name in words[0].lower().split(","):
                self.plain.setdefault(name, []).append(entry)

    def find(self, name: str) -> list[Entry]:
        encoded = name.encode()
        return [
            *self.plain.get(name, []),
            *(entry for patterns, entry in self.patterns if matches(name, patterns)),
            *(entry for salt, digest, entry in self.hashed if hmac.digest(salt, encoded, "sha1") == digest),
        ]


class KnownHosts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[Path, _File] = {}
        self._by_setting: dict[tuple[str, str], list[_File]] = {}
        self._accepted = _File()

    def entries(self, settings: SshSettings) -> list[Entry]:
        files = [self._accepted, *self._files_of(settings)]
        # As ssh does, fall back to an entry with no port.
        for name in dict.fromkeys((_name(settings), _name(settings, with_port=False))):
            if found := [entry for file in files for entry in file.find(name)]:
                return found
        return []

    def trusts_alike(self, other: KnownHosts, settings: SshSettings) -> bool:
        """Tell whether two readings of the files, made at different times, say the same of this host."""
        if [file.text for file in self._files_of(settings)] == [file.text for file in other._files_of(settings)]:
            return True
        ours, theirs = ({(entry.marker, entry.key) for entry in each.entries(settings)} for each in (self, other))
        return ours == theirs

    def verify(self, settings: SshSettings, known: list[Entry], kind: str, key: str, fingerprint: str) -> None:
        if any(entry.marker == "@revoked" and entry.key == key for entry in known):
            raise Refused("its host key is revoked")
        trusted = [entry for entry in known if not entry.marker]
        if any(entry.key == key for entry in trusted):
            return
        if trusted:
            raise Refused(f"its host key has changed (now {fingerprint}); if that is right, mend {trusted[0].place}")
        name = _name(settings)
        if settings.get("hashknownhosts") == "yes":
            salt = os.urandom(20)
            parts = (base64.b64encode(part).decode() for part in (salt, hmac.digest(salt, name.encode(), "sha1")))
            name = "|1|" + "|".join(parts)
        file = next(iter(settings.known_hosts_files("userknownhostsfile")), None)
        raise UnknownHostKey(f"{name} {kind} {key}", fingerprint, file)

    def accept(self, unknown: UnknownHostKey) -> None:
        with self._lock:
            self._accepted.add(unknown.line, str(unknown.file))
            if unknown.file is None:
                return
            try:
                unknown.file.parent.mkdir(mode=0o700, exist_ok=True)
                unfinished = unknown.file.exists() and unknown.file.read_bytes()[-1:] not in (b"", b"\n")
                with unknown.file.open("a") as file:
                    file.write(("\n" if unfinished else "") + unknown.line + "\n")
            except OSError as error:
                raise InputError(f"{unknown.file}: cannot add a host key: {error.strerror}") from None

    def _files_of(self, settings: SshSettings) -> list[_File]:
        named = (settings.get("userknownhostsfile"), settings.get("globalknownhostsfile"))
        if named not in self._by_setting:
            paths = settings.known_hosts_files("userknownhostsfile") + settings.known_hosts_files(
                "globalknownhostsfile"
            )
            self._by_setting[named] = list(map(self._file, paths))
        return self._by_setting[named]

    def _file(self, path: Path) -> _File:
        with self._lock:
            if path not in self._files:
                self._files[path] = _File()
                with suppress(OSError):
                    text = self._files[path].text = path.read_text(errors="replace")
                    for number, line in enumerate(text.splitlines(), 1):
                        self._files[path].add(line, f"{path}:{number}")
            return self._files[path]


def _name(settings: SshSettings, *, with_port: bool = True) -> str:
    host = settings.get("hostname").lower()
    plain = settings.port == 22 or not with_port
    return settings.get("hostkeyalias").lower() or (host if plain else f"[{host}]:{settings.port}")
