"""What starts a job's ranks. Each launcher is a file."""

from collections.abc import Callable, Sequence

from clusterkit.facts.mpi import Mpi
from clusterkit.job import Job
from clusterkit.launchers.base import Launcher, MpiLauncher, Placement
from clusterkit.launchers.direct import Direct
from clusterkit.launchers.mpich import Mpich
from clusterkit.launchers.openmpi import OpenMpi
from clusterkit.launchers.srun import Srun
from clusterkit.launchers.torchrun import Torchrun
from clusterkit.remote.schedulers.slurm import SlurmJob

__all__ = ["Launcher", "MpiLauncher", "Placement"]

MPI_LAUNCHERS: Sequence[type[MpiLauncher]] = (OpenMpi, Mpich)
NAMED_LAUNCHERS: dict[str, type[Launcher]] = {"torchrun": Torchrun}  # by a plan's `launcher`
SUPPORTED_MPI = " or ".join(launcher.title for launcher in MPI_LAUNCHERS)


def launcher_of(mpi: Mpi) -> type[MpiLauncher] | None:
    return next((launcher for launcher in MPI_LAUNCHERS if mpi.version and launcher.recognises(mpi)), None)


def choose(job: Job, placement: Placement) -> Launcher:
    """Take the plan's, or choose by the head's MPI. Where none has been seen, as for --dry, assume the usual one."""
    if job.launcher in NAMED_LAUNCHERS:
        return NAMED_LAUNCHERS[job.launcher](job, placement)
    if job.ranks == 1:
        return Direct(job, placement)
    launcher = launcher_of(placement.mpi) if placement.mpi else None
    return (launcher or MPI_LAUNCHERS[0])(job, placement)


def under_slurm(launcher: Launcher, allocation: SlurmJob, run_on_head: Callable[[str], str]) -> Launcher:
    """Start by srun in place of mpirun, where Slurm can give the same job."""
    srun = Srun.in_place_of(launcher, allocation, run_on_head) if isinstance(launcher, MpiLauncher) else None
    return srun or launcher


def portable_options(job: Job, interface: str | None, ssh_port: int | None) -> list[str]:
    """Return the options of an export's mpirun line."""
    return OpenMpi(job, Placement(hosts=[], interface=interface)).portable_options(ssh_port)
