"""Check every node, and compare them with each other."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from clusterkit.deploy.node import MACHINE_PROBES, NETWORK_PROBES, Node, mpi_settings
from clusterkit.errors import HostError, InputError, is_down
from clusterkit.facts import checks, environment, gpus, mpi, network
from clusterkit.facts.check import Check
from clusterkit.facts.probe import Facts, gather
from clusterkit.facts.reach import silent_peers
from clusterkit.facts.summary import summarise
from clusterkit.hosts.names import fold, group
from clusterkit.launchers import SUPPORTED_MPI, interfaces, launcher_of
from clusterkit.plans.model import Plan
from clusterkit.plans.site import assumed
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.fanout import fan_out
from clusterkit.remote.host import Host
from clusterkit.remote.shell import ShellEnded
from clusterkit.results.level import Level
from clusterkit.results.record import Diagnosis
from clusterkit.run.detection import detect

PROBES = MACHINE_PROBES | NETWORK_PROBES | network.HOST_PROBES | gpus.USER_PROBES | checks.PROBES
_MUST_MATCH = {"gpus", "nics", "link rate", "mtu", "image"}  # a host that differs in these slows or breaks the job
_FROM_OUTSIDE = ("kernel_log", "acs", "shaping", "kernel_options", "serials", *gpus.USER_PROBES)
_CLOCK_SPREAD = 30
ANSWERS, REACHES = "answers", "reaches a peer"


@dataclass(frozen=True)
class Examined:
    host: Host
    facts: Facts
    clock_ahead: float
    host_gpus: int | None  # outside the container, if this is in one

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def as_node(self) -> Node:
        return Node(self.host, self.host, self.facts, store="", work="")


def examine(
    cluster: Cluster, command_target: Callable[[Host], Host], plan: Plan | None
) -> tuple[list[Diagnosis], dict[str, Facts]]:
    probes = environment.probes(plan.init if plan else None) | PROBES | mpi.probes(plan.mpi if plan else None)

    def one(host: Host) -> Examined:
        inner = command_target(host)
        asked = time.time()
        try:
            facts = gather(inner, probes)
        except ShellEnded as error:
            host.run(":")  # if that answers, only its container is missing
            raise HostError(str(error)) from None
        clock = float(facts["limits"].pairs.get("clock", asked))
        ahead = clock - min(max(clock, asked), time.time())  # it was read at some time between
        if inner is host:
            return Examined(inner, facts, ahead, None)
        # A container may not read the kernel's log or the PCI bus, and cannot name other people's processes.
        outside = gather(host, {name: PROBES[name] for name in (*_FROM_OUTSIDE, *gpus.PROBES)})
        facts |= {name: outside[name] for name in _FROM_OUTSIDE}
        return Examined(inner, facts, ahead, len(gpus.gpus(outside)))

    outcomes = cluster.each(one, cluster.hosts)
    nodes = outcomes.values
    if plan and nodes:
        with suppress(InputError):  # the check of the shared network says why
            names = detect(plan, [node.as_node for node in nodes.values()])
            plan = replace(plan, cases=[names.fill(case) for case in plan.cases])
        plan = assumed(plan)
    env = {name: value for case in reversed(plan.cases if plan else []) for name, value in case.env.items()}
    found = [
        (name, Check(ANSWERS, "failed", str(error), "Check its power, link and sshd."))
        for name, error in outcomes.errors.items()
    ]
    for name, node in nodes.items():
        own = (Check(ANSWERS, "ok"), *checks.check_node(node.facts, env), *_against_the_plan(node, plan))
        found += [(name, check) for check in own]
    found += [*_drift(nodes), *_reach(nodes, plan)]
    hosts: dict[Check, list[str]] = {}
    for name, check in found:
        hosts.setdefault(check, []).append(name)
    diagnoses = [Diagnosis(check.name, check.level, names, check.evidence, check.fix) for check, names in hosts.items()]
    down = {name for name, error in (*outcomes.errors.items(), *cluster.dropped.items()) if is_down(error)}
    _single_out(diagnoses, nodes.keys(), down)
    return sorted(diagnoses, key=lambda each: get_args(Level).index(each.level)), {n: x.facts for n, x in nodes.items()}


def _single_out(found: Sequence[Diagnosis], examined: Set[str], down: Set[str]) -> None:
    """Mark the failures that are their hosts' own. Of a peer out of reach, either end may be at fault."""
    failures = [each for each in found if each.level == "failed"]
    failing: dict[str, set[str]] = {}
    for each in failures:
        failing.setdefault(each.check, set()).update(each.hosts)
    for each in failures:
        is_own = down >= set(each.hosts) if each.check == ANSWERS else each.check != REACHES
        each.singles_out = is_own and not failing[each.check] >= examined


def diagnosis_lines(found: Sequence[Diagnosis], *, verbose: bool) -> Iterator[str]:
    for each in found:
        if verbose or each.level != "ok":
            yield f"{each.level.upper()}: {each.check}: {fold(each.hosts)}" + (
                f": {each.evidence}" if each.evidence else ""
            )
            yield from [f"  {each.fix}"] if each.fix else []
    counts = Counter(each.level for each in found)
    yield ", ".join(f"{counts[level]} {level}" for level in get_args(Level))


def _against_the_plan(node: Examined, plan: Plan | None) -> Iterator[Check]:
    seen = gpus.gpus(node.facts)
    try:
        environment.init_exports(node.facts)
    except environment.InitFailed as error:
        yield Check("plan's init", "failed", str(error), "Try that line in bash there.")
    if node.host_gpus and len(seen) < node.host_gpus and not (plan and plan.on_cpu):
        evidence = f"the container sees {len(seen)} of the host's {node.host_gpus}"
        yield Check("container's GPUs", "failed", evidence, "Install the vendor's container toolkit, and deploy again.")
    if plan and plan.gpu and not any(plan.gpu in ("any", gpu.vendor) for gpu in seen):
        yield Check(
            "plan's GPUs",
            "failed",
            f"the plan needs {plan.gpu} GPUs, and there are none",
            "Use other hosts, or --rehearse.",
        )
    if plan and any(case.ranks > 1 or case.all_nodes for case in plan.cases):
        found = mpi.found_in(node.facts)
        yield (
            Check("MPI", "ok")
            if found and launcher_of(found)
            else Check("MPI", "failed", "not found", f"Install {SUPPORTED_MPI}, or set `mpi:` in the plan.")
        )
    if abs(node.clock_ahead) > _CLOCK_SPREAD:
        yield Check(
            "clock", "warning", f"{node.clock_ahead / 60:+.0f} min from this machine's", "Start a time service."
        )


def _drift(nodes: Mapping[str, Examined]) -> Iterator[tuple[str, Check]]:
    def traits(facts: Facts) -> dict[str, str]:
        bios = {version for vendor in gpus.VENDORS.values() for version in vendor.firmware(facts)}
        more = {"library": sorted(set(facts["library"].lines)), "GPU firmware": sorted(bios)}
        more["NVLinks"] = [str(count) for count in gpus.links_per_gpu(facts) if count]
        return summarise(facts) | {name: ", ".join(values) for name, values in more.items() if values}

    known = {name: traits(node.facts) for name, node in nodes.items()}
    for trait in dict.fromkeys(trait for each in known.values() for trait in each):
        (usual, most), *others = group({name: each.get(trait, "none") for name, each in known.items()})
        tie = bool(others) and len(others[0][1]) == len(most)
        level: Level = "failed" if trait in _MUST_MATCH else "warning"
        for value, names in [(usual, most), *others] if tie else others:
            evidence = f"{value}, and there is no majority" if tie else f"{value}, where most have {usual}"
            yield from ((name, Check(f"drift: {trait}", level, evidence, "Make it like the others.")) for name in names)
        if not tie:
            yield from ((name, Check(trait, "ok", usual)) for name in most)


def _reach(nodes: Mapping[str, Examined], plan: Plan | None) -> Iterator[tuple[str, Check]]:
    """Have each host knock at the next."""
    if len(nodes) < 2:
        return
    named = (interfaces.plan_settings(case).get(interfaces.INCLUDE) for case in (plan.cases if plan else []))
    wanted = next(filter(None, named), plan.interface if plan else None)
    try:
        facts = {name: node.facts for name, node in nodes.items()}
        shared = interfaces.choose_network(facts, mpi_settings(node.as_node for node in nodes.values()), wanted)
    except InputError as error:
        level: Level = "failed" if wanted else "warning"
        yield from ((name, Check("shared network", level, " ".join(str(error).split()))) for name in nodes)
        return
    names = list(nodes)
    peers = dict(zip(names, names[1:] + names[:1], strict=True))

    def knock(node: Examined) -> Check:
        peer = peers[node.name]
        silent = silent_peers(node.host, [peer], shared)
        if silent is None:
            return Check(REACHES, "could-not-check", "it takes bash")
        if not silent:
            return Check(REACHES, "ok")
        fix = "Check both hosts' links and firewalls; `triage` tells which end it is."
        return Check(REACHES, "failed", f"no answer from {peer} ({shared.addresses[peer].ip.ip})", fix)

    outcomes = fan_out(nodes.values(), knock)
    yield from outcomes.values.items()
    yield from ((name, Check(REACHES, "could-not-check", str(error))) for name, error in outcomes.errors.items())
