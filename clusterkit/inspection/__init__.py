"""Look at a running job on every host at once, and say why it is stuck.

`processes` lists each host's processes, `ranks` picks the job's out of them, `watching` observes those for a few
seconds, and `diagnosis` judges what was seen.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from clusterkit.errors import HostError
from clusterkit.inspection import native, processes, ranks, watching
from clusterkit.inspection.diagnosis import Diagnosis, diagnose, needs_native_stacks
from clusterkit.inspection.processes import Process
from clusterkit.inspection.snapshot import Snapshot
from clusterkit.remote.fanout import fan_out
from clusterkit.remote.host import Host

USUAL_SECONDS = 3


@dataclass(frozen=True)
class Inspection:
    snapshot: Snapshot
    diagnosis: Diagnosis


def inspect(
    hosts: Sequence[Host],
    is_wanted: Callable[[Process], bool],
    *,
    seconds: int = USUAL_SECONDS,
    may_pause: bool = True,
    unreached: Mapping[str, HostError] | None = None,
) -> tuple[list[Inspection], dict[str, HostError]]:
    """Inspect each job that the wanted processes belong to, the largest first. Return the hosts that failed too.

    A native stack pauses its rank for a moment, so none is taken without `may_pause`, or of a job that is moving.
    """
    tables = fan_out(hosts, processes.read)
    errors = {**(unreached or {}), **tables.errors}
    answering = [host for host in hosts if host.name in tables.values]
    inspections = []
    for job in ranks.jobs(tables.values, is_wanted):
        snapshot = watching.watch(answering, job, seconds, errors)
        if may_pause and needs_native_stacks(snapshot):
            native.add_native_stacks(answering, snapshot)
        inspections.append(Inspection(snapshot, diagnose(snapshot)))
        errors |= snapshot.errors
    return inspections, errors
