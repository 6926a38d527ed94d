"""Any plan as a native one that resolves to the same cases."""

import itertools
import re
import shlex
from typing import Any

import msgspec
import yaml

from clusterkit.errors import InputError
from clusterkit.plans.model import Case, Plan, default_kind
from clusterkit.plans.native import SCRIPT_KEYS
from clusterkit.plans.resolve import AS_WRITTEN
from clusterkit.plans.variables import escape
from clusterkit.secrets import holds_secret, with_references


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1 << 30, allow_unicode=True)


def to_yaml(plan: Plan) -> str:
    # A suite that comes back later cannot keep its place and its name, so its cases join the first.
    suites: dict[str, list[dict[str, Any]]] = {}
    for name, cases in itertools.groupby(plan.cases, lambda case: case.suite):
        suites.setdefault(name, []).extend({"name": case.variant_of or case.name} | _settings(case) for case in cases)
    shared = _hoist([case for cases in suites.values() for case in cases])
    keys = "name description doctor gpu init mpi interface site uploads packages setup".split()
    sections = {key: getattr(plan, key) for key in keys}
    container = plan.container and msgspec.structs.replace(plan.container, image=None)
    sections |= {"container": container, "build": plan.builds, "lifecycle": plan.lifecycle}
    sections |= {"slurm": plan.slurm, "kubernetes": plan.kubernetes}
    written = {key: value for key, value in msgspec.to_builtins(sections).items() if value} | shared
    written["suites"] = [{"name": name, **_hoist(cases), "cases": cases} for name, cases in suites.items()]
    text = dump_yaml(_escaped(written))
    if line := next(filter(holds_secret, text.splitlines()), None):
        raise InputError(f"the plan holds a secret that no variable names; give it as ${{NAME_TOKEN}}: {line.strip()}")
    return text


def _settings(case: Case) -> dict[str, Any]:
    even = case.ranks % case.nodes == 0
    settings: dict[str, Any] = {
        "binary": case.binary,
        "matrix": {"ref": {build: [ref] for build, ref in case.refs.items()}} if case.refs else None,
        "kind": case.kind != default_kind(case.binary) and case.kind,
        "args": _words(case.args),
        "nodes": case.nodes_as_written,
        "ranks_per_node": "gpus" if case.rank_per_gpu else even and case.ranks // case.nodes,
        "ranks": not even and case.ranks,
        "mpi_args": _words(case.mpi_args),
        "env": case.env | dict.fromkeys(case.unset),
        "debug_env": dict(case.debug_env),
        "expect": msgspec.to_builtins(case.expect),
        "metrics": msgspec.to_builtins(case.metrics),
    }
    plain = ["image", *AS_WRITTEN]
    return {key: value for key, value in (settings | {key: getattr(case, key) for key in plain}).items() if value}


def _words(words: list[str]) -> str | list[str]:
    if any(map(holds_secret, words)):  # its variable's value must not be split again
        return words
    return " ".join(word if re.fullmatch(r"""[^\s'"\\]+""", word) else shlex.quote(word) for word in words)


def _hoist(cases: list[dict[str, Any]]) -> dict[str, Any]:
    """Take out of the cases what all of them share."""
    if len(cases) < 2:
        return {}

    def take_shared(mappings: list[dict[str, Any]]) -> dict[str, Any]:
        shared = {
            key: value
            for key, value in mappings[0].items()
            if key != "name" and all(each.get(key, ...) == value for each in mappings)
        }
        for mapping, key in itertools.product(mappings, shared):
            del mapping[key]
        return shared

    env = take_shared([case.get("env", {}) for case in cases])
    for case in cases:
        if case.get("env") == {}:
            del case["env"]
    return take_shared(cases) | ({"env": env} if env else {})


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in SCRIPT_KEYS else _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return with_references(escape(value)) if isinstance(value, str) else value
