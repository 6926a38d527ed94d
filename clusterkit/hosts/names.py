"""Host ranges: `gpu[01-16]` and back."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from clusterkit.errors import InputError

MAX_HOSTS = 4096


def expand(pattern: str) -> list[str]:
    if "[" not in pattern:
        return [pattern]
    # Count first: NodeSet would spend minutes on gpu[1-999999999].
    sizes = (
        sum(abs(int(last or first) - int(first)) + 1 for first, last in re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", part))
        for part in re.findall(r"\[([^\]]*)\]", pattern)
    )
    if math.prod(sizes) > MAX_HOSTS or re.search(r"\d{10}", pattern):
        raise InputError(f"{pattern!r} is more than the limit of {MAX_HOSTS} hosts")
    try:
        return list(NodeSet(pattern, resolver=RESOLVER_NOGROUP))
    except NodeSetException, ValueError:
        raise InputError(f"{pattern!r} is not a host range, such as gpu[01-16,20]") from None


def expand_list(text: str) -> list[str]:
    """Expand ranges with commas between them, as Slurm writes them."""
    return [name for part in re.findall(r"(?:\[[^\]]*\]|[^,])+", text) for name in expand(part)]


def fold(names: Iterable[str]) -> str:
    return _fold(frozenset(names))


@lru_cache(maxsize=256)
def _fold(unique: frozenset[str]) -> str:
    plain = [name for name in sorted(unique) if re.fullmatch(r"[\w.-]+", name)]
    folded = [str(NodeSet.fromlist(_by_last_number(plain), resolver=RESOLVER_NOGROUP))] if plain else []
    return ",".join(folded + sorted(unique.difference(plain)))


def _by_last_number(names: Iterable[str]) -> list[str]:
    """Join the names that differ only there. NodeSet is slow with many that hold several numbers, as addresses do."""
    numbers: dict[tuple[str, str], list[str]] = {}
    others = []
    for name in names:
        if parts := re.fullmatch(r"(.*?)([0-9]+)(\D*)", name):
            numbers.setdefault((parts[1], parts[3]), []).append(parts[2])
        else:
            others.append(name)
    return [*others, *(f"{head}[{','.join(listed)}]{tail}" for (head, tail), listed in numbers.items())]


def by_value[Value: Hashable](values: Mapping[str, Value]) -> dict[Value, list[str]]:
    """Return the hosts that have each value, in their order."""
    hosts: dict[Value, list[str]] = {}
    for name, value in values.items():
        hosts.setdefault(value, []).append(name)
    return hosts


def group[Value: Hashable](values: Mapping[str, Value]) -> list[tuple[Value, list[str]]]:
    """Each distinct value once, with the hosts that gave it: the majority first, the odd ones last."""
    return sorted(by_value(values).items(), key=lambda item: -len(item[1]))


def folded_lines(messages: Mapping[str, object]) -> str:
    texts = {name: str(message) for name, message in messages.items()}
    return "\n".join(f"{fold(names)}: {text}" for text, names in group(texts))
