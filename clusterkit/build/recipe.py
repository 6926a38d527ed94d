"""A plan's builds, completed from recipes.yaml."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import msgspec
import yaml

from clusterkit.plans.model import GpuVendor, Plan, collective_of

NATIVE = Path(__file__).with_name("native")


class Recipe(msgspec.Struct, forbid_unknown_fields=True):
    source: str  # unless given, the folder of its name in native/
    ref: str | None = None
    subdir: str | None = None
    gpu: GpuVendor | None = None
    mpi: bool = False
    is_quick: bool = False
    uses: str | None = None
    gigabytes_a_job: float = 2
    disk_gigabytes: float = 0.05
    fetches: list[str] = []
    script: str = ""
    headers: str = ""
    early: str = ""
    kernels: str = ""
    requires: str = ""
    programs: str = ""


@dataclass(frozen=True)
class BuildTask:
    """One build of a plan, with nothing left to defaults."""

    name: str
    recipe: Recipe
    subdir_is_optional: bool
    flags: list[str]
    env: dict[str, str]
    needs: list[str]
    library: str | None  # the one among `needs` that the programs must load


@cache
def _recipes() -> dict[str, Recipe]:
    written = yaml.load(Path(__file__).with_name("recipes.yaml").read_bytes(), yaml.CBaseLoader)
    with_sources = {name: {"source": str(NATIVE / name)} | recipe for name, recipe in written.items()}
    return msgspec.convert(with_sources, dict[str, Recipe], strict=False)


def tasks_of(plan: Plan, only_funcs: str | None = None, refs: Mapping[str, str] = {}) -> list[BuildTask]:
    """In an order in which each comes after those that it needs."""
    # Only the programs that the plan runs.
    collectives = sorted(
        set(filter(None, (collective_of(case.program) for case in plan.cases if not case.binary.startswith("/"))))
    )
    tasks = {}
    for name, build in plan.builds.items():
        recipe = _recipes()[build.recipe or "generic"]
        own = {key: value for key in ("source", "ref", "subdir", "gpu", "script") if (value := getattr(build, key))}
        own |= {"ref": refs[name]} if name in refs else {}
        if build.source and build.source != recipe.source:
            own.setdefault("ref", None)
        elif build.default_ref:
            own.setdefault("ref", build.default_ref)
        if build.script:
            own |= {"early": "", "headers": ""}
        libraries = [other for other, each in plan.builds.items() if recipe.uses and each.recipe == recipe.uses]
        library = next((other for other in build.needs + libraries if other in libraries), None)
        env = {"COLLECTIVES": " ".join(collectives)} if "$COLLECTIVES" in recipe.script else {}
        env |= {"ONLY_FUNCS": only_funcs} if only_funcs and build.recipe == "nccl" else {}
        needs = list(dict.fromkeys([*build.needs, *filter(None, [library])]))
        recipe = msgspec.structs.replace(recipe, **own)
        tasks[name] = BuildTask(name, recipe, not build.subdir, build.flags, env | build.env, needs, library)
    return [
        tasks[name] for name in TopologicalSorter({name: task.needs for name, task in tasks.items()}).static_order()
    ]
