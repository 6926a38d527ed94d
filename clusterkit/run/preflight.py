"""What can be known before a case starts. These checks stop it only for what must fail."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from clusterkit.deploy.node import Node
from clusterkit.errors import InputError
from clusterkit.facts import environment, gpus, network, rdma
from clusterkit.facts.probe import Facts
from clusterkit.facts.pytorch import pytorch_build
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.launchers import SUPPORTED_MPI, launcher_of
from clusterkit.plans.model import PLACEHOLDER, Case, Plan
from clusterkit.remote.fanout import fan_out
from clusterkit.results.expect import asks_for_tcp
from clusterkit.results.judge import Finding

Origin = Callable[[Case, str], str]
"""Says where one of a case's settings was given."""


def require_mpi(nodes: Sequence[Node], plan: Plan, *, across_hosts: bool) -> None:
    if lacking := [node.name for node in nodes if not node.mpi]:
        where = f"under {plan.mpi}" if plan.mpi else "on the PATH or in the usual places"
        raise InputError(
            f"no mpirun {where} on {fold(lacking)}; install {SUPPORTED_MPI}, give its prefix as `mpi:` in the plan, "
            "or load its module by `init:`"
        )
    found = {node.name: node.mpi for node in nodes if node.mpi}
    known = {name: launcher for name, mpi in found.items() if (launcher := launcher_of(mpi))}
    if foreign := {name: mpi for name, mpi in found.items() if name not in known}:
        said = {name: f"{mpi.prefix}/bin/mpirun: {' '.join(mpi.said.split())[:200]}" for name, mpi in foreign.items()}
        raise InputError(
            f"the mpirun on {fold(foreign)} is not that of {SUPPORTED_MPI}, or does not start:\n{folded_lines(said)}\n"
            "Give the prefix of one as `mpi:` in the plan, or the line that sets it up as `init:`"
        )
    versions = {name: f"{known[name].title} {mpi.version}" for name, mpi in found.items()}
    if across_hosts and len({tuple(version.split(".")[:2]) for version in versions.values()}) > 1:
        raise InputError(f"the hosts' MPI versions cannot work together:\n{folded_lines(versions)}")


def effective_env(case: Case, facts: Facts) -> dict[str, str]:
    """Return the plan's variables over the NCCL settings of the image or site."""
    inherited = environment.nccl_settings(facts)
    return {name: value for name, value in inherited.items() if name not in case.unset} | case.env


def fullest_fabric(case: Case, nodes: Sequence[Node]) -> list[rdma.Port]:
    """Return the ports that the case would use on the host with the most, so that one which lacks any fails."""
    fabrics = (rdma.fabric(node.facts, effective_env(case, node.facts).get("NCCL_IB_HCA", "")) for node in nodes)
    return max(fabrics, key=len, default=[])


def gpu_failure(case: Case, nodes: Sequence[Node], origin: Origin) -> Finding | None:
    """Find what must stop a benchmark on these hosts' GPUs."""
    problems = {node.name: found for node in nodes if (found := next(_problems(case, node, origin), None))}
    if not problems:
        return None
    first = next(iter(problems.values()))
    hosts = [host for host, found in problems.items() if found.summary == first.summary]
    lone = hosts[0] if len(hosts) == 1 < len(nodes) else None
    return Finding(first.cause, f"{first.summary} on {fold(hosts)}", lone, first.evidence)


def _problems(case: Case, node: Node, origin: Origin) -> Iterator[Finding]:
    env, facts = effective_env(case, node.facts), node.facts

    def mismatch(cause: str, name: str, what: str, present: list[str]) -> Finding:
        source = origin(case, f"env.{name}") if name in case.env else "the image's or host's environment, or nccl.conf"
        evidence = [f"{name} comes from {source}", f"{node.name} has {', '.join(present) or 'none'}"]
        return Finding(cause, f"{name}={env[name]} matches no {what}", evidence=evidence)

    if not gpus.gpus(facts):
        yield Finding("gpu-driver-unavailable", "no GPU is visible")
    present = network.interfaces(facts)
    if not any(network.nccl_selects(env.get("NCCL_SOCKET_IFNAME", ""), name) for name in present):
        yield mismatch("socket-no-interface", "NCCL_SOCKET_IFNAME", "interface", present)
    if case.nodes < 2 or asks_for_tcp(case):
        return
    # With no RDMA at all, a list that the image brought is harmless; the plan's says that RDMA is meant.
    meant = rdma.fabric(facts) or (case.env.get("NCCL_IB_HCA", "^")[:1] not in ("^", ""))
    if meant and not rdma.fabric(facts, env.get("NCCL_IB_HCA", "")):
        ports = [f"{port.device} ({port.state})" for port in rdma.ports(facts)]
        yield mismatch("no-hca", "NCCL_IB_HCA", "active RDMA port", ports)
    if rdma.fabric(facts) and "opened" not in facts["uverbs"].text:
        yield Finding("socket-fallback", "no RDMA device can be opened")
    if rdma.fabric(facts) and (problem := rdma.verbs_problem(facts)):
        yield Finding("rdma-provider-abi", "libibverbs cannot use the RDMA devices", evidence=[problem])


def require_pytorch(nodes: Sequence[Node], python: str) -> None:
    if PLACEHOLDER.search(python):  # a build or a set-up step makes it
        return
    builds = fan_out(nodes, lambda node: pytorch_build(node.host, node.exports, python)).values
    if lacking := [name for name, build in builds.items() if not build]:
        raise InputError(
            f"{python} cannot import torch on {fold(lacking)}; give an image that has PyTorch with --image, "
            "or name the interpreter with `python:` in the plan"
        )


def equal_names(nodes: Sequence[Node]) -> Finding | None:
    """Find hosts that a benchmark would take for one."""
    by_name: dict[str, list[str]] = {}
    for node in nodes:
        by_name.setdefault(node.hostname.partition(".")[0], []).append(node.name)
    for name, hosts in by_name.items():
        if len(hosts) > 1:
            return Finding("equal-hostnames", f"{fold(hosts)} have the same hostname, {name}")
    return None


def unreachable(silent: Mapping[str, Sequence[str]], elsewhere: Mapping[str, Sequence[str]]) -> Finding | None:
    """Judge knocks, given for each host as the peers that did not answer. `elsewhere` only helps to lay the blame."""
    pairs = [(host, peer) for host, peers in silent.items() for peer in peers]
    if not pairs:
        return None
    involved = {name for pair in pairs for name in pair}
    related = [{host, peer} for host, peers in elsewhere.items() for peer in peers if {host, peer} & involved]
    # Of one pair, either end may be at fault.
    in_all = set.intersection(*map(set, pairs), *related)
    evidence = [f"{host} gets no answer from {peer}" for host, peer in pairs[:6]]
    lone = in_all.pop() if len(in_all) == 1 else None
    return Finding("hosts-unreachable", f"TCP does not pass between {fold(involved)}", lone, evidence)
