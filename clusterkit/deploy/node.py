"""A place where ranks run: a bare host, or a container on one."""

from dataclasses import dataclass

from clusterkit.facts import gpus, network, rdma, system
from clusterkit.facts.probe import Facts
from clusterkit.remote.host import Host

SURVEY = system.PROBES | gpus.PROBES
SURROUNDINGS = network.PROBES | rdma.PROBES | gpus.LINK_PROBES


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

    @property
    def about(self) -> dict[str, str]:
        return self.facts["system"].pairs

    @property
    def hostname(self) -> str:
        return self.about["hostname"]

    @property
    def mpi(self) -> system.Mpi | None:
        return system.mpi(self.facts)

    @property
    def mpi_exports(self) -> str:
        return self.mpi.exports() if self.mpi else ""
