"""What each bare host is, and which containers of ours it has."""

from dataclasses import dataclass

from clusterkit.deploy import engines
from clusterkit.deploy.engines import Engine
from clusterkit.deploy.node import MACHINE_PROBES
from clusterkit.errors import HostError
from clusterkit.facts import gpus, network
from clusterkit.facts.probe import Facts, gather
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import Host


@dataclass(frozen=True)
class Running:
    engine: Engine
    deployment: str
    image: str
    state: str


class Surveys:
    """What each bare host is, read once."""

    def __init__(self) -> None:
        self._facts: dict[str, Facts] = {}

    def of(self, host: Host) -> Facts:
        if host.name not in self._facts:
            self._facts[host.name] = gather(host, MACHINE_PROBES | engines.PROBES | network.HOST_PROBES)
        return self._facts[host.name]

    def usual_vendor(self, cluster: Cluster) -> str | None:
        found = [vendor.name for facts in cluster.each(self.of).values.values() if (vendor := gpus.vendor_on(facts))]
        return max(found, key=found.count, default=None)

    def containers(self, host: Host) -> list[Running]:
        found = []
        for engine in engines.available(self.of(host)):
            for line in host.run(engine.list_script()).checked(f"list {engine.name}'s containers").splitlines():
                name, image, state = line.split("\t")
                found.append(Running(engine, name.removeprefix(engine.container("")), image, state))
        return found

    def only_container(self, host: Host) -> Running:
        found = self.containers(host)
        if len(found) != 1:
            names = ", ".join(each.deployment for each in found)
            raise HostError(
                f"several containers ({names}); choose with --plan" if found else "no container; run deploy"
            )
        return found[0]
