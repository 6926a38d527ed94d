"""AMD's device-API matrix: each binary of each suite is a case on one node."""

import os

from clusterkit.errors import InputError
from clusterkit.plans.document import Document, Path
from clusterkit.plans.formats.amd_schema import DeviceApiMatrix
from clusterkit.plans.limits import SizeLimit
from clusterkit.plans.model import Build, Case, Expect, Plan, default_kind
from clusterkit.plans.validate import validate

_NO_VIRTUAL_MEMORY = "disabling cuMem|cuMem support requires"  # RCCL goes on without it, and without the device API


def read_matrix(document: Document, name: str) -> Plan:
    matrix = validate(document, document.data, DeviceApiMatrix)

    def variables(items: list[str], path: Path) -> dict[str, str]:
        for index, item in enumerate(items):
            if "=" not in item:
                raise document.error((*path, index), f"{item!r} is not NAME=value")
        return dict(item.replace("{LOGDIR}", "${dir.logs}").split("=", 1) for item in items)

    debug_env = variables(matrix.debug_env, ["debug_env"])
    base_env = variables(matrix.base_env, ["base_env"])
    prebuilt = os.environ.get("RCCL_TESTS_BIN_DIR")
    made = (
        Case(
            suite=suite.name,
            name=binary,
            binary=binary,
            kind=default_kind(binary),
            args=f"{os.environ.get('BENCH_ARGS') or matrix.bench_args} {suite.args}".split(),
            ranks=_setting("NP", 8),
            timeout=_setting("BENCH_TIMEOUT", 600),
            env=base_env
            | variables(suite.env, ("suites", index, "env"))
            | (debug_env if os.environ.get("RCCL_CI_DEBUG") else {}),
            debug_env=debug_env,
            binary_dirs=[prebuilt] if prebuilt else [],
        )
        for index, suite in enumerate(matrix.suites)
        for binary in suite.bins
    )
    try:
        cases = list(map(SizeLimit().admit, made))
    except InputError as error:
        raise document.error(["suites"], str(error)) from None
    for case in cases:
        if case.env.get("NCCL_CUMEM_ENABLE") == "1":
            case.expect = Expect(forbid=_NO_VIRTUAL_MEMORY)
    builds = {"rccl": Build(recipe="rccl"), "rccl-tests": Build(recipe="rccl-tests", flags=["ENABLE_DEVICE_API=1"])}
    return Plan(name=name, cases=cases, gpu="amd", builds={} if prebuilt else builds)


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or not int(text):
        raise InputError(f"{variable} must be a whole number above 0, not {text!r}")
    return int(text)
