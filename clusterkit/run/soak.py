"""What a soak does to its hosts' hardware: the kernel's reports of faults, and the GPUs' counters."""

from collections.abc import Collection, Mapping, Sequence

from clusterkit.deploy.node import Node
from clusterkit.facts import gpus, kernel_log
from clusterkit.facts.probe import Facts, gather
from clusterkit.hosts.names import fold
from clusterkit.remote.fanout import fan_out
from clusterkit.results.judge import Finding
from clusterkit.results.record import CaseResult
from clusterkit.secrets import mask

_PROBES = kernel_log.PROBES | gpus.COUNTER_PROBES
_MOST_LINES = 4  # of one host


class HardwareWatch:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._before = _read(nodes)

    def finish(self, result: CaseResult, lost: Collection[str]) -> None:
        after = _read([node for node in self._nodes if node.name in self._before and node.name not in lost])
        note_changes(result, self._before, after)


def note_changes(result: CaseResult, before: Mapping[str, Facts], after: Mapping[str, Facts]) -> None:
    """Add what rose to the result, and fail it for a fault of the hardware's."""
    faults: dict[str, list[str]] = {}
    for host, facts in after.items():
        earlier = gpus.counters(before[host])
        rises = {
            name: now - earlier[name] for name, now in gpus.counters(facts).items() if now > earlier.get(name, now)
        }
        if rises:
            result.counters.setdefault(host, {}).update(rises)
        lines = kernel_log.faults(facts, since=kernel_log.uptime(before[host]))[:_MOST_LINES]
        if lines := lines + [f"{name} rose by {rise:g}" for name, rise in rises.items() if "uncorrected" in name]:
            faults[host] = lines
    if any(host not in after or not after[host]["kernel_log"].ok for host in result.hosts):
        result.untested.append("the kernel's log, which cannot be read")
    if faults:
        evidence = [mask(f"{host}: {line}") for host, lines in faults.items() for line in lines]
        earlier_failure = [f"and {result.cause}: {result.summary}"] if result.has_failed else []
        lone = next(iter(faults)) if len(faults) == 1 else None
        result.fail(Finding("gpu-xid", f"{fold(faults)} reported a hardware fault", lone, evidence + earlier_failure))
        result.bad_hosts = list(faults)


def _read(nodes: Sequence[Node]) -> dict[str, Facts]:
    """From outside, since a container may not read the kernel's log."""
    return fan_out(nodes, lambda node: gather(node.bare, _PROBES)).values
