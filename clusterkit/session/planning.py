"""The plan that a chain's options mean."""

import dataclasses
import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from clusterkit import console
from clusterkit.errors import InputError
from clusterkit.plans import adjust
from clusterkit.plans.load import checked, load_plan
from clusterkit.plans.model import HOST_IMAGE, USUAL_GPUS, Case, Plan, default_kind
from clusterkit.plans.resolve import Origins, words
from clusterkit.plans.schema import Nodes, RanksPerNode, read_count
from clusterkit.session.options import Options
lazy from clusterkit.facts import gpus
lazy from clusterkit.hosts.choose import HostChoice
lazy from clusterkit.workloads.rehearsal import rehearsal

AD_HOC = "ad-hoc"
# The others are plans' parameters, or say where the library is.
_LIBRARY_SETTING = re.compile(r"[NR]CCL_(?!\w*(?:REF|SOURCE|IMAGE|HOME|VERSION|DIR|LIB_PATH|ROOT)$)\w+")


def plan_for(options: Options, origins: Origins | None = None) -> Plan:
    if not (options.plan or options.binary):
        raise InputError("give --plan: a name such as smoke, a file, or an mpirun line")
    if options.image and options.no_container:
        raise InputError("--image and --no-container contradict each other")
    if options.args and not options.binary:
        raise InputError("--args goes with --binary")
    plan = load_plan(options.plan, options.system, origins) if options.plan else Plan(name=AD_HOC, cases=[])
    if plan.system_is_assumed and options.arch:
        return plan_for(with_system(options, gpus.vendor_of(gpus.parse_targets(options.arch)[0]).name), origins)
    if options.binary:
        plan = checked(replace(plan, cases=[_one_case(options, options.binary, plan)]), "--binary")
    if options.env or options.ref or options.nodes or options.ranks_per_node:
        plan = checked(_overridden(plan, options), "the command line")
    if options.rehearse:
        # A vendor's image is gigabytes, and a rehearsal needs nothing in it.
        bare = plan.gpu and set(plan.images) != {HOST_IMAGE}
        plan = rehearsal(replace(adjust.with_image(plan, None), init=None) if bare and any(plan.images) else plan)
    if options.image or options.no_container:
        plan = adjust.with_image(plan, options.image)
    return plan


def with_system(options: Options, system: str) -> Options:
    return dataclasses.replace(options, system=system)


def note_variables_left_behind(cases: Sequence[Case], choice: HostChoice) -> None:
    """Tell of the library's variables that are set here, since mpirun's users expect the ranks to get them."""
    is_inherited = choice.scheduler == "slurm" or [spec.address for spec in choice.specs] == ["localhost"]
    if is_inherited and not any(case.image for case in cases):
        return
    named = {name for case in cases for name in (*case.env, *case.unset)}
    if left := sorted(name for name in os.environ.keys() - named if _LIBRARY_SETTING.fullmatch(name)):
        console.say(f"note: {', '.join(left)} is set here, and will not reach the ranks; --env {left[0]} passes it on")


def _overridden(plan: Plan, options: Options) -> Plan:
    try:
        nodes = read_count(Nodes, options.nodes) if options.nodes else None
        each = read_count(RanksPerNode, options.ranks_per_node) if options.ranks_per_node else None
    except ValueError as error:
        raise InputError(f"--nodes or --ranks-per-node: {error}") from None
    return adjust.with_refs(adjust.with_env(adjust.with_shape(plan, nodes, each), options.env), options.ref)


def _one_case(options: Options, binary: str, plan: Plan) -> Case:
    """With a plan, it runs in that plan's image and with its builds."""
    return Case(
        suite=AD_HOC,
        name=binary.rpartition("/")[2],
        binary=binary,
        args=words(options.args or ""),
        kind=default_kind(binary),
        ranks=USUAL_GPUS,
        all_nodes=True,
        rank_per_gpu=True,
        image=next(iter(plan.images), None),
    )
