"""The bus bandwidth that the hardware should reach, with the arithmetic."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from clusterkit.results.judge import Finding, too_fast
from clusterkit.results.log import Output
from clusterkit.results.table import Row

NIC_EFFICIENCY = 0.96  # headers take the rest
NVLS_GAIN = 1.3  # 8 H100: about 480 GB/s with NVLS, 370 with a ring
_SHORTEST_GRADED_SECONDS = 1e-3
_FASTER_THAN_PCIE = 200  # GB/s
_BEYOND_HOST_MEMORY = 1000  # GB/s
_RING_LIKE = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")


@dataclass(frozen=True)
class _Interconnect:
    models: str
    name: str
    links: int
    link_rate: float  # GB/s in each direction
    efficiency: float
    nvls: bool = False


_INTERCONNECTS = [
    _Interconnect(r"PCIe|NVL\b|GH200", "", 0, 0, 0),
    _Interconnect(r"B[123]00| 10[03]$", "NVLink 5", 18, 50, 0.82, nvls=True),
    _Interconnect(r"H800", "NVLink 4", 8, 25, 0.82, nvls=True),
    _Interconnect(r"H[12]00|H20\b", "NVLink 4", 18, 25, 0.82, nvls=True),
    _Interconnect(r"A100", "NVLink 3", 12, 25, 0.82),
    _Interconnect(r"V100", "NVLink 2", 6, 25, 0.82),
    _Interconnect(r"MI35[05]|gfx950", "XGMI", 7, 76.8, 0.72),
    _Interconnect(r"MI3(00X|25)|gfx942", "XGMI", 7, 64, 0.72),
]


class Hardware(Struct, kw_only=True):
    nodes: int
    ranks_per_node: int
    gpu: str | None = None  # its model, its target or both; None for a CPU run
    groups_per_node: int = 1  # that run side by side and share the NICs; `nodes` and `ranks_per_node` are one group's
    nvlink_between_hosts: bool = False
    nvlinks: int | None = None  # active on each GPU, where that was read
    nics: int | None = None
    nic_gbps: float | None = None


class Ceiling(Struct):
    busbw: float | None
    arithmetic: str
    share: float | None = None


def for_measured_group(hardware: Hardware, output: Output) -> Hardware:
    """Narrow the hardware to the one group that the table is about, where NCCL_TESTS_SPLIT made several."""
    measured = output.measured_ranks
    if measured == output.ranks:
        return hardware
    nodes = len({rank.host for rank in measured})
    groups = len({rank.group for rank in output.ranks if rank.host == measured[0].host})
    return replace(hardware, nodes=nodes, ranks_per_node=len(measured) // nodes, groups_per_node=groups)


def grade(hardware: Hardware, program: str, env: Mapping[str, str], rows: Sequence[Row]) -> Ceiling:
    found = ceiling(hardware, program, env)
    if found.busbw and rows:
        least = max(found.busbw * 1e9 * _SHORTEST_GRADED_SECONDS, 1 << 20)
        if large := [row.busbw for row in rows if row.size >= 0.9 * least]:
            found.share = max(large) / found.busbw
        else:
            found.arithmetic += "; not graded, since the sweep stops at small sizes"
    return found


def ceiling(hardware: Hardware, program: str, env: Mapping[str, str]) -> Ceiling:
    collective = re.sub(r"_perf.*", "", program)
    nodes, each = hardware.nodes, hardware.ranks_per_node
    ranks = nodes * each
    if ranks < 2 or collective not in (*_RING_LIKE, "alltoall", "sendrecv"):
        return _unknown("one rank communicates nothing" if ranks < 2 else f"there is no model for {collective}")
    any_algorithm = collective == "all_reduce" and env.get("NCCL_ALGO", "").lower() != "ring"
    nvls = any_algorithm and env.get("NCCL_NVLS_ENABLE") != "0"
    if hardware.nvlink_between_hosts:
        hardware, nodes = replace(hardware, nodes=1, ranks_per_node=ranks), 1
    inside = _inside_a_node(hardware, nvls=nvls)
    if nodes == 1:
        return inside or _unknown("the links between the ranks are not known")
    if not (hardware.nics and hardware.nic_gbps):
        return _unknown("the NICs' number and rate are not known")
    on_gpus, groups = hardware.gpu is not None, hardware.groups_per_node
    # A GPU uses its own NIC, or its share of a multiple of eight. Ports beyond those serve storage.
    nics = min(hardware.nics, each * groups * max(hardware.nics // 8, 1)) if on_gpus else hardware.nics
    rate = nics * hardware.nic_gbps / 8 * NIC_EFFICIENCY / groups
    arithmetic = f"{nics} x {hardware.nic_gbps:g} Gb/s / 8 x {NIC_EFFICIENCY}"
    if groups > 1:
        arithmetic += f" / {groups} groups"
    if collective == "alltoall":
        rate *= (ranks - 1) / (ranks - each) / each
        arithmetic += f" / {each} ranks a node x {ranks - 1}/{ranks - each} (the rest stays inside)"
    elif collective == "sendrecv":
        paths = max(min(nics // groups, each), 1)
        rate /= paths
        arithmetic += f" / {paths} (one rank sends across)"
    elif any_algorithm and nodes == 2 and on_gpus and each > 1:
        if not inside and rate > _FASTER_THAN_PCIE:
            return _unknown("on two nodes the links inside them set the limit, and the GPUs' model is not known")
        rate *= 2 * (ranks - 1) / ranks
        arithmetic += f" x 2({ranks}-1)/{ranks} (on two nodes, a tree or NVLS sends the data across once)"
    network = Ceiling(rate, f"{arithmetic} = {rate:.4g} GB/s")
    if inside and inside.busbw and collective in _RING_LIKE:
        if not (nvls and _has_nvls(hardware)):
            limit = inside.busbw * each / (each - 1)
            inside = Ceiling(
                limit, f"{inside.arithmetic}, x {each}/{each - 1} (one hop is the NICs') = {limit:.4g} GB/s"
            )
        if (inside.busbw or 0) < rate:
            return Ceiling(inside.busbw, f"{inside.arithmetic}; the network allows {network.arithmetic}")
    return network


def beyond_hardware(hardware: Hardware, rows: Sequence[Row]) -> Finding | None:
    """Find a rate that the links could not carry, with room for all that the model of the ceiling may miss."""
    kind, on_gpus = _interconnect(hardware), hardware.gpu is not None
    if not on_gpus and (finding := too_fast(rows, _BEYOND_HOST_MEMORY, "a host's memory")):
        return finding
    if kind and kind.links and (finding := too_fast(rows, 3 * kind.links * kind.link_rate, kind.name)):
        return finding
    # Newer GPUs may reach other hosts by NVLink without our knowing.
    may_bypass_nics = hardware.nvlink_between_hosts or (on_gpus and (kind is None or kind.name == "NVLink 5"))
    if hardware.nodes < 2 or may_bypass_nics or not (hardware.nics and hardware.nic_gbps):
        return None
    # A lone NIC may be a virtual one, whose rate is made up, or one of several that TCP uses.
    margin = 4 if hardware.nics > 1 else 20
    large = [row for row in rows if row.size >= 1 << 20]
    nics = f"{hardware.nics} x {hardware.nic_gbps:g} Gb/s"
    return too_fast(large, margin * hardware.nics * hardware.nic_gbps / 8, nics)


def _interconnect(hardware: Hardware) -> _Interconnect | None:
    return next((kind for kind in _INTERCONNECTS if re.search(kind.models, hardware.gpu or "", re.IGNORECASE)), None)


def _has_nvls(hardware: Hardware) -> bool:
    kind = _interconnect(hardware)
    return bool(kind and kind.nvls) and hardware.ranks_per_node >= 8


def _inside_a_node(hardware: Hardware, *, nvls: bool) -> Ceiling | None:
    kind = _interconnect(hardware)
    if not (kind and kind.links) or hardware.nvlinks == 0 or hardware.ranks_per_node < 2:
        return None
    # XGMI is a mesh, with one link to each other GPU in use.
    links = min(kind.links, hardware.ranks_per_node - 1) if kind.name == "XGMI" else hardware.nvlinks or kind.links
    rate = links * kind.link_rate * kind.efficiency
    arithmetic = f"{links} links of {kind.name} x {kind.link_rate:g} GB/s x {kind.efficiency}"
    if nvls and _has_nvls(hardware):
        rate, arithmetic = rate * NVLS_GAIN, f"{arithmetic} x {NVLS_GAIN} (NVLS)"
    return Ceiling(rate, f"{arithmetic} = {rate:.4g} GB/s")


def _unknown(reason: str) -> Ceiling:
    return Ceiling(None, f"unknown: {reason}")


def dips(rows: Sequence[Row]) -> list[int]:
    """Sizes at under half the rate of both a smaller size and a larger one."""
    found = []
    sweeps: dict[object, list[Row]] = {}
    for row in rows:
        if row.size and row.time_us:
            sweeps.setdefault((row.type, row.redop, row.root), []).append(row)
    for sweep in sweeps.values():
        rates = {row.size: row.size / row.time_us for row in sorted(sweep, key=lambda row: (row.size, -row.time_us))}
        values = list(rates.values())
        found += [
            size
            for index, (size, rate) in enumerate(rates.items())
            if size >= 1 << 16
            and rate < min(max(values[max(index - 8, 0) : index], default=0), max(values[index:][:8])) / 2
        ]
    return sorted(set(found))
