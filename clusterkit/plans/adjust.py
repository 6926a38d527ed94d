"""What the command line does to a plan: choose cases, change the image, rehearse."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from clusterkit import console
from clusterkit.errors import InputError, suggestion
from clusterkit.plans.model import PLACEHOLDER, Build, Case, Plan
from clusterkit.plans.mpi_options import parse_options
from clusterkit.plans.sweep import Sweep

CPU_COLLECTIVES = "all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv scatter gather".split()
CPU_BUILD = {"cpu-tests": Build(recipe="cpu-tests")}
REHEARSAL_MAX_BYTES = 1 << 18
_BINDING = {"bind-to", "map-by", "rank-by", "cpu-set", "cpu-list", "cpus-per-proc", "rankfile", "rf"}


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


def rehearsal(plan: Plan) -> Plan:
    """The plan's perf cases on the CPU benchmark: same ranks, hosts and environment, small sizes."""
    cases, left_out = [], {}
    for case in plan.cases:
        collective = re.sub(r"_perf(_mpi)?$", "", case.program)
        if case.kind == "perf" and collective in CPU_COLLECTIVES:
            cases.append(_rehearsed(case, collective))
        else:
            cases.append(case)
            left_out[case.title] = f"a rehearsal runs only the CPU benchmark's collectives, not {case.program}"
    if len(left_out) == len(cases):
        raise InputError(f"plan {plan.name!r} has no perf case to rehearse")
    dropped = [f"the {name} build" for name in plan.builds if name not in CPU_BUILD]
    dropped += ["preloads"] * any("LD_PRELOAD" in case.env for case in plan.cases)
    dropped += ["uploads and set-up steps"] * bool(plan.setup or plan.uploads)
    console.say(
        f"rehearsal: the CPU benchmark stands in, up to {console.size_text(REHEARSAL_MAX_BYTES)} and unbound"
        + (f"; left out: {', '.join(dropped)}" if dropped else "")
    )
    return replace(
        plan, cases=cases, left_out=left_out, rehearsal=True, gpu=None, builds=CPU_BUILD, setup=[], uploads=[]
    )


def _rehearsed(case: Case, collective: str) -> Case:
    sweep = Sweep.from_args(case.args)
    last = min(sweep.last, REHEARSAL_MAX_BYTES)
    first = sweep.first if sweep.first <= last else max(last * sweep.first // sweep.last, 1)
    step = ["-f", str(sweep.factor)] if sweep.factor > 1 else ["-i", str(max(sweep.step, (last - first) // 8))]
    options = [option for option in parse_options(case.mpi_args) if option.name not in _BINDING]

    def without_builds(text: str) -> str:
        return PLACEHOLDER.sub(lambda path: "${dir.work}" if path[1].startswith("build.") else path[0], text)

    return replace(
        case,
        binary=f"{collective}_perf",
        args=["-b", str(first), "-e", str(last), *step, "-w", "1", "-n", "2"],
        env={name: without_builds(value) for name, value in case.env.items() if name != "LD_PRELOAD"},
        mpi_args=[word for option in options for word in option.words],
        expect=None,
        cwd=None,
        binary_dirs=[],
    )


def sized(case: Case, hosts: int, gpus: int, ranks_without_gpus: int = 1) -> Case:
    """The case with `nodes: all` and `ranks_per_node: gpus` made numbers."""
    if not (case.all_nodes or case.rank_per_gpu):
        return case
    nodes = hosts if case.all_nodes else case.nodes
    by_gpu = max(gpus // Sweep.from_args(case.args).gpus_per_rank, 1) if case.kind == "perf" else gpus
    per_node = (by_gpu if gpus else ranks_without_gpus) if case.rank_per_gpu else case.ranks
    return replace(case, nodes=nodes, ranks=nodes * per_node, all_nodes=False, rank_per_gpu=False)
