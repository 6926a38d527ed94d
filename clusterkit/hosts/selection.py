"""Pick some of a list's hosts: by name or range, by `@group`, or by `label=value`."""

import re
from collections.abc import Sequence

from clusterkit.errors import InputError, suggestion
from clusterkit.hosts.hostfile import HostSpec, parse_hosts
from clusterkit.hosts.names import fold

_TERM = re.compile(r"(?:\[[^\]]*\]|[^,\s])+")


def needs_a_list(text: str) -> bool:
    """Tell whether it only picks by groups and labels, which mean nothing without a list of hosts."""
    terms = _TERM.findall(text)
    return bool(terms) and all(term.startswith("@") or re.match(r"[^:=]+=", term) for term in terms)


def selected(text: str, specs: Sequence[HostSpec], flag: str) -> set[str]:
    """Return the hosts that any term picks. A term that picks none is most likely mistyped, so it is an error."""
    names, groups = {spec.name for spec in specs}, {group for spec in specs for group in spec.groups}
    picked: set[str] = set()
    for term in _TERM.findall(text):
        if "=" in term:
            picked |= _with_label(term, specs, flag)
        elif (group := term.removeprefix("@")) in groups and term not in names:
            picked |= {spec.name for spec in specs if group in spec.groups}
        elif term.startswith("@"):
            raise InputError(f"{flag}: the hosts have no group {group!r}; {suggestion(group, groups)}")
        else:
            picked |= {spec.name for spec in parse_hosts(term, flag)}
    require_among(picked, [spec.name for spec in specs], flag)
    return picked


def require_among(names: set[str], hosts: Sequence[str], flag: str) -> None:
    if unknown := names.difference(hosts):
        hint = suggestion(min(unknown), hosts) if len(hosts) < 10 else f"they are {fold(hosts)}"
        raise InputError(f"{flag} names {fold(unknown)}, which the hosts lack; {hint}")


def _with_label(term: str, specs: Sequence[HostSpec], flag: str) -> set[str]:
    """Match the key also without a prefix such as `topology.kubernetes.io/`."""
    pairs = {
        spec.name: {f"{name}={value}" for key, value in spec.labels for name in (key, key.rpartition("/")[2])}
        for spec in specs
    }
    if found := {name for name, own in pairs.items() if term in own}:
        return found
    raise InputError(f"{flag}: no host has the label {term}; {suggestion(term, set[str]().union(*pairs.values()))}")
