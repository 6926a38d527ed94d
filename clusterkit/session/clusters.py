"""From a choice of hosts to a cluster: over SSH, from Slurm, or from Kubernetes."""

import os
from pathlib import Path

import msgspec

from clusterkit import console
from clusterkit.errors import ClusterError, InputError
from clusterkit.hosts.choose import HostChoice, excluded
from clusterkit.hosts.hostfile import HostSpec, parse_hosts
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.plans.model import Kubernetes, Plan, Slurm
from clusterkit.remote.cluster import Cluster
from clusterkit.session.options import Options
lazy from clusterkit.deploy.deployment import container_stamp
lazy from clusterkit.deploy.engines import INSIDE
lazy from clusterkit.deploy.hold import Hold
lazy from clusterkit.deploy.naming import deployment_name, local_user, slug
lazy from clusterkit.deploy.provision import Provision
lazy from clusterkit.plans.document import Document
lazy from clusterkit.plans.validate import validate
lazy from clusterkit.remote.schedulers import pods
lazy from clusterkit.remote.schedulers.kubernetes import WorkerPods
lazy from clusterkit.remote.schedulers.pods import Manifest
lazy from clusterkit.remote.schedulers.slurm import SlurmJob, open_slurm
lazy from clusterkit.run.capacity import most_gpus_a_node


def open_cluster(
    choice: HostChoice, options: Options, plan: Plan | None, deployer: Hold | None = None, *, pull: bool = False
) -> Cluster:
    """Open the hosts. For a `deployer`, pods are made or replaced as need be."""
    if choice.scheduler == "slurm":
        settings = slurm_settings(choice, plan)
        nodes, name = node_count(settings, plan), slug(plan.name if plan else "ad-hoc")
        cluster = SlurmJob(choice.job).cluster() if choice.job else open_slurm(choice.place, settings, nodes, name)
    elif choice.scheduler == "k8s":
        pods = worker_job(choice, plan)
        if deployer and plan:
            template, nodes, pod_settings = worker_pods(choice, plan)
            stamp = container_stamp(plan, plan.images[0], Provision(plan).stamp)
            template["spec"]["containers"][0]["env"] = [{"name": "CLUSTERKIT_SETTINGS", "value": stamp}]
            pods.start(template, nodes, pod_settings, lambda: require_pods_unused(pods, deployer), pull=pull)
        cluster = pods.cluster()
    else:
        config = options.ssh_config or os.environ.get("CLUSTERKIT_SSH_CONFIG")
        config = config or (None if choice.ssh_config else options.default_ssh_config)
        if config and config != "none" and not os.path.exists(config):
            raise InputError(f"{config}: no such ssh config")
        cluster = Cluster.over_ssh(
            choice.specs,
            Path(config) if config else choice.ssh_config,
            accept_new=options.accept_new,
            password=options.login_password,
        )
    try:
        labels = cluster.labels if "=" in (options.exclude or "") else {}  # a scheduler must be asked for them
        scheduled = [HostSpec(h.name, h.name, labels=tuple(labels.get(h.name, {}).items())) for h in cluster.hosts]
        left_out = excluded(options.exclude, choice.specs or scheduled)
    except InputError:
        cluster.close()
        raise
    cluster.hosts = [host for host in cluster.hosts if host.name not in left_out]
    if not cluster.hosts:
        cluster.close()
        raise InputError("--exclude leaves no host")
    console.say(f"hosts: {fold(host.name for host in cluster.hosts)} ({len(cluster.hosts)}, from {choice.origin})")
    return cluster


def require_pods_unused(pods: WorkerPods, hold: Hold) -> None:
    cluster = Cluster(pods.hosts())
    try:
        holders = {name: busy for name, busy in cluster.each(hold.other_holder).values.items() if busy}
    finally:
        cluster.close()
    if holders:
        raise ClusterError(f"the pods are in use:\n{folded_lines(holders)}")


def slurm_settings(choice: HostChoice, plan: Plan | None) -> Slurm:
    settings = _with_options((plan and plan.slurm) or Slurm(), choice)
    if plan and plan.gpu and not settings.gpus and not any(case.rank_per_gpu for case in plan.cases):
        settings.gpus = _gpus_a_node(plan)
    return settings


def node_count(settings: Slurm | Kubernetes, plan: Plan | None) -> int:
    """Return what the plan's largest case needs. `nodes: all` takes two, unless it is told more."""
    listed = len(parse_hosts(settings.nodelist, "nodelist")) if isinstance(settings, Slurm) and settings.nodelist else 0
    return settings.nodes or max(
        [listed, 1, *(2 if case.all_nodes else case.nodes for case in (plan.cases if plan else []))]
    )


def worker_job(choice: HostChoice, plan: Plan | None) -> WorkerPods:
    return WorkerPods(choice.place, local_user(), deployment_name(plan) if plan else None)


def worker_pods(choice: HostChoice, plan: Plan) -> tuple[Manifest, int, Kubernetes]:
    image, *others = plan.images
    if others or not image:
        raise InputError("on Kubernetes a plan needs exactly one image; choose it with --image")
    settings = _with_options(plan.kubernetes or Kubernetes(), choice)
    store = {f"{INSIDE}/store": f"/var/cache/clusterkit/{local_user()}"}  # so that builds outlive the pods
    sleep = ["sleep", str(settings.expire_hours * 3600)]
    template = pods.pod(plan, image, "worker", sleep, settings.gpus or _gpus_a_node(plan), store)
    return template, node_count(settings, plan), settings


def _gpus_a_node(plan: Plan) -> int:
    return most_gpus_a_node(plan.cases)


def _with_options[Settings: (Slurm, Kubernetes)](settings: Settings, choice: HostChoice) -> Settings:
    """Return the plan's settings, under those that --hosts gives."""
    return validate(Document("--hosts", "", None), msgspec.to_builtins(settings) | choice.options, type(settings))
