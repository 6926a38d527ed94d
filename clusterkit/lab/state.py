"""What a lab is made of."""

import ipaddress
import json
import re
from dataclasses import dataclass, field

from clusterkit.errors import InputError
from clusterkit.lab.layout import Lab

# Shared address space, which stays inside the nodes. Open MPI takes it for public, as it does the first NIC's.
_OTHER_RAILS = ipaddress.IPv4Address("100.64.0.0")


@dataclass(frozen=True)
class LabState:
    nic: str
    rate: int | None
    addresses: dict[str, str]  # on the first NIC
    user: str = "root"
    nic_count: int = 1
    racks: dict[str, str] = field(default_factory=dict)  # each node's
    uplink_rate: int | None = None

    @classmethod
    def of(cls, lab: Lab) -> LabState:
        if not lab.hostfile.exists():
            raise InputError("no lab is running; start one with lab.up")
        return cls(**json.loads((lab.folder / "state.json").read_text()))

    @property
    def nics(self) -> list[str]:
        stem, number = re.split(r"(\d*)$", self.nic)[:2]
        return [self.nic, *(f"{stem}{int(number or 0) + rail}" for rail in range(1, self.nic_count))]

    def address(self, node: str, nic: str) -> str:
        rail = self.nics.index(nic)
        return str(_OTHER_RAILS + (rail << 16) + int(node.removeprefix("node"))) if rail else self.addresses[node]

    def port(self, node: str, nic: str) -> str:
        """Name the switch's end of this NIC's link."""
        rail = self.nics.index(nic)
        return f"{node}.{rail}" if rail else node

    def ports(self, node: str) -> list[str]:
        return [self.port(node, nic) for nic in self.nics]
