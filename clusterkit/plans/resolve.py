"""Layers of settings in, cases out."""

import itertools
import math
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from clusterkit.errors import InputError, suggestion
from clusterkit.plans import site, variables
from clusterkit.plans.document import Document, Path
from clusterkit.plans.limits import SizeLimit
from clusterkit.plans.model import (
    DEFAULT_BINARY,
    MAX_CASES,
    USUAL_GPUS,
    Build,
    Case,
    Container,
    Expect,
    MetricPattern,
    Plan,
    RecipeName,
    Upload,
    default_kind,
)
from clusterkit.plans.native import NativeFile, local_path
from clusterkit.plans.schema import CaseEntry, Matrix, Nodes, Settings

Origins = dict[str, dict[str, str]]
"""For each case's title, where each of its settings and variables was given."""

_PLAN_KEYS = "name description doctor gpu lifecycle init mpi interface site slurm kubernetes".split()
_MERGED_BY_NAME = ("env", "debug_env", "expect", "metrics")
AS_WRITTEN = (
    "within across timeout duration usual_seconds binary_dirs cwd launcher python requirements allow_skip".split()
)
_MATRIX_REFERENCE = re.compile(r"\$\{matrix\.([\w-]+)\}")


@dataclass(frozen=True)
class _Layer:
    settings: Settings
    document: Document
    path: Path
    interface_overridden: bool = False  # by a file that extends this one

    @cached_property
    def given(self) -> dict[str, Any]:
        given = {key: value for key in Settings.__struct_fields__ if (value := getattr(self.settings, key)) is not None}
        if "expect" in given:
            written = _written(self.document, (*self.path, "expect"))
            keys = [key for key, value in written.items() if not variables.is_left_out(value)]
            given["expect"] = {key: getattr(given["expect"], key) for key in keys}
        if self.interface_overridden and "env" in given:
            given["env"] = site.without_interface_in_env(given["env"])
        if self.interface_overridden and "mpi_args" in given:
            given["mpi_args"] = site.without_interface_in_options(words(given["mpi_args"]))
        return given


@dataclass
class _Suite:
    layers: list[_Layer] = field(default_factory=list)
    cases: list[_Layer] = field(default_factory=list)
    enabled: bool = True


def choose_system(systems: Iterable[str], wanted: str | None, plan: str) -> str | None:
    names = list(dict.fromkeys(systems))
    if wanted is not None and wanted not in names:
        raise InputError(f"{plan}: unknown system {wanted!r}; {suggestion(wanted, names)}")
    if wanted is None and len(names) > 1:
        raise InputError(f"{plan} has several systems; choose one with --system: {', '.join(names)}")
    return wanted or next(iter(names), None)


def resolve(files: list[NativeFile], name: str, system: str | None, origins: Origins | None = None) -> Plan:
    """`system` has been chosen."""
    own = files[-1]
    container = _container(files)
    interface_file = next((file for file in reversed(files) if file.plan.interface), None)
    overridden = {file.document.name for file in files[: files.index(interface_file)]} if interface_file else set()

    def new_layer(settings: Settings, document: Document, path: Path) -> _Layer:
        return _Layer(settings, document, path, document.name in overridden)

    base = [new_layer(file.plan, file.document, ()) for file in files]
    base += [
        new_layer(file.plan.systems[system], file.document, ("systems", system))
        for file in files
        if file.plan.systems and system in file.plan.systems
    ]
    cases: list[Case] = []
    limit = SizeLimit()
    for suite_name, suite in _suites(files, new_layer).items():
        around = _merge({"image": container and container.image}, base + suite.layers)
        for layer in suite.cases if suite.enabled else []:
            try:
                made = list(
                    map(limit.admit, _cases(suite_name, layer, _merge(around, [layer]), MAX_CASES - len(cases)))
                )
            except InputError as error:
                raise layer.document.error(layer.path, str(error)) from None
            cases += made
            if origins is not None:
                places = _origins([*base, *suite.layers, layer])
                if interface_file:
                    places["interface"] = _origin(interface_file.document, ("interface",))
                origins |= dict.fromkeys((case.title for case in made), places)
    given = {key: value for file in files for key in _PLAN_KEYS if (value := getattr(file.plan, key)) is not None}
    given["name"] = own.plan.name or name
    return Plan(
        **given,
        cases=cases,
        system=system,
        container=container,
        builds=_builds(files),
        packages={sign: names for file in files for sign, names in (file.plan.packages or {}).items()},
        setup=[step for file in files for step in file.plan.setup or []],
        uploads=[
            Upload(source=local_path(upload.source, file.folder), to=upload.to)
            for file in files
            for upload in file.plan.uploads or []
        ],
    )


def _overlay[Part: msgspec.Struct](under: Part | None, over: Part, written: Iterable[str]) -> Part:
    """`under`, with the keys that the child's file really gives."""
    return replace(under, **{key: getattr(over, key) for key in written}) if under else over


def _container(files: list[NativeFile]) -> Container | None:
    container = None
    for file in files:
        if isinstance(given := file.plan.container, str):
            container = _overlay(container, Container(image=given), ["image"])
        elif given:
            container = _overlay(container, given, file.document.data["container"])
    return container


def _builds(files: list[NativeFile]) -> dict[str, Build]:
    builds: dict[str, Build] = {}
    for file in files:
        for name, build in (file.plan.build or {}).items():
            if build is None:
                builds.pop(name, None)
                continue
            if build.source:
                build = replace(build, source=local_path(build.source, file.folder))
            build = builds[name] = _overlay(builds.get(name), build, file.document.data["build"][name])
            if build.recipe is None and not build.script and name not in get_args(RecipeName):
                hint = suggestion(name, get_args(RecipeName))
                raise file.document.error(["build", name], f"{name!r} has no script and is no recipe; {hint}")
    return {
        name: replace(build, recipe=build.recipe or ("generic" if build.script else name))
        for name, build in builds.items()
    }


def _suites(files: list[NativeFile], new_layer: Callable[[Settings, Document, Path], _Layer]) -> dict[str, _Suite]:
    """Merge suites. A child's suite of the same name is one more layer, and its cases, if it lists any, replace the
    parent's."""
    suites: dict[str, _Suite] = {}
    for file in files:
        for index, written in enumerate(file.plan.suites or []):
            suite = suites.setdefault(written.name, _Suite())
            if suite.layers and suite.layers[-1].document is file.document:
                raise file.document.error(("suites", index), f"a second suite is named {written.name!r}")
            suite.layers.append(new_layer(written, file.document, ("suites", index)))
            suite.enabled = suite.enabled if written.enabled is None else written.enabled
            if written.cases is not None:
                suite.cases = [
                    new_layer(case, file.document, ("suites", index, "cases", number))
                    for number, case in enumerate(written.cases)
                    if case.enabled
                ]
            elif len(suite.layers) == 1:
                raise file.document.error(("suites", index), f"suite {written.name!r} has no cases")
    return suites


def _merge(outer: dict[str, Any], layers: list[_Layer]) -> dict[str, Any]:
    values = dict(outer)
    for layer in layers:
        given = layer.given
        if "ranks_per_node" in given and "ranks" not in given:
            values.pop("ranks", None)
        if given.keys() & {"within", "across"}:
            values |= {"within": None, "across": None}
        merged = {key: values.get(key, {}) | given[key] for key in _MERGED_BY_NAME if key in given}
        for key, limits in given.get("expect", {}).items():
            if limits and isinstance(limits, dict):
                merged["expect"][key] = values.get("expect", {}).get(key, {}) | limits
        if "matrix" in given and "matrix" in values:
            axes = {key: axis for key, axis in msgspec.structs.asdict(given["matrix"]).items() if axis}
            merged["matrix"] = replace(values["matrix"], **axes | {"env": values["matrix"].env | given["matrix"].env})
        values |= given | merged
    return values


def _origins(layers: list[_Layer]) -> dict[str, str]:
    places = {}
    for layer in layers:
        for key, value in layer.given.items():
            for path in [(key, name) for name in value] if key in _MERGED_BY_NAME else [(key,)]:
                places[".".join(path)] = _origin(layer.document, (*layer.path, *path))
    return places


def _origin(document: Document, path: Path) -> str:
    """Name the file and line of a value, and the variables that went into it."""
    return ", from $".join([document.place(path), *variables.used_in(str(_written(document, path)))])


def _written(document: Document, path: Path) -> Any:
    written = document.data
    for step in path:
        written = written[step]
    return written


def _cases(suite: str, layer: _Layer, values: dict[str, Any], room: int) -> Iterator[Case]:
    assert isinstance(layer.settings, CaseEntry)
    matrix: Matrix = values.get("matrix") or Matrix()
    settings = {key: axis for key in ("image", "nodes", "binary", "args") if (axis := getattr(matrix, key)) is not None}
    axes = settings | matrix.env
    if not all((*axes.values(), *matrix.ref.values())):
        raise InputError("a matrix has an empty list")
    if math.prod(map(len, (*axes.values(), *matrix.ref.values()))) > room:
        raise InputError(f"the plan has more than the limit of {MAX_CASES:,} cases")
    for combination in itertools.product(*axes.values()):
        point = dict(zip(axes, combination, strict=True))
        chosen = values | {key: point[key] for key in settings}
        chosen["env"] = values.get("env", {}) | {key: point[key] for key in matrix.env}
        labels = {key: _label(key, value) for key, value in point.items()}
        name = layer.settings.name or (
            "${matrix.binary}" if "binary" in point else str(chosen.get("binary") or chosen.get("kind"))
        )
        unnamed = [f"{key}={label}" for key, label in labels.items() if f"${{matrix.{key}}}" not in name]
        chosen["name"] = name + (f"[{','.join(unnamed)}]" if unnamed else "")
        variants = [_case(suite, _fill(chosen, labels) if axes else chosen)]
        for build, refs in matrix.ref.items():
            variants = [variant.at_ref(build, ref) for variant in variants for ref in refs]
        yield from variants


def _label(key: str, value: Any) -> str:
    if key == "nodes":
        return str(value.written)
    return "unset" if value is None else shlex.join(value) if isinstance(value, list) else str(value)


def _fill(value: Any, labels: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _fill(item, labels) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, labels) for item in value]
    if not isinstance(value, str):
        return value
    if key := next((key for key in _MATRIX_REFERENCE.findall(value) if key not in labels), None):
        raise InputError(f"the matrix has no {key!r}; {suggestion(key, labels)}")
    return _MATRIX_REFERENCE.sub(lambda found: labels[found[1]], value)


def _case(suite: str, values: dict[str, Any]) -> Case:
    binary = values.get("binary") or DEFAULT_BINARY.get(values.get("kind", ""))
    if not binary:
        raise InputError("the case has no binary")
    nodes, per_node, ranks = values.get("nodes", 1), values.get("ranks_per_node", 1), values.get("ranks")
    covers_hosts = isinstance(nodes, Nodes) and nodes.covers_hosts
    if ranks and not 0 < nodes <= ranks:
        raise InputError(f"{ranks} ranks cannot be spread over {nodes or 'all'} nodes; give ranks_per_node")
    if ranks and covers_hosts and ranks % nodes:
        raise InputError(f"{ranks} ranks would not test {nodes} hosts alike; give ranks_per_node")
    if values.get("within") and (values.get("across") or not nodes):
        raise InputError("`within` goes with neither `across` nor `nodes: all`")
    metrics = values.get("metrics", {})
    env = values["env"]
    return Case(
        suite=suite,
        name=values["name"],
        binary=binary,
        args=words(values.get("args", [])),
        kind=values.get("kind") or default_kind(binary),
        nodes=int(nodes or 1),
        ranks=ranks or (nodes or 1) * (per_node or USUAL_GPUS),
        all_nodes=not nodes,
        rank_per_gpu=not (per_node or ranks),
        covers_hosts=covers_hosts,
        doubles=covers_hosts and nodes.written == "doubling",
        env={name: value for name, value in env.items() if value is not None},
        unset=[name for name, value in env.items() if value is None],
        debug_env={name: value for name, value in values.get("debug_env", {}).items() if value is not None},
        mpi_args=words(values.get("mpi_args", [])),
        expect=Expect(**values["expect"]) if "expect" in values else None,
        metrics={name: MetricPattern(pattern=how) if isinstance(how, str) else how for name, how in metrics.items()},
        image=values["image"] or None,
        **{key: values[key] for key in AS_WRITTEN if key in values},
    )


def words(value: str | list[str]) -> list[str]:
    return list(_split(value) if isinstance(value, str) else value)


@cache
def _split(text: str) -> tuple[str, ...]:
    if not re.search(r"""['"\\]""", text):
        return tuple(text.split())
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"cannot split {text!r} into words: {str(error).lower()}") from None
