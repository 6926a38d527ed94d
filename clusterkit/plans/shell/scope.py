"""A script's variables, and the values that cannot be known."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from clusterkit.errors import InputError

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
ARGUMENTS = "@"
_MARK = "\0"  # brackets an unknown part of a word, which says what it stands for
_UNSET = re.compile(r"\0\$\w+\0")
_SET_BY_A_JOB = ("SLURM", "PBS_", "LSB_", "OMPI_COMM_", "PMI", "BASH", "HOSTNAME", "RANDOM", "EUID", "UID")
_LONGEST_VALUE = 1 << 20


def unknown(what: str) -> str:
    return f"{_MARK}{shown(what)[:200]}{_MARK}"


def is_known(text: str) -> bool:
    return _MARK not in text


def shown(text: str) -> str:
    return text.replace(_MARK, "")


def require_known(text: str) -> str:
    if not is_known(text):
        hint = "export it, or write its value" if _UNSET.search(text) else "write its value"
        raise InputError(f"cannot work out {text.split(_MARK)[1]}; {hint}")
    return text


def without_unset(text: str) -> str:
    """Take a variable that nothing sets as empty, as a test or a default expects. In a launch, it is a mistake."""
    return _UNSET.sub("", text)


@dataclass
class Scope:
    inherited: Mapping[str, str]
    values: dict[str, tuple[str, ...]] = field(default_factory=dict)  # a plain one has one item, and an unset one none
    exported: set[str] = field(default_factory=set)
    folder: str = ""

    def copy(self) -> Scope:
        return replace(self, values=dict(self.values), exported=set(self.exported))

    def items(self, name: str) -> tuple[str, ...]:
        if name.isdecimal():
            return self.items(ARGUMENTS)[int(name) - 1 :][:1] if int(name) else (unknown("the script's own name"),)
        if name in self.values:
            return self.values[name]
        if name in self.inherited:
            return (self.inherited[name],)
        if name.startswith(_SET_BY_A_JOB) or not (name.isidentifier() or name == ARGUMENTS):
            return (unknown(f"${name}, which is set when the script runs"),)
        return ()

    def get(self, name: str) -> str:
        items = self.items(name)
        return items[0] if items else "" if name in self.values else unknown(f"${name}")

    def set(self, name: str, *items: str) -> None:
        if sum(map(len, items)) + len(items) > _LONGEST_VALUE:
            raise InputError(f"{name} grows beyond the limit of 1 MB")
        self.values[name] = items

    def environment(self) -> dict[str, str]:
        """Return what the script has set of a program's environment."""
        passed_on = {name for name in self.values if name in self.exported or name in self.inherited}
        return {name: items[0] for name, items in self.values.items() if items and name in passed_on}

    def either(self, other: Scope, line: int) -> Scope:
        """Return what is known after one of two branches, when it is not known which."""
        merged = self.copy()
        merged.exported |= other.exported
        for name in {**self.values, **other.values}:
            if self.items(name) != other.items(name) or (name in self.exported) != (name in other.exported):
                merged.values[name] = (unknown(f"${name}, which depends on line {line}"),)
        if self.folder != other.folder:
            merged.folder = unknown(f"the folder, which depends on line {line}")
        return merged
