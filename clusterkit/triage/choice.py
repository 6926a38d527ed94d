"""What triage runs on these hosts: one all-reduce, on all of a host's NICs or on one."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from clusterkit.deploy.node import Node
from clusterkit.facts import gpus, network
from clusterkit.launchers import NAMED_LAUNCHERS, Launcher, launcher_of
from clusterkit.plans.model import ON_GLOO, Case, Plan, default_kind
from clusterkit.plans.sweep import Sweep
from clusterkit.results.ceiling import NIC_EFFICIENCY, Hardware, ceiling
from clusterkit.run.preflight import fullest_fabric
from clusterkit.run.readiness import Readiness
from clusterkit.workloads import workload_of
from clusterkit.workloads.rehearsal import without_handshakes

SUITE = "triage"
MOST_HOSTS_IN_A_MESH = 256
_PYTORCH_START_SECONDS = 45
_CPU_FILLS_UP_TO_GBPS = 1  # above this, one TCP stream is no measure of the line


def triage_plan(plan: Plan | None, image: str | None) -> Plan:
    """Make triage's plan. A plan lends its image, builds and settings. Its cases stay: its builds depend on them."""
    cases = plan.cases if plan else []
    blank = Case(suite="", name="", binary="", image=image)
    blank = replace(blank, image=cases[0].image, python=cases[0].python) if cases else blank
    model = next((case for case in cases if workload_of(case).is_benchmark), blank)
    folder, slash, _ = model.binary.rpartition("/")
    binary = f"{folder}{slash}all_reduce_perf"
    test = replace(model, suite=SUITE, name="all_reduce", binary=binary, kind=default_kind(binary), all_nodes=True)
    test = replace(test, expect=None, metrics={}, duration=0, within=None, across=None, reads_counters=True)
    return replace(plan, cases=[test, *cases]) if plan else Plan(name=SUITE, cases=[test])


@dataclass(frozen=True)
class Choice:
    case: Case  # for one host
    line_busbw: float | None  # that a pair should reach
    rails: dict[str, dict[str, str]]  # each with the variables that keep a host to it
    load_seconds: float  # for which pairs that load an uplink run, so that they overlap however unevenly they start

    def load_args(self, usual_busbw: float) -> list[str]:
        passes = self.load_seconds * usual_busbw * 1e9 / Sweep.from_args(self.case.args).last
        return [*self.case.args, "-n", str(math.ceil(passes))]


def on_cpus(template: Case, nodes: Sequence[Node], readiness: Readiness, given_gbps: float | None) -> Choice:
    used = readiness.network(template).addresses if len(nodes) > 1 else {}
    rates = [network.gigabits(node.facts, used[node.name].interface) for node in nodes if used]
    found = max(filter(None, rates), default=None)
    gbps = given_gbps or (found if found and found <= _CPU_FILLS_UP_TO_GBPS else None)
    size = str(min(max(int((gbps or 1) * 1e9 / 8 * 0.06), 1 << 18), 1 << 24))
    env = template.env | without_handshakes(size)
    if len(nodes) <= MOST_HOSTS_IN_A_MESH:  # this shows a cut link that the ring does not use
        env["OMPI_MCA_mpi_preconnect_all"] = "1"
    args = ["-b", size, "-e", size, "-w", "1", "-n", "4"]
    timeout = 15 + len(nodes) // 8
    launcher: type[Launcher] | None = launcher_of(nodes[0].mpi) if nodes[0].mpi else None
    if not template.uses_mpi:
        args += ON_GLOO
        timeout, launcher = timeout + _PYTORCH_START_SECONDS, NAMED_LAUNCHERS[template.launcher or ""]
    case = replace(template, args=args, env=env, nodes=1, ranks=1, rank_per_gpu=False, timeout=timeout)
    variable = launcher.interface_variable if launcher else None
    alike = [_interfaces_like(node, used[node.name].interface) for node in nodes if used]
    names = set[str]().union(*alike)  # a host that lacks one fails on it, unless the hosts differ in their names
    rails = {name: {variable: name} for name in sorted(names)} if variable and names in alike else {}
    return Choice(case, gbps and gbps / 8 * NIC_EFFICIENCY, rails, load_seconds=0.5)


def _interfaces_like(node: Node, used: str) -> set[str]:
    """Return those with an address, its rate, and its name but for the numbers. Others serve storage or management."""

    def kind(name: str) -> tuple[str, float | None]:
        return re.sub(r"\d+", "", name), network.gigabits(node.facts, name)

    return {address.interface for address in network.addresses(node.facts) if kind(address.interface) == kind(used)}


def on_gpus(template: Case, nodes: Sequence[Node], given_gbps: float | None) -> Choice:
    # On two nodes a tree would report more than the NICs carry.
    # And in a GB200 rack, the data would go by NVLink and not touch them.
    env = template.env | {"NCCL_ALGO": "Ring", "NCCL_MNNVL_ENABLE": "0"}
    env = {name: value for name, value in env.items() if not name.startswith("NCCL_TESTS_SPLIT")}
    ports = fullest_fabric(template, nodes)
    most = max((gpus.gpus(node.facts) for node in nodes), key=len, default=[])
    hardware = Hardware(
        nodes=2,
        ranks_per_node=len(most) or 1,
        gpu=f"{most[0].model} {most[0].target}" if most else None,
        nics=len(ports) or 1,
        nic_gbps=given_gbps or (ports[0].gigabits if ports else None),
    )
    args = ["-b", "1G", "-e", "1G", "-w", "5", "-n", "20"]
    case = replace(template, args=args, env=env, nodes=1, ranks=1, rank_per_gpu=True, timeout=120)
    rails = {port.device: {"NCCL_IB_HCA": f"={port.device}"} for port in ports}
    return Choice(case, ceiling(hardware, case.program, env).busbw, rails, load_seconds=8)
