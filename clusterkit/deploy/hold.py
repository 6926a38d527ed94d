"""Who is using a host. A hold is a file lock that dies with its shell, so a lost controller leaves none."""

import os
import random
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from clusterkit import console
from clusterkit.deploy.naming import local_user
from clusterkit.errors import ClusterError, HostError, HostLost
from clusterkit.hosts.names import folded_lines
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import PING_TIMEOUT, Host
from clusterkit.remote.shell import Shell, TimedOut
from clusterkit.scripts import script

_HERE = Path(__file__).parent
_LOCK = "/tmp/clusterkit.lock"
_BUSY = 75
_NO_RUN = ", for no run"  # ends the note of a hold that others wait for without being asked to


class Busy(HostError):
    """Someone else holds the host."""

    def __init__(self, note: str, what: str = "held by") -> None:
        self.holder = note.rpartition(" #")[0] or "another run"
        super().__init__(f"{what} {self.holder}")

    @property
    def is_run(self) -> bool:
        return not self.holder.endswith(_NO_RUN)

    def concerns(self, deployment: str | None) -> bool:
        """Tell whether the holder uses this deployment of ours, or with None any of them."""
        return self.holder.startswith(f"{local_user()} (plan " + (f"{deployment})" if deployment else ""))


@dataclass(frozen=True)
class Claim:
    """What a holder uses of a store that other hosts may share. Paths in the store are given from its top."""

    file: str = ""
    paths: Sequence[str] = ()


class Hold:
    def __init__(self, deployment: str) -> None:
        self.token = secrets.token_hex(4)
        self.is_for_run = False
        self._deployment = deployment
        self._held: dict[str, tuple[Shell, Claim]] = {}

    def take_all(
        self, cluster: Cluster, claim_on: Callable[[Host], Claim], *, wait: bool, skip_busy: bool = False
    ) -> None:
        """Hold every live host, or none. Those who only deploy, build or tear down are always waited for."""
        told = ""
        while True:
            outcomes = cluster.each(lambda host: self.take(host, claim_on(host)))
            busy = {name: error for name, error in outcomes.errors.items() if isinstance(error, Busy)}
            if not busy or skip_busy:
                cluster.survivors(outcomes)
                return
            self.release()  # two runs that each kept some would wait for ever
            if not wait and any(error.is_run for error in busy.values()):
                raise ClusterError(f"{folded_lines(busy)}\nPass --wait to go on when they are free.")
            if not told:
                console.say(told := f"{folded_lines(busy)}\nwaiting")
            time.sleep(random.uniform(0.2, 1) * (3 if wait else 1))

    def take(self, host: Host, claim: Claim = Claim()) -> None:  # it is frozen
        """Hold the host. One that was lost is taken again, unless someone else has had it meanwhile."""
        again = host.name in self._held
        if again and not self.is_lost(host):
            return
        if again:
            earlier, claim = self._held[host.name]
            earlier.close()
        take = script(
            _HERE / "take_hold.sh",
            claim.paths,
            only_look=False,
            lock=_LOCK,
            note=self._note(),
            busy=_BUSY,
            again=again,
            claim=claim.file,
        )
        result, shell = host.hold(take)
        if result.status or (again and self.token not in result.stdout):
            shell.close()
            if result.status not in (0, _BUSY):
                result.checked("take the host's lock")
            raise Busy(result.stdout, "our hold was lost, and it was taken by" if again else "held by")
        self._held[host.name] = shell, claim

    def claim_file(self, host: Host) -> str:
        """Return the name of our claim in the store's folder of them, if we have one."""
        return self._held[host.name][1].file.rpartition("/")[2] if host.name in self._held else ""

    def is_lost(self, host: Host) -> bool:
        """Tell whether the lock has gone with its shell."""
        return host.name in self._held and not self._held[host.name][0].usable()

    def ping(self, host: Host) -> None:
        """Raise HostLost unless the connection that took the hold has lasted, and answers now."""
        if self.is_lost(host):
            raise HostLost("the connection was lost")
        try:
            self._held[host.name][0].run(":", len, len, PING_TIMEOUT, None, kill_leftovers=False)
        except TimedOut:
            raise HostLost(f"does not answer within {PING_TIMEOUT:g} s") from None

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1][0].close()

    def other_holder(self, host: Host) -> Busy | None:
        if host.name in self._held and not self.is_lost(host):
            return None
        note = host.run(script(_HERE / "take_hold.sh", only_look=True, lock=_LOCK)).stdout
        return Busy(note) if note and self.token not in note else None

    def claims_script(self, store: str) -> str:
        """Return the shell that defines `user_of`."""
        return script(_HERE / "claims.sh", store=store, token=self.token)

    def _note(self) -> str:
        who = f"{local_user()} (plan {self._deployment}) from {socket.gethostname()}, pid {os.getpid()}"
        return f"{who}, since {time.strftime('%F %T')}{'' if self.is_for_run else _NO_RUN} #{self.token}"
