"""What the command line does to a plan: choose cases, or change their image, shape, variables, refs or duration."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from clusterkit.errors import InputError, suggestion
from clusterkit.plans.model import USUAL_GPUS, Case, Plan
from clusterkit.plans.schema import Count, Nodes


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


def with_shape(plan: Plan, nodes: Count | None, ranks_per_node: Count | None) -> Plan:
    """Put every case on so many nodes, or give it so many ranks on each. What is not given stays as it was."""

    def reshaped(case: Case) -> Case:
        if ranks_per_node is None and case.ranks % case.nodes:
            raise InputError(f"{case.title} has {case.ranks} ranks on {case.nodes} nodes; give --ranks-per-node too")
        each = case.ranks // case.nodes if ranks_per_node is None else ranks_per_node or USUAL_GPUS
        if ranks_per_node is not None:
            case = replace(case, rank_per_gpu=not ranks_per_node)
        if isinstance(nodes, Nodes):
            covering = {"covers_hosts": nodes.covers_hosts, "doubles": nodes.written == "doubling"}
            case = replace(case, nodes=int(nodes or 1), all_nodes=not nodes, **covering)
        return replace(case, ranks=case.nodes * int(each))

    return plan if nodes is None and ranks_per_node is None else replace(plan, cases=list(map(reshaped, plan.cases)))


def with_env(plan: Plan, assignments: Sequence[str]) -> Plan:
    """Set each NAME=VALUE for every case. A name alone takes its value from here, as with mpirun's -x."""
    env = {}
    for name, has_value, value in (assignment.partition("=") for assignment in assignments):
        if not (has_value or name in os.environ):
            raise InputError(f"--env {name}: it is not set here; write {name}=VALUE")
        env[name] = value if has_value else os.environ[name]
    cases = [
        replace(case, env=case.env | env, unset=[name for name in case.unset if name not in env]) for case in plan.cases
    ]
    return replace(plan, cases=cases)


def with_refs(plan: Plan, given: Sequence[str]) -> Plan:
    """Build each BUILD=REF. Several refs of one build make a variant of every case for each, to compare them."""
    refs: dict[str, list[str]] = {}
    for name, _, ref in (each.partition("=") for each in given):
        if not ref or name not in plan.builds:
            raise InputError(
                f"--ref takes BUILD=REF, and {name!r} is no build with a ref; {suggestion(name, plan.builds)}"
            )
        refs.setdefault(name, []).append(ref)
    for name, listed in refs.items():
        if any(name in case.refs for case in plan.cases):
            raise InputError(f"--ref {name}: the plan's matrix ranges over that build's refs")
        if len(listed) == 1:
            plan = replace(plan, builds=plan.builds | {name: replace(plan.builds[name], ref=listed[0])})
        else:
            plan = replace(plan, cases=[case.at_ref(name, ref) for case in plan.cases for ref in listed])
    return plan


def with_duration(plan: Plan, cases: Sequence[Case], seconds: int | None) -> list[Case]:
    """Have those of the cases that are soaks last this long, or all of them if the plan has no soak."""
    has_soak = any(case.duration for case in plan.cases)
    return [replace(case, duration=seconds) if seconds and (case.duration or not has_soak) else case for case in cases]
