"""Whether cases fit on hosts."""

from collections.abc import Sequence

from msgspec.structs import replace

from clusterkit.console import counted
from clusterkit.errors import InputError
from clusterkit.plans.model import Case, Plan


def lack_of_room(case: Case, slots: Sequence[int | None]) -> str | None:
    """Why the case does not fit on hosts with these slots."""
    if len(slots) < case.nodes:
        return f"it needs {counted(case.nodes, 'host')}, and has {len(slots)}"
    each = case.ranks_by_node()[0]
    if sum(count is None or count >= each for count in slots) < (len(slots) if case.all_nodes else case.nodes):
        return f"it needs {counted(each, 'slot')} a host, and the host list gives {min(filter(None, slots))}"
    return None


def require_room(plan: Plan, cases: Sequence[Case], slots: Sequence[int | None], allow_skips: bool) -> None:
    """If only some cases do not fit, the rest run and those are skipped. If none fits, the request is wrong."""
    wanted = [case for case in cases if case.title not in plan.left_out]
    problems = [lack_of_room(replace(case, ranks=case.nodes) if case.rank_per_gpu else case, slots) for case in wanted]
    if wanted and all(problems) and not (allow_skips or any(case.allow_skip for case in wanted)):
        raise InputError(f"{wanted[0].title} cannot run: {problems[0]}")
