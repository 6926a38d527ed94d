"""Slurm's srun, in place of an MPI's own launcher."""

from collections.abc import Callable, Sequence
from shlex import join

from clusterkit.launchers.base import Launcher, MpiLauncher, SlurmStep
from clusterkit.remote.quoting import exports
from clusterkit.remote.schedulers.slurm import SlurmJob
from clusterkit.results.judge import Finding

_BINDINGS = {"none": "none", "core": "cores", "socket": "sockets", "numa": "ldoms"}
# With Slurm's mix of ring and tree, ranks can leave MPI_Init before those of a busy host, which crash at their message.
_ONE_KIND_OF_FENCE = "--export=ALL,SLURM_PMIX_FENCE=tree"


class Srun(Launcher):
    rank_variable = "SLURM_PROCID"
    starts_on_controller = True

    def __init__(self, mpi: MpiLauncher, step: SlurmStep, allocation: SlurmJob) -> None:
        super().__init__(mpi.job, mpi.placement)
        self._mpi, self._step, self._allocation = mpi, step, allocation

    @classmethod
    def in_place_of(cls, mpi: MpiLauncher, allocation: SlurmJob, run_on_head: Callable[[str], str]) -> Srun | None:
        if len(set(mpi.job.slots)) > 1 or not allocation.has_even_gpus:
            return None
        step = mpi.slurm_step(run_on_head)
        if step and step.binding in _BINDINGS and step.plugin in allocation.mpi_plugins:
            return cls(mpi, step, allocation)
        return None

    def command(self) -> list[str]:
        shape = self._allocation.step_flags(self.placement.hosts, self.job.ranks)
        variables = [f"{name}={value}" for name, value in {**self._step.env, **self.job.forwarded_env}.items()]
        return ["srun", *shape, *self._flags(), "env", *variables, *self.job.rank_words()]

    def start_script(self, rank: Sequence[str]) -> str:
        srun = self._allocation.srun(self.placement.hosts, self.job.ranks)
        return f"exec {join([*srun, *self._flags(), '--label', *rank])}"

    def rank_label(self) -> bytes:
        return rb"(?m)^ *(\d+): "

    def preamble(self) -> str:
        return ""

    def rank_script(self, node_exports: str) -> str:
        return node_exports + exports(self._step.env)  # there is no daemon of ours to inherit these from

    def explain(self, finding: Finding, *, ranks_started: bool) -> Finding:
        return self._mpi.explain(finding, ranks_started=ranks_started)

    def notes(self) -> list[str]:
        return self._mpi.notes()

    def _flags(self) -> list[str]:
        flags = [f"--mpi={self._step.plugin}", f"--cpu-bind={_BINDINGS[self._step.binding]}", "--kill-on-bad-exit"]
        return [*flags, _ONE_KIND_OF_FENCE] if self._step.plugin == "pmix" else flags
