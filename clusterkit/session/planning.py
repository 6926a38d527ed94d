"""The plan that a chain's options mean."""

import dataclasses

from msgspec.structs import replace

from clusterkit.errors import InputError
from clusterkit.plans import adjust
from clusterkit.plans.load import checked, load_plan
from clusterkit.plans.model import HOST_IMAGE, USUAL_GPUS, Case, Plan, default_kind
from clusterkit.plans.resolve import Origins, words
from clusterkit.plans.schema import Nodes, RanksPerNode, read_count
from clusterkit.session.options import Options
lazy from clusterkit.facts import gpus
lazy from clusterkit.workloads.rehearsal import rehearsal

AD_HOC = "ad-hoc"


def plan_for(options: Options, origins: Origins | None = None) -> Plan:
    if not (options.plan or options.binary):
        raise InputError("give --plan: a name such as smoke, a file, or an mpirun line")
    if options.image and options.no_container:
        raise InputError("--image and --no-container contradict each other")
    if not options.binary and (options.args or options.nodes or options.ranks_per_node):
        raise InputError("--args, --nodes and --ranks-per-node go with --binary")
    plan = load_plan(options.plan, options.system, origins) if options.plan else Plan(name=AD_HOC, cases=[])
    if plan.system_is_assumed and options.arch:
        return plan_for(with_system(options, gpus.vendor_of(gpus.parse_targets(options.arch)[0]).name), origins)
    if options.binary:
        plan = checked(replace(plan, cases=[_one_case(options, options.binary, plan)]), "--binary")
    if options.rehearse:
        # A vendor's image is gigabytes, and a rehearsal needs nothing in it.
        bare = plan.gpu and set(plan.images) != {HOST_IMAGE}
        plan = rehearsal(replace(adjust.with_image(plan, None), init=None) if bare and any(plan.images) else plan)
    if options.image or options.no_container:
        plan = adjust.with_image(plan, options.image)
    return plan


def with_system(options: Options, system: str) -> Options:
    return dataclasses.replace(options, system=system)


def _one_case(options: Options, binary: str, plan: Plan) -> Case:
    """With a plan, it runs in that plan's image and with its builds."""
    try:
        nodes = read_count(Nodes, options.nodes or "all")
        each = read_count(RanksPerNode, options.ranks_per_node or "gpus")
    except ValueError as error:
        raise InputError(f"--nodes or --ranks-per-node: {error}") from None
    return Case(
        suite=AD_HOC,
        name=binary.rpartition("/")[2],
        binary=binary,
        args=words(options.args or ""),
        kind=default_kind(binary),
        nodes=int(nodes or 1),
        ranks=(nodes or 1) * (each or USUAL_GPUS),
        all_nodes=not nodes,
        rank_per_gpu=not each,
        image=next(iter(plan.images), None),
    )
