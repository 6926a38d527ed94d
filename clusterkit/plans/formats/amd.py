"""AMD's RCCL runner plans, read as its runner reads them, without its faults."""

import math
import os
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from clusterkit import console
from clusterkit.errors import InputError, suggestion
from clusterkit.plans.document import MAX_DEPTH, Document, Path
from clusterkit.plans.formats import amd_schema as schema
from clusterkit.plans.formats.amd_builds import builds_of, prebuilt_folder
from clusterkit.plans.formats.amd_schema import as_text
from clusterkit.plans.limits import SizeLimit
from clusterkit.plans.model import USUAL_GPUS, Case, Kind, Plan, default_kind
from clusterkit.plans.resolve import choose_system, words
from clusterkit.plans.validate import validate
from clusterkit.plans.variables import expand_leniently

# Labels, and settings that clusterkit works out for itself.
_HARMLESS = {"description", "$schema", "smoke", "auto_detect_hosts", "parallel_jobs", "venv_dir", "rccl_home"}
_HARMLESS |= {"install_script"}


def read_runner_plan(document: Document, name: str, system: str | None) -> Plan:
    return _Reader(document, system).plan(name)


class _Reader:
    def __init__(self, document: Document, system: str | None) -> None:
        self._document = document
        self._file = file = validate(document, _without_comments(document.data), schema.RunnerPlan)
        by_system = file.mpi_args if isinstance(file.mpi_args, dict) else {}
        self._system = choose_system([*file.system_env_variables, *by_system], system, document.name)
        self._mpi_args = by_system.get(self._system or "", "") if isinstance(file.mpi_args, dict) else file.mpi_args
        self._env = dict(os.environ, PWD=os.getcwd())
        self._env.setdefault("WORKDIR", os.getcwd())
        self._env.setdefault("RCCL_TESTS_DIR", os.path.join(os.path.dirname(self._env["WORKDIR"]), "rccl-tests"))
        self._paths = file.paths or schema.Paths()
        self._workdir = self._path(self._paths.workdir) or os.getcwd()
        self._configurations: dict[str, schema.Configuration] = {}

    def plan(self, name: str) -> Plan:
        self._warn_of_idle_keys()
        builds = builds_of(self._file, self._workdir, self._path)
        cases, limit = [], SizeLimit()
        for index, suite in enumerate(self._file.test_suites):
            configuration = self._configuration(suite.config, ("test_suites", index, "config"), ())
            for test in (configuration.tests or []) if suite.enabled else []:
                try:
                    cases.append(limit.admit(self._case(configuration, suite, test, built="rccl" in builds)))
                except InputError as error:
                    place = ("test_configurations", suite.config)
                    raise self._document.error(place, f"test {test.name!r}: {error}") from None
        mpi = self._path(self._paths.mpi_path) or None
        return Plan(name=name, cases=cases, system=self._system, builds=builds, gpu="amd" if builds else None, mpi=mpi)

    def _path(self, text: str) -> str:
        """Expand the text; return nothing where a variable in it is unset."""
        path = os.path.expanduser(expand_leniently(text, self._env))
        return "" if "$" in path else path

    def _configuration(self, name: str, place: Path, children: tuple[str, ...]) -> schema.Configuration:
        written = self._file.test_configurations
        if name not in written:
            raise self._document.error(place, f"unknown configuration {name!r}; {suggestion(name, written)}")
        if name in children or len(children) > MAX_DEPTH:
            raise self._document.error(place, f"extends goes round in a circle: {' -> '.join((*children, name))}")
        if name not in self._configurations:
            merged = written[name]
            for parent in [merged.extends] if isinstance(merged.extends, str) else merged.extends or []:
                place = ("test_configurations", name, "extends")
                merged = _inherit(self._configuration(parent, place, (*children, name)), merged)
            self._configurations[name] = merged
        return self._configurations[name]

    def _case(
        self, configuration: schema.Configuration, suite: schema.Suite, test: schema.Test, *, built: bool
    ) -> Case:
        given = schema.CaseSettings()
        for layer in (configuration, suite, test):
            given = _overlay(given, layer)
        nodes = _count(given.num_nodes or "1", "num_nodes")
        gpus = _count(given.num_gpus or "auto", "num_gpus", least=0)
        ranks = _count(given.num_ranks or "1", "num_ranks")
        total = ranks or (nodes or 1) * (gpus or USUAL_GPUS)
        if nodes is None and ranks and gpus:
            nodes = math.ceil(ranks / gpus)
        if total < (nodes or 1):
            raise InputError(f"{total} ranks cannot fill {nodes} nodes")
        binary = os.path.expanduser(expand_leniently(given.binary or "rccl-UnitTestsMPI", self._env))
        kind: Kind = "pytest" if given.is_pytest else default_kind(binary) if given.is_gtest is False else "gtest"
        system_env = self._file.system_env_variables.get(self._system or "")
        layers = (self._file.env_variables, system_env, configuration.env_variables, test.env_variables)
        options = (self._mpi_args, configuration.mpi_args, suite.mpi_args, test.mpi_args)
        build = "${build.rccl}" if built else prebuilt_folder()
        case = Case(
            suite=suite.name,
            name=test.name,
            binary=binary,
            args=self._words(configuration.command_args, test.command_args),
            kind=kind,
            nodes=nodes or 1,
            ranks=total,
            all_nodes=nodes is None and ranks is None,
            rank_per_gpu=ranks is None and not gpus,
            timeout=math.ceil(given.timeout or 0),
            env=self._variables(*layers),
            debug_env=self._variables(configuration.rerun_env_variables, test.rerun_env_variables),
            mpi_args=self._words(*options, os.environ.get("RCCL_TEST_MPI_ARGS")) if total > 1 else [],
            binary_dirs=self._binary_dirs(test, "" if built else build),
            allow_skip=bool(given.skip_if_missing),
        )
        selection = "" if test.test_filter in (None, "*", "ALL") else test.test_filter or ""
        if kind == "gtest" and selection:
            case.args[:0] = self._words(f"--gtest_filter={selection}")
        if build and not built:
            case.env["LD_LIBRARY_PATH"] = ":".join(filter(None, (build, case.env.get("LD_LIBRARY_PATH"))))
        return self._pytest(case, given, selection) if kind == "pytest" else case

    def _pytest(self, case: Case, given: schema.CaseSettings, selection: str) -> Case:
        if not given.test_dir:
            raise InputError("is_pytest needs test_dir")
        return replace(
            case,
            binary="pytest",
            args=self._words(selection) if selection.startswith("-") else ["-k", selection] if selection else [],
            mpi_args=[],
            cwd=os.path.join(self._workdir, self._path(given.test_dir)),
            python=self._path(given.python_bin or "") or None,
            requirements=self._path(given.requirements or "requirements.txt") if given.setup_venv else None,
        )

    def _binary_dirs(self, test: schema.Test, prebuilt: str) -> list[str]:
        builds = [prebuilt] if prebuilt else [f"{self._workdir}/build/{kind}" for kind in ("debug", "release")]
        named = filter(None, map(self._path, (test.test_binary_dir or "", self._paths.test_binary_dir)))
        return [*(os.path.join(self._workdir, folder) for folder in named), *(f"{build}/test" for build in builds)]

    def _variables(self, *layers: schema.Env | None) -> dict[str, str]:
        env = {name: expand_leniently(value, self._env) for layer in layers for name, value in as_text(layer).items()}
        if "RCCL_RMA_RELOAD_COUNTER_FILE" in env:  # each run needs a fresh one
            env["RCCL_RMA_RELOAD_COUNTER_FILE"] = "${dir.logs}/rma-reload-counter"
        return env

    def _words(self, *parts: schema.Words | None) -> list[str]:
        text = " ".join(" ".join(part) if isinstance(part, list) else part for part in parts if part)
        return words(expand_leniently(text, self._env))

    def _warn_of_idle_keys(self) -> None:
        data = self._document.data
        parts: list[tuple[Path, Any, type[Struct]]] = [
            ((), data, schema.RunnerPlan),
            (("paths",), data.get("paths"), schema.Paths),
            (("build_configuration",), data.get("build_configuration"), schema.LibraryBuild),
            (("rccl_tests_build_configuration",), data.get("rccl_tests_build_configuration"), schema.TestsBuild),
            *((("test_suites", index), suite, schema.Suite) for index, suite in enumerate(data["test_suites"])),
        ]
        idle: dict[str, Path] = {}
        for name, configuration in self._file.test_configurations.items():
            path, written = ("test_configurations", name), data["test_configurations"][name]
            parts.append((path, written, schema.Configuration))
            for index, test in enumerate(configuration.tests or []):
                parts.append(((*path, "tests", index), written["tests"][index], schema.Test))
                settings = _overlay(self._configuration(name, path, ()), test)
                if test.test_filter not in (None, "*", "ALL") and settings.is_gtest is False and not settings.is_pytest:
                    idle.setdefault("test_filter", (*path, "tests", index, "test_filter"))
        for place, part, shape in parts:
            for key in (part or {}).keys() - set(shape.__struct_fields__) - _HARMLESS:
                if not key.startswith("_"):
                    idle.setdefault(key, (*place, key))
        for key, place in sorted(idle.items()):
            console.warn(f"{self._document.place(place)}: {key!r} has no effect here")


def _without_comments(data: Any, depth: int = 0) -> Any:
    if not isinstance(data, dict) or depth > 4:
        return data
    return {key: _without_comments(value, depth + 1) for key, value in data.items() if not key.startswith("_comment")}


def _overlay[Part: Struct](under: Part, over: Struct) -> Part:
    shared = under.__struct_fields__
    return replace(under, **{key: value for key, value in asdict(over).items() if value is not None and key in shared})


def _inherit(parent: schema.Configuration, child: schema.Configuration) -> schema.Configuration:
    tests = {test.name: test for test in parent.tests or []}
    for test in child.tests or []:
        tests[test.name] = _overlay(tests[test.name], test) if test.name in tests else test
    inherited, own = (
        [options] if isinstance(options, str) else options or [] for options in (parent.mpi_args, child.mpi_args)
    )
    return replace(
        _overlay(parent, child),
        env_variables=(parent.env_variables or {}) | (child.env_variables or {}),
        # A lone flag such as --mca is half of an option, so it may come again.
        mpi_args=inherited + [item for item in own if item not in inherited or " " not in item],
        tests=list(tests.values()) if parent.tests else child.tests,
    )


def _count(text: str, key: str, least: int = 1) -> int | None:
    """None for "auto"."""
    if text == "auto":
        return None
    if not re.fullmatch(r"[0-9]{1,6}", text) or int(text) < least:
        raise InputError(f'{key} must be "auto" or a whole number from {least}, not {text!r}')
    return int(text)
