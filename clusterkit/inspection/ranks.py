"""Tell a job's ranks from the launchers above them and the helpers below. Pure."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from clusterkit.inspection.processes import Process


@dataclass(frozen=True)
class _Numbering:
    """The variables in which a launcher tells a rank its place."""

    rank: str
    world: str
    ranks_on_host: str = ""


# The innermost first: srun may start torchrun, whose ranks then have the variables of both.
_NUMBERINGS = (
    _Numbering("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    _Numbering("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    _Numbering("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    _Numbering("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "MASTER_PORT", "TORCHELASTIC_RUN_ID")
_WRAPPERS = re.compile(
    r"(?:ba|da|z|k|tc|c)?sh|.*\.sh|sudo|su|runuser|time|timeout|nohup|flock|uv|poetry|conda|pixi|nsys.*|rocprof.*"
    r"|podman|docker|conmon|unshare|catatonit|tini|apptainer|starter.*|slurm_script|slurmstepd"
)
_LAUNCHERS = re.compile(r"torchrun|pt_elastic|deepspeed|accelerate|srun|mpirun|mpiexec.*|prte.*|orte.*|hydra_.*")
_PYTHON_LAUNCHERS = re.compile(r"/torchrun |torch\.distributed\.(?:run|launch) |deepspeed\.launcher")
_MOST_RANKS = 1_000_000


@dataclass(frozen=True)
class Rank:
    process: Process
    number: int | None = None  # None where the launcher gave none, or it cannot be read
    world: int | None = None
    ranks_on_host: int | None = None


@dataclass(frozen=True)
class FoundJob:
    ranks: Sequence[Rank]
    unreadable: Sequence[Process] = ()  # these match too, and may or may not be ranks of it


def jobs(tables: Mapping[str, Sequence[Process]], is_wanted: Callable[[Process], bool]) -> list[FoundJob]:
    """Return the jobs of the wanted processes, the largest first.

    Where any rank has a number, the processes with none are taken for bystanders, such as an editor or a `tail`.
    """
    found = [rank for table in tables.values() for rank in _ranks_on_host(table, is_wanted)]
    by_job: dict[tuple[object, ...], list[Rank]] = defaultdict(list)
    for rank in (rank for rank in found if rank.number is not None):
        by_job[(rank.world, *map(rank.process.env.get, _JOB_VARIABLES))].append(rank)
    if not by_job:
        return [FoundJob(found)] if found else []
    numbered = sorted(map(_without_helpers, by_job.values()), key=len, reverse=True)
    unreadable = [rank.process for rank in found if not rank.process.is_readable]
    # One that is stuck in the kernel may not even show its command line.
    numbered[0] += [Rank(process) for process in unreadable if not process.command]
    return [FoundJob(ranks, [process for process in unreadable if process.command]) for ranks in numbered]


def _without_helpers(ranks: Sequence[Rank]) -> list[Rank]:
    """Of the processes with one number on a host, as in `train.py | tee`, keep the one with the most threads."""
    by_threads = sorted(ranks, key=lambda rank: rank.process.stat.threads)
    kept = {(rank.number or 0, rank.process.host): rank for rank in by_threads}
    return [kept[key] for key in sorted(kept)]


def _ranks_on_host(table: Sequence[Process], is_wanted: Callable[[Process], bool]) -> Iterator[Rank]:
    children: dict[int, list[Process]] = defaultdict(list)
    for process in table:
        children[process.stat.parent].append(process)
    seen: set[int] = set()

    def descendants(process: Process) -> list[Process]:
        return [each for child in children[process.pid] for each in (child, *descendants(child))]

    def ranks_from(process: Process) -> Iterator[Rank]:
        own, below = _as_rank(process), descendants(process)
        seen.update(each.pid for each in below)
        is_launcher = _LAUNCHERS.fullmatch(process.stat.name) or _PYTHON_LAUNCHERS.search(process.command)
        is_wrapper = below and _WRAPPERS.fullmatch(process.stat.name)
        starts_ranks = any(_place(_as_rank(each)) not in (_place(own), (None, None)) for each in below)
        spawned = [child for child in children[process.pid] if "multiprocessing.spawn" in child.command]
        if is_launcher or is_wrapper or starts_ranks:
            for child in children[process.pid]:
                yield from ranks_from(child)
        # torch.multiprocessing gives its ranks no variable. A data loader's workers have fewer threads than their rank.
        elif spawned and all(child.stat.threads > process.stat.threads for child in spawned):
            yield from map(Rank, spawned)
        else:
            yield own

    for process in sorted(filter(is_wanted, table), key=lambda each: (each.stat.started, each.pid)):
        if process.pid not in seen:
            yield from ranks_from(process)


def _place(rank: Rank) -> tuple[int | None, int | None]:
    return rank.number, rank.world


def _as_rank(process: Process) -> Rank:
    def number(name: str) -> int | None:
        text = process.env.get(name, "")
        return int(text) if re.fullmatch(r"[0-9]{1,7}", text) and int(text) <= _MOST_RANKS else None

    for each in _NUMBERINGS:
        if number(each.rank) is not None and number(each.world):
            return Rank(process, number(each.rank), number(each.world), number(each.ranks_on_host))
    return Rank(process)
