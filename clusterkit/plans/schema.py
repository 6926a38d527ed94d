"""A native plan as it is written. `resolve` turns it into the model."""

from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from clusterkit.plans.model import (
    Build,
    Container,
    Expect,
    GpuVendor,
    Kind,
    Kubernetes,
    Label,
    LauncherName,
    Lifecycle,
    MetricPattern,
    Positive,
    Section,
    SiteHints,
    Slurm,
    Upload,
    VariableName,
)

Words = str | list[str]
Env = dict[VariableName, str | None]


class Count(int):
    """A number, or words that leave it to the hosts."""

    words: ClassVar[dict[str, int]] = {}  # each with the number that it is held as
    takes_groups: ClassVar[bool] = False
    written = ""


class Nodes(Count):
    words: ClassVar = {"all": 0, "each": 1, "pairs": 2, "doubling": 2}
    takes_groups = True

    @property
    def covers_hosts(self) -> bool:
        return not (self.written == "all" or self.written.isdecimal())


class RanksPerNode(Count):
    words: ClassVar = {"gpus": 0}


def read_count(kind: type, value: Any) -> Count:
    assert issubclass(kind, Count)
    text = value if isinstance(value, str) else ""
    digits = text.removeprefix("groups of ") if kind.takes_groups else text
    if text in kind.words:
        count = kind(kind.words[text])
    elif digits.isdecimal() and 0 < float(digits) <= 100_000:
        count = kind(digits)
    else:
        choices = " or ".join(map(repr, [*kind.words, *(["groups of N"] if kind.takes_groups else [])]))
        raise ValueError(f"expected a number from 1 to 100000 or {choices}, got {value!r}")
    count.written = str(count) if text.isdecimal() else text
    return count


class Matrix(Section):
    """A case is repeated for every combination of these values."""

    image: list[str] | None = None
    nodes: list[Nodes] | None = None
    binary: list[str] | None = None
    args: list[Words] | None = None
    env: dict[VariableName, list[str | None]] = {}
    ref: dict[Label, list[str]] = {}


class Settings(Section):
    """Case settings. They may stand on the plan, a system, a suite or a case, and the innermost wins."""

    description: str | None = None
    binary: str | None = None
    args: Words | None = None
    kind: Kind | None = None
    nodes: Nodes | None = None
    within: str | None = None
    across: str | None = None
    ranks_per_node: RanksPerNode | None = None
    ranks: Positive | None = None
    timeout: Annotated[int, Meta(ge=0)] | None = None
    duration: Annotated[int, Meta(ge=0)] | None = None
    usual_seconds: Positive | None = None
    env: Env | None = None
    debug_env: Env | None = None
    mpi_args: Words | None = None
    expect: Expect | None = None
    metrics: dict[Label, MetricPattern | str] | None = None
    matrix: Matrix | None = None
    image: str | None = None
    binary_dirs: list[str] | None = None
    cwd: str | None = None
    launcher: LauncherName | None = None
    python: str | None = None
    requirements: str | None = None
    allow_skip: bool | None = None


class CaseEntry(Settings, kw_only=True):
    name: str | None = None
    enabled: bool = True


class Suite(Settings, kw_only=True):
    name: str
    enabled: bool | None = None
    cases: list[CaseEntry] | None = None


class System(Settings):
    extends: Words | None = None  # what the plan builds on as well, on this system


class PlanFile(Settings):
    """A clusterkit plan."""

    name: str | None = None
    extends: Words | None = None
    doctor: bool | None = None
    gpu: GpuVendor | None = None
    container: Container | str | None = None
    build: dict[Label, Build | None] | None = None
    uploads: list[Upload] | None = None
    packages: dict[str, str] | None = None
    setup: list[str] | None = None
    lifecycle: Lifecycle | None = None
    init: str | None = None
    mpi: str | None = None
    interface: str | None = None
    site: SiteHints | None = None
    slurm: Slurm | None = None
    kubernetes: Kubernetes | None = None
    systems: dict[str, System] | None = None
    suites: list[Suite] | None = None


def json_schema() -> dict[str, Any]:
    def count(kind: type) -> dict[str, Any]:
        assert issubclass(kind, Count)
        groups = [{"type": ["string"], "pattern": r"^groups of \d+$"}]
        return {
            "anyOf": [
                {"type": "integer", "minimum": 1},
                {"enum": [*kind.words]},
                *(groups if kind.takes_groups else []),
            ]
        }

    def as_an_editor_sees_it(part: Any) -> Any:
        """Editors guess YAML's types, and know nothing of ${VAR}."""
        if isinstance(part, list):
            return [as_an_editor_sees_it(item) for item in part]
        if not isinstance(part, dict):
            return part
        if part.get("type") == "string":
            return part | {"type": ["string", "number", "boolean"]}
        if part.get("type") in ("integer", "number", "boolean"):
            return {"anyOf": [part, {"type": "string", "pattern": r"\$\{"}]}
        return {key: as_an_editor_sees_it(value) for key, value in part.items()}

    schema = as_an_editor_sees_it(msgspec.json.schema(PlanFile, schema_hook=count))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
