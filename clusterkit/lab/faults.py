"""Real faults for the lab, made with tc, nftables and signals."""

import signal

from clusterkit.errors import InputError, suggestion
from clusterkit.lab import network
from clusterkit.lab.layout import Lab
from clusterkit.lab.nodes import LabState, boot, halt
from clusterkit.lab.system import batch, run, signal_all

KINDS = ("slow", "cut", "down", "freeze")
_SLOWDOWN = 4
_SLOW_WHEN_UNLIMITED = 20_000_000
_UNLIMITED = 100_000_000_000


def inject(lab: Lab, kind: str, node: str, peer: str | None, rate: str | None) -> None:
    state = LabState.of(lab)
    if kind not in KINDS:
        raise InputError(f"unknown fault {kind!r}; {suggestion(kind, KINDS)}")
    for name in (node, peer or node):
        if name not in state.addresses:
            raise InputError(f"the lab has no node {name!r}; {suggestion(name, state.addresses)}")
    if peer and (peer == node or kind in ("down", "freeze")):
        raise InputError("--peer names the other end of a slow or cut link")
    (lab.folder / node / "faulty").touch()
    if kind == "down":
        halt([lab.namespace(node)])
    elif kind == "freeze":
        signal_all([lab.namespace(node)], signal.SIGSTOP)
    elif kind == "cut":
        _cut(lab, state, node, peer)
    else:
        usual = state.rate // _SLOWDOWN if state.rate else _SLOW_WHEN_UNLIMITED
        _slow(lab, state, node, peer, network.parse_rate(rate) if rate else usual)


def _cut(lab: Lab, state: LabState, node: str, peer: str | None) -> None:
    """Drop packets in silence: to one peer, or to every other node. The controller still gets through."""
    others = ", ".join(ip for name, ip in state.addresses.items() if name != node and peer in (None, name))
    rules = f"""table bridge faults {{ chain cut {{
        type filter hook forward priority 0;
        ip saddr {state.addresses[node]} ip daddr {{ {others} }} drop
        ip daddr {state.addresses[node]} ip saddr {{ {others} }} drop
    }}; }}"""
    run("ip", "netns", "exec", lab.namespace(network.SWITCH), "nft", "-f", "-", text=rules)


def _slow(lab: Lab, state: LabState, node: str, peer: str | None, rate: int) -> None:
    """Shape at the switch, where the node cannot see it, as with a bad cable."""
    switch = lab.namespace(network.SWITCH)
    for port, sender in ((node, peer), (peer, node)) if peer else ((node, None),):
        (lab.folder / port / "faulty").touch()
        commands = [] if _is_shaped(switch, port) else network.shaper(port, _UNLIMITED)
        number = list(state.addresses).index(sender) + 2 if sender else 1
        commands.append(network.lane(port, number, rate))
        if sender:
            match = f"protocol ip u32 match ip src {state.addresses[sender]}"
            commands.append(f"filter add dev {port} parent 1: {match} flowid 1:{number:x}")
        batch("tc", switch, commands)


def _is_shaped(switch: str, port: str) -> bool:
    return "htb" in run("tc", "-n", switch, "qdisc", "show", "dev", port)


def heal(lab: Lab) -> None:
    state = LabState.of(lab)
    switch = lab.namespace(network.SWITCH)
    for marker in lab.folder.glob("*/faulty"):
        node = marker.parent.name
        reset = [f"qdisc delete dev {node} root"] if _is_shaped(switch, node) else []
        batch("tc", switch, reset + network.shaper(node, state.rate))
        if not signal_all([lab.namespace(node)], signal.SIGCONT):
            boot(lab, node)
        marker.unlink()
    run("ip", "netns", "exec", switch, "nft", "flush", "ruleset")
