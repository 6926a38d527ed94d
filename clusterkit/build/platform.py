"""Nodes that can share one build, and what that build is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clusterkit.build.artifact import Artifact, Surroundings
from clusterkit.build.recipe import BuildTask
from clusterkit.build.source import Source
from clusterkit.deploy.node import Node
from clusterkit.errors import InputError
from clusterkit.facts import gpus, system
from clusterkit.facts.gpus import Vendor, vendor_of
from clusterkit.facts.probe import Facts, gather
from clusterkit.hosts.names import fold
from clusterkit.remote.fanout import fan_out
from clusterkit.remote.quoting import exports


@dataclass(frozen=True)
class Builder:
    node: Node
    gigabytes: float

    def jobs(self, task: BuildTask) -> int:
        return max(min(int(self.node.about["cpus"]), int(self.gigabytes / task.recipe.gigabytes_a_job)), 1)


@dataclass(frozen=True)
class Platform:
    nodes: list[Node]
    builders: list[Builder]  # all with the same toolchain
    artifacts: dict[str, Artifact]


def platforms(
    nodes: Sequence[Node],
    tasks: Sequence[BuildTask],
    sources: Mapping[str, Source],
    arch: Sequence[str],
    surroundings: Surroundings,
) -> list[Platform]:
    alike: dict[tuple[str, ...], list[Node]] = {}
    for node in nodes:
        about = node.about
        mpi = f"{node.mpi.prefix} {node.mpi.version}" if node.mpi else ""
        alike.setdefault((about["arch"], about["os"], about["image"], mpi), []).append(node)
    return [_platform(kind, members, tasks, sources, arch, surroundings) for kind, members in alike.items()]


def _platform(
    kind: tuple[str, ...],
    nodes: list[Node],
    tasks: Sequence[BuildTask],
    sources: Mapping[str, Source],
    arch: Sequence[str],
    surroundings: Surroundings,
) -> Platform:
    targets = {task.name: _targets(task, nodes, arch) for task in tasks}
    vendors = list(dict.fromkeys(vendor_of(target) for found in targets.values() for target in found))
    homes = [vendor.home_variable for vendor in vendors]
    env = exports({name: task.env[name] for task in tasks for name in homes if name in task.env})
    driver_probes = {name: probe for vendor in vendors for name, probe in vendor.driver_limit_probes.items()}

    def survey(node: Node) -> Facts:
        return gather(node.host, system.toolchain_probes(node.exports + env, vendors) | driver_probes)

    # Usually the first few can compile. Ask the rest only if they cannot.
    for candidates in (nodes[: len(tasks)], nodes):
        facts = fan_out(candidates, survey).all()
        toolchains = {name: system.toolchain(each, vendors) for name, each in facts.items()}
        lacks = {name: _lacks(toolchain, tasks, vendors) for name, toolchain in toolchains.items()}
        if able := [node for node in candidates if not lacks[node.name]]:
            break
    else:
        raise InputError(f"cannot build on {fold(lacks)}: {next(iter(lacks.values()))}")
    toolchain = toolchains[able[0].name]
    if driver_probes:  # each other version of the driver is asked once
        by_driver = {gpus.driver(node.facts): node for node in nodes[::-1] if gpus.driver(node.facts)}
        facts |= fan_out([node for node in by_driver.values() if node.name not in facts], survey).all()
    for vendor in vendors:
        own = [target for found in targets.values() for target in found if vendor_of(target) is vendor]
        if problem := vendor.toolkit_problem(own, toolchain.toolkits[vendor.name], list(facts.values())):
            raise InputError(problem)
    artifacts: dict[str, Artifact] = {}
    for task in tasks:
        needs = {name: artifacts[name] for name in task.needs}
        artifacts[task.name] = Artifact(
            task, sources[task.name], targets[task.name], toolchain, kind, needs, surroundings
        )
    same = [node for node in able if toolchains[node.name] == toolchain]
    return Platform(nodes, [Builder(node, system.free_gigabytes(facts[node.name])) for node in same], artifacts)


def _targets(task: BuildTask, nodes: Sequence[Node], arch: Sequence[str]) -> list[str]:
    wanted = task.recipe.gpu
    if not wanted:
        return []
    present = list(arch) or gpus.ordered_targets(gpu.target for node in nodes for gpu in gpus.gpus(node.facts))
    fitting = [target for target in present if wanted in ("any", vendor_of(target).name)]
    if arch and not fitting:
        raise InputError(f"build {task.name} is for {wanted} GPUs, and --arch names {', '.join(arch)}")
    if not fitting:
        trouble = next(filter(None, (gpus.trouble(node.facts) for node in nodes)), None)
        raise InputError(
            f"build {task.name}: no GPU to build for is visible on {fold(node.name for node in nodes)}"
            f"{f' ({trouble})' if trouble else ''}. Name the target with --arch, or use --rehearse"
        )
    return fitting


def _lacks(toolchain: system.Toolchain, tasks: Sequence[BuildTask], vendors: Sequence[Vendor]) -> str | None:
    for vendor in vendors:
        if vendor.name not in toolchain.toolkits:
            return vendor.missing_toolkit
    if any(task.recipe.mpi for task in tasks):
        if not toolchain.cc:
            return "there is no C compiler (cc)"
        if not toolchain.mpi_home:
            return "mpicc is missing; install libopenmpi-dev, or name MPI's prefix with `mpi:` in the plan"
    return None
