"""Hostfiles as Open MPI, MPICH, pssh and Slurm users write them."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
lazy import difflib

from clusterkit.errors import InputError, suggestion
from clusterkit.hosts.names import MAX_HOSTS, expand

MOST_SLOTS = 256  # in host:N, a larger N is a port
_SLOT_KEYS = {"slots", "cpu", "count"}
_USER_KEYS = {"user", "username"}
_IGNORED_KEYS = {"max_slots", "max-slots", "ifhn", "binding"}
_KEYS = _SLOT_KEYS | _USER_KEYS | _IGNORED_KEYS | {"port"}
_WORD = re.compile(r"(?:\[[^\]]*\]|[^\s,])+")
_ENTRY = re.compile(r"(?:(?P<user>\w[\w.@\\-]*)@)?(?P<host>.+?)(?::(?P<number>\d+))?", re.ASCII)
_HOSTNAME = re.compile(r"\w[\w.-]*", re.ASCII)
_LABEL = re.compile(r"[A-Za-z][\w./-]*", re.ASCII)
_LOGIN_SETTING = re.compile(r"ansible_.*|.*(pass|secret|token|identity).*|host(name)?|addr(ess)?|ip|key", re.IGNORECASE)
_LOGIN = re.compile(r"[a-z_][a-z0-9_-]*[a-z]")


@dataclass(frozen=True)
class HostSpec:
    name: str
    address: str
    user: str | None = None
    port: int | None = None
    slots: int | None = None
    labels: tuple[tuple[str, str], ...] = ()  # such as its rack

    @property
    def line(self) -> str:
        options = {"user": self.user, "port": self.port, "slots": self.slots, **dict(self.labels)}
        return " ".join([self.address, *(f"{key}={value}" for key, value in options.items() if value)])


def parse_hosts(text: str, source: str) -> list[HostSpec]:
    """Return the hosts in their written order. A repeated host gets a slot for each mention."""
    found: dict[tuple[str, int | None], HostSpec] = {}
    for number, line in enumerate(text.splitlines(), 1):
        try:
            for spec in _parse_line(line.partition("#")[0]):
                earlier = found.get((spec.address, spec.port))
                if earlier and earlier.user != spec.user:
                    raise InputError(f"{spec.address} is listed with two different users")
                slots = (earlier.slots or 1) + (spec.slots or 1) if earlier else spec.slots
                labels = dict(earlier.labels if earlier else ()) | dict(spec.labels)
                if earlier and not labels.items() >= set(earlier.labels):
                    raise InputError(f"{spec.address} is listed with two values of one label")
                found[spec.address, spec.port] = replace(spec, slots=slots, labels=tuple(labels.items()))
                if len(found) > MAX_HOSTS:
                    raise InputError(f"more than the limit of {MAX_HOSTS} hosts")
        except InputError as error:
            raise InputError(f"{source}:{number}: {error}") from None
    if not found:
        raise InputError(f"{source}: names no host")
    ports = Counter(address for address, _ in found)
    return [
        replace(spec, name=f"{spec.address}:{spec.port}") if ports[spec.address] > 1 and spec.port else spec
        for spec in found.values()
    ]


def _parse_line(line: str) -> Iterator[HostSpec]:
    words = _WORD.findall("=".join(part.strip() for part in line.split("=")))
    entries = [word for word in words if "=" not in word]
    options = dict(word.split("=", 1) for word in words if "=" in word)
    if len(entries) == 2 and "," not in re.sub(r"\[[^\]]*\]", "", line):
        if entries[1].isdecimal():
            options["slots"] = entries.pop()
        elif _LOGIN.fullmatch(entries[1]):
            options["user"] = entries.pop()
    if options and not entries:
        raise InputError("options with no host before them")
    labels = tuple((key, value) for key, value in options.items() if key not in _KEYS)
    for key, value in labels:
        _check_label(key, value)
    slots = next((_number(options[key], key) for key in _SLOT_KEYS if key in options), None)
    user = next((options[key] for key in _USER_KEYS if key in options), None)
    port = _number(options["port"], "port") if "port" in options else None
    for entry in entries:
        yield from (replace(spec, labels=labels) for spec in _parse_entry(entry, user, port, slots))


@cache
def _check_label(key: str, value: str) -> None:
    """Refuse one that is more likely a mistyped option, or another tool's, which would be ignored."""
    if (
        not _LABEL.fullmatch(key)
        or _LOGIN_SETTING.fullmatch(key)
        or difflib.get_close_matches(key.lower(), _KEYS, cutoff=0.75)
    ):
        raise InputError(f"unknown option {key!r}; {suggestion(key, _KEYS)}")
    if not value:
        raise InputError(f"the label {key} has no value")


def _parse_entry(entry: str, user: str | None, port: int | None, slots: int | None) -> Iterator[HostSpec]:
    parts = _ENTRY.fullmatch(entry)
    assert parts  # the host group takes anything
    user, host, suffix = parts["user"] or user, parts["host"], parts["number"]
    if _is_ipv6(whole := entry.rpartition("@")[2]):
        host, suffix = whole, None
    if suffix:
        number = _number(suffix, "port or slot count")
        if port is None and (user or slots or number == 22 or number > MOST_SLOTS):
            port = number
        else:
            slots = number
    if _is_ipv6(address := host.strip("[]")):
        yield HostSpec(address, address, user, port, slots)
        return
    for name in expand(host):
        if not _HOSTNAME.fullmatch(name) or name.isdecimal():
            raise InputError(f"{entry!r} is not a host name")
        yield HostSpec(name, name, user, port, slots)


def _is_ipv6(text: str) -> bool:
    if ":" not in text:
        return False
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True


def _number(text: str, what: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise InputError(f"{what} must be a number from 1 to 65535, not {text!r}")
    return int(text)
