"""What a launcher's line and the job around it say, in terms that mpirun and srun share."""

import re
from dataclasses import dataclass, field

from clusterkit.errors import InputError
from clusterkit.plans.shell import require_known


@dataclass(frozen=True)
class Allocation:
    """The hosts that a batch script or a Kubernetes job asks for."""

    nodes: int | None = None
    ranks: int | None = None
    ranks_per_node: int | None = None
    gpus_per_node: int | None = None
    passes_all_variables: bool = False  # as Slurm does, also to mpirun's daemons


@dataclass(frozen=True)
class Shape:
    nodes: int | None  # None is all hosts, and then `ranks` is one node's
    ranks: int


@dataclass
class Launch:
    command: list[str]
    shape: Shape
    env: dict[str, str]
    mpi_args: list[str] = field(default_factory=list)
    unset: list[str] = field(default_factory=list)
    cwd: str | None = None
    image: str | None = None
    mounts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def count(text: str, what: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", require_known(text)):
        raise InputError(f"{text!r} is not a number of {what}")
    return int(text)
