"""--dry and export: a session's work as text."""

from collections.abc import Iterator, Sequence

from clusterkit.build import quick
from clusterkit.build.recipe import tasks_of
from clusterkit.errors import InputError, suggestion
from clusterkit.facts import gpus
from clusterkit.hosts.choose import HostChoice
from clusterkit.plans.adjust import select, with_duration
from clusterkit.plans.model import USUAL_GPUS, Case, Kubernetes
from clusterkit.plans.site import assumed
from clusterkit.plans.write import dump_yaml
from clusterkit.remote.quoting import join
from clusterkit.remote.schedulers.slurm import allocation_flags
from clusterkit.run import dry
from clusterkit.run.capacity import sized
from clusterkit.run.export import FORMATS, Export
from clusterkit.secrets import mask
from clusterkit.session import clusters
from clusterkit.session.session import Session
from clusterkit.workloads import with_debug


def deploy(session: Session) -> Iterator[str]:
    choice, plan = _choice(session), session.plan
    if choice.scheduler == "k8s":
        job = clusters.worker_job(choice, plan).manifest(*clusters.worker_pods(choice, plan), volcano=False)
        yield mask(
            f"# deploy: kubectl creates this, or the same as a Volcano Job where there is Volcano\n{dump_yaml(job)}"
        )
        return
    if choice.scheduler and choice.place:
        settings = clusters.slurm_settings(choice, plan)
        yield join(["salloc", *allocation_flags(choice.place, settings, clusters.node_count(settings, plan))])
    yield from map(mask, dry.deploy(plan, session.host_names() or ["HOSTS"]))


def build(session: Session) -> Iterator[str]:
    plan, found = session.plan, session.arch
    if not found and any(task.recipe.gpu for task in tasks_of(plan)):
        if session.host_names():
            facts = session.cluster.each(session.surveys.of).all().values()
            found = gpus.ordered_targets(gpu.target for each in facts for gpu in gpus.gpus(each))
        if not found:
            raise InputError("no GPU was found to build for; name the target with --arch, or use --rehearse")
    plan = session.plan  # the hosts may have chosen another system
    return map(mask, dry.build(plan, found, quick.only_funcs(plan) if session.options.quick else None))


def run(
    session: Session, suites: Sequence[str], names: Sequence[str], duration: int | None, *, debug: bool
) -> Iterator[str]:
    hosts = session.host_names()
    cases = [with_debug(case) if debug else case for case in _cases(session, suites, names, hosts)]
    return map(mask, dry.run(session.plan, with_duration(session.plan, cases, duration), hosts))


def teardown(session: Session) -> Iterator[str]:
    return map(mask, dry.teardown(session.plan_if_given, session.host_names() or ["HOSTS"]))


def export(session: Session, kind: str, suites: Sequence[str], names: Sequence[str]) -> str:
    if kind not in FORMATS:
        raise InputError(f"--to {kind!r}: {suggestion(kind, FORMATS)}")
    plan, choice = session.plan, _choice(session)
    hosts = session.host_names() if session.options.hosts else []  # an export is for somewhere else
    cases = [case for case in _cases(session, suites, names, hosts) if case.title not in plan.left_out]
    exported = Export(plan, cases, session.arch)
    if kind == "sbatch":
        return exported.sbatch(choice.place, clusters.slurm_settings(choice, plan))
    return exported.volcano() if kind == "volcano" else exported.shell(hosts)


def _choice(session: Session) -> HostChoice:
    """Choose the hosts. A preview needs no hosts."""
    return session.choice if session.options.hosts else HostChoice("nowhere")


def _cases(session: Session, suites: Sequence[str], names: Sequence[str], known: Sequence[str]) -> list[Case]:
    plan, choice = session.plan, _choice(session)
    asked = choice.options.get("nodes", "")
    hosts = len(known) or clusters.node_count(plan.slurm or plan.kubernetes or Kubernetes(), plan)
    hosts = int(asked) if asked.isdecimal() else hosts
    return [sized(case, hosts, USUAL_GPUS if plan.gpu else 0) for case in assumed(select(plan, suites, names)).cases]
