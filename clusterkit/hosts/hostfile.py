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
_KEYS = _SLOT_KEYS | _USER_KEYS | _IGNORED_KEYS | {"port", "address", "identity", "groups"}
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
    identity: str | None = None  # a key file to offer first
    slots: int | None = None
    labels: tuple[tuple[str, str], ...] = ()  # such as its rack
    groups: tuple[str, ...] = ()

    @property
    def line(self) -> str:
        has_own_name = self.name not in (self.address, f"{self.address}:{self.port}")
        options = {"address": has_own_name and self.address, "user": self.user, "port": self.port, "slots": self.slots}
        options |= {"identity": self.identity, "groups": "+".join(self.groups), **dict(self.labels)}
        return " ".join(
            [
                self.name if has_own_name else self.address,
                *(f"{key}={value}" for key, value in options.items() if value),
            ]
        )


def parse_hosts(text: str, source: str) -> list[HostSpec]:
    """Return the hosts in their written order. A repeated host gets a slot for each mention."""
    found: dict[tuple[str, int | None], HostSpec] = {}
    _refuse_names_taken_for_users(text, source)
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
    specs = [
        replace(spec, name=f"{spec.name}:{spec.port}") if ports[spec.name] > 1 and spec.port else spec
        for spec in found.values()
    ]
    if repeated := [name for name, count in Counter(spec.name for spec in specs).items() if count > 1]:
        raise InputError(f"{source}: {repeated[0]} is listed with two addresses")
    return specs


def _refuse_names_taken_for_users(text: str, source: str) -> None:
    """Refuse `10.0.0.1 alpha` beside `10.0.0.2 beta`, which pssh would read as users, and /etc/hosts as names."""
    words = {
        word for word in re.findall(r"(?m)^\s*[0-9.]{7,15}[ \t]+(\S+)[ \t]*(?:#.*)?$", text) if _LOGIN.fullmatch(word)
    }
    if len(words) > 1:
        word = min(words)
        raise InputError(
            f"{source}: cannot tell whether {word} is a host or a user; write `{word} address=IP`, or `IP user={word}`"
        )


def _parse_line(line: str) -> Iterator[HostSpec]:
    words = _WORD.findall("=".join(part.strip() for part in line.split("=")))
    entries = [word for word in words if "=" not in word]
    options = dict(word.split("=", 1) for word in words if "=" in word)
    has_commas = "," in re.sub(r"\[[^\]]*\]", "", line)
    if not has_commas and _is_address_and_names(entries):  # as in /etc/hosts
        options["address"], entries = entries[0], entries[1:2]
    if len(entries) == 2 and not has_commas:
        if entries[1].isdecimal():
            options["slots"] = entries.pop()
        elif _LOGIN.fullmatch(entries[1]):
            options["user"] = entries.pop()
    if options and not entries:
        raise InputError("options with no host before them")
    labels = tuple((key, value) for key, value in options.items() if key not in _KEYS)
    for key, value in labels:
        _check_label(key, value)
    slots = next((number_of(options[key], key) for key in _SLOT_KEYS if key in options), None)
    user = next((options[key] for key in _USER_KEYS if key in options), None)
    port = number_of(options["port"], "port") if "port" in options else None
    groups = tuple(filter(None, options.get("groups", "").split("+")))
    specs = [spec for entry in entries for spec in _parse_entry(entry, user, port, slots)]
    if "address" in options and len(specs) > 1:
        raise InputError("an address goes with one host")
    for spec in specs:
        address, identity = options.get("address", spec.address), options.get("identity")
        yield checked_spec(replace(spec, address=address, identity=identity, labels=labels, groups=groups))


def _is_address_and_names(entries: list[str]) -> bool:
    is_address = bool(entries) and (re.fullmatch(r"[0-9]+(\.[0-9]+){3}", entries[0]) or _is_ipv6(entries[0]))
    if not is_address or len(entries) < 2 or (len(entries) == 2 and _LOGIN.fullmatch(entries[1])):
        return False
    return all(re.fullmatch(r"[A-Za-z][\w.-]*", entry) for entry in entries[1:])


def checked_spec(spec: HostSpec) -> HostSpec:
    for name in (spec.name, spec.address):
        if not (_HOSTNAME.fullmatch(name) or _is_ipv6(name)) or name.isdecimal():
            raise InputError(f"{name!r} is not a host name")
    if spec.user and not spec.user.isprintable():
        raise InputError(f"{spec.user!r} is not a user name")
    return spec


def is_label(key: str, value: str) -> bool:
    """Tell whether another tool's variable can stand as one."""
    try:
        _check_label(key, value)
    except InputError:
        return False
    return key not in _KEYS and bool(re.fullmatch(r"[\w./:-]+", value))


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
        number = number_of(suffix, "port or slot count")
        if port is None and (user or slots or number == 22 or number > MOST_SLOTS):
            port = number
        else:
            slots = number
    if _is_ipv6(address := host.strip("[]")):
        yield HostSpec(address, address, user, port, slots=slots)
        return
    for name in expand(host):
        if not _HOSTNAME.fullmatch(name) or name.isdecimal():
            raise InputError(f"{entry!r} is not a host name")
        yield HostSpec(name, name, user, port, slots=slots)


def _is_ipv6(text: str) -> bool:
    if ":" not in text:
        return False
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True


def number_of(text: str, what: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise InputError(f"{what} must be a number from 1 to 65535, not {text!r}")
    return int(text)
