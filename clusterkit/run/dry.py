"""What deploy, build, run and teardown would do, as text. Nothing here touches a host."""

from collections.abc import Iterator, Sequence

from clusterkit import launchers
from clusterkit.build.artifact import toolchain_variables
from clusterkit.build.recipe import tasks_of
from clusterkit.deploy.deployment import container_spec
from clusterkit.deploy.engines import ENGINES, INSIDE, Engine
from clusterkit.deploy.naming import deployment_name, local_user
from clusterkit.facts.gpus import VENDORS, Toolkit
from clusterkit.facts.probe import Facts, Reading
from clusterkit.facts.system import Toolchain
from clusterkit.hosts.names import fold
from clusterkit.job import HostPaths
from clusterkit.launchers import Placement
from clusterkit.plans.model import Case, Plan
from clusterkit.remote.quoting import exports, join
from clusterkit.run.estimate import expected_time
from clusterkit.workloads import workload_of

_USUAL_TOOLCHAIN = Toolchain(toolkits={name: Toolkit(vendor.usual_home) for name, vendor in VENDORS.items()})


def _engine(plan: Plan) -> Engine:
    """Describe the engine of a usual host. A real deploy goes by what each host has."""
    devices = f"{VENDORS[plan.gpu].device}\n/dev/infiniband" if plan.gpu in VENDORS else ""
    facts = {"system": f"user={local_user()}\nhome=~", "devices": devices}
    name = plan.container.engine if plan.container and plan.container.engine else next(iter(ENGINES))
    return ENGINES[name]((name,), Facts({probe: Reading(0, text) for probe, text in facts.items()}))


def _store(image: str | None) -> str:
    return f"{INSIDE}/store" if image else "~/.cache/clusterkit"


def deploy(plan: Plan, hosts: Sequence[str]) -> Iterator[str]:
    if plan.lifecycle and plan.lifecycle.start:
        yield f"# deploy, on this machine\n{exports(plan.lifecycle.env)}{plan.lifecycle.start}"
    for image in plan.images:
        if image:
            yield f"# deploy {image} on {fold(hosts)}, with the engine and devices that each host has"
            yield _engine(plan).describe_start(container_spec(plan, image))
        else:
            yield f"# deploy: no container on {fold(hosts)}"
        yield from (f"# upload {upload.source} to {upload.to}" for upload in plan.uploads)
        yield from (f"# set-up step {number}\n{step.rstrip()}" for number, step in enumerate(plan.setup_steps, 1))


def build(plan: Plan, targets: Sequence[str], only_funcs: str | None) -> Iterator[str]:
    for image in plan.images:
        all_refs = dict.fromkeys(tuple(case.refs.items()) for case in plan.cases)
        for task in (task for refs in all_refs for task in tasks_of(plan, only_funcs, dict(refs))):
            recipe, store = task.recipe, f"{_store(image)}/builds"
            env = {"OUT": f"{store}/{task.name}-KEY"} | (
                {"NCCL_HOME": f"{store}/{task.library}-KEY"} if task.library else {}
            )
            env |= toolchain_variables(task, targets if recipe.gpu else [], _USUAL_TOOLCHAIN)
            source = " ".join(filter(None, (recipe.source, recipe.ref and f"at {recipe.ref}", recipe.subdir)))
            yield f"# build {task.name} once{f' in {image}' if image else ''} from {source}, then copy it to every node"
            yield "# JOBS and MPI_HOME come from the node that compiles"
            yield f"{exports(env)}{join(['set', '--', *task.flags])}\n{recipe.script.rstrip()}"


def run(plan: Plan, cases: Sequence[Case], hosts: Sequence[str]) -> Iterator[str]:
    if plan.doctor:
        yield "# first, doctor's checks"
    if hosts:
        wanted = [case for case in cases if case.title not in plan.left_out]
        yield from (f"# {line}" for line in expected_time(wanted, len(hosts)))
    if any(case.ranks > 1 and case.uses_mpi for case in cases):
        yield "# as for Open MPI 4; a run goes by the MPI that the hosts have"
    builds = [task.name for task in tasks_of(plan)]
    for case in cases:
        if reason := plan.left_out.get(case.title):
            yield f"# {case.title!r} would not run: {reason}"
            continue
        store = _store(case.image)
        folders = {f"build.{name}": f"{store}/builds/{name}-KEY" for name in builds}
        places = folders | {"dir.work": f"{INSIDE}/work" if case.image else f"{store}/work", "dir.logs": "/tmp/LOGS"}
        job = workload_of(case).job(HostPaths(places, libraries=[f"{folder}/lib" for folder in folders.values()]))
        named = [*hosts, *(f"HOST{number + 1}" for number in range(len(hosts), case.nodes))][: case.nodes]
        yield f"# run {case.title!r}, for at most {job.timeout} s"
        if case.covers_hosts:
            yield f"# the first group of `nodes: {case.nodes_as_written}`; the others run at the same time"
        if not case.uses_mpi and case.nodes > 1:
            yield "# on each of its hosts"
        if case.duration:
            yield f"# again and again, for {case.duration} s"
        yield join(launchers.choose(job, Placement(named, interface=plan.interface)).command())


def teardown(plan: Plan | None, hosts: Sequence[str]) -> Iterator[str]:
    yield f"# teardown on {fold(hosts)}: remove {'the' if plan else 'all of your'} containers and work folders"
    if plan:
        yield from (_engine(plan).remove_script(deployment_name(plan, image)) for image in plan.images if image)
    if plan and plan.lifecycle and plan.lifecycle.stop:
        yield f"# teardown, on this machine\n{exports(plan.lifecycle.env)}{plan.lifecycle.stop}"
