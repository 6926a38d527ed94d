"""What is on a host now."""

from msgspec import Struct

from clusterkit.deploy.hold import Hold
from clusterkit.deploy.surveys import Surveys
from clusterkit.facts.summary import summarise
from clusterkit.remote.host import Host


class ContainerStatus(Struct):
    name: str
    image: str
    state: str


class HostStatus(Struct):
    gpus: str | None
    containers: list[ContainerStatus]
    held_by: str | None

    def __str__(self) -> str:
        containers = [f"{each.name} ({each.image}) {each.state}" for each in self.containers] or ["no container"]
        return "; ".join([self.gpus or "no GPU", *containers, f"held by {self.held_by}" if self.held_by else "free"])


def status_of(host: Host, surveys: Surveys) -> HostStatus:
    containers = [
        ContainerStatus(each.engine.container(each.deployment), each.image, each.state)
        for each in surveys.containers(host)
    ]
    busy = Hold("").other_holder(host)
    return HostStatus(summarise(surveys.of(host)).get("gpus"), containers, busy.holder if busy else None)
