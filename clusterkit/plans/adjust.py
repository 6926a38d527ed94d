"""What the command line does to a plan: choose cases, or change the image or the duration."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from clusterkit.errors import InputError, suggestion
from clusterkit.plans.model import Case, Plan


def select(plan: Plan, suites: Sequence[str], cases: Sequence[str]) -> Plan:
    chosen = plan.cases
    for flag, patterns, field in (("--suite", suites, "suite"), ("--case", cases, "name")):
        if patterns:
            names = {getattr(case, field) for case in chosen}
            wanted = _matching(names, patterns)
            chosen = [case for case in chosen if getattr(case, field) in wanted]
            if not chosen:
                raise InputError(f"{flag} {' '.join(patterns)!r} selects nothing; {suggestion(patterns[0], names)}")
    return replace(plan, cases=chosen)


def _matching(names: set[str], patterns: Sequence[str]) -> set[str]:
    """Globs joined by colons; a leading minus excludes. A whole name is always itself."""
    globs = [glob for pattern in patterns for glob in ([pattern] if pattern in names else pattern.split(":"))]

    def matched(glob: str) -> set[str]:
        return {name for name in names if name == glob or fnmatchcase(name, glob.replace("[", "[[]"))}

    included = [matched(glob) for glob in globs if glob in names or not glob.startswith("-")]
    excluded = [matched(glob[1:]) for glob in globs if glob not in names and glob.startswith("-")]
    return set[str]().union(*included or [names]).difference(*excluded)


def with_image(plan: Plan, image: str | None) -> Plan:
    """Every case in this image, or with None on the bare hosts."""
    return replace(plan, cases=[replace(case, image=image) for case in plan.cases])


def with_duration(plan: Plan, cases: Sequence[Case], seconds: int | None) -> list[Case]:
    """Have those of the cases that are soaks last this long, or all of them if the plan has no soak."""
    has_soak = any(case.duration for case in plan.cases)
    return [replace(case, duration=seconds) if seconds and (case.duration or not has_soak) else case for case in cases]
