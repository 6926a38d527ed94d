"""Read a list of hosts, by its content: a hostfile, an Ansible inventory, CVS's cluster file or Slurm's topology."""

import re
from pathlib import Path
from typing import Any
lazy import json

lazy import yaml

from clusterkit.errors import InputError
from clusterkit.hosts import ansible
from clusterkit.hosts.hostfile import HostSpec, checked_spec, parse_hosts
from clusterkit.hosts.labels import from_slurm_topology
from clusterkit.hosts.names import MAX_HOSTS
from clusterkit.hosts.text import read_text

_MAPPING = re.compile(r"(?m)\A\s*\{|^[\w.-]+:\s*(?:#.*)?\n(?:\s*(?:#.*)?\n)*[ \t]+\S")
_TOPOLOGY = re.compile(r"(?mi)^\s*(?:Switch|Block)Name=")


def read_host_list(path: Path) -> list[HostSpec]:
    text, source = read_text(path), str(path)
    if _MAPPING.search(text):
        data = _load(text, source)
        specs = _from_cvs(data, source) if "node_dict" in data else ansible.read_yaml(data, source)
    elif _TOPOLOGY.search(text):
        specs = _from_topology(text, source)
    elif ansible.is_ini(text):
        specs = ansible.read_ini(text, source)
    else:
        specs = parse_hosts(text, source)
    if not 0 < len(specs) <= MAX_HOSTS:
        raise InputError(f"{source}: " + (f"more than the limit of {MAX_HOSTS} hosts" if specs else "names no host"))
    return specs


def _load(text: str, source: str) -> dict[str, Any]:
    try:
        is_json = text.lstrip().startswith("{")
        data = json.loads(text, parse_int=str) if is_json else yaml.load(text, yaml.BaseLoader)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}: not valid JSON; look for a stray comma, quote or bracket") from None
    except (yaml.YAMLError, RecursionError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        raise InputError(f"{source}:{line}: not valid YAML; look at its indentation, quotes and tabs") from None
    if not isinstance(data, dict):
        raise InputError(f"{source}: not an Ansible inventory or a CVS cluster file")
    return data


def _from_cvs(data: dict[str, Any], source: str) -> list[HostSpec]:
    def setting(key: str) -> str | None:
        """Leave one that is CVS's own placeholder, such as {user-id}, to the ssh config."""
        value = data.get(key)
        return value.strip() if isinstance(value, str) and value.strip() and not re.search(r"[{<]", value) else None

    if not isinstance(data["node_dict"], dict):
        raise InputError(f"{source}: node_dict should have an entry for each host")
    user, key = setting("username"), setting("priv_key_file")
    try:
        return [checked_spec(HostSpec(name, name, user, identity=key)) for name in data["node_dict"]]
    except InputError as error:
        raise InputError(f"{source}: node_dict: {error}") from None


def _from_topology(text: str, source: str) -> list[HostSpec]:
    specs: dict[str, HostSpec] = {}
    for number, line in enumerate(re.sub(r"\\\n(.*)", r" \1\n", text).splitlines(), 1):
        try:
            line = line.partition("#")[0].replace('"', "")
            found = from_slurm_topology(line)
            if line.strip() and not (found or re.search(r"(?i)Switches=|BlockSizes=", line)):
                raise InputError("expected SwitchName=NAME or BlockName=NAME, and then Nodes= or Switches=")
            for name, labels in found.items():
                specs.setdefault(name, checked_spec(HostSpec(name, name, labels=tuple(labels.items()))))
        except InputError as error:
            raise InputError(f"{source}:{number}: {error}") from None
        if len(specs) > MAX_HOSTS:
            break
    return list(specs.values())
