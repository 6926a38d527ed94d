"""Notice a stall, and record what each rank is doing."""

from collections.abc import Sequence
from dataclasses import dataclass

from clusterkit.deploy.node import Node
from clusterkit.errors import HostError
from clusterkit.hosts.names import folded_lines
from clusterkit.remote.fanout import fan_out
from clusterkit.results.judge import Finding
lazy from clusterkit.inspection import inspect, text

_FIRST_OUTPUT_PATIENCE = 60.0
_LEAST_PATIENCE = 10.0
_SECONDS_WATCHED = 1  # the silence has shown already that it is stuck


def patience(timeout: float, longest_gap: float | None, growth: int) -> float:
    """How long a silence must be to count as a stall. Each size takes up to `growth` times as long as the last."""
    if longest_gap is None:
        return min(_FIRST_OUTPUT_PATIENCE, timeout / 2)
    return max(min(_LEAST_PATIENCE, timeout / 3), 3 * max(growth, 1) * longest_gap)


@dataclass(frozen=True)
class HangReport:
    text: str
    finding: Finding | None
    errors: dict[str, HostError]


def look_into(nodes: Sequence[Node], scratch: str, *, may_pause: bool) -> HangReport:
    """Inspect the ranks whose process ids are noted in the case's folder."""

    def pids_on(node: Node) -> list[str]:
        node.host.ping()
        return node.host.run(f"cat {scratch}/.run/pid.*").stdout.split()

    pids = fan_out(nodes, pids_on)
    found, errors = inspect(
        [node.host for node in nodes if node.name in pids.values],
        lambda process: str(process.pid) in pids.values[process.host],
        seconds=_SECONDS_WATCHED,
        may_pause=may_pause,
        unreached=pids.errors,
    )
    if not found:
        return HangReport(f"no rank is running\n{folded_lines(errors)}", None, errors)
    return HangReport("\n".join(text.lines(found[0])), found[0].diagnosis.finding, errors)
