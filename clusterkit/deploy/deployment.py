"""One plan on one cluster: make its containers, enter them, and remove them."""

import time
from dataclasses import dataclass

from clusterkit import console
from clusterkit.deploy import engine as engines
from clusterkit.deploy.engine import INSIDE, Engine, choose_engine, home_store
from clusterkit.deploy.hold import unless_running
from clusterkit.deploy.naming import digest, local_user, slug
from clusterkit.deploy.node import SURROUNDINGS, SURVEY, Node
from clusterkit.deploy.provision import Provision, prepared
from clusterkit.errors import ClusterError, HostError, HostLost, InputError, Refused, Unresolved
from clusterkit.facts import gpus, network, system
from clusterkit.facts.probe import Facts, Probes, gather
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.plans.model import Container, Plan
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.fanout import interrupted
from clusterkit.remote.host import TRANSFER_TIMEOUT, Host
from clusterkit.remote.quoting import quote
from clusterkit.remote.shell import ShellEnded

_VENDORS = {"nvidia": "NVIDIA ", "amd": "AMD ", "any": ""}


class Unfit(HostError):
    """The host answers, but lacks what the plan needs."""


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
            self._facts[host.name] = gather(host, SURVEY | engines.PROBES | network.HOST_PROBES)
        return self._facts[host.name]

    def containers(self, host: Host) -> list[Running]:
        found = []
        for engine in engines.engines(self.of(host)):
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


def deployment_name(plan: Plan, image: str | None) -> str:
    several = image is not None and len(set(plan.images) - {None}) > 1
    return slug(plan.name) + (f"--{digest(image, length=6)}" if several else "")


def start_script(plan: Plan, engine: Engine, image: str) -> str:
    name, guard = deployment_name(plan, image), unless_running(slug(plan.name))
    return engine.start_script(name, image, plan.container or Container(), _stamp(plan, image), guard)


def _stamp(plan: Plan, image: str | None) -> str:
    """What a container was made for."""
    return digest(image, plan.container or Container(), plan.setup)


class Deployment:
    def __init__(self, cluster: Cluster, plan: Plan, surveys: Surveys) -> None:
        self.cluster, self.plan, self.surveys = cluster, plan, surveys
        self._settings = plan.container or Container()
        self._nodes: dict[tuple[str, str | None], Node] = {}

    def deploy(self, wait: float, need_gpus: bool) -> None:
        deadline = time.monotonic() + wait

        def one(host: Host) -> str:
            facts = self._await(host, deadline)
            if need_gpus:
                self._require_gpus(facts)
            return ", ".join(self._deploy_image(host, image, provision) for image in self.plan.images)

        with (
            prepared(self.plan) as provision,
            console.progress(f"deploying to {fold(h.name for h in self.cluster.live)}"),
        ):
            outcomes = self.cluster.each(one)
        if outcomes.values:
            console.say(folded_lines(outcomes.values))
        self._refuse_unfit(outcomes.errors, bool(outcomes.values))
        self.cluster.survivors(outcomes)

    def nodes(self, image: str | None, need_gpus: bool = False) -> list[Node]:
        """The live hosts, as the cases of this image see them."""

        def one(host: Host) -> Node:
            if need_gpus:
                self._require_gpus(self.surveys.of(host))
            return self.node(host, image)

        outcomes = self.cluster.each(one)
        self._refuse_unfit(outcomes.errors, bool(outcomes.values))
        return list(self.cluster.survivors(outcomes).values())

    def node(self, host: Host, image: str | None) -> Node:
        if (host.name, image) not in self._nodes:
            self._nodes[host.name, image] = self.inspect(host, image, {})
        return self._nodes[host.name, image]

    def inspect(self, host: Host, image: str | None, more: Probes) -> Node:
        inner, store, work = self.place(host, image)
        probes = {**(SURVEY if inner is not host else {}), **SURROUNDINGS, **system.mpi_probe(self.plan.mpi), **more}
        try:
            facts = Facts(self.surveys.of(host) | gather(inner, probes))
        except ShellEnded as error:
            host.run(":")
            raise Unfit(f"its container for {self.plan.name} is not running; run deploy ({error})") from None
        if inner is not host and facts["system"].pairs["settings"] != _stamp(self.plan, image):
            raise Unfit("its container was made for another image or other settings; run deploy")
        return Node(inner, host, facts, store, work)

    def place(self, host: Host, image: str | None) -> tuple[Host, str, str]:
        """The way in, the store and the work folder."""
        name = deployment_name(self.plan, image)
        if self.cluster.hosts_are_containers:
            return host, f"{INSIDE}/store", f"{INSIDE}/work"
        if image is None:
            store = home_store(self.surveys.of(host))
            return host, store, f"{store}/work/{local_user()}/{name}"
        engine = self.engine(host)
        work = f"{INSIDE}/store/work/{local_user()}/{name}" if engine.name == "apptainer" else f"{INSIDE}/work"
        return host.inside(engine.enter(name)), f"{INSIDE}/store", work

    def engine(self, host: Host) -> Engine:
        try:
            return choose_engine(self.surveys.of(host), self._settings.engine)
        except InputError as error:
            raise Unfit(str(error)) from None

    def _await(self, host: Host, deadline: float) -> Facts:
        told = False
        while True:
            try:
                return self.surveys.of(host)
            except HostLost as error:
                booting = isinstance(error, Unresolved) and self.plan.lifecycle and self.plan.lifecycle.start
                if (isinstance(error, Refused) and not booting) or time.monotonic() + 1 > deadline:
                    raise
                if not told:
                    console.say(f"{host.name}: waiting up to {deadline - time.monotonic():.0f} s for it ({error})")
                told = True
                interrupted.wait(1)

    def _require_gpus(self, facts: Facts) -> None:
        wanted = self.plan.gpu
        if wanted and not any(wanted in ("any", gpu.vendor) for gpu in gpus.gpus(facts)):
            if trouble := gpus.trouble(facts):
                raise HostError(trouble)
            raise Unfit(
                f"no {_VENDORS[wanted]}GPU, which plan {self.plan.name} needs. "
                "--rehearse runs its perf cases on the CPU instead"
            )

    def _refuse_unfit(self, errors: dict[str, HostError], some_fit: bool) -> None:
        """When no host fits, it is the request that is wrong."""
        if not some_fit and any(isinstance(error, Unfit) for error in errors.values()):
            raise InputError(folded_lines(errors))

    def _deploy_image(self, host: Host, image: str | None, provision: Provision) -> str:
        inner, _, work = self.place(host, image)
        outcome = "ready"
        if image and inner is not host:
            engine = self.engine(host)
            result = host.run(start_script(self.plan, engine, image), timeout=TRANSFER_TIMEOUT)
            outcome = result.checked(f"start a container from {image}").split()[-1]
            if outcome != "unchanged":
                inner.close_shells()
                self._nodes.pop((host.name, image), None)
            if engine.facts["providers"].lines and engine.name != "apptainer":
                inner.run(engines.LEND_PROVIDERS).checked("lend the image the host's RDMA provider")
            outcome = f"container {engine.container(deployment_name(self.plan, image))} {outcome}"
        if provision.apply(inner, work):
            self._nodes.pop((host.name, image), None)
            return f"{outcome}, uploads and set-up done"
        return outcome if inner is not host else f"{outcome}, unchanged"


def teardown(cluster: Cluster, surveys: Surveys, plan: Plan | None) -> None:
    """Remove this plan's containers and folders, or all of this user's. Builds stay."""
    wanted = slug(plan.name) if plan else None

    def one(host: Host) -> str:
        host.leave_wrappers()
        found = [each for each in surveys.containers(host) if wanted in (None, each.deployment.partition("--")[0])]
        for each in found:
            guard = unless_running(each.deployment.partition("--")[0])
            host.run(f"{guard}\n{each.engine.remove_script(each.deployment)}").checked("remove the container")
        work = quote(f"{home_store(surveys.of(host))}/work/{local_user()}")
        scratch = f"/tmp/clusterkit.{local_user()}"
        folders = f"{work}/{wanted} {work}/{wanted}--* {scratch}.{wanted}.*" if wanted else f"{work} {scratch}.*"
        # With a shared home, other hosts remove the same folders at the same time.
        remove = f"rm -rf {folders} 2>/dev/null || {{ sleep 1; rm -rf {folders}; }}"
        host.run(f"{unless_running(wanted)}\n{remove}").checked("remove the work folders")
        return f"removed {', '.join(each.engine.container(each.deployment) for each in found) or 'no container'}"

    outcomes = cluster.each(one, cluster.hosts)
    if outcomes.values:
        console.say(folded_lines(outcomes.values))
    if outcomes.errors:
        raise ClusterError(f"teardown is not complete:\n{folded_lines(outcomes.errors)}")
