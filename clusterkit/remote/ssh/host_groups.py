"""Which hosts ssh would resolve alike. `ssh -G` costs as much as a login, so it is asked once for each kind of host.

This never decides a setting, apart from HostName. Where a config holds anything that it does not understand, every
host is its own kind.
"""

import fnmatch
import glob
import os
import pwd
import re
import shlex
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_EXPANDED_BY_SSH = ("user", "userknownhostsfile", "identityagent", "knownhostscommand", "revokedhostkeys")
_DEEPEST = 16


def matches(name: str, patterns: list[str]) -> bool:
    """ssh's patterns: `*` and `?`, and a leading `!` that vetoes."""
    hits = [each for each in patterns if fnmatch.fnmatchcase(name, each.removeprefix("!").replace("[", "[[]"))]
    return bool(hits) and not any(each.startswith("!") for each in hits)


class _NotUnderstood(Exception):
    pass


@dataclass
class _Block:
    conditions: tuple[list[str], ...]  # the Host lines around it; more than one within an Include
    hostname: str | None = None
    lines: list[tuple[str, str]] = field(default_factory=list)


class HostGroups:
    def __init__(self, config: Path | None) -> None:
        self._blocks: list[_Block] = []
        try:
            # ssh takes the home from the user database, not from $HOME.
            own, system = Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh"), Path("/etc/ssh")
            for path, base in [(config, own)] if config else [(own / "config", own), (system / "ssh_config", system)]:
                self._read(path, base, (), 0)
        except _NotUnderstood, OSError, KeyError, ValueError:
            self._blocks = []
        self._by_name: dict[str, list[int]] = {}
        self._by_pattern = []
        for index, block in enumerate(self._blocks):
            if block.conditions and not re.search(r"[*?!]", "".join(block.conditions[-1])):
                for name in block.conditions[-1]:
                    self._by_name.setdefault(name, []).append(index)
            else:
                self._by_pattern.append(index)

    def of(self, alias: str) -> tuple[Hashable, str] | None:
        """Return the host's kind, and the name that ssh connects to; None if only ssh can tell."""
        blocks = self._matching(alias)
        hostname = next((block.hostname for block in blocks if block.hostname), "%h").replace("%h", alias)
        # `Match final` has ssh read the config again, for the name that it came to.
        first, second = (
            tuple(line for block in each for line in block.lines) for each in (blocks, self._matching(hostname))
        )
        per_host = any("%" in value and key in _EXPANDED_BY_SSH for key, value in first + second)
        understood = (
            self._blocks and not per_host and "%" not in hostname and (alias + hostname).lower() == alias + hostname
        )
        return ((first, second), hostname) if understood else None

    def _matching(self, name: str) -> list[_Block]:
        blocks = (self._blocks[index] for index in sorted(self._by_name.get(name, []) + self._by_pattern))
        return [block for block in blocks if all(matches(name, patterns) for patterns in block.conditions)]

    def _read(self, path: Path, base: Path, around: tuple[list[str], ...], depth: int) -> None:
        self._blocks.append(block := _Block(around))
        text = ""
        with suppress(FileNotFoundError):
            if depth > _DEEPEST or (path.exists() and not path.is_file()):
                raise _NotUnderstood
            text = path.read_text(errors="replace")
        for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t=]+(.*)", text):
            key = key.lower()
            words = shlex.split(value, comments=True) if re.search(r"""["'#\\]""", value) else value.split()
            if key == "host" or (key == "match" and words in (["all"], ["final", "all"])):
                self._blocks.append(block := _Block((*around, words if key == "host" else ["*"])))
                block.lines += [("match", value)] if key == "match" else []
            elif key in ("match", "canonicalizehostname") or (key == "include" and re.search(r"[%$]", value)):
                raise _NotUnderstood
            elif key == "include":
                for pattern in words:
                    for included in sorted(glob.glob(os.path.join(base, os.path.expanduser(pattern)))):
                        self._read(Path(included), base, block.conditions, depth + 1)
                self._blocks.append(block := _Block(block.conditions))
            elif key == "hostname":
                block.hostname = block.hostname or " ".join(words)
            else:
                block.lines.append((key, value))
