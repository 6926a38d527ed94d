"""From a sized case and its nodes to each host's job, and the launcher that starts them."""

import dataclasses
import secrets
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from clusterkit import launchers
from clusterkit.build.builds import Builds
from clusterkit.deploy.deployment import Deployment
from clusterkit.deploy.naming import deployment_name, local_user
from clusterkit.deploy.node import Node, mpi_settings
from clusterkit.facts.network import has_aliases
from clusterkit.job import HostPaths
from clusterkit.launchers import Placement, interfaces
from clusterkit.plans.model import Case
from clusterkit.plans.mpi_options import parse_options
from clusterkit.remote.schedulers.slurm import SlurmJob
from clusterkit.run.launch import PlacedCase
from clusterkit.run.readiness import Readiness
from clusterkit.secrets import holds_secret
from clusterkit.workloads import workload_of


def paths_on(node: Node, builds: Builds, case: Case, logs: str) -> HostPaths:
    artifacts = builds.on(node, case)
    folders = {f"build.{name}": artifact.path(node.store) for name, artifact in artifacts.items()}
    libraries = [folder for artifact in artifacts.values() for folder in artifact.library_folders(node.store)]
    own_first = sorted(dict.fromkeys(libraries), key=lambda folder: not folder.startswith(node.store))
    return HostPaths(
        places=folders | {"dir.work": node.work, "dir.logs": logs},
        programs=[path for folder in reversed(folders.values()) for path in (f"{folder}/bin", folder)],
        libraries=own_first,
        built_libraries=[folder for folder in own_first if folder.startswith(node.store)],
        mpi_libraries=[f"{node.mpi.prefix}/lib"] if node.mpi and node.mpi.prefix != "/usr" else [],
        inherits_preload=bool(node.about["preload"]) or "LD_PRELOAD" in node.exports,
    )


def _with_secrets_in_env(case: Case) -> Case:
    """Move each `-x NAME=SECRET` to the variables, which are on no command line."""
    options = parse_options(case.mpi_args)
    moved = [option for option in options if option.name == "x" and "=" in option.value and holds_secret(option.value)]
    env = dict(option.value.split("=", 1) for option in moved)
    kept = [word for option in options if option not in moved for word in option.words]
    return replace(case, env=env | case.env, mpi_args=kept) if moved else case


class Placer:
    def __init__(self, deployment: Deployment, builds: Builds, readiness: Readiness) -> None:
        self._plan, self._cluster, self._builds, self._readiness = (
            deployment.plan,
            deployment.cluster,
            builds,
            readiness,
        )
        self._ask = cache(lambda host, command: host.run(command).stdout)

    def place(self, case: Case, nodes: Sequence[Node]) -> PlacedCase:
        placement, head = self._placement(case, nodes), nodes[0]
        workload = workload_of(interfaces.as_options(_with_secrets_in_env(case)))
        scratch = f"/tmp/clusterkit.{local_user()}.{deployment_name(self._plan)}.{secrets.token_hex(4)}"
        paths = {node.name: paths_on(node, self._builds, case, scratch) for node in nodes}
        if workload.is_client_and_server:
            server, rails = placement.addresses[0], self._readiness.rails(case)
            paths = {name: dataclasses.replace(each, server=server, rails=rails) for name, each in paths.items()}
        jobs = {name: workload.job(each) for name, each in paths.items()}
        for name, own in case.env_by_host.items():
            jobs[name] = dataclasses.replace(jobs[name], env={**jobs[name].env, **own})
        launcher = launchers.choose(jobs[head.name], placement)
        # In a container, MPI's process interface may not match Slurm's, so there mpirun is the safe way.
        if isinstance(allocation := self._cluster.scheduler, SlurmJob) and not case.image:
            launcher = launchers.under_slurm(launcher, allocation, lambda ask: self._ask(head.host, head.exports + ask))
        records_libraries = bool(self._plan.gpu) and workload.uses_collectives
        return PlacedCase(workload, nodes, jobs, launcher, records_libraries)

    def _placement(self, case: Case, nodes: Sequence[Node]) -> Placement:
        names, oversubscribed = [node.name for node in nodes], self._is_oversubscribed(case, nodes)
        if len(nodes) == 1:
            return Placement(
                names, ["localhost"], nodes[0].mpi, oversubscribed=oversubscribed, settings=mpi_settings(nodes)
            )
        network = self._readiness.network(case)
        return Placement(
            hosts=names,
            addresses=[str(network.addresses[name].ip.ip) for name in names],
            mpi=nodes[0].mpi,
            interface=network.selector,
            interface_by_host=[network.addresses[name].interface for name in names],
            other_interfaces=interfaces.other_interfaces([node.facts for node in nodes], network),
            aliased=[node.name for node in nodes if has_aliases(node.facts, network.addresses[node.name].interface)],
            oversubscribed=oversubscribed,
            settings=mpi_settings(nodes),
        )

    def _is_oversubscribed(self, case: Case, nodes: Sequence[Node]) -> bool:
        # Lab nodes, and containers, can share one kernel's cores.
        if len({node.about["boot"] for node in self._readiness.nodes(case.image)}) < len(self._cluster.live):
            return True
        return any(ranks > int(node.about["cpus"]) for node, ranks in zip(nodes, case.ranks_by_node(), strict=True))
