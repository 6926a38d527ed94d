"""Real faults for the lab, made with tc, nftables and signals. Most are in the switch, where a node cannot see them."""

import re
import signal
import subprocess
from collections.abc import Collection, Sequence

from clusterkit.errors import InputError, suggestion
from clusterkit.lab import network
from clusterkit.lab.layout import Lab
from clusterkit.lab.nodes import boot, halt
from clusterkit.lab.state import LabState
from clusterkit.lab.system import NAMESPACES, batch, run, signal_all

KINDS = ("slow", "cut", "down", "freeze", "uplink", "loss", "flap")
_SLOWDOWN = 4
_SLOW_WHEN_UNLIMITED = 20_000_000
_UNLIMITED = 100_000_000_000
_FLAP = 'while :; do echo "$1" | tc -batch -; sleep 3; echo "$2" | tc -batch -; sleep 7; done'


def inject(
    lab: Lab,
    kind: str,
    nodes: Sequence[str],
    peers: Sequence[str] = (),
    rate: str | None = None,
    nic: str | None = None,
) -> None:
    state = LabState.of(lab)
    _check(state, kind, nodes, peers, nic)
    nics = [nic] if nic else state.nics
    ports = [state.port(node, each) for node in nodes for each in nics]
    usual = state.rate // _SLOWDOWN if state.rate else _SLOW_WHEN_UNLIMITED
    slow = network.parse_rate(rate) if rate and kind != "loss" else usual
    for node in nodes:
        (lab.folder / node / "faulty").touch()
    if kind == "loss":
        _lose(lab, nodes, nics, ports, rate or "2%")
    elif kind == "down":
        halt([lab.namespace(node) for node in nodes])
    elif kind == "freeze":
        signal_all([lab.namespace(node) for node in nodes], signal.SIGSTOP)
    elif kind == "cut":
        _cut(lab, state, nodes, nics, peers or [other for other in state.addresses if nic or other not in nodes])
    elif kind == "uplink":
        _slow(lab, [end for node in nodes for end in network.uplink_ends(state.racks[node])], slow)
    elif kind == "flap":
        _flap(lab, ports, slow, state.rate or _UNLIMITED)
    elif peers:
        _slow_from(lab, state, ports, [state.address(peer, each) for peer in peers for each in state.nics], slow)
        senders = [state.address(node, each) for node in nodes for each in nics]
        _slow_from(lab, state, [port for peer in peers for port in state.ports(peer)], senders, slow)
    else:
        _slow(lab, ports, slow)


def _check(state: LabState, kind: str, nodes: Sequence[str], peers: Sequence[str], nic: str | None) -> None:
    if kind not in KINDS:
        raise InputError(f"unknown fault {kind!r}; {suggestion(kind, KINDS)}")
    for name in (*nodes, *peers):
        if name not in state.addresses:
            raise InputError(f"the lab has no node {name!r}; {suggestion(name, state.addresses)}")
    if peers and (set(peers) & set(nodes) or kind not in ("slow", "cut")):
        raise InputError("--peer names the other end of a slow or cut link")
    if nic and (nic not in state.nics or kind in ("down", "freeze", "uplink")):
        raise InputError(f"--nic goes with slow, cut, loss or flap, and is one of {', '.join(state.nics)}")
    if kind == "uplink" and not state.racks:
        raise InputError("the lab has no uplinks; start it with --racks")


def _drop(lab: Lab, matches: Sequence[str]) -> None:
    rules = "".join(f"{match} drop\n" for match in matches)
    table = f"table bridge faults {{ chain drops {{ type filter hook forward priority 0;\n{rules} }}; }}"
    run("ip", "netns", "exec", lab.namespace(network.SWITCH), "nft", "-f", "-", text=table)


def _cut(lab: Lab, state: LabState, nodes: Sequence[str], nics: Sequence[str], peers: Sequence[str]) -> None:
    """Drop packets in silence. The controller still gets through."""
    ours = ", ".join(state.address(node, nic) for node in nodes for nic in nics)
    if theirs := ", ".join(state.address(peer, nic) for peer in peers for nic in state.nics):
        _drop(lab, [f"ip saddr {{ {one} }} ip daddr {{ {other} }}" for one, other in ((ours, theirs), (theirs, ours))])


def _lose(lab: Lab, nodes: Sequence[str], nics: Sequence[str], ports: Sequence[str], share: str) -> None:
    """Drop a share of what the nodes send."""
    if not (percent := re.fullmatch(r"(\d{1,2}(?:\.\d+)?)%", share)):
        raise InputError(f"{share!r} is not a share such as 2%")
    for node in nodes:  # or a lost packet would be 45 segments at once
        batch("ip", lab.namespace(node), [f"link set dev {nic} gso_max_segs 1" for nic in nics])
    _drop(lab, [f'iifname "{port}" numgen random mod 10000 < {round(float(percent[1]) * 100)}' for port in ports])


def _slow(lab: Lab, ports: Collection[str], rate: int) -> None:
    _shape(lab, ports, [network.lane(port, 1, rate) for port in ports])


def _slow_from(lab: Lab, state: LabState, ports: Sequence[str], senders: Sequence[str], rate: int) -> None:
    """Give each sender a slow lane of its own on these ports."""
    everyone = [state.address(node, nic) for node in state.addresses for nic in state.nics]
    commands = []
    for port in ports:
        for sender in senders:
            number = everyone.index(sender) + 2
            match = f"protocol ip u32 match ip src {sender}"
            commands += [
                network.lane(port, number, rate),
                f"filter add dev {port} parent 1: {match} flowid 1:{number:x}",
            ]
    _shape(lab, ports, commands)


def _flap(lab: Lab, ports: Sequence[str], slow: int, usual: int) -> None:
    """Make them slow for 3 s in every 10, by a process that lives in the switch."""
    _slow(lab, ports, usual)
    lanes = ["\n".join(network.lane(port, 1, rate) for port in ports) for rate in (slow, usual)]
    argv = ["nsenter", f"--net={NAMESPACES / lab.namespace(network.SWITCH)}", "setsid", "-f", "sh", "-c", _FLAP, "flap"]
    quiet = subprocess.DEVNULL
    subprocess.run([*argv, *lanes], stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", check=True)


def _shape(lab: Lab, ports: Collection[str], commands: Sequence[str]) -> None:
    unshaped = set(ports) - _shaped_ports(lab)
    shapers = [command for port in unshaped for command in network.shaper(port, _UNLIMITED)]
    batch("tc", lab.namespace(network.SWITCH), [*shapers, *commands])
    with (lab.folder / "slowed").open("a") as slowed:
        slowed.writelines(f"{port}\n" for port in ports)


def _shaped_ports(lab: Lab) -> set[str]:
    return set(re.findall(r"htb \S+ dev (\S+)", run("tc", "-n", lab.namespace(network.SWITCH), "qdisc", "show")))


def heal(lab: Lab) -> None:
    state = LabState.of(lab)
    switch = lab.namespace(network.SWITCH)
    if (slowed := lab.folder / "slowed").exists():
        halt([switch])
        ports = set(slowed.read_text().split())
        fresh = [command for port in ports for command in network.shaper(port, network.usual_rate(state, port))]
        batch("tc", switch, [*(f"qdisc delete dev {port} root" for port in ports), *fresh])
        slowed.unlink()
    for marker in lab.folder.glob("*/faulty"):
        node = marker.parent.name
        batch("ip", lab.namespace(node), [f"link set dev {nic} gso_max_segs 65535" for nic in state.nics])
        if not signal_all([lab.namespace(node)], signal.SIGCONT):
            boot(lab, node)
        marker.unlink()
    run("ip", "netns", "exec", switch, "nft", "flush", "ruleset")
