"""The lab that the tests share, under a name of its own."""

import os
import subprocess

from clusterkit.lab import faults, nodes
from clusterkit.lab.layout import Lab
from tests.support.cli import require


class RunningLab:
    NAME = "tests"

    def __init__(self):
        self.layout = Lab(self.NAME)
        self._shape = None
        self._servers = []

    def ensure(self, count, nic="eth0", rate=None):
        require(os.geteuid() == 0, "root, which the lab needs,")
        if self._shape != (count, nic, rate) or not self.layout.hostfile.exists():
            self.down()
            nodes.up(self.layout, count, nic, rate)
            self._shape = (count, nic, rate)
        return self

    def fresh(self, count, rate=None):
        """A lab that this test may change for good."""
        self._shape = None
        self.ensure(count, rate=rate)
        self._shape = None
        return self

    def down(self):
        if os.geteuid() == 0:
            nodes.down(self.layout)
        while self._servers:
            self._servers.pop().wait()

    def heal(self):
        if self.layout.hostfile.exists():
            faults.heal(self.layout)

    def fault(self, kind, node, peer=None):
        faults.inject(self.layout, kind, node, peer, None)

    @property
    def addresses(self):
        return nodes.LabState.of(self.layout).addresses

    def on(self, node, script, check=True):
        """Run a script inside a node, without clusterkit or SSH."""
        argv = [*self.layout.enter(node), "sh", "-c", script]
        done = subprocess.run(argv, capture_output=True, text=True, env=os.environ | {"HOME": "/root"}, cwd="/")
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def serve(self, node, name, script):
        """Start a server inside a node. It ends with the lab."""
        with (self.layout.folder / node / "log" / f"{name}.out").open("w") as log:
            argv = [*self.layout.enter(node), "sh", "-c", script]
            self._servers.append(subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/"))

    def running(self, pattern, among=None):
        """The nodes on which a live process's command line matches, in a container or not."""
        script = f"ps -eo stat,args | grep -v ^Z | grep -E '{pattern}' | grep -vc 'grep -E'"
        return [node for node in among or self.addresses if self.on(node, script, check=False) not in ("0", "")]
