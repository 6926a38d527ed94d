"""Quick checks before a case. They stop it only for what must fail."""

from collections.abc import Sequence

from clusterkit.deploy.node import Node
from clusterkit.errors import InputError
from clusterkit.facts import gpus, network, rdma
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.plans.model import Case, Plan
from clusterkit.results.expect import asks_for_tcp
from clusterkit.results.judge import Finding


def require_mpi(nodes: Sequence[Node], plan: Plan, across_hosts: bool) -> None:
    if lacking := [node.name for node in nodes if not node.mpi]:
        where = f"under {plan.mpi}" if plan.mpi else "on the PATH or in the usual places"
        raise InputError(
            f"no mpirun {where} on {fold(lacking)}; install Open MPI, or give its prefix as `mpi:` in the plan"
        )
    versions = {node.name: node.mpi.version for node in nodes if node.mpi}
    if foreign := [name for name, version in versions.items() if not version]:
        raise InputError(
            f"the mpirun on {fold(foreign)} is not Open MPI's; give Open MPI's prefix as `mpi:` in the plan"
        )
    if across_hosts and len({tuple(version.split(".")[:2]) for version in versions.values()}) > 1:
        raise InputError(f"the hosts' Open MPI versions cannot work together:\n{folded_lines(versions)}")


def certain_failure(case: Case, nodes: Sequence[Node]) -> Finding | None:
    """For a benchmark on GPUs."""
    interfaces = case.env.get("NCCL_SOCKET_IFNAME", "")

    def lacks_interface(node: Node) -> bool:
        return not any(network.nccl_selects(interfaces, name) for name in network.interfaces(node.facts))

    def cannot_open_rdma(node: Node) -> bool:
        return bool(rdma.fabric(node.facts)) and "opened" not in node.facts["uverbs"].text

    needs_rdma = case.nodes > 1 and not asks_for_tcp(case)
    checks = (
        ("gpu-driver-unavailable", "no GPU is visible", [n for n in nodes if not gpus.gpus(n.facts)]),
        (
            "socket-no-interface",
            f"NCCL_SOCKET_IFNAME={interfaces} matches no interface",
            filter(lacks_interface, nodes),
        ),
        ("socket-fallback", "no RDMA device can be opened", filter(cannot_open_rdma, nodes) if needs_rdma else []),
    )
    for cause, what, found in checks:
        if hosts := [node.name for node in found]:
            return Finding(cause, f"{what} on {fold(hosts)}", hosts[0] if len(hosts) == 1 < len(nodes) else None)
    return None
