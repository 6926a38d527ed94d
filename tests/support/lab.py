"""The lab that the tests share, under a name of its own."""

import os
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from clusterkit.lab import accounts, faults, nodes
from clusterkit.lab.layout import Lab
from clusterkit.lab.state import LabState
from tests.support.cli import require
from tests.support.registry import MIRROR, Registry

# Rootless podman 4 would take vfs, which copies the whole image for each container.
STORAGE = """[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
"""


class RunningLab:
    """Like a real site: the login is an ordinary user's, and the interface is not called eth0."""

    NAME = os.environ.get("TESTS_LAB", "tests")
    USER, NIC = "tester", "enp193s0f1np1"

    def __init__(self):
        self.layout = Lab(self.NAME)
        self._shape = None
        self._servers = []
        self._registry = None

    def ensure(self, count, rate=None, user=USER):
        require(os.geteuid() == 0, "root, which the lab needs,")
        if self._shape != (count, rate, user) or not self.layout.hostfile.exists():
            self.down()
            nodes.up(self.layout, count, self.NIC, rate, user)
            for node in self.addresses:
                self.write(node, "/etc/containers/storage.conf", STORAGE)
            self._shape = (count, rate, user)
        return self

    def fresh(self, count, rate=None, user=USER):
        """A lab that this test may change for good."""
        self._shape = None
        self.ensure(count, rate, user)
        self._shape = None
        return self

    def down(self):
        self._shape = None
        if self._registry:
            self._registry.stop()
            self._registry = None
        if os.geteuid() == 0:
            nodes.down(self.layout)
        while self._servers:
            self._servers.pop().wait()

    def image(self, name, tag="latest", env=()):
        """The short name of an image that the nodes can now pull."""
        if not self._registry:
            address = self.on("node01", "getent hosts controller").split()[0]
            self._registry = Registry(address, self.layout.folder / "registry.log")
            for node in self.addresses:
                self.on(node, f"echo '{MIRROR}' >/etc/containers/registries.conf.d/lab.conf")
        return self._registry.image(name, tag, env)

    def heal(self):
        if self.layout.hostfile.exists():
            faults.heal(self.layout)

    def fault(self, kind, node, peer=None):
        faults.inject(self.layout, kind, [node], [peer] if peer else [])

    @property
    def addresses(self):
        return LabState.of(self.layout).addresses

    def on(self, node, script, check=True):
        """Run a script as root inside a node, without clusterkit or SSH."""
        argv = [*self.layout.enter(node), "env", "-uXDG_RUNTIME_DIR", "sh", "-c", script]
        done = subprocess.run(argv, capture_output=True, text=True, env=os.environ | {"HOME": "/root"}, cwd="/")
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def write(self, node, path, text, mode=644):
        self.on(
            node,
            f"mkdir -p $(dirname {path}); rm -f {path}; printf %s {shlex.quote(text)} >{path}; chmod {mode} {path}",
        )

    @contextmanager
    def rdma(self, nodes, drivers):
        """Files in sysfs's layout stand in for NICs. `drivers` gives each device's."""
        script = "set -e; mkdir -p /run/net; mount --bind /sys/class/net /run/net; mount -t tmpfs none /sys/class\n"
        script += "mkdir /sys/class/net; mount --bind /run/net /sys/class/net\n"
        script += "mkdir /dev/infiniband; cp -a /dev/null /dev/infiniband/uverbs0\n"
        for device, driver in drivers.items():
            script += f"""mkdir -p /sys/class/infiniband/{device}/device; cd /sys/class/infiniband/{device}
echo DRIVER={driver} >device/uevent; mkdir -p ports/1/counters; cd ports/1; echo '4: ACTIVE' >state
echo '400 Gb/sec (4X NDR)' >rate; echo Ethernet >link_layer; install -m 666 /dev/null counters/port_xmit_data
echo 0 >counters/port_xmit_data\n"""
        for node in nodes:
            self.on(node, script)
        try:
            yield
        finally:
            for node in nodes:
                self.on(node, "umount -l /sys/class; umount /run/net; rm -r /dev/infiniband")

    @contextmanager
    def shared_home(self):
        """Every node gets the same empty home, as with NFS."""
        home = tempfile.mkdtemp(dir=self.layout.shared)
        os.chown(home, accounts.USER_ID, accounts.USER_ID)
        for node in self.addresses:
            self.on(node, f"mount --bind {home} /home/{self.USER}")
        try:
            yield Path(home)
        finally:
            for node in self.addresses:
                self.on(node, f"umount -l /home/{self.USER}")

    @contextmanager
    def cut_off(self):
        """The controller's packets are lost, as when a VPN drops."""
        link = ["ip", "-n", self.layout.namespace("switch"), "link", "set", "controller"]
        subprocess.run([*link, "down"], check=True)
        try:
            yield
        finally:
            subprocess.run([*link, "up"], check=True)

    def as_user(self, node, script):
        user = LabState.of(self.layout).user
        login = f"env -i HOME=$(echo ~{user}) PATH=/usr/local/bin:/usr/bin setpriv --reuid {user} --regid {user} --init-groups"
        return self.on(node, f"cd ~{user}; {login} sh -c {shlex.quote(script)}")

    def serve(self, node, name, script):
        """Start a server inside a node. It ends with the lab."""
        with (self.layout.folder / node / "log" / f"{name}.out").open("w") as log:
            argv = [*self.layout.enter(node), "env", "-uXDG_RUNTIME_DIR", "sh", "-c", script]
            self._servers.append(subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/"))

    def running(self, pattern, among=None):
        """The nodes on which a live process's command line matches, in a container or not."""
        script = f"ps -eo stat,args | grep -v ^Z | grep -E '{pattern}' | grep -vc 'grep -E'"
        return [node for node in among or self.addresses if self.on(node, script, check=False) not in ("0", "")]
