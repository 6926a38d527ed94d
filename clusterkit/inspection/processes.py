"""A host's processes as /proc shows them, those in its containers too."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from clusterkit.errors import HostError
from clusterkit.facts.probe import WEDGED, Facts, gather_side_by_side, in_turn
from clusterkit.remote.host import Host
from clusterkit.scripts import script

# No other variable leaves the host.
_VARIABLES = (
    "RANK|WORLD_SIZE|LOCAL_RANK|LOCAL_WORLD_SIZE|MASTER_PORT|TORCHELASTIC_RUN_ID|NCCL_RAS_ADDR"
    "|OMPI_COMM_WORLD_(RANK|SIZE|LOCAL_SIZE)|PMIX_NAMESPACE|PMI_(RANK|SIZE)|MPI_LOCALNRANKS"
    "|SLURM_(JOB_ID|STEP_ID|PROCID|STEP_NUM_TASKS)"
)
_LIMIT, _LIMIT_IN_KERNEL = 20, 2
TICKS_A_SECOND = 100


@dataclass(frozen=True)
class Stat:
    """A line of /proc/PID/stat."""

    pid: int
    name: str
    state: str
    parent: int
    cpu_ticks: int
    threads: int
    started: float  # in seconds after the boot


@dataclass(frozen=True)
class Process:
    host: str
    stat: Stat
    command: str = ""
    env: dict[str, str] = field(default_factory=dict)
    is_python: bool = False
    is_readable: bool = True  # its variables and its memory
    is_in_our_step: bool = False  # the Slurm step by which we reach the host

    @property
    def pid(self) -> int:
        return self.stat.pid


def parse_stats(text: str) -> list[Stat]:
    stats = []
    for pid, name, state, rest in re.findall(r"(?m)^(\d+) \((.*)\) (\w) ((?:-?\d+ ){19})", text):
        parent, _, _, _, _, _, _, _, _, _, user, system, _, _, _, _, threads, _, started = map(int, rest.split())
        stats.append(Stat(int(pid), name, state, parent, user + system, threads, started / TICKS_A_SECOND))
    return stats


def read(host: Host) -> list[Process]:
    """Read those in the kernel apart, since one that holds its memory's lock would stop the reading of the rest."""

    def details(states: str) -> str:
        return script(Path(__file__).with_name("processes.sh"), names=_VARIABLES, states=states)

    host.ping()
    usual = {
        "stats": r"grep -hsE '\) [^Z] [0-9]+ [1-9]' /proc/[0-9]*/stat",  # the kernel's own are in no process group
        "own_step": 'echo "$SLURM_JOB_ID.$SLURM_STEP_ID"',
        "details": details("[^DZ]"),
    }
    probes = {"usual": in_turn(usual), "in_kernel": details("D")}
    facts = gather_side_by_side(host, probes, _LIMIT, in_kernel=_LIMIT_IN_KERNEL)
    if facts["usual"].status == WEDGED:
        raise HostError("reading /proc hangs, as it does when a process is stuck in the kernel")
    return parse(host.name, facts)


def parse(host: str, facts: Facts) -> list[Process]:
    text = f"{facts['details'].text}\n{facts['in_kernel'].text}"
    commands = dict(re.findall(r"==> (\d+)/cmdline <== ?(.*?) *(?===> \d+/cmdline <==|\n)", f"{text}\n"))
    denied = set(re.findall(r"(\d+)/environ: Permission denied", text))
    pythons = set(re.findall(r"(?m) (\d+)/exe -> .*/python[^/\n]*$", text))
    env: dict[str, dict[str, str]] = defaultdict(dict)
    for pid, name, value in re.findall(r"(?m)^(\d+)/environ:(\w+)=(.*)", text):
        env[pid][name] = value

    def process(stat: Stat) -> Process:
        pid = str(stat.pid)
        is_readable = pid in commands and pid not in denied
        is_ours = f"{env[pid].get('SLURM_JOB_ID')}.{env[pid].get('SLURM_STEP_ID')}" == facts["own_step"].text
        return Process(host, stat, commands.get(pid, ""), env[pid], pid in pythons, is_readable, is_ours)

    return list(map(process, parse_stats(facts["stats"].text)))
