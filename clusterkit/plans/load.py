"""Find a plan, and recognise its format by its content."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import get_args

from clusterkit import secrets
from clusterkit.errors import InputError, suggestion
from clusterkit.hosts.text import read_text
from clusterkit.plans.document import Document
from clusterkit.plans.model import MAX_CASES, PLACEHOLDER, Case, GpuVendor, Plan
from clusterkit.plans.mpi_options import parse_options
from clusterkit.plans.native import read_lineage
from clusterkit.plans.resolve import Origins, choose_system, resolve
lazy from clusterkit.plans.formats.amd import read_runner_plan
lazy from clusterkit.plans.formats.device_api import read_matrix
lazy from clusterkit.plans.formats.kubernetes_jobs import is_job, read_job
lazy from clusterkit.plans.formats.launch_script import read_launch_script

_PACKAGE = Path(__file__).parent
# A wheel carries the shipped plans inside the package; a checkout has them at its top.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1] / "plans"
_SUFFIXES = ("", ".yaml", ".yml", ".json")
_LOGIN = re.compile(r"https?://[^/:@]*:([^/]+)@")
_DOCUMENT = re.compile(r"""(?m)^\s*\{\s*["']|^\s*\{? *["']?(suites|extends|apiVersion|test_suites)["']?\s*:""")
_SCRIPT = re.compile(
    r"(?m)^#SBATCH|^(?![ \t]*(?:#|-? *[\w-]+: )).*(?:\b(?:mpirun|mpiexec|orterun|prterun|srun)\b|_perf -)"
)


def find_plan(name: str, extended_by: Path | None = None) -> Path:
    folders = [extended_by.parent if extended_by else Path(), Path("plans"), SHIPPED]
    found = [
        path
        for folder in folders
        for suffix in _SUFFIXES
        if os.path.exists(path := folder / os.path.expanduser(name + suffix)) and not path.is_dir()
    ]
    # ainic.yaml may extend the shipped plan of the same name.
    others = [path for path in found if not (extended_by and path.samefile(extended_by))]
    if found:
        return (others or found)[0]
    if "/" in name or name.endswith(_SUFFIXES[1:]):
        raise InputError(f"{name}: no such plan file")
    known = {path.stem for folder in folders[1:] for path in folder.glob("*.y*ml")}
    raise InputError(f"unknown plan {name!r}; {suggestion(name, known)}")


def load_plan(given: str, system: str | None = None, origins: Origins | None = None) -> Plan:
    """`given` is a path, a name, or an mpirun or srun line."""
    secrets.remember(os.environ)
    if re.match(r"\s*(\S+=\S* +)*(\S*/)?(mpirun|mpiexec|srun)\s", given) and not os.path.exists(given):
        return checked(_from_script(given, "--plan", "mpirun", system), "--plan")
    path = find_plan(given)
    plan = _from_file(path, system, origins)
    if path.is_file() and not path.resolve().is_relative_to(SHIPPED.resolve()):  # a pipe has no lasting name
        plan.file = str(path.resolve())
    return checked(plan, str(path))


def _from_file(path: Path, system: str | None, origins: Origins | None) -> Plan:
    text = read_text(path)
    if text.startswith("#!") or (not _DOCUMENT.search(text) and _SCRIPT.search(text)):
        return _from_script(text, str(path), path.stem, system)
    return _from_document(Document.parse(str(path), text), path, system, origins)


def origin_of(given: str, system: str | None, title: str, key: str) -> str:
    """Say where a case's setting, such as `interface` or `env.NAME`, was given. This reads the plan again."""
    origins: Origins = {}
    load_plan(given, system, origins)
    return origins.get(title, {}).get(key) or (given if "\n" not in given and " " not in given else "--plan")


def _from_script(text: str, source: str, name: str, system: str | None) -> Plan:
    choose_system([], system, source)
    return read_launch_script(text, source, name, os.environ)


def _from_document(document: Document, path: Path, system: str | None, origins: Origins | None) -> Plan:
    data = document.data
    if isinstance(data, tuple) or (isinstance(data, dict) and "apiVersion" in data):
        choose_system([], system, document.name)
        for part in filter(is_job, data if isinstance(data, tuple) else [data]):
            return read_job(Document(document.name, document.text, part), path.stem)
    if not isinstance(data, dict) or "apiVersion" in data:
        raise InputError(
            f"{path}: not a plan: expected suites, an RCCL runner plan, a launch script or a Kubernetes MPI job"
        )
    if "test_configurations" in data or "test_suites" in data:
        return read_runner_plan(document, path.stem, system)
    suites = data.get("suites")
    if "bench_args" in data or (isinstance(suites, list) and any(isinstance(s, dict) and "bins" in s for s in suites)):
        choose_system([], system, document.name)
        return read_matrix(document, path.stem)
    return _from_native(document, path, system, origins)


def _from_native(document: Document, path: Path, wanted: str | None, origins: Origins | None) -> Plan:
    files = read_lineage(document, path, find_plan, wanted)
    systems = {name: system for file in files for name, system in (file.plan.systems or {}).items()}
    is_assumed = not wanted and systems.keys() == set(get_args(GpuVendor)) - {"any"}
    system = next(iter(systems)) if is_assumed else choose_system(systems, wanted, document.name)
    if system != wanted:
        files = read_lineage(document, path, find_plan, system)
    plan = resolve(files, path.stem, system, origins)
    plan.system_is_assumed = is_assumed
    return plan


def checked(plan: Plan, source: str) -> Plan:
    """Refuse now what would otherwise fail on the hosts."""
    if not 0 < len(plan.cases) <= MAX_CASES:
        raise InputError(f"{source}: " + (f"more than the limit of {MAX_CASES:,} cases" if plan.cases else "no cases"))
    for name, build in plan.builds.items():
        if build.recipe == "generic" and not (build.source and build.script):
            raise InputError(f"{source}: build {name!r} needs a source and a script")
        if need := next((need for need in build.needs if need not in plan.builds), None):
            raise InputError(f"{source}: build {name!r} needs {need!r}; {suggestion(need, plan.builds)}")
        if bad := _bad_names(build.env):
            raise InputError(f"{source}: build {name!r}: {bad[0]!r} cannot be the name of a variable")
    _remember_secrets(plan)
    try:
        TopologicalSorter({name: build.needs for name, build in plan.builds.items()}).prepare()
    except CycleError as error:
        raise InputError(f"{source}: builds need each other: {' -> '.join(error.args[1])}") from None
    places = {"dir.work", "dir.logs", "site.interface", "site.hcas", *(f"build.{name}" for name in plan.builds)}
    seen: Counter[str] = Counter()
    for case in plan.cases:
        if build_name := next((name for name in case.refs if name not in plan.builds), None):
            hint = suggestion(build_name, plan.builds)
            raise InputError(f"{source}: case {case.title!r}: the plan has no build {build_name!r}; {hint}")
        if problem := next(_problems(case, places), None):
            raise InputError(f"{source}: case {case.title!r}: {problem}")
        case.suite, case.name = secrets.mask(case.suite), secrets.mask(case.name)
        seen[case.title] += 1
        if seen[case.title] > 1:  # records, resume and compare know a case by its title
            case.name += f" #{seen[case.title]}"
    return plan


def _remember_secrets(plan: Plan) -> None:
    variables = {pair for case in plan.cases for env in (case.env, case.debug_env) for pair in env.items()}
    variables |= {pair for part in (*plan.builds.values(), plan.lifecycle) if part for pair in part.env.items()}
    words = {word for case in plan.cases for word in (*case.args, *case.mpi_args)}
    words |= {word for build in plan.builds.values() for word in build.flags}
    for word in (*words, *(plan.container.options if plan.container else ())):
        name, _, value = word.removeprefix("--env=").lstrip("-").partition("=")
        variables.add((name, value))
    variables |= {
        ("GIT_PASSWORD", found[1]) for build in plan.builds.values() if (found := _LOGIN.match(build.source or ""))
    }
    for name, value in variables:
        secrets.remember({name: value})


def _bad_names(variables: Iterable[str]) -> list[str]:
    return [name for name in variables if not (name.isidentifier() and name.isascii())]


def _problems(case: Case, places: set[str]) -> Iterator[str]:
    words = [*case.args, *case.mpi_args, *case.env.values(), *case.binary_dirs]
    texts = " ".join([case.name, case.binary, case.cwd or "", *words])
    if "${" in texts:
        for place in set(PLACEHOLDER.findall(texts)) - places:
            yield f"unknown path ${{{place}}}; {suggestion(place, places)}"
        if "${matrix." in texts:
            yield "it refers to a matrix, and has none"
    if case.refs and case.covers_hosts:
        yield "refs are compared on one group of hosts, so give `nodes` as a number or `all`"
    for name in _bad_names([*case.env, *case.debug_env, *case.unset]):
        yield f"{name!r} cannot be the name of a variable"
    try:
        parse_options(case.mpi_args)
        for pattern in (case.expect.pattern, case.expect.forbid) if case.expect else ():
            re.compile(pattern or "")
    except InputError as error:
        yield str(error)
    except re.error as error:
        yield f"expect: {error.pattern!r} is not a regular expression: {error.msg}"
    for name, metric in case.metrics.items():
        try:
            if re.compile(metric.pattern).groups != 1:
                yield f"metric {name}: {metric.pattern!r} needs one group in brackets, around the number"
        except re.error as error:
            yield f"metric {name}: {metric.pattern!r} is not a regular expression: {error.msg}"
