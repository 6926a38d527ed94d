"""Keep a run off GPUs that someone else is using."""

from clusterkit import console
from clusterkit.deploy.deployment import Deployment
from clusterkit.errors import HostError
from clusterkit.facts import gpus
from clusterkit.facts.probe import gather
from clusterkit.hosts.names import folded_lines
from clusterkit.remote.host import Host


class GpusInUse(HostError):
    """Someone else's processes are on the host's GPUs."""


def drop_hosts_in_use(deployment: Deployment) -> None:
    def require_idle(host: Host) -> None:
        has_gpus = gpus.gpus(deployment.surveys.of(host))
        if has_gpus and (users := gpus.users(gather(host, gpus.PROBES | gpus.USER_PROBES))):
            raise GpusInUse(f"untested: its GPUs are in use ({users}); --force runs there anyway")

    if errors := deployment.cluster.each(require_idle).errors:
        deployment.cluster.drop(errors)
        console.say(f"error: {folded_lines(errors)}")
