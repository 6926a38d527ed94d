"""Start and remove the lab. Needs root."""

import fcntl
import json
import math
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from clusterkit.errors import InputError
from clusterkit.lab import accounts, network
from clusterkit.lab.layout import ROOT, Lab
from clusterkit.lab.state import LabState
from clusterkit.lab.system import NAMESPACES, run, signal_all

MAX_NODES, MAX_NICS = 512, 16
_NODE_SCRIPT = Path(__file__).with_name("node.sh")
_SSHD_CONFIG = """\
HostKey /etc/ssh/lab_host_key
AuthorizedKeysFile /etc/ssh/lab_authorized_keys .ssh/authorized_keys
KbdInteractiveAuthentication no
StrictModes no
UsePAM no
AddressFamily inet
Subsystem sftp internal-sftp
"""
# What podman needs where there is no systemd, and where limits cannot be raised.
_CONTAINERS_CONF = """\
[containers]
default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""


def up(
    lab: Lab,
    count: int,
    nic: str,
    link_rate: str | None,
    user: str = "root",
    nics: int = 1,
    racks: int = 1,
    uplink_rate: str | None = None,
    password: str | None = None,
) -> None:
    """Start a lab, in place of any that has this name. Its ssh config logs in as `user`, by key or `password`."""
    if not 1 <= count <= MAX_NODES:
        raise InputError(f"--nodes must be from 1 to {MAX_NODES}")
    if not re.fullmatch(r"[a-zA-Z][\w.-]{0,14}", nic, re.ASCII) or nic in ("lo", "docker0"):
        raise InputError(f"{nic!r} is not an interface name")
    if nics > MAX_NICS or (nics > 1 and len(nic) > 13) or racks > count or count * nics > 1000:
        raise InputError(
            f"a lab has at most {MAX_NICS} NICs a node, of short names, 1,000 in all, and a node in each rack"
        )
    if uplink_rate and racks < 2:
        raise InputError("--uplink-rate goes with --racks")
    rate, uplink = (network.parse_rate(given) if given else None for given in (link_rate, uplink_rate))
    if not Path("/usr/sbin/sshd").exists():
        raise InputError("the lab needs sshd, which is not installed; `./dev setup` installs it")
    account_files = accounts.files(user, password)
    down(lab)
    try:
        names = [f"node{number:02}" for number in range(1, count + 1)]
        with _NODE_SCRIPT.open() as lock:  # two labs that start at once would choose one subnet
            fcntl.flock(lock, fcntl.LOCK_EX)
            subnet = network.free_subnet()
            addresses = {name: str(subnet[number]) for number, name in enumerate(names, 1)}
            rack_of = {name: f"rack{number * racks // count + 1}" for number, name in enumerate(names) if racks > 1}
            uplink = uplink or (rate and rate * math.ceil(count / racks))
            state = LabState(nic, rate, addresses, user, nics, rack_of, uplink)
            network.build_switch(lab, state, subnet)
        _write_files(lab, state, account_files | {"hosts": _hosts(state, str(subnet[-2]))})
        with (lab.folder / "etc/ssh/lab_sshd_config").open("a") as settings:
            settings.write(f"PasswordAuthentication {'yes' if password else 'no'}\n")
        if password:
            (lab.folder / "etc/ssh/lab_authorized_keys").write_text("")

        def start(node: str) -> None:
            network.connect_node(lab, state, node)
            _make_folders(lab.folder / node, user)
            boot(lab, node)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(start, state.addresses))
        if state.racks:
            lab.labelled_hostfile.write_text("".join(f"{node} rack={rack}\n" for node, rack in state.racks.items()))
        lab.hostfile.write_text("".join(f"{node}\n" for node in state.addresses))
    except BaseException:
        down(lab)
        raise


def _make_folders(folder: Path, user: str) -> None:
    overlays = [name + part for name in ("etc", "opt", "local") for part in ("", ".work")]
    for name in (*overlays, "root", "home", "tmp", "var-tmp", "containers", "log"):
        (folder / name).mkdir(parents=True)
    for name in ("tmp", "var-tmp"):
        (folder / name).chmod(0o1777)
    if user != "root":
        (folder / "home" / user).mkdir()
        os.chown(folder / "home" / user, accounts.USER_ID, accounts.USER_ID)


def boot(lab: Lab, node: str) -> None:
    folder = lab.folder / node
    (folder / "ready").unlink(missing_ok=True)
    isolate = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    argv = ["nsenter", f"--net={NAMESPACES / lab.namespace(node)}", *isolate, "sh", str(_NODE_SCRIPT)]
    with (folder / "boot.log").open("w") as log:
        keeper = subprocess.Popen(
            [*argv, str(lab.folder), node],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            start_new_session=True,
        )
    (folder / "pid").write_text(str(keeper.pid))
    deadline = time.monotonic() + 30
    while not (folder / "ready").exists():
        if keeper.poll() is not None or time.monotonic() > deadline:
            raise InputError(f"{node} did not start: {(folder / 'boot.log').read_text().strip()}")
        time.sleep(0.01)


def halt(namespaces: list[str]) -> None:
    deadline = time.monotonic() + 20
    while signal_all(namespaces, signal.SIGKILL) and time.monotonic() < deadline:
        time.sleep(0.05)


def down(lab: Lab) -> None:
    """Remove all of a lab. Its parts are found by name, so this works after a crash too."""
    namespaces = [path.name for path in NAMESPACES.glob(f"{lab.prefix}*")]
    halt(namespaces)
    if Path("/sys/class/net", lab.uplink).exists():
        run("ip", "link", "delete", lab.uplink)
    if namespaces:
        run("ip", "-force", "-batch", "-", text="".join(f"netns delete {name}\n" for name in namespaces))
    for container in lab.folder.glob("*/containers/storage/*-containers/*/"):
        for hierarchy in (Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").iterdir()):
            with suppress(OSError):
                (hierarchy / "libpod_parent" / f"libpod-{container.name}").rmdir()
    if lab.folder.exists():
        shutil.rmtree(lab.folder)
    with suppress(OSError):
        ROOT.rmdir()


def _hosts(state: LabState, controller: str) -> str:
    names = {"localhost": "127.0.0.1", "controller": controller} | state.addresses
    return "".join(f"{ip} {name}\n" for name, ip in names.items())


def _write_files(lab: Lab, state: LabState, in_etc: dict[str, str]) -> None:
    etc = lab.folder / "etc"
    for folder in (etc / "ssh", etc / "containers", lab.shared, Path("/var/lib/containers")):
        folder.mkdir(parents=True, exist_ok=True)
    lab.shared.chmod(0o1777)
    user_key, host_key = lab.folder / "id_ed25519", etc / "ssh" / "lab_host_key"
    for key in (user_key, host_key):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "clusterkit-lab", "-f", str(key))
    os.chown(user_key, int(os.environ.get("SUDO_UID", 0)), -1)
    limits = {"files": resource.RLIMIT_NOFILE, "processes": resource.RLIMIT_NPROC}
    files = {etc / name: text for name, text in in_etc.items()} | {
        etc / "resolv.conf": "nameserver 127.0.0.1\n",
        etc / "ssh" / "lab_sshd_config": _SSHD_CONFIG,
        etc / "ssh" / "lab_authorized_keys": user_key.with_suffix(".pub").read_text(),
        etc / "containers" / "containers.conf": _CONTAINERS_CONF.format_map(
            {name: resource.getrlimit(limit)[1] for name, limit in limits.items()}
        ),
        lab.folder / "known_hosts": "".join(
            f"{node},{ip} {host_key.with_suffix('.pub').read_text()}" for node, ip in state.addresses.items()
        ),
        lab.folder / "state.json": json.dumps(asdict(state)),
        lab.ssh_config: "".join(f"Host {node}\n  HostName {ip}\n" for node, ip in state.addresses.items())
        + f"Host *\n  User {state.user}\n  IdentityFile {user_key}\n  IdentitiesOnly yes\n"
        + f"  UserKnownHostsFile {lab.folder / 'known_hosts'}\n  StrictHostKeyChecking yes\n",
    }
    for path, text in files.items():
        path.write_text(text)
