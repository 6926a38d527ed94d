"""Where a lab keeps its files, and what its parts are called."""

import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from clusterkit.errors import InputError

ROOT = Path("/var/lib/clusterkit-lab")


@dataclass(frozen=True)
class Lab:
    name: str

    @classmethod
    def current(cls) -> Lab:
        name = os.environ.get("CLUSTERKIT_LAB", "default")
        if not re.fullmatch(r"\w{1,32}", name, re.ASCII):
            raise InputError(f"CLUSTERKIT_LAB must be letters, digits and underscores, not {name!r}")
        return cls(name)

    @property
    def folder(self) -> Path:
        return ROOT / self.name

    @property
    def hostfile(self) -> Path:
        return self.folder / "hostfile"

    @property
    def labelled_hostfile(self) -> Path:
        """With each node's rack, which pdsh could not read."""
        return self.folder / "hostfile.labelled"

    @property
    def ssh_config(self) -> Path:
        return self.folder / "ssh_config"

    @property
    def shared(self) -> Path:
        """The one folder that the machine and every node can write to, as with NFS."""
        return self.folder / "shared"

    @property
    def uplink(self) -> str:
        """The controller's end of its link; the kernel allows 15 characters."""
        return f"cklab{zlib.crc32(self.name.encode()):08x}"

    @property
    def prefix(self) -> str:
        return f"clusterkit-{self.name}-"

    def namespace(self, node: str) -> str:
        return self.prefix + node

    def enter(self, node: str) -> list[str]:
        """Return the command that runs another inside a node, without SSH."""
        keeper = (self.folder / node / "pid").read_text().strip()
        return ["nsenter", "-t", keeper, "-m", "-u", "-i", "-n", f"--pid=/proc/{keeper}/ns/pid_for_children", "--"]
