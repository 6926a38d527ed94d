"""Ansible's inventories, in INI and in YAML."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from clusterkit.errors import InputError
from clusterkit.hosts.hostfile import HostSpec, checked_spec, is_label, number_of
from clusterkit.hosts.names import MAX_HOSTS, expand
from clusterkit.secrets import is_secret_name

type Variables = dict[str, str]

_SECTION = re.compile(r"\[([\w.-]+)(?::(vars|children|hosts))?\]\s*(?:[#;].*)?")
_RANGE = re.compile(r"\[(\w*):(\w+)(?::([1-9][0-9]{0,3}))?\]", re.ASCII)
_WITH_PORT = re.compile(r"((?:\[[^\]]*\]|[^:\[])+):([0-9]+)")
_EVERY_HOST = "all"
_DEEPEST = 50


@dataclass
class _Inventory:
    hosts: dict[str, Variables] = field(default_factory=dict)
    members: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # each host's own groups
    parents: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    variables: dict[str, Variables] = field(default_factory=lambda: defaultdict(dict))  # by group

    def add(self, pattern: str, group: str, variables: Variables) -> None:
        if with_port := _WITH_PORT.fullmatch(pattern):
            pattern, variables = with_port[1], {"ansible_port": with_port[2]} | variables
        for name in _names(pattern):
            self.hosts[name] = self.hosts.get(name, {}) | variables
            self.members[name].add(group)
            if len(self.hosts) > MAX_HOSTS:
                raise InputError(f"more than the limit of {MAX_HOSTS} hosts")

    def specs(self, source: str) -> list[HostSpec]:
        specs = []
        for name, own in self.hosts.items():
            groups = self._groups_of(name)
            inherited = {key: value for group in (_EVERY_HOST, *groups) for key, value in self.variables[group].items()}
            try:
                specs.append(_spec(name, inherited | own, groups))
            except InputError as error:
                raise InputError(f"{source}: host {name}: {error}") from None
        return specs

    def _groups_of(self, host: str) -> list[str]:
        """List them as Ansible applies their variables: parents before children, and then by name."""
        height: dict[str, int] = {}
        level = self.members[host]
        for number in range(_DEEPEST):
            height |= dict.fromkeys(level, number)
            level = {parent for group in level for parent in self.parents[group]}
        return sorted(height.keys() - {_EVERY_HOST, "ungrouped"}, key=lambda group: (-height[group], group))


def is_ini(text: str) -> bool:
    lines = [line.strip() for line in text.splitlines() if not line.lstrip().startswith(("#", ";"))]
    return any(
        _SECTION.fullmatch(line) or re.search(r"\sansible_\w+=|^[\w.-]+\[[0-9]+:[0-9]+\]", line) for line in lines
    )


def read_ini(text: str, source: str) -> list[HostSpec]:
    inventory, group, kind = _Inventory(), "ungrouped", "hosts"
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        try:
            if section := _SECTION.fullmatch(line):
                group, kind = section[1], section[2] or "hosts"
            elif not line or line.startswith(("#", ";")):
                continue
            elif kind == "vars":
                inventory.variables[group] |= _assignments([line])
            elif kind == "children":
                inventory.parents[line.split()[0]].add(group)
            else:
                pattern, *words = _words(line)
                inventory.add(pattern, group, _assignments(words))
        except InputError as error:
            raise InputError(f"{source}:{number}: {error}") from None
    return inventory.specs(source)


def read_yaml(data: dict[str, Any], source: str) -> list[HostSpec]:
    """Read the loaded file, in which every plain value is text."""
    inventory = _Inventory()
    seen: set[tuple[str, int]] = set()  # an alias may repeat a group without end

    def mapping(value: Any, place: str) -> dict[str, Any]:
        if value not in ("", "~", "null") and not isinstance(value, dict):
            raise InputError(f"{place} should be a mapping, as in an Ansible inventory")
        return value if isinstance(value, dict) else {}

    def plain(value: Any, place: str) -> Variables:
        return {key: item for key, item in mapping(value, place).items() if isinstance(item, str)}

    def add(group: str, given: Any) -> None:
        parts = mapping(given, group)
        if (group, id(parts)) in seen:
            return
        seen.add((group, id(parts)))
        if strange := parts.keys() - {"hosts", "vars", "children"}:
            raise InputError(f"group {group} has {min(strange)!r}, where Ansible takes hosts, vars and children")
        inventory.variables[group] |= plain(parts.get("vars", ""), f"{group}.vars")
        for pattern, own in mapping(parts.get("hosts", ""), f"{group}.hosts").items():
            inventory.add(pattern, group, plain(own, pattern))
        for child, inner in mapping(parts.get("children", ""), f"{group}.children").items():
            inventory.parents[child].add(group)
            add(child, inner) if inner else None

    try:
        for group, given in data.items():
            add(group, given)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return inventory.specs(source)


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True) or [line]
    except ValueError:
        raise InputError("a quote is not closed") from None


def _assignments(words: list[str]) -> Variables:
    if stray := next((word for word in words if "=" not in word), None):
        raise InputError(f"expected NAME=VALUE, not {stray!r}")
    pairs = (word.partition("=") for word in words)
    return {key.strip(): value.strip().strip("'\"") for key, _, value in pairs}


def _names(pattern: str) -> Iterator[str]:
    """Expand ranges such as gpu[01:16], gpu[1:9:2] and rack[a:c]."""
    if not (found := _RANGE.search(pattern)):
        yield from expand(pattern)
        return
    first, last, step = found[1] or "0", found[2], int(found[3] or 1)
    if re.fullmatch(r"[0-9]{1,9}:[0-9]{1,9}", f"{first}:{last}") and int(first) <= int(last):
        values = (f"{number:0{len(first)}}" for number in range(int(first), int(last) + 1, step))
    elif re.fullmatch(r"[a-z]:[a-z]|[A-Z]:[A-Z]", f"{first}:{last}") and first <= last:
        values = (chr(letter) for letter in range(ord(first), ord(last) + 1, step))
    else:
        raise InputError(f"{found[0]} is not a range, such as [01:16] or [a:f]")
    for value in values:
        yield from _names(pattern[: found.start()] + value + pattern[found.end() :])


def _spec(name: str, variables: Variables, groups: list[str]) -> HostSpec:
    def setting(key: str) -> str | None:
        value = variables.get(f"ansible_{key}") or variables.get(f"ansible_ssh_{key}")
        if value and "{{" in value:
            raise InputError(f"ansible_{key} is a template, which only Ansible can fill in")
        return value

    if re.search(r"Proxy(Jump|Command)|-J ", f"{setting('common_args')} {setting('extra_args')}"):
        raise InputError("its ssh arguments name a bastion; put that in your ssh config, and take it out here")
    port = setting("port")
    labels = {key: value for key, value in variables.items() if is_label(key, value) and not is_secret_name(key)}
    return checked_spec(
        HostSpec(
            name,
            "localhost" if setting("connection") == "local" else setting("host") or name,
            setting("user"),
            number_of(port, "ansible_port") if port else None,
            setting("private_key_file"),
            labels=tuple(labels.items()),
            groups=tuple(groups),
        )
    )
