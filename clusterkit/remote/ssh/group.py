"""Fabric's own objects, for users' tasks."""

from collections.abc import Sequence

import fabric
import paramiko

from clusterkit.errors import InputError
from clusterkit.hosts.names import fold
from clusterkit.remote.host import Host
from clusterkit.remote.ssh.kept_link import KeptLink
from clusterkit.remote.ssh.link import SshLink


class _Connection(fabric.Connection):  # type: ignore[misc]
    """Fabric's connection, but logged in as our own are."""

    link: SshLink = None  # type: ignore[assignment]  # or Fabric would keep it in the Config

    def __init__(self, link: SshLink) -> None:
        settings = link.settings
        super().__init__(
            settings.alias,
            user=settings.get("user"),
            port=settings.port,
            config=fabric.Config(ssh_config=paramiko.SSHConfig()),
            forward_agent=settings.get("forwardagent") == "yes",
        )
        self.link = link

    def open(self) -> None:
        if not self.is_connected:
            self.client = self.link.client()
            self.transport = self.client.get_transport()

    def close(self) -> None:
        super().close()
        self.link.close()


def fabric_group(hosts: Sequence[Host]) -> fabric.Group:
    links = [host.link.own for host in hosts if isinstance(host.link, KeptLink)]
    if others := [host.name for host in hosts if not isinstance(host.link, KeptLink)]:
        raise InputError(f"Fabric needs SSH, and {fold(others)} is reached without it; use session.execute")
    # On connections of their own, so that closing the group ends none of our shells.
    return fabric.ThreadingGroup.from_connections([_Connection(link.another()) for link in links])
