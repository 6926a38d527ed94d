"""What `plan` shows."""

import shlex
from collections.abc import Iterator
from typing import Any

from clusterkit.console import counted
from clusterkit.plans.model import Case, Plan
from clusterkit.plans.resolve import Origins
from clusterkit.secrets import mask, masked

_KEYS = ("suite", "name", "binary", "args", "ranks", "nodes", "timeout", "env", "mpi_args", "kind", "image")
_KEYS_IF_SET = ("all_nodes", "rank_per_gpu", "covers_hosts", "doubles", "within", "across", "duration")


def plan_document(plan: Plan, origins: Origins | None) -> dict[str, Any]:
    def entry(case: Case) -> dict[str, Any]:
        more = {key: getattr(case, key) for key in _KEYS_IF_SET if getattr(case, key)}
        places = {"origins": origins.get(case.title, {})} if origins is not None else {}
        return {key: masked(getattr(case, key)) for key in _KEYS} | more | places

    return {"name": plan.name, "system": plan.system, "cases": list(map(entry, plan.cases))}


def plan_lines(plan: Plan, origins: Origins | None) -> Iterator[str]:
    width = min(max(len(case.name) for case in plan.cases), 48)
    suite = None
    for case in plan.cases:
        if case.suite != suite:
            yield (suite := case.suite)
        each = "gpus" if case.rank_per_gpu else f"{case.ranks / case.nodes:g}"
        shape = f"{case.nodes_as_written} x {each}" + (f", for {case.duration} s" if case.duration else "")
        yield mask(f"  {case.name:{width}}  {shape:10}  {shlex.join([case.binary, *case.args])}")
        env = masked(case.env) if origins else {}
        for key, place in (origins or {}).get(case.title, {}).items():
            name = key.removeprefix("env.")
            yield f"      {f'{name}={env[name]}' if key != name and name in env else key:{width}}  {place}"
    facts = [counted(len(plan.cases), "case"), plan.system and f"system {plan.system}", plan.gpu and f"{plan.gpu} GPUs"]
    facts += [
        (plan.builds and f"builds {', '.join(plan.builds)}") or "",
        *(image and f"in {image}" for image in plan.images),
    ]
    yield mask(f"\n{plan.name}: {', '.join(filter(None, facts))}")
    if origins == {}:
        yield "origins are kept for native plans only; `--to yaml` makes one"
