"""How large a case is on some hosts, and whether it fits them."""

from collections.abc import Sequence

from msgspec.structs import replace

from clusterkit.console import counted
from clusterkit.errors import InputError
from clusterkit.plans.model import Case, Plan
from clusterkit.workloads import workload_of


def sized(case: Case, hosts: int, gpus: int, ranks_without_gpus: int = 1) -> Case:
    """Make numbers of `nodes: all` and `ranks_per_node: gpus`."""
    if not (case.all_nodes or case.rank_per_gpu):
        return case
    nodes, per_node = hosts if case.all_nodes else case.nodes, case.ranks
    if case.rank_per_gpu:
        per_node = max(gpus // workload_of(case).gpus_per_rank, 1) if gpus else ranks_without_gpus
    return replace(case, nodes=nodes, ranks=nodes * per_node, all_nodes=False, rank_per_gpu=False)


def most_gpus_a_node(cases: Sequence[Case]) -> int:
    return max(case.ranks_by_node()[0] * workload_of(case).gpus_per_rank for case in cases)


def lack_of_room(case: Case, slots: Sequence[int | None]) -> str | None:
    """Say why the case does not fit on hosts with these slots."""
    if len(slots) < case.nodes:
        return f"it needs {counted(case.nodes, 'host')}, and has {len(slots)}"
    each = case.ranks_by_node()[0]
    if sum(count is None or count >= each for count in slots) < (
        len(slots) if case.all_nodes or case.covers_hosts else case.nodes
    ):
        return f"it needs {counted(each, 'slot')} a host, and the host list gives {min(filter(None, slots))}"
    return None


def require_room(plan: Plan, cases: Sequence[Case], slots: Sequence[int | None], *, allow_skips: bool) -> None:
    """Refuse a request of which no case fits. If only some do not, the rest run and those are skipped."""
    wanted = [case for case in cases if case.title not in plan.left_out]
    problems = [lack_of_room(replace(case, ranks=case.nodes) if case.rank_per_gpu else case, slots) for case in wanted]
    if wanted and all(problems) and not (allow_skips or any(case.allow_skip for case in wanted)):
        raise InputError(f"{wanted[0].title} cannot run: {problems[0]}")
