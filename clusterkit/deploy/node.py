"""A place where ranks run: a bare host, or a container on one."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from clusterkit.facts import environment, gpus, mpi, network, rdma, system
from clusterkit.facts.mpi import Mpi
from clusterkit.facts.probe import Facts
from clusterkit.remote.host import Host

MACHINE_PROBES = system.PROBES | gpus.PROBES
NETWORK_PROBES = network.PROBES | rdma.PROBES | gpus.LINK_PROBES


@dataclass(frozen=True)
class Node:
    host: Host
    bare: Host
    facts: Facts
    store: str  # builds, which outlive the deployment
    work: str  # uploads and what set-up makes, which do not

    @property
    def name(self) -> str:
        return self.host.name

    @cached_property
    def gpu_count(self) -> int:
        return len(gpus.gpus(self.facts))

    @cached_property
    def about(self) -> dict[str, str]:
        return self.facts["system"].pairs

    @property
    def hostname(self) -> str:
        return self.about["hostname"]

    @cached_property
    def mpi(self) -> Mpi | None:
        return mpi.found_in(self.facts)

    @cached_property
    def exports(self) -> str:
        """The shell text that comes before every build and launch: the plan's `init`, and MPI's paths."""
        return environment.init_exports(self.facts) + (self.mpi.exports() if self.mpi else "")


def mpi_settings(nodes: Iterable[Node]) -> dict[str, str]:
    """Return the MCA parameters that the image or site has set on any of the nodes."""
    return {key: value for node in nodes if node.mpi for key, value in node.mpi.settings.items()}
