"""One plan on one cluster: make its containers and work folders, and enter them."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, cast

from clusterkit import activity, console
from clusterkit.activity import Activities
from clusterkit.deploy import engines
from clusterkit.deploy.engines import INSIDE, ContainerSpec, Engine, OciEngine, home_store
from clusterkit.deploy.hold import Claim, Hold
from clusterkit.deploy.image_supply import UNPACKERS, ImageSupply
from clusterkit.deploy.naming import deployment_name, digest, local_user
from clusterkit.deploy.node import MACHINE_PROBES, NETWORK_PROBES, Node
from clusterkit.deploy.provision import Provision, WorkFolder, target
from clusterkit.deploy.surveys import Surveys
from clusterkit.errors import ClusterError, DriverWedged, HostError, HostLost, InputError, Refused, Unresolved
from clusterkit.facts import environment, gpus, mpi
from clusterkit.facts.probe import Facts, Probes, gather
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.plans.model import HOST_IMAGE, Container, Plan
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.fanout import interrupted
from clusterkit.remote.host import Host
from clusterkit.remote.shell import ShellEnded
from clusterkit.workloads import workload_of

_HEAD_START = 3  # seconds; with less, the checks before compiling come first


class Unfit(HostError):
    """The host answers, but lacks what the plan needs."""


def container_spec(plan: Plan, image: str, provision_stamp: str = "") -> ContainerSpec:
    stamp = container_stamp(plan, image, provision_stamp)
    return ContainerSpec(
        deployment_name(plan, image), image, plan.container or Container(), stamp, gpus=_gpu_need(plan)
    )


def image_file(plan: Plan, image: str) -> Path | None:
    """Find the tar file on this machine that an image's name means, in the plan's folder or the current one."""
    if not image.endswith(tuple(UNPACKERS)):
        return None
    for folder in (Path(plan.file or "plan").parent, Path()):
        if (path := folder / os.path.expanduser(image)).is_file():
            return path.absolute()  # not resolved: a link's target may have another suffix
    raise InputError(f"{image}: no such image file on this machine")


def _gpu_need(plan: Plan) -> Literal["required", "if possible", "no"]:
    if plan.gpu:
        return "required"
    return (
        "no"
        if plan.on_cpu and len(plan.builds) == 1 and all(workload_of(c).is_benchmark for c in plan.cases)
        else "if possible"
    )


def container_stamp(plan: Plan, image: str | None, provision_stamp: str) -> str:
    """Return what a container is made for. Set-up steps may copy uploads anywhere in it, so then those count too."""
    uploads = provision_stamp if plan.setup else [upload.to for upload in plan.uploads]
    return digest(image, plan.container or Container(), plan.setup_steps, uploads)


class Deployment:
    def __init__(self, cluster: Cluster, plan: Plan, surveys: Surveys, hold: Hold) -> None:
        self.cluster, self.plan, self.surveys, self.hold = cluster, plan, surveys, hold
        self._provision: Provision | None = None
        self.activities = Activities()
        self._reading = threading.Lock()
        self._settings = plan.container or Container()
        self._nodes: dict[tuple[str, str | None], Node] = {}
        self._image_ids: dict[tuple[str, str | None], str] = {}
        self._is_current = False  # whether the hosts are known to match the provision

    @property
    def provision(self) -> Provision:
        with self._reading:
            self._provision = self._provision or Provision(self.plan)
            return self._provision

    def look_again(self) -> None:
        """Forget the state of the hosts and of the uploads, which may have changed while we held nothing."""
        self._provision, self._is_current = None, False
        self._nodes.clear()

    def await_hosts(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.cluster.survivors(self.cluster.each(lambda host: self._await(host, deadline)))

    def claim_on(self, host: Host) -> Claim:
        """Return what this deployment uses that other hosts may share. Builds add their keys when they know them."""
        plan, about = self.plan, self.surveys.of(host)["system"].pairs
        if plan.file and not (self.provision.stamp or plan.builds):  # one with no file may yet get a benchmark
            return Claim()
        paths = [_work_in_store(deployment_name(plan, image)) for image in plan.images]
        paths += [target(upload.to, "", about["home"]) for upload in plan.uploads if upload.to.startswith(("/", "~"))]
        store = f"{INSIDE}/store" if self.cluster.hosts_are_containers else home_store(self.surveys.of(host))
        return Claim(f"{store}/claims/{about['hostname']}.{local_user()}.{deployment_name(plan)}", paths)

    def require_current(self) -> None:
        """Refuse to go on unless every node has the uploads and set-up that the plan and its files call for now."""
        for image in [] if self._is_current else self.plan.images:
            self.nodes(image)
            reasons = self.cluster.survivors(self.cluster.each(partial(self._why_stale, image=image)))
            if stale := {name: reason for name, reason in reasons.items() if reason}:
                raise InputError(f"{folded_lines(stale)}\nRun `deploy` first.")
        self._is_current = True

    def only(self, host: Host) -> Deployment:
        """Return a view of one host that has been deployed."""
        view, cluster = copy(self), copy(self.cluster)
        view.cluster, cluster.hosts, view._is_current = cluster, [host], True
        return view

    def deploy(self, *, need_gpus: bool, pull: bool = False, meanwhile: Callable[[Host], None] | None = None) -> None:
        """Deploy to every host. `meanwhile` gets the first one if that is ready well before the others."""
        pull_token = secrets.token_hex(4) if pull else ""
        first, all_done = self.cluster.live[0], threading.Event()
        started: dict[tuple[str, str], str | None] = {}  # None where the image has to come first

        def start_containers(host: Host) -> None:
            if need_gpus:
                self._require_gpus(self.surveys.of(host))
            for image in self._container_images:
                must_pull = pull and image != HOST_IMAGE and isinstance(self.engine(host), OciEngine)
                started[host.name, image] = None if must_pull else self._start_container(host, image, pull_token)

        def finish(host: Host, image: str | None) -> str:
            outcome = "ready"
            if image in self._container_images:
                if arrival := arrivals.get((host.name, image)):
                    arrival.result()
                    started[host.name, image] = self._start_container(host, image, pull_token)
                if not (outcome := started[host.name, image] or ""):
                    raise HostError(f"it has fetched {image}, and its engine does not find it")
            if stale := self._why_stale(host, image):
                self._nodes.pop((host.name, image), None)
                with self.activities.doing("set-up", host.name) as show:
                    provide(self._work_folder(host, image), show)
            if image in self._container_images:
                # After the set-up: dpkg would stop to ask about the files that this writes.
                self.engine(host).lend_providers(self.place(host, image)[0])
                return f"{outcome}, uploads and set-up done" if stale else outcome
            return f"{outcome}, {'uploads and set-up done' if stale else 'unchanged'}"

        def finish_all(host: Host) -> str:
            try:
                said = ", ".join(finish(host, image) for image in self.plan.images)
            finally:
                unfinished.discard(host.name)
                if not unfinished:
                    all_done.set()
            if meanwhile and host is first and not all_done.wait(_HEAD_START):
                meanwhile(host)
            return said

        with (
            self.provision.packed() as provide,
            activity.shown(f"deploying to {fold(h.name for h in self.cluster.live)}", self.activities),
        ):
            begun = self.cluster.each(start_containers)
            hosts = [host for host in self.cluster.live if host.name in begun.values]
            arrivals, unfinished = self._supply_images(hosts, started, pull_token), set(begun.values)
            outcomes = self.cluster.each(finish_all, hosts)
            outcomes.errors |= begun.errors
        if outcomes.values:
            console.say(folded_lines(outcomes.values))
        self._refuse_unfit(outcomes.errors, some_fit=bool(outcomes.values))
        self.cluster.survivors(outcomes)
        for image in self.plan.images:
            self.require_one_image(image)
        self._is_current = True

    def remove_containers(self) -> None:
        """Remove those that this deployment started, as far as the hosts still answer."""

        def one(host: Host) -> None:
            for image in self.plan.images:
                if (host.name, image) in self._image_ids:
                    host.run(self.engine(host).remove_script(deployment_name(self.plan, image)), timeout=20)

        self.cluster.each(one)

    def require_one_image(self, image: str | None) -> None:
        """Refuse hosts that know different images by one name, as after a tag has moved."""
        ids = {host: found for host in self.cluster.live if (found := self._image_ids.get((host.name, image)))}
        if not image or len(set(ids.values())) < 2:
            return
        kinds = {host: self._kind_of(host) for host in ids}
        for kind in set(kinds.values()):
            alike = {host: found for host, found in ids.items() if kinds[host] == kind}
            if len(set(alike.values())) > 1 and not self._are_one_image(alike):
                listing = folded_lines({host.name: found[:12] for host, found in alike.items()})
                raise ClusterError(
                    f"the hosts have different images under the name {image}:\n{listing}\n"
                    "`deploy --pull` fetches it afresh on all; or name it by its digest"
                )

    def _kind_of(self, host: Host) -> tuple[str, bool]:
        """Image ids compare only on one CPU architecture, and Apptainer's only with each other."""
        is_oci = self.cluster.hosts_are_containers or self.engine(host).keeps_running
        return self.surveys.of(host)["system"].pairs["arch"], is_oci

    def _are_one_image(self, ids: dict[Host, str]) -> bool:
        """Docker's containerd store calls an image by its manifest's digest, and other stores by its config's."""
        if self.cluster.hosts_are_containers:
            return False
        one_host_each = {found: host for host, found in ids.items()}
        known_as = [{found, *self.engine(host).other_ids(host, found)} for found, host in one_host_each.items()]
        return bool(set.intersection(*known_as))

    def nodes(self, image: str | None, *, need_gpus: bool = False) -> list[Node]:
        """Return the live hosts, as the cases of this image see them."""

        def one(host: Host) -> Node:
            if need_gpus:
                self._require_gpus(self.surveys.of(host))
            return self.node(host, image)

        outcomes = self.cluster.each(one)
        self._refuse_unfit(outcomes.errors, some_fit=bool(outcomes.values))
        return list(self.cluster.survivors(outcomes).values())

    def node(self, host: Host, image: str | None) -> Node:
        if (host.name, image) not in self._nodes:
            self._nodes[host.name, image] = self.inspect(host, image, {})
        return self._nodes[host.name, image]

    def inspect(self, host: Host, image: str | None, more: Probes) -> Node:
        inner, store, work = self.place(host, image)
        probes = {
            **environment.probes(self.plan.init),
            **(MACHINE_PROBES if inner is not host or self.plan.init else {}),
        }
        probes |= {**NETWORK_PROBES, **mpi.probes(self.plan.mpi), **more}
        try:
            facts = Facts(self.surveys.of(host) | gather(inner, probes))
        except ShellEnded as error:
            host.run(":")
            why = self.engine(host).why_stopped() if inner is not host else ""
            raise Unfit(f"its container for {self.plan.name} is not running; run deploy ({error}){why}") from None
        if inner is not host and facts["system"].pairs["settings"] != container_stamp(
            self.plan, image, self.provision.stamp
        ):
            raise Unfit("its container was made for another image, other uploads or other settings; run deploy")
        try:
            environment.init_exports(facts)
        except environment.InitFailed as error:
            raise Unfit(str(error)) from None
        if image:
            self._image_ids[host.name, image] = facts["system"].pairs["image"]
        return Node(inner, host, facts, store, work)

    def place(self, host: Host, image: str | None) -> tuple[Host, str, str]:
        """Return the target of commands, the store and the work folder."""
        name = deployment_name(self.plan, image)
        if self.cluster.hosts_are_containers:
            return host, f"{INSIDE}/store", f"{INSIDE}/work"
        if image is None:
            store = home_store(self.surveys.of(host))
            return host, store, f"{store}/{_work_in_store(name)}"
        engine = self.engine(host)
        work = f"{INSIDE}/work" if engine.keeps_running else f"{INSIDE}/store/{_work_in_store(name)}"
        return host.inside(engine.enter(name), may_keep_shells=engine.keeps_running), f"{INSIDE}/store", work

    def engine(self, host: Host) -> Engine:
        try:
            return engines.choose(self.surveys.of(host), self._settings.engine)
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
                raise DriverWedged(trouble) if gpus.is_wedged(facts) else HostError(trouble)
            kind = (
                f"{gpus.VENDORS[wanted].title} GPU"
                if wanted in gpus.VENDORS and not self.plan.system_is_assumed
                else "GPU"
            )
            raise Unfit(
                f"no {kind}, which plan {self.plan.name} needs. --rehearse runs its perf cases on the CPU instead"
            )

    def _refuse_unfit(self, errors: dict[str, HostError], *, some_fit: bool) -> None:
        """When no host fits, it is the request that is wrong."""
        if not some_fit and any(isinstance(error, Unfit) for error in errors.values()):
            raise InputError(folded_lines(errors))

    def _why_stale(self, host: Host, image: str | None) -> str:
        is_own_container = image and not self.cluster.hosts_are_containers and self.engine(host).keeps_running
        if is_own_container and not self.provision.stamp:
            return ""  # one that ever had uploads or set-up has been replaced
        return self.provision.why_stale(self._work_folder(host, image))

    def _work_folder(self, host: Host, image: str | None) -> WorkFolder:
        inner, store, work = self.place(host, image)
        about, name = self.surveys.of(host)["system"].pairs, deployment_name(self.plan, image)
        needs_home = inner is not host and any(upload.to.startswith("~") for upload in self.plan.uploads)
        home = inner.run("echo ~").stdout.strip() if needs_home else about["home"]
        uploads_list = f"{store}/uploads/{about['hostname']}.{local_user()}.{name}"
        claimed_as = work.removeprefix(f"{store}/") if work.startswith(store) else "nothing that is shared"
        return WorkFolder(inner, work, home, claimed_as, uploads_list, self.hold.claims_script(store))

    @property
    def _container_images(self) -> list[str]:
        return [] if self.cluster.hosts_are_containers else [image for image in self.plan.images if image]

    def _spec(self, host: Host, image: str, pull_token: str) -> ContainerSpec:
        spec = container_spec(self.plan, image, self.provision.stamp)
        if (file := image_file(self.plan, image)) and isinstance(self.engine(host), OciEngine):
            found = file.stat()
            spec = replace(
                spec, image=f"localhost/clusterkit-file:{digest(str(file), found.st_size, found.st_mtime_ns)}"
            )
        made_by = digest(spec.image, self.provision.image_steps, self.plan.init, spec.settings)
        return replace(spec, prepared=f"localhost/clusterkit-prepared:{made_by}", pull_token=pull_token)

    def _supply_images(
        self, hosts: list[Host], started: Mapping[tuple[str, str], str | None], pull_token: str
    ) -> dict[tuple[str, str], Future[None]]:
        arrivals = dict[tuple[str, str], Future[None]]()
        for image in self._container_images:
            alike: dict[tuple[str, bool], list[Host]] = {}
            for host in hosts:
                alike.setdefault(self._kind_of(host), []).append(host)
            for members in alike.values():
                if lacking := [host for host in members if not started[host.name, image]]:
                    spec, file = self._spec(lacking[0], image, pull_token), image_file(self.plan, image)
                    engine_of = cast("Callable[[Host], OciEngine]", self.engine)  # no other leaves an image to us
                    supply = ImageSupply(
                        spec, file, engine_of, self.surveys, self.provision, self.plan.interface, self.activities
                    )
                    coming = supply.start(lacking, [host for host in members if host not in lacking])
                    arrivals |= {(name, image): arrival for name, arrival in coming.items()}
        return arrivals

    def _start_container(self, host: Host, image: str, pull_token: str) -> str | None:
        engine, inner = self.engine(host), self.place(host, image)[0]
        spec = replace(self._spec(host, image, pull_token), ends_with_job=self.cluster.is_temporary)
        with self.activities.doing(f"starting {image}", host.name) as show:
            if not (started := engine.start(host, spec, show)):
                return None
        self._image_ids[host.name, image] = started.image_id
        if started.outcome != "unchanged":
            inner.close_shells()
            self._nodes.pop((host.name, image), None)
        if spec.ends_with_job:
            engine.end_with_us(inner)
        return f"container {engine.container(spec.deployment)} {started.outcome}"


def _work_in_store(deployment: str) -> str:
    return f"work/{local_user()}/{deployment}"
