"""Hosts from Slurm, with shells through srun: no SSH."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from clusterkit import console
from clusterkit.errors import ClusterError, InputError
from clusterkit.hosts.labels import Labels, from_slurm_topology
from clusterkit.hosts.names import expand, expand_list
from clusterkit.plans.model import Slurm
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.fanout import Background
from clusterkit.remote.host import Host
from clusterkit.remote.link import CommandLink

_ENDINGS = {"CANCELLED": "was cancelled", "PREEMPTED": "was pre-empted", "TIMEOUT": "ran out of time"}
# What srun needs to find its controller. The job's other variables would apply its task settings to our steps.
_KEPT_VARIABLES = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET", "SLURM_CLUSTERS"}
_NEVER_STARTS = re.compile(r"PartitionConfig|PartitionNodeLimit|PartitionTimeLimit|BadConstraints|Invalid")


def allocation_flags(partition: str, settings: Slurm, nodes: int) -> list[str]:
    """For salloc and sbatch alike. Whole nodes, since a shared one would spoil the figures."""
    named = {key: getattr(settings, key) for key in ("account", "reservation", "qos", "time", "nodelist", "exclude")}
    named |= {"partition": partition, "gpus-per-node": settings.gpus}
    return [
        f"--nodes={nodes}",
        "--exclusive",
        "--mem=0",
        "--no-kill",  # a node that fails must not end the job
        *(f"--{key}={value}" for key, value in named.items() if value),
    ]


def gpus_by_node(details: str) -> dict[str, int]:
    """Read each node's number of GPUs from what `scontrol --details show job` printed."""
    counts: dict[str, int] = {}
    for nodes, resources in re.findall(r"(?m)^\s+Nodes=(\S+) CPU_IDs=.* GRES(?:_IDX)?=(\S*)", details):
        # As in gpu:8(IDX:0-7), gpu:a100(IDX:2,4-5) or gpu(CNT:8).
        found = re.findall(r"(?:^|,)gpu(?::[^(,]*)?\((IDX|CNT):([\d,-]+)\)", resources)
        total = sum(int(value) if kind == "CNT" else len(expand(f"gpu[{value}]")) for kind, value in found)
        counts.update(dict.fromkeys(expand_list(nodes), total))
    return counts


class SlurmJob:
    def __init__(self, number: str, holder: subprocess.Popen[str] | None = None) -> None:
        self.number, self._holder = number, holder
        self._gpus: dict[str, int] = {}

    def cluster(self) -> Cluster:
        nodes = self._show().get("NodeList", "")
        if reason := self.end_reason():
            raise ClusterError(reason)
        self._gpus = gpus_by_node(_slurm("scontrol", "--details", "show", "job", self.number).stdout)

        def link(name: str) -> CommandLink:
            words = [*self.srun([name], 1), "--cpu-bind=none", "--mpi=none", "--quiet"]
            return CommandLink(words, [*words, "--pty"])

        cluster = Cluster([Host(name, link(name)) for name in expand_list(nodes)], self)
        cluster.is_temporary = self._holder is not None
        cluster.cleanup.callback(self.release)
        return cluster

    @property
    def has_even_gpus(self) -> bool:
        """Whether every node has as many GPUs, as a step over several nodes must ask."""
        return len(set(self._gpus.values())) <= 1

    @cached_property
    def mpi_plugins(self) -> set[str]:
        listed = _slurm("srun", "--mpi=list")
        return set(re.findall(r"\w+", listed.stdout + listed.stderr))

    def host_labels(self) -> Labels:
        return from_slurm_topology(_slurm("scontrol", "show", "topology").stdout)

    def end_reason(self) -> str | None:
        job = self._show()
        state = job.get("JobState", "gone")
        if state == "COMPLETING":  # which hides the state that it ends in
            preempted = job.get("PreemptTime", "None") != "None"
            state = "TIMEOUT" if job.get("Reason") == "TimeLimit" else "PREEMPTED" if preempted else "CANCELLED"
        return None if state == "RUNNING" else f"Slurm job {self.number} {_ENDINGS.get(state, f'has ended ({state})')}"

    def release(self) -> None:
        """Only an allocation of our own."""
        if holder := self._holder:
            self._holder = None
            with suppress(subprocess.TimeoutExpired):
                holder.communicate(timeout=5)
            if holder.poll() is None:
                _slurm("scancel", self.number)
            console.say(f"released Slurm job {self.number}")

    def srun(self, hosts: Sequence[str], tasks: int) -> list[str]:
        """Return the words that start a step in this job, whatever job or step we are in ourselves."""
        inherited = [
            name for name in os.environ if name.startswith(("SLURM_", "SRUN_")) and name not in _KEPT_VARIABLES
        ]
        own = [f"--jobid={self.number}", "--job-name=clusterkit"]
        return ["env", *(f"-u{name}" for name in inherited), "srun", *own, *self.step_flags(hosts, tasks)]

    def step_flags(self, hosts: Sequence[str], tasks: int) -> list[str]:
        """Describe a step that overlaps the others and sees all of the job's CPUs, memory and GPUs on its nodes."""
        shape = [f"--nodes={len(hosts)}", f"--ntasks={tasks}", f"--ntasks-per-node={tasks // len(hosts)}"]
        step = ["--overlap", "--whole", "--overcommit", f"--nodelist={','.join(hosts)}"]
        # A step does not inherit what --exclusive granted, and takes --gpus and --gpus-per-task as meant for itself.
        if gpus := self._gpus.get(hosts[0]):
            # Slurm refuses a --gres above the job's share for each node.
            step.append(f"--gres=gpu:{gpus}" if self.has_even_gpus else f"--gpus={gpus}")
        return [*step, *shape]

    def _show(self) -> dict[str, str]:
        return dict(re.findall(r"(\w+)=(\S*)", _slurm("scontrol", "-o", "show", "job", self.number).stdout))


def running_job_number(name: str) -> str:
    """Return the number that a job's processes know it by, which for an array's task is not its name."""
    if not re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", name):
        raise InputError(f"--job {name!r} is no Slurm job id, such as 1234 or 1234_5")
    shown = _slurm("scontrol", "-o", "show", "job", name)
    jobs = dict(re.findall(r"(?m)^JobId=(\d+) .*? JobState=(\w+)", shown.stdout))
    if not jobs:
        said = shown.stderr.strip().rpartition("\n")[2]
        hint = "; if it has ended, give its log to `explain`" if "Invalid job id" in said else ""
        raise InputError(f"Slurm job {name}: {said}{hint}")
    number = name if name in jobs else next(iter(jobs))
    if jobs[number] != "RUNNING":
        raise ClusterError(f"Slurm job {name} is {jobs[number].lower()}, not running")
    return str(number)


def open_slurm(partition: str, settings: Slurm, nodes: int, name: str) -> Cluster:
    if not partition and "SLURM_JOB_ID" in os.environ:
        return SlurmJob(os.environ["SLURM_JOB_ID"]).cluster()
    job = _allocate(partition, settings, nodes, name)
    try:
        return job.cluster()
    except BaseException:
        job.release()
        raise


def _allocate(partition: str, settings: Slurm, nodes: int, name: str) -> SlurmJob:
    """Allocate nodes. The allocation lasts as long as a `cat` of our pipe does, so it is released even if we are
    killed."""
    argv = ["salloc", f"--job-name=clusterkit-{name}", *allocation_flags(partition, settings, nodes)]
    pipe = subprocess.PIPE
    try:
        holder = subprocess.Popen(
            [*argv, "sh", "-c", 'echo "ready $SLURM_JOB_ID"; exec cat'],
            stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True, start_new_session=True,
        )  # fmt: skip
    except FileNotFoundError:
        raise InputError("salloc is not installed on this machine") from None
    said: list[str] = []

    def listen() -> str | None:
        for line in holder.stdout or ():
            if line.startswith("ready "):
                return line.split()[1]
            said.append(line.strip())
        return None

    granted, reason = Background(listen), ""
    try:
        while not granted.done.wait(1):
            for number in re.findall(r"Pending job allocation (\d+)", " ".join(said)):
                now = _slurm("squeue", "--noheader", f"--jobs={number}", "--format=%r").stdout.strip()
                if _NEVER_STARTS.match(now):
                    raise InputError(f"Slurm job {number} for {console.counted(nodes, 'node')} can never start: {now}")
                if now not in (reason, "None", ""):
                    console.say(f"Slurm job {number} is pending: {now}")
                reason = now
    except BaseException:
        holder.terminate()  # salloc withdraws its request
        holder.wait()
        raise
    if not (number := granted.result()):
        holder.wait()
        raise InputError("Slurm gave no allocation: " + " ".join(said))
    console.say(f"allocated Slurm job {number}")
    return SlurmJob(number, holder)


def _slurm(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        raise InputError(f"{argv[0]} is not installed on this machine") from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{argv[0]} gave no answer within 60 s") from None
