"""MPICH's mpirun, Hydra. Its manual launcher prints each proxy's command, which we start on that host."""

import re
from collections.abc import Callable, Sequence
from shlex import join

from clusterkit.facts.mpi import Mpi
from clusterkit.launchers.base import Daemon, MpiLauncher, SlurmStep
from clusterkit.plans.mpi_options import MpiOption
from clusterkit.remote.quoting import exports


class Mpich(MpiLauncher):
    title = "MPICH"
    rank_variable = "PMI_RANK"
    chatter = rb"HYDRA_LAUNCH_END"

    @staticmethod
    def recognises(mpi: Mpi) -> bool:
        return "HYDRA" in mpi.said

    def command(self) -> list[str]:
        env = self._env() | self.job.forwarded_env
        variables = [word for name, value in env.items() for word in ("-genv", name, value)]
        return [*self._words(self.placement.hosts), *variables, *self.job.rank_words()]

    def start_script(self, rank: Sequence[str]) -> str:
        # With -genvnone a rank has its own host's environment, not the head's.
        addresses = self.placement.addresses
        manual = ["-launcher", "manual", "-localhost", addresses[0], "-genvnone"]
        manual += ["-prepend-pattern", "\x1d%r "] if self.rank_label() else []
        return f"exec {join([*self._words(addresses), *manual, *rank])}"

    def rank_script(self, node_exports: str) -> str:
        return exports(self._env())

    def rank_label(self) -> bytes | None:
        has_own = any(option.name in ("l", "prepend-rank", "prepend-pattern") for option in self.plan_options())
        return None if has_own or self.job.nodes == 1 else rb"\x1d(\d+) "

    def daemon_marker(self) -> bytes:
        return b"HYDRA_LAUNCH: "

    def daemon(self, request: str) -> Daemon | None:
        proxy = re.search(r"--proxy-id (\d+)", request)
        if not proxy or int(proxy[1]) >= self.job.nodes:
            return None
        return Daemon(self.placement.hosts[int(proxy[1])], f"exec {request}")

    def slurm_step(self, run_on_head: Callable[[str], str]) -> SlurmStep | None:
        options = {option.name: option.value for option in self._passed_on()}
        binding = options.pop("bind-to", "none")
        return None if options else SlurmStep("pmi2", self._env(), binding)

    def notes(self) -> list[str]:
        keys = [option.key for option in self.plan_options() if option.is_mca]
        return [f"MPICH has no MCA parameters, so these were not passed on: {', '.join(keys)}"] if keys else []

    def _passed_on(self) -> list[MpiOption]:
        return [
            option for option in self.plan_options() if not option.is_mca and option.name not in ("x", "oversubscribe")
        ]

    def _words(self, hosts: Sequence[str]) -> list[str]:
        own = [word for option in self._passed_on() for word in option.words]
        return [*self.mpirun, "-n", str(self.job.ranks), "-hosts", self.slots(hosts), *own]

    def _env(self) -> dict[str, str]:
        """Return MPI's own settings. MPICH runs on either UCX or libfabric, so both are told."""
        names = self.placement.interface_names
        env: dict[str, str] = {}
        if self.job.is_benchmark:  # plain TCP is what always works
            env |= {"UCX_TLS": "self,sm,tcp", "FI_PROVIDER": "tcp"}
            env |= {"UCX_NET_DEVICES": ",".join(names), "UCX_WARN_UNUSED_ENV_VARS": "n"} if names else {}
        if len(names) == 1:
            env["FI_TCP_IFACE"] = names[0]
        assignments = [option.value.partition("=") for option in self.plan_options() if option.name == "x"]
        return env | {name: value for name, has_value, value in assignments if has_value}
