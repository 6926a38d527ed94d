"""A real cluster on this machine."""

import json
import os
import subprocess
import sys
lazy import secrets

from clusterkit import console
from clusterkit.errors import InputError
from clusterkit.tasks.chain import Chain
from clusterkit.tasks.declare import task, whole_number
lazy from clusterkit.hosts.names import expand_list
lazy from clusterkit.lab import __main__ as entry
lazy from clusterkit.lab.layout import Lab


def _as_root(action: str, *arguments: object) -> None:
    name = Lab.current().name
    if os.geteuid() == 0:
        return entry.act(name, action, *arguments)
    console.say("the lab makes network namespaces, which needs root: using sudo")
    sudo = ["sudo"] if sys.stdin.isatty() else ["sudo", "-n"]
    try:
        # -B, so that root leaves no files of its own in the environment.
        status = subprocess.call(
            [*sudo, sys.executable, "-B", "-m", "clusterkit.lab", json.dumps([name, action, *arguments])]
        )
    except FileNotFoundError:
        raise InputError("the lab needs root, and sudo is not installed") from None
    if status:
        raise InputError(f"lab.{action} failed; the lab needs root or sudo")
    return None


@task(
    nodes="How many nodes (default 2).",
    nic="The name of each node's interface (default eth0).",
    link_rate="Limit every link, the controller's too, as in 200mbit.",
    user="Log in as an ordinary user of this name, with rootless podman (default: root).",
    nics="How many NICs each node has (default 1).",
    racks="Put the nodes in this many racks, each with an uplink.",
    uplink_rate="Limit each uplink (default: to what its rack's links carry together).",
    passwords="Be like fresh machines: with --user, logins and sudo need a password, which is printed.",
)
def up(
    chain: Chain,
    nodes: str = "2",
    nic: str = "eth0",
    link_rate: str | None = None,
    user: str = "root",
    nics: str = "1",
    racks: str = "1",
    uplink_rate: str | None = None,
    passwords: bool = False,
) -> None:
    """Start a local cluster, in place of any that is running. Needs root or sudo.

    Example: ckit lab.up --nodes 8 --link-rate 200mbit
    """
    password = secrets.token_hex(6) if passwords else None
    _as_root(
        "up",
        whole_number(nodes, "nodes"),
        nic,
        link_rate,
        user,
        whole_number(nics, "nics"),
        whole_number(racks, "racks"),
        uplink_rate,
        password,
    )
    lab = Lab.current()
    lines = [
        f"the lab is up with {console.counted(int(nodes), 'node')}: use --hosts lab, or ssh -F {lab.ssh_config} node01"
    ]
    lines += [f"the password of {user} is {password}"] if password else []
    chain.show(lines, {"hostfile": str(lab.hostfile), "ssh_config": str(lab.ssh_config), "password": password})


@task()
def down(chain: Chain) -> None:
    """Remove all of the lab.

    Example: ckit lab.down
    """
    _as_root("down")
    console.say("the lab is down")


@task(
    kind="slow, cut, down, freeze, uplink (of the node's rack), loss or flap (slow for 3 s in every 10).",
    node="The nodes, such as node03 or node[01-04].",
    peer="With slow or cut: only their links to these nodes.",
    rate="The slow rate (default: a quarter of a node's link), or the loss (default 2%).",
    nic="Only this NIC.",
)
def fault(
    chain: Chain,
    kind: str | None = None,
    node: str | None = None,
    peer: str | None = None,
    rate: str | None = None,
    nic: str | None = None,
) -> None:
    """Give lab nodes a real fault.

    Example: ckit lab.fault --kind slow --node node03
    """
    if not (kind and node):
        raise InputError("give --kind and --node")
    _as_root("fault", kind, expand_list(node), expand_list(peer or ""), rate, nic)
    console.say(f"{node}{f' to {peer}' if peer else ''}: {kind}")


@task()
def heal(chain: Chain) -> None:
    """Undo all of the lab's faults.

    Example: ckit lab.heal
    """
    _as_root("heal")
    console.say("the lab is healed")
