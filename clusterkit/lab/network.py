"""The lab's network: a switch in a namespace of its own, and a link to each node and to the controller."""

import ipaddress
import json
import re

from clusterkit.errors import InputError
from clusterkit.lab.layout import Lab
from clusterkit.lab.state import LabState
from clusterkit.lab.system import NAMESPACES, batch, run

SWITCH = "switch"
_BENCHMARKING_RANGE = ipaddress.IPv4Network("198.18.0.0/15")  # RFC 2544: never routed
_TOP, _PREFIX = "bridge0", 22
# A bridge floods each new link's IPv6 greetings to every other: quadratic, and of no use here.
_QUIET = "addrgenmode none"
_UNITS = {"kbit": 10**3, "mbit": 10**6, "gbit": 10**9}


def parse_rate(text: str) -> int:
    """Bits a second."""
    rate = re.fullmatch(r"(\d+(?:\.\d+)?)([kmg]bit)", text.lower())
    if not rate or float(rate[1]) == 0:
        raise InputError(f"{text!r} is not a rate such as 200mbit or 1gbit")
    return int(float(rate[1]) * _UNITS[rate[2]])


def free_subnet() -> ipaddress.IPv4Network:
    routes = json.loads(run("ip", "-4", "-json", "route", "show") or "[]")
    taken = [ipaddress.IPv4Network(route["dst"]) for route in routes if route["dst"] != "default"]
    for subnet in _BENCHMARKING_RANGE.subnets(new_prefix=_PREFIX):
        if not any(subnet.overlaps(other) for other in taken):
            return subnet
    raise InputError(f"this machine already routes all of {_BENCHMARKING_RANGE}, which the lab uses")


def shaper(device: str, rate: int | None) -> list[str]:
    """Return the tc commands that limit what a device sends.

    tbf would either cut large packets up, which costs more CPU than a small machine has, or let short messages beat
    the rate.
    """
    return [f"qdisc add dev {device} root handle 1: htb default 1", lane(device, 1, rate)] if rate else []


def lane(device: str, number: int, rate: int) -> str:
    return f"class replace dev {device} parent 1: classid 1:{number:x} htb rate {rate}bit quantum 60000"


def uplink_ends(rack: str) -> list[str]:
    return [f"{rack}.up", f"{rack}.down"]


def build_switch(lab: Lab, state: LabState, subnet: ipaddress.IPv4Network) -> None:
    """Make a bridge, and one below it for each rack."""
    switch, nodes = lab.namespace(SWITCH), list(state.addresses)
    run("ip", "-batch", "-", text="".join(f"netns add {lab.namespace(node)}\n" for node in [SWITCH, *nodes]))
    run("ip", "link", "add", "name", lab.uplink, "type", "veth", "peer", "name", "controller", "netns", switch)
    racks = list(dict.fromkeys(state.racks.values()))
    commands, bridge_of = [], {"controller": _TOP}
    for bridge in (_TOP, *racks):
        commands += [f"link add name {bridge} type bridge mcast_snooping 0", f"link set {bridge} {_QUIET} up"]
    for rack in racks:
        lower, upper = uplink_ends(rack)
        commands.append(f"link add name {lower} type veth peer name {upper}")
        bridge_of |= {lower: rack, upper: _TOP}
    for node in nodes:
        for port, nic in zip(state.ports(node), state.nics, strict=True):
            commands.append(f"link add name {port} type veth peer name {nic} netns {lab.namespace(node)}")
            bridge_of[port] = state.racks.get(node, _TOP)
    batch("ip", switch, [*commands, *(f"link set {port} {_QUIET} master {to} up" for port, to in bridge_of.items())])
    run("ip", "address", "add", f"{subnet[-2]}/{subnet.prefixlen}", "dev", lab.uplink)
    run("ip", "link", "set", lab.uplink, "up")
    if shaping := [command for port in bridge_of for command in shaper(port, usual_rate(state, port))]:
        batch("tc", switch, shaping)
    if state.rate:
        run("tc", "-batch", "-", text="\n".join(shaper(lab.uplink, state.rate)) + "\n")


def usual_rate(state: LabState, port: str) -> int | None:
    return state.uplink_rate if port.startswith("rack") else state.rate


def connect_node(lab: Lab, state: LabState, node: str) -> None:
    """With no default route, a node cannot answer another machine."""
    namespace, commands = lab.namespace(node), ["link set lo up"]
    # Docker leaves this on every real host: up, with one address for all, and leading nowhere.
    commands.append("link add name docker0 type bridge")
    addresses = {nic: f"{state.address(node, nic)}/{_PREFIX}" for nic in state.nics} | {"docker0": "172.17.0.1/16"}
    for nic, address in addresses.items():
        commands += [f"address add {address} dev {nic}", f"link set dev {nic} {_QUIET}", f"link set dev {nic} up"]
    batch("ip", namespace, commands + _source_routes(state, node))
    if state.nic_count > 1:  # each NIC answers only for its own address
        settings = "cd /proc/sys/net/ipv4/conf; echo 1 >all/arp_ignore; for each in */rp_filter; do echo 0 >$each; done"
        run("nsenter", f"--net={NAMESPACES / namespace}", "sh", "-ec", settings)
    if state.rate:
        batch("tc", namespace, [command for nic in state.nics for command in shaper(nic, state.rate)])


def _source_routes(state: LabState, node: str) -> list[str]:
    """Have a packet for another rail leave by the NIC of its own address, as on a RoCE host."""
    subnets = [ipaddress.IPv4Interface((state.address(node, nic), _PREFIX)).network for nic in state.nics]
    commands = []
    for table, nic in enumerate(state.nics if state.nic_count > 1 else [], 100):
        commands.append(f"rule add from {state.address(node, nic)} table {table}")
        commands += [f"route add {subnet} dev {nic} table {table}" for subnet in subnets]
    return commands
