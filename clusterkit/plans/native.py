"""Read a native plan file and those that it extends."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clusterkit.errors import InputError
from clusterkit.hosts.text import read_text
from clusterkit.plans import variables
from clusterkit.plans.document import MAX_DEPTH, Blank, Document
from clusterkit.plans.schema import PlanFile, read_count
from clusterkit.plans.validate import validate

MAX_FILES = 50
SCRIPT_KEYS = {"script", "setup", "init", "start", "stop"}  # a shell reads these, so ${...} is the shell's
_ENV_KEYS = {"env", "debug_env"}


@dataclass(frozen=True)
class NativeFile:
    document: Document
    folder: Path
    plan: PlanFile


def read_lineage(
    document: Document, path: Path, find: Callable[[str, Path], Path], system: str | None = None
) -> list[NativeFile]:
    """Return the file and all that it extends on this system, each once, parents first."""
    files: dict[Path, NativeFile] = {}

    def visit(document: Document, path: Path, children: tuple[Path, ...]) -> None:
        plan = validate(document, _expanded(document, document.data, ()), PlanFile, read_count)
        for key, name in _parents(plan, system):
            try:
                parent = find(name, path)
            except InputError as error:
                raise document.error(key, str(error)) from None
            lineage = (*children, path.resolve())
            if parent.resolve() in lineage:
                circle = " -> ".join(step.name for step in (*lineage, parent))
                raise document.error(key, f"extends goes round in a circle: {circle}")
            if len(files) + len(lineage) >= MAX_FILES:
                raise document.error(key, f"more than the limit of {MAX_FILES} files")
            if parent.resolve() not in files:
                visit(Document.parse(str(parent), read_text(parent)), parent, lineage)
        files[path.resolve()] = NativeFile(document, path.parent, plan)

    visit(document, path, ())
    return list(files.values())


def _parents(plan: PlanFile, system: str | None) -> Iterator[tuple[list[str], str]]:
    """Yield each name, with the key that gives it."""
    given = [(["extends"], plan.extends)]
    if plan.systems and system in plan.systems:
        given.append((["systems", system, "extends"], plan.systems[system].extends))
    for key, names in given:
        yield from ((key, name) for name in ([names] if isinstance(names, str) else names or []))


def local_path(value: str, folder: Path) -> str:
    """Return a path on the controller, which a plan gives from its own folder. A URL stays as it is."""
    if "://" in value or ":" in value.partition("/")[0]:
        return value
    return os.path.abspath(folder / os.path.expanduser(value))


def _expanded(document: Document, value: Any, path: tuple[str | int, ...]) -> Any:
    if isinstance(value, str):
        if "\0" in value:
            raise document.error(path, "a value cannot hold a NUL character")
        try:
            return variables.expand(str(value))
        except InputError as error:
            raise document.error(path, str(error)) from None
    if len(path) > MAX_DEPTH:
        raise document.error(path, f"nested deeper than the limit of {MAX_DEPTH}")
    if isinstance(value, list):
        return [_expanded(document, item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    value = {key: item for key, item in value.items() if key in SCRIPT_KEYS or not variables.is_left_out(item)}
    if "expect" in path[-2:] and (blank := [key for key, item in value.items() if item == ""]):
        raise document.error((*path, blank[0]), f"expect: {blank[0]} has no value; give one, or null to drop it")
    if path and path[-1] in _ENV_KEYS:
        # JSON has real booleans; a variable wants their text.
        value = {key: str(item).lower() if isinstance(item, bool) else item for key, item in value.items()}
        return {key: _expanded(document, item, (*path, key)) for key, item in value.items()}
    if path == ("build",):
        value = {key: {} if isinstance(item, Blank) else item for key, item in value.items()}
    return {
        key: item if key in SCRIPT_KEYS else _expanded(document, item, (*path, key))
        for key, item in value.items()
        if not isinstance(item, Blank) and key != "$schema"
    }
