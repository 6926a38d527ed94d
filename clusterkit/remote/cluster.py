"""The hosts of one chain of tasks, and their connections."""

import resource
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Protocol

lazy import fabric

from clusterkit import console
from clusterkit.errors import ClusterError, HostError, HostLost, Refused
from clusterkit.hosts.hostfile import HostSpec
from clusterkit.hosts.labels import Labels
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.remote.fanout import Background, ConcurrencyLimit, Outcomes, fan_out
from clusterkit.remote.host import Host
from clusterkit.remote.link import CommandLink, Link
from clusterkit.remote.password import Password
from clusterkit.remote.shell import BEAT
from clusterkit.remote.ssh.kept_link import KeptLink, Logins
from clusterkit.remote.ssh.known_hosts import UnknownHostKey
lazy from clusterkit.remote.ssh.group import fabric_group


class Scheduler(Protocol):
    """Slurm or Kubernetes, when the hosts are theirs."""

    def host_labels(self) -> Labels: ...

    def end_reason(self) -> str | None:
        """Why the job has ended, if it has."""

    def release(self) -> None:
        """At teardown: give the hosts back."""


class Cluster:
    def __init__(self, hosts: Sequence[Host], scheduler: Scheduler | None = None) -> None:
        self.hosts = list(hosts)
        self.scheduler = scheduler
        if scheduler:  # each shell is a request to its one server
            limit = ConcurrencyLimit(64, patience=2)
            for host in self.hosts:
                host.start_limit = limit
        self.hosts_are_containers = False  # as pods are
        self.is_temporary = False  # as an allocation of our own is: what we leave there, nobody can remove
        self.dropped: Mapping[str, HostError] = {}
        self._dropping = threading.Lock()
        self.cleanup = ExitStack()
        self._logins: Logins | None = None
        self._closing = threading.Event()
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
        self._heartbeat = Background(self._keep_shells)

    @classmethod
    def over_ssh(
        cls, specs: Sequence[HostSpec], ssh_config: Path | None, *, accept_new: bool, password: str | None = None
    ) -> Cluster:
        def is_local(spec: HostSpec) -> bool:
            return spec.address == "localhost" and not (spec.user or spec.port)

        if all(map(is_local, specs)):
            return cls([Host(spec.name, CommandLink(), spec.slots) for spec in specs])
        logins = Logins(
            ssh_config, len(specs), accept_new=accept_new, password=Password(password, "login") if password else None
        )
        links: list[Link] = [CommandLink() if is_local(spec) else KeptLink(spec, logins) for spec in specs]
        cluster = cls([Host(spec.name, link, spec.slots) for spec, link in zip(specs, links, strict=True)])
        for host, spec in zip(cluster.hosts, specs, strict=True):
            host.line, host.labels = spec.line, dict(spec.labels)
        cluster._logins = logins
        cluster.cleanup.callback(logins.close)
        return cluster

    @property
    def live(self) -> list[Host]:
        return [host for host in self.hosts if host.name not in self.dropped]

    @cached_property
    def labels(self) -> Labels:
        scheduled = self.scheduler.host_labels() if self.scheduler else {}
        return {host.name: scheduled.get(host.name, host.labels) for host in self.hosts}

    @property
    def keeper_deaths(self) -> int:
        """How many pipes have broken through no fault of a host's."""
        return self._logins.keepers.deaths if self._logins and self._logins.keepers else 0

    def each[Value](self, work: Callable[[Host], Value], hosts: Iterable[Host] | None = None) -> Outcomes[Value]:
        """Do `work` on every live host at once. Unknown host keys get one question for all."""
        chosen = self.live if hosts is None else list(hosts)
        outcomes = fan_out(chosen, work)
        while strangers := self._accept_keys(outcomes.errors):
            again = fan_out((host for host in chosen if host.name in strangers), work)
            values = outcomes.values | again.values
            others = {name: error for name, error in outcomes.errors.items() if name not in strangers}
            ordered = {host.name: values[host.name] for host in chosen if host.name in values}
            outcomes = Outcomes(ordered, others | again.errors)
        return outcomes

    def identity_files(self) -> list[Path]:
        """List the key files that ssh would offer to the first host."""
        link = self.hosts[0].link
        return link.own.settings.paths("identityfile") if isinstance(link, KeptLink) else []

    def for_light_work(self) -> AbstractContextManager[None]:
        """Keep to one core, if keepers do the rest. A local shell would inherit that."""
        is_kept = all(isinstance(host.link, KeptLink) for host in self.hosts)
        return self._logins.cores.only_one() if self._logins and is_kept else nullcontext()

    def drop(self, errors: Mapping[str, HostError]) -> None:
        """Go on without these hosts."""
        with self._dropping:
            self.dropped = {**self.dropped, **errors}  # a new dict, since other threads may be reading the old

    def survivors[Value](self, outcomes: Outcomes[Value]) -> dict[str, Value]:
        """Go on without the hosts that failed, having named them."""
        self.drop(outcomes.errors)
        if not outcomes.errors:
            return outcomes.values
        text = folded_lines(outcomes.errors)
        lost = sum(isinstance(error, HostLost) and not isinstance(error, Refused) for error in outcomes.errors.values())
        if lost > max(len(self.hosts) / 2, 1):
            text += "\nWith so many out of reach at once, look first at this machine's own network, VPN or bastion."
        if not outcomes.values:
            raise ClusterError(text)
        console.say(f"error: {text}\ngoing on without {fold(outcomes.errors)}")
        return outcomes.values

    def close(self) -> None:
        self._closing.set()
        for host in self.hosts:
            host.put_shells_away()
            host.disconnect()
        self.cleanup.close()
        if self._heartbeat.error:
            raise self._heartbeat.error

    def group(self) -> fabric.Group:
        """Return the live hosts as Fabric's connections, which log in when they are first used."""
        group = fabric_group(self.live)
        self.cleanup.callback(group.close)
        self.each(Host.connect)  # to ask about all unknown keys at once
        return group

    def _accept_keys(self, errors: dict[str, HostError]) -> set[str]:
        unknown = {name: error for name, error in errors.items() if isinstance(error, UnknownHostKey)}
        if not (unknown and self._logins):
            return set()
        listing = folded_lines({name: error.fingerprint for name, error in unknown.items()})
        if not console.confirm(f"{listing}\nThese host keys are not known. Trust them?"):
            return set()
        for error in set(unknown.values()):
            self._logins.known_hosts.accept(error)
        return set(unknown)

    def _keep_shells(self) -> None:
        while not self._closing.wait(BEAT):
            for host in self.hosts:
                host.keep()
