"""Get an image to the hosts that lack it: each pulls, or one fetches it, installs the packages, and relays it."""

import platform
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import msgspec

from clusterkit import console
from clusterkit.activity import Activities
from clusterkit.deploy import engines, pull_speed
from clusterkit.deploy.engines import ContainerSpec, OciEngine, split_secrets
from clusterkit.deploy.node import Node
from clusterkit.deploy.provision import Provision
from clusterkit.deploy.relay import packed_on
from clusterkit.deploy.surveys import Surveys
from clusterkit.errors import HostError
from clusterkit.facts import network
from clusterkit.facts.probe import Facts, gather
from clusterkit.hosts.names import fold
from clusterkit.remote.fanout import Background, fan_out
from clusterkit.remote.files import Archive
from clusterkit.remote.host import TRANSFER_TIMEOUT, Host, this_machine
from clusterkit.remote.shell import Stopped

# podman cannot load a compressed image from stdin.
UNPACKERS = {".tar": "cat", ".tar.gz": "gzip -d", ".tgz": "gzip -d", ".tar.xz": "xz -d", ".tar.zst": "zstd -d"}
_FEWEST_TO_RELAY = 3


class ImageSupply:
    """For one image, and hosts of one CPU architecture."""

    def __init__(
        self,
        spec: ContainerSpec,
        file: Path | None,
        engine_of: Callable[[Host], OciEngine],
        surveys: Surveys,
        provision: Provision,
        interface: str | None,
        activities: Activities,
    ) -> None:
        self._spec, self._file, self._engine_of, self._surveys = spec, file, engine_of, surveys
        self._provision, self._interface, self._activities = provision, interface, activities
        self._arrivals: dict[str, Future[None]] = {}
        self._stop_the_rest = threading.Event()

    def start(self, lacking: Sequence[Host], having: Sequence[Host]) -> dict[str, Future[None]]:
        """Return what each host can wait for. The first of them is served first."""
        self._arrivals = {host.name: Future() for host in lacking}

        def supply() -> None:
            try:
                self._supply(lacking, having)
            except BaseException as error:
                for arrival in self._arrivals.values():
                    if not arrival.done():
                        arrival.set_exception(error)

        Background(supply)
        return self._arrivals

    def _supply(self, lacking: Sequence[Host], having: Sequence[Host]) -> None:
        pulled, errors = ([], {}) if self._file else self._pull_where_that_is_quick(lacking)
        left = [host for host in lacking if host not in pulled]
        sources = [*pulled, *([] if self._spec.pull_token else having)]
        if left and not sources and self._send_from_controller(left[0]):
            sources.append(left.pop(0))
        if left and sources:
            # Only its own pull moves the name on a host that has an older image under it.
            has_older = fan_out(left, lambda host: self._engine_of(host).has_image(host, self._spec.image)).values
            receivers = [host for host in left if not has_older.get(host.name)]
            unreached = self._relay(sources[0], receivers) if receivers else []
            left = [host for host in left if host in unreached or host not in receivers]
        for host in (host for host in lacking if host not in left):
            self._arrive(host)

        def last_resort(host: Host) -> None:
            if host.name in errors:
                raise errors[host.name]
            if self._file:
                self._send_from_controller(host)
            else:
                self._pull(host)
            self._arrive(host)

        for name, error in fan_out(left, last_resort).errors.items():
            self._arrivals[name].set_exception(error)

    def _pull_where_that_is_quick(self, lacking: Sequence[Host]) -> tuple[list[Host], dict[str, HostError]]:
        """Pull on the first host, and on all unless the relay is quicker. Return who has it, and who failed."""
        first, *rest = lacking
        relay = self._spec.settings.relay
        if relay is None and len(lacking) < _FEWEST_TO_RELAY:
            relay = False
        pulls = {first: Background(partial(self._pull, first))}

        def pull_and_go_on(host: Host) -> None:
            self._pull(host, self._stop_the_rest)
            self._arrive(host)

        all_pull = relay is False or (relay is None and pull_speed.is_fast_alone(first, pulls[first]))
        if not all_pull:
            pulls[first].done.wait()
        if all_pull or pulls[first].error:
            pulls |= {host: Background(partial(pull_and_go_on, host)) for host in rest}
            if all_pull and relay is None and pull_speed.starve_each_other(rest, pulls[rest[0]]):
                self._stop_the_rest.set()
            pulls[first].done.wait()
            if not (pulls[first].error or self._stop_the_rest.is_set()):
                self._arrive(first)
        errors = {}
        for host, pull in pulls.items():
            try:
                pull.result()
            except Stopped:
                pass
            except HostError as error:
                errors[host.name] = error
        return [host for host, pull in pulls.items() if not pull.error], errors

    def _pull(self, host: Host, stop: threading.Event | None = None) -> None:
        with self._activities.doing(f"pulling {self._spec.image}", host.name) as show:
            self._engine_of(host).pull(host, self._spec.image, show, stop)

    def _arrive(self, host: Host) -> None:
        if host.name in self._arrivals and not self._arrivals[host.name].done():
            self._arrivals[host.name].set_result(None)

    def _send_from_controller(self, host: Host) -> bool:
        """Send the tar file, or the image if this machine has it or can pull it."""

        def send(file: IO[bytes], suffix: str) -> None:
            with self._activities.doing(f"sending {self._file or self._spec.image}", host.name):
                load = f"{UNPACKERS[suffix]} | {{\n{self._engine_of(host).load_script(self._spec.image)}\n}}"
                host.feed(load, Archive(file).chunks(), TRANSFER_TIMEOUT).checked(
                    f"load {self._file or self._spec.image}"
                )

        if self._file:
            with self._file.open("rb") as given:
                send(given, next(filter(self._file.name.endswith, UNPACKERS)))
            return True
        if self._surveys.of(host)["system"].pairs["arch"] != platform.machine():
            return False
        with tempfile.TemporaryFile() as saved:
            try:
                if not self._save_here(saved):
                    return False
                console.say(f"{host.name} cannot pull {self._spec.image}, so it gets this machine's")
                send(saved, ".tar.gz")
            except HostError as error:
                console.warn(f"this machine's {self._spec.image} did not reach {host.name}: {error}")
                return False
        return True

    def _save_here(self, file: IO[bytes]) -> bool:
        image = self._spec.image
        with this_machine() as here:
            own = [each for each in engines.available(Surveys().of(here)) if isinstance(each, OciEngine)]
            engine = next((each for each in own if each.has_image(here, image)), None)
            if own and (not engine or self._spec.pull_token):
                with self._activities.doing(f"pulling {image}", "this machine") as show, suppress(HostError):
                    (engine or own[0]).pull(here, image, show)
                    engine = engine or own[0]
            if engine:
                # The pipe would hide its status.
                save = f"{{ {engine.save_script(image)} || kill 0; }} | gzip -1"
                here.run(save, out=file.write, timeout=TRANSFER_TIMEOUT).checked("save the image")
                file.flush()
        return engine is not None

    def _relay(self, source: Host, receivers: list[Host]) -> list[Host]:
        """Return the hosts that it did not reach."""
        prepared = self._spec.prepared
        try:
            self._prepare(source)
            self._arrive(source)
            nodes = fan_out([source, *receivers], self._as_node).values
            holder = nodes.pop(source.name, None) or self._as_node(source)
            save, others = self._engine_of(source).save_script(prepared), list(nodes.values())
            with (
                self._activities.doing(f"relaying {self._file or self._spec.image}", source.name),
                packed_on(
                    holder, "the image", save, lambda node: self._engine_of(node.bare).load_script(prepared), others
                ) as original,
            ):
                reached = nodes.keys() - original.spread(others, self._interface)
        except HostError as error:
            console.warn(f"{source.name} cannot pass the image on, so each host fetches its own: {error}")
            return receivers
        console.say(f"{self._file or self._spec.image}: relayed from {source.name} to {fold(reached) or 'none'}")
        return [host for host in receivers if host.name not in reached]

    def _prepare(self, host: Host) -> None:
        """Make the image to pass on, in a container with no GPU driver, secret or proxy that would get into it."""
        engine, settings = self._engine_of(host), self._spec.settings
        no_proxies, proxies = engine.proxies_apart(host)
        plain = msgspec.structs.replace(settings, options=split_secrets(settings.options)[0] + no_proxies)
        spec = replace(self._spec, deployment=f"{self._spec.deployment}--image", settings=plain, gpus="no")
        container = host.inside(engine.enter(spec.deployment))
        try:
            with self._activities.doing("set-up", host.name) as show:
                started = engine.start(host, spec, show)
                if started and self._provision.prepare_image(container, proxies, show):
                    container.close_shells()
                    commit = engine.commit_script(spec.deployment, spec.prepared, started.image_id)
                    host.run(commit, timeout=TRANSFER_TIMEOUT).checked("make an image of the set-up")
        finally:
            container.close_shells()
            host.run(engine.remove_script(spec.deployment))

    def _as_node(self, host: Host) -> Node:
        facts = Facts(self._surveys.of(host) | gather(host, network.PROBES))
        folder = host.run('umask 077; d=/var/tmp/clusterkit-$(id -u); mkdir -p "$d" && [ -O "$d" ] && echo "$d"')
        return Node(host, host, facts, store=folder.checked("make room for the image").strip(), work="")
