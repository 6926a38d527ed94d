"""Inspect a job that we did not start."""

import re
from dataclasses import dataclass

from clusterkit import inspection
from clusterkit.errors import ClusterError, HostError, InputError
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.inspection import Inspection, text
from clusterkit.inspection.processes import Process
from clusterkit.oncall.transfer import CommandTarget
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import Host
from clusterkit.results.causes import causes
from clusterkit.secrets import mask

_MOST_SECONDS = 600


@dataclass(frozen=True)
class Target:
    """The processes to inspect: by their command line, their Slurm job, or both."""

    match: str | None
    job: str | None
    seconds: int | None = None

    def __post_init__(self) -> None:
        if not (self.match or self.job):
            raise InputError("say which job: --match PATTERN, such as --match train.py, or --job ID under Slurm")
        if (self.seconds or 0) > _MOST_SECONDS:
            raise InputError(f"--seconds may be {_MOST_SECONDS} at most")
        try:
            re.compile(self.match or "")
        except re.error as error:
            raise InputError(f"--match {self.match!r} is no regular expression: {error}") from None

    def wants(self, process: Process) -> bool:
        if self.job and (process.env.get("SLURM_JOB_ID") != self.job or process.is_in_our_step):
            return False
        return bool(re.search(self.match or "", process.command)) and not _is_an_inspect_command(process)


@dataclass(frozen=True)
class Inspected:
    jobs: list[Inspection]
    errors: dict[str, HostError]

    @property
    def is_clear(self) -> bool:
        return not self.errors and all(job.diagnosis.state in ("moving", "idle") for job in self.jobs)

    def lines(self) -> list[str]:
        return [line for job in reversed(self.jobs) for line in text.lines(job)]

    def document(self) -> dict[str, object]:
        """Describe the largest job that is stuck, or else the largest."""
        job = next((job for job in self.jobs if job.diagnosis.finding), self.jobs[0])
        finding, snapshot = job.diagnosis.finding, job.snapshot
        return {
            **{key: finding and getattr(finding, key) for key in ("cause", "host", "rank", "pid", "advice")},
            "fault": finding and causes()[finding.cause].fault,
            "state": job.diagnosis.state,
            "summary": mask(job.diagnosis.summary),
            "jobs": len(self.jobs),
            "ranks": [
                {"rank": r.number, "host": r.host, "pid": r.pid, "state": r.state, "stack": [*r.native, *r.python]}
                for r in snapshot.ranks
            ],
            "unread": {what: sorted(set(hosts)) for what, hosts in snapshot.unread.items()},
            "errors": {name: str(error) for name, error in self.errors.items()},
        }


def _is_an_inspect_command(process: Process) -> bool:
    """Ours holds the pattern too, as does the shell that started it."""
    return bool(re.search(r"\binspect\b.* --match\b", process.command))


def inspect(cluster: Cluster, command_target: CommandTarget, target: Target) -> Inspected:
    def enter(host: Host) -> Host:
        inner = command_target(host)
        inner.connect()
        return inner

    entered = cluster.each(enter)
    seconds = target.seconds or inspection.USUAL_SECONDS
    jobs, errors = inspection.inspect(
        list(entered.values.values()), target.wants, seconds=seconds, unreached=entered.errors
    )
    if not jobs:
        looked_at = [name for name in entered.values if name not in errors]
        wanted = f"matches {target.match!r}" if target.match else f"of Slurm job {target.job} can be seen"
        said = [f"no process {wanted} on {fold(looked_at)}; another user's may need --sudo"] if looked_at else []
        raise ClusterError("\n".join([*said, folded_lines(errors)]).strip())
    return Inspected(jobs, errors)
