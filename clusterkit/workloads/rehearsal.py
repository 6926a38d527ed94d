"""Rehearse a plan where there are no GPUs."""

from msgspec.structs import replace

from clusterkit import console
from clusterkit.errors import InputError
from clusterkit.plans.model import PLACEHOLDER, Build, Case, Expect, Plan, collective_of
from clusterkit.plans.mpi_options import parse_options
from clusterkit.plans.sweep import Sweep
from clusterkit.workloads import workload_of

CPU_COLLECTIVES = "all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv scatter gather".split()
CPU_BUILD = {"cpu-tests": Build(recipe="cpu-tests")}
REHEARSAL_MAX_BYTES = 1 << 18
_USUAL_SECONDS = 2
_STRICTEST_SHARE = 0.8
_BINDING = {"bind-to", "map-by", "rank-by", "cpu-set", "cpu-list", "cpus-per-proc", "rankfile", "rf"}


def rehearsal(plan: Plan) -> Plan:
    """Put the plan's perf cases on the CPU benchmark: same ranks, hosts and environment, small sizes."""
    cases, left_out = [], {}
    for case in plan.cases:
        collective = collective_of(case.program) or case.program
        if workload_of(case).is_benchmark and collective in CPU_COLLECTIVES:
            cases.append(_rehearsed(case, collective))
        else:
            cases.append(case)
            left_out[case.title] = f"a rehearsal runs only the CPU benchmark's collectives, not {case.program}"
    if len(left_out) == len(cases):
        raise InputError(f"plan {plan.name!r} has no perf case to rehearse")
    dropped = [f"the {name} build" for name in plan.builds if name not in CPU_BUILD]
    if any("LD_PRELOAD" in case.env for case in plan.cases):
        dropped.append("preloads")
    if plan.setup_steps or plan.uploads:
        dropped.append("uploads and set-up steps")
    console.say(
        f"rehearsal: the CPU benchmark stands in, up to {console.size_text(REHEARSAL_MAX_BYTES)} and unbound"
        + (f"; left out: {', '.join(dropped)}" if dropped else "")
    )
    return replace(
        plan,
        cases=cases,
        left_out=left_out,
        rehearsal=True,
        system=None if plan.system_is_assumed else plan.system,
        system_is_assumed=False,
        gpu=None,
        builds=CPU_BUILD,
        packages={},
        setup=[],
        uploads=[],
    )


def _rehearsed(case: Case, collective: str) -> Case:
    sweep = Sweep.from_args(case.args)
    last = min(sweep.last, REHEARSAL_MAX_BYTES)
    first = sweep.first if sweep.first <= last else max(last * sweep.first // sweep.last, 1)
    step = ["-f", str(sweep.factor)] if sweep.factor > 1 else ["-i", str(max(sweep.step, (last - first) // 8))]
    options = [option for option in parse_options(case.mpi_args) if option.name not in _BINDING]

    def without_builds(text: str) -> str:
        return PLACEHOLDER.sub(lambda path: "${dir.work}" if path[1].startswith("build.") else path[0], text)

    rehearsed = replace(
        case,
        binary=f"{collective}_perf",
        args=["-b", str(first), "-e", str(last), *step, "-w", "1", "-n", "2"],
        env={name: without_builds(value) for name, value in case.env.items() if name != "LD_PRELOAD"},
        mpi_args=[word for option in options for word in option.words],
        expect=None,
        metrics={},
        cwd=None,
        launcher=None,
        refs={},
        binary_dirs=[],
        usual_seconds=case.usual_seconds and _USUAL_SECONDS,
    )
    share = case.expect and case.expect.min_of_median
    return _timed_against_others(rehearsed, str(last), share) if share and case.covers_hosts else rehearsed


def _timed_against_others(case: Case, size: str, share: float) -> Case:
    """CPU timings are noisy, and noise only slows: so time single passes, of which the best counts, and retry."""
    return replace(
        case,
        args=["-b", size, "-e", size, "-w", "0", "-n", "1", "-N", "6"],
        env=case.env | without_handshakes(size),
        expect=Expect(min_of_median=min(share, _STRICTEST_SHARE), retries_alone=3),
    )


def without_handshakes(size: str) -> dict[str, str]:
    """Return the variables with which messages of this size need none. They wait behind data, and make timings vary."""
    return {"OMPI_MCA_btl_tcp_eager_limit": size}
