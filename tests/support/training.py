"""A real PyTorch job on lab nodes, which the test tells what to do."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.cli import PROJECTS, TOOLS, require, wait_for

PYTORCH = TOOLS / "pytorch/bin"


class Training:
    def __init__(self, lab):
        require(PYTORCH.exists(), "PyTorch")
        self.lab, self.folder = lab, Path(tempfile.mkdtemp(dir=lab.layout.shared))
        self.folder.chmod(0o777)
        self.script = shutil.copy(PROJECTS / "training/train.py", self.folder)
        self.orders, self._pipe = self.folder / "orders", self.folder / "orders.pipe"
        os.mkfifo(self._pipe)
        self._pipe.chmod(0o666)
        self.orders.write_text("none")

    def start(self, ranks_a_node):
        """As a user would, by torchrun on each node."""
        shape = f"--nnodes {len(self.lab.addresses)} --nproc-per-node {ranks_a_node} --master-addr node01"
        for index, node in enumerate(self.lab.addresses):
            command = f"{PYTORCH}/torchrun {shape} --node-rank {index} {self.script} gloo {self.orders}"
            self.lab.as_user(
                node, f"GLOO_SOCKET_IFNAME={self.lab.NIC} setsid {command} >{self.folder}/{node}.log 2>&1 &"
            )
        self.order("none")

    def order(self, what):
        """Return when rank 2 has begun it."""
        (self.folder / "next").write_text(what)
        (self.folder / "next").replace(self.orders)
        begun = self.folder / "orders.begun"

        def wake_and_look():
            if begun.exists() and begun.read_text() == what:
                return True
            with suppress(OSError):  # nobody is reading
                os.close(os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK))
            return False

        wait_for(wake_and_look, 200, f"rank 2 to begin {what}")

    def output(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))
