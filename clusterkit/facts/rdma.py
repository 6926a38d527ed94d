"""InfiniBand, RoCE and EFA devices, from sysfs."""

import re
from dataclasses import dataclass

from clusterkit.facts.network import nccl_selects
from clusterkit.facts.probe import Facts, Reading, probes_in

_DEVICES = "/sys/class/infiniband"
_PRESENT = f'set -- {_DEVICES}/*; [ -e "$1" ] && cd {_DEVICES} &&'
PROBES = probes_in(__file__, "rdma.sh") | {
    "bonds": f"{_PRESENT} show $PWD/*/device/net/*/master/bonding/slaves",
    "uverbs": 'for device in /dev/infiniband/uverbs*; do [ -e "$device" ] && (: <>"$device") && echo opened; done',
}
# The device files may open, and libibverbs still list nothing: its provider must fit the kernel's module.
_LIST_VERBS = """import ctypes as c
verbs, count = c.CDLL("libibverbs.so.1"), c.c_int()
verbs.ibv_get_device_list.restype = c.c_void_p
assert verbs.ibv_get_device_list(c.byref(count))
print("devices=%d" % count.value)"""
PROBES["verbs"] = f"{_PRESENT} {{ limited ibv_devices || limited python3 -c '{_LIST_VERBS}'; }}"
GID_PROBES = {"gids": f"{_PRESENT} show $PWD/*/ports/*/gid_attrs/types/?  $PWD/*/ports/*/gid_attrs/types/1?"}
COUNTERS = f"grep -sH . {_DEVICES}/*/ports/*/counters/* {_DEVICES}/*/ports/*/hw_counters/* {_DEVICES}/*/hw_counters/*"
NET_COUNTERS = "grep -sH . /sys/class/net/*/statistics/*; grep -s ^Tcp: /proc/net/snmp"

_TCP_COUNTERS = {"OutSegs": "tcp_segments_sent", "RetransSegs": "tcp_retransmits"}


@dataclass(frozen=True)
class Port:
    device: str
    number: str
    state: str
    physical: str
    gigabits: float
    layer: str
    firmware: str
    subnet_manager: str
    driver: str = ""

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"


def ports(facts: Facts, hcas: str = "") -> list[Port]:
    """Those that NCCL_IB_HCA=`hcas` selects."""
    files = facts["rdma"].files
    found = []
    for path, state in files.items():
        port = re.fullmatch(rf"({_DEVICES}/([^/]+))(/ports/(\d+))/state", path)
        if port and nccl_selects(hcas, port[2]):
            folder = port[1] + port[3]
            rate = re.match(r"\d+(\.\d+)?", files.get(f"{folder}/rate", ""))
            # A bond of two ports shows the rate of one.
            bonds = (names for path, names in facts["bonds"].files.items() if path.startswith(f"{port[1]}/"))
            members = len(next(bonds, "one").split()) if "bond" in port[2] else 1
            found.append(
                Port(
                    device=port[2],
                    number=port[4],
                    state=state.partition(": ")[2],
                    physical=files.get(f"{folder}/phys_state", "").partition(": ")[2],
                    gigabits=float(rate[0]) * members if rate else 0,
                    layer=files.get(f"{folder}/link_layer", ""),
                    firmware=files.get(f"{port[1]}/fw_ver", ""),
                    subnet_manager=files.get(f"{folder}/sm_lid", ""),
                    driver=files.get(f"{port[1]}/device/uevent", "").removeprefix("DRIVER="),
                )
            )
    return found


def fabric(facts: Facts, hcas: str = "") -> list[Port]:
    """Return the active ports of the kind that carries most. The rest usually serve storage or management."""
    kinds: dict[tuple[object, ...], list[Port]] = {}
    for port in ports(facts, hcas):
        if port.active:
            kinds.setdefault((port.gigabits, port.layer, port.driver, "bond" in port.device), []).append(port)
    return max(kinds.values(), key=lambda alike: sum(port.gigabits for port in alike), default=[])


def verbs_problem(facts: Facts) -> str | None:
    """Say why libibverbs cannot use the devices that the kernel has, if it is known that it cannot."""
    reading = facts["verbs"]
    listed = re.search(r"(?m)^devices=[1-9]|^\s+\S+\s+[0-9a-f]{16}$", reading.text)
    if not reading.ok or listed:
        return None
    warnings = [line for line in reading.lines if line.startswith("libibverbs:")]
    return warnings[0] if warnings else "libibverbs lists no device"


def gid_types(facts: Facts, port: Port) -> dict[str, str]:
    """By index. An empty entry has no type."""
    folder = f"{_DEVICES}/{port.device}/ports/{port.number}/gid_attrs/types/"
    return {path.removeprefix(folder): kind for path, kind in facts["gids"].files.items() if path.startswith(folder)}


def counter_totals(text: str) -> dict[str, float]:
    """Each counter, over all devices. An ordinary interface's are named net_..."""
    tcp = dict(zip(*(line.split() for line in re.findall(r"(?m)^Tcp: (.*)", text)), strict=False))
    totals: dict[str, float] = {name: int(tcp[key]) for key, name in _TCP_COUNTERS.items() if key in tcp}
    for path, value in Reading(0, text).files.items():
        if value.isdecimal() and not path.startswith("/sys/class/net/lo/"):
            name = ("net_" if path.startswith("/sys/class/net/") else "") + path.rpartition("/")[2]
            totals[name] = totals.get(name, 0) + int(value)
    return totals
