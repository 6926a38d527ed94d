"""Remove a deployment, but nothing that a live run uses."""

from pathlib import Path

from clusterkit import console
from clusterkit.deploy.engines import home_store
from clusterkit.deploy.hold import Busy, Hold
from clusterkit.deploy.naming import deployment_name, local_user, slug
from clusterkit.deploy.surveys import Surveys
from clusterkit.errors import ClusterError, HostError
from clusterkit.hosts.names import folded_lines
from clusterkit.plans.model import Plan
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import Host
from clusterkit.scripts import script


def teardown(cluster: Cluster, surveys: Surveys, hold: Hold, plan: Plan | None) -> None:
    """Remove this plan's containers and folders, or all of this user's. Builds stay."""
    wanted = deployment_name(plan) if plan else None

    def one(host: Host) -> str:
        try:
            hold.take(host)
        except Busy as busy:
            if busy.concerns(wanted):
                raise HostError(f"it is in use by {busy.holder}") from None
        host.leave_wrappers()
        containers = surveys.containers(host)
        found = [each for each in containers if wanted in (None, each.deployment.partition("--")[0])]
        for each in found:
            host.run(each.engine.remove_script(each.deployment)).checked("remove the container")
        remove = script(Path(__file__).with_name("remove_folders.sh"), user=local_user(), deployment=wanted or "")
        kept = host.run(hold.claims_script(home_store(surveys.of(host))) + remove).checked("remove the work folders")
        said = [f"removed {', '.join(each.engine.container(each.deployment) for each in found) or 'no container'}"]
        if plan and not found and any(each.deployment.startswith(slug(plan.name, 24)) for each in containers):
            said.append("another file's plan of this name has one, which `teardown` with no plan removes")
        return "; ".join(said + kept.splitlines())

    outcomes = cluster.each(one, cluster.hosts)
    if outcomes.values:
        console.say(folded_lines(outcomes.values))
    if outcomes.errors:
        raise ClusterError(f"teardown is not complete:\n{folded_lines(outcomes.errors)}")
