"""Hosts' labels, such as their racks."""

import re
from collections.abc import Mapping

from clusterkit.errors import InputError, suggestion
from clusterkit.hosts.names import expand_list, fold

Labels = Mapping[str, Mapping[str, str]]
"""Each host's."""

# The ends of the keys that name a host's nearest switch: ours, Topograph's, Google's and Amazon's.
_NEAREST_SWITCH = ("switch", "leaf", "block", "rack", "gce-topology-subblock", "network-node-layer-3")


def values_of(labels: Labels, key: str) -> dict[str, str]:
    """Return each host's value. The key may leave out a prefix such as `topology.kubernetes.io/`."""
    found = _found(labels, key)
    if not found:
        known = {name.rpartition("/")[2] for own in labels.values() for name in own}
        hint = suggestion(key, known) if known else f"write {key}=NAME after each in the hostfile"
        raise InputError(f"no host has the label {key!r}; {hint}")
    if lacking := labels.keys() - found.keys():
        raise InputError(f"the label {key} is missing on {fold(lacking)}")
    return found


def usual_racks(labels: Labels) -> dict[str, str]:
    """Return the values of the first label that all hosts have, and that puts some together and some apart."""
    complete = (found for key in _NEAREST_SWITCH if len(found := _found(labels, key)) == len(labels))
    return next((found for found in complete if 1 < len(set(found.values())) < len(found)), {})


def from_slurm_topology(text: str) -> dict[str, dict[str, str]]:
    """Read topology.conf or `scontrol show topology`, where a switch of a higher level lists the hosts below it too."""
    labels: dict[str, dict[str, str]] = {}
    for line in text.splitlines():
        fields = {key.lower(): value for key, value in re.findall(r"(\w+)=(\S+)", line)}
        name = fields.get("switchname") or fields.get("blockname")
        if name and "switches" not in fields and fields.get("level", "0") == "0":
            key = "switch" if "switchname" in fields else "block"
            labels |= {host: {key: name} for host in expand_list(fields.get("nodes", ""))}
    return labels


def _found(labels: Labels, key: str) -> dict[str, str]:
    return {
        host: value
        for host, own in labels.items()
        for name, value in own.items()
        if key in (name, name.rpartition("/")[2])
    }
