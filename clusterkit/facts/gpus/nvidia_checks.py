"""What is wrong with a node's NVIDIA GPUs. Pure."""

import re
from collections.abc import Iterator

from clusterkit.facts.check import Check, judged, unread
from clusterkit.facts.probe import Facts

_SLOWDOWNS = {0x8: "hardware slowdown", 0x20: "thermal", 0x40: "thermal", 0x80: "power brake"}
_QUERY = "limited nvidia-smi --format=csv,noheader,nounits --query"
# Blackwell also counts raw and corrected errors, of which a healthy link has many.
_NVLINK_ERRORS = r"(?im)^\s*(Link \d+: (?!FEC|Raw).*(?:errors?|failed events|discards): *[1-9]\d*)"

PROBES = {
    "ecc": f"{_QUERY}-gpu=index,ecc.mode.current,ecc.errors.uncorrected.volatile.total",
    "remapped": f"{_QUERY}-remapped-rows=gpu_bus_id,remapped_rows.pending,remapped_rows.failure",
    # Drivers before 535 know only the second name.
    "clocks": f"{_QUERY}-gpu=index,clocks_event_reasons.active || {_QUERY}-gpu=index,clocks_throttle_reasons.active",
    "gpu_pcie": f"{_QUERY}-gpu=index,pcie.link.width.current,pcie.link.width.max,vbios_version",
    "nvlink_errors": "limited nvidia-smi nvlink -e",
    "peer_access": "limited nvidia-smi topo -p2p r",
    "gpu_serials": f"{_QUERY}-gpu=index,uuid,serial",
}
# Two queries, since an older driver refuses the whole of one that has a field which it lacks.
_COUNTERS = {
    "ecc_counts": {
        "ecc.errors.corrected.volatile.total": "corrected ECC errors",
        "ecc.errors.uncorrected.volatile.total": "uncorrected ECC errors",
    },
    "slowdowns": {
        "clocks_event_reasons_counters.sw_thermal_slowdown": "thermal slowdown, us",
        "clocks_event_reasons_counters.hw_thermal_slowdown": "hardware thermal slowdown, us",
        "clocks_event_reasons_counters.hw_power_brake_slowdown": "power brake slowdown, us",
    },
}
COUNTER_PROBES = {probe: f"{_QUERY}-gpu=index,{','.join(fields)}" for probe, fields in _COUNTERS.items()}


def _rows(facts: Facts, probe: str, width: int) -> list[list[str]]:
    rows = ([cell.strip() for cell in line.split(",")] for line in facts[probe].lines)
    return [row for row in rows if len(row) == width and row[0][:1].isdecimal() and row[1].strip("[]") != "N/A"]


def serial_numbers(facts: Facts) -> list[str]:
    """Give the UUID of a card that has none."""
    return [uuid if "N/A" in serial else serial for _, uuid, serial in _rows(facts, "gpu_serials", 3)]


def counters(facts: Facts) -> dict[str, float]:
    return {
        f"GPU {gpu} {name}": int(count)
        for probe, fields in _COUNTERS.items()
        for gpu, *counts in _rows(facts, probe, len(fields) + 1)
        for name, count in zip(fields.values(), counts, strict=True)
        if count.isdecimal()
    }


def active_nvlinks(facts: Facts) -> list[int]:
    """Count each GPU's."""
    blocks = re.split(r"(?m)^GPU \d+:", "\n".join(facts["nvlink"].lines))[1:]
    return [len(re.findall(r"Link \d+: [\d.]+ GB/s", block)) for block in blocks]


def fabric_states(facts: Facts) -> list[dict[str, str]]:
    """Return each GPU's Fabric block, for those that are on an NVSwitch."""
    blocks = re.split(r"(?m)^ *Fabric$", facts["fabric"].text)[1:]
    states = [dict(re.findall(r"(?m)^ *(\w+) +: (.*)", block)) for block in blocks]
    return [state for state in states if state.get("State", "N/A") != "N/A"]


def check(facts: Facts, count: int) -> Iterator[Check]:
    if rows := _rows(facts, "ecc", 3):
        errors = [f"GPU {gpu}: {seen} uncorrected errors" for gpu, _, seen in rows if seen.isdecimal() and int(seen)]
        yield judged("ECC errors", errors, "Drain the host and reset the GPU; replace it if they return.")
        off = [f"GPU {gpu}: ECC is off" for gpu, mode, _ in rows if mode != "Enabled"]
        yield judged("ECC mode", off, "nvidia-smi -e 1, then reset the GPU.", "warning")
    else:
        yield unread("ECC errors", facts, "ecc")
    if rows := _rows(facts, "remapped", 3):
        bad = [f"{bus}: pending {a}, failed {b}" for bus, a, b in rows if {a, b} - {"0", "No"}]
        yield judged("row remapping", bad, "Reset the GPU to apply a pending one; replace it after a failure.")
    else:
        yield unread("row remapping", facts, "remapped")
    if rows := [row for row in _rows(facts, "clocks", 2) if re.fullmatch(r"0x[0-9a-fA-F]+", row[1])]:
        slowed = [f"GPU {gpu}: {why}" for gpu, mask in rows for bit, why in _SLOWDOWNS.items() if int(mask, 16) & bit]
        yield judged("throttling", slowed, "Check cooling and power.", "warning")
    else:
        yield unread("throttling", facts, "clocks")
    if rows := _rows(facts, "gpu_pcie", 4):
        narrow = [f"GPU {gpu}: x{now} of x{most}" for gpu, now, most, _ in rows if now != most]
        yield judged("GPU PCIe link", narrow, "Reseat the GPU or its riser.")
    else:
        yield unread("GPU PCIe link", facts, "gpu_pcie")
    links = active_nvlinks(facts)
    if any(links):
        down = [
            f"GPU {gpu}: {count} of {max(links)} links active" for gpu, count in enumerate(links) if count < max(links)
        ]
        yield judged("NVLink", down, "Reset the GPUs; if it stays down, the board needs service.")
        if "Link " in "\n".join(facts["nvlink_errors"].lines):
            errors = re.findall(_NVLINK_ERRORS, facts["nvlink_errors"].text)[:3]
            yield judged("NVLink errors", errors, "Watch whether they rise during a run.", "warning")
        else:
            yield unread("NVLink errors", facts, "nvlink_errors")
    elif not facts["nvlink"].ok and count > 1:
        yield unread("NVLink", facts, "nvlink")
    if states := fabric_states(facts):
        bad = [
            f"GPU {gpu}: state {state['State']}, status {state.get('Status')}"
            for gpu, state in enumerate(states)
            if (state["State"], state.get("Status")) != ("Completed", "Success")
        ]
        yield judged("fabric manager", bad, "Start nvidia-fabricmanager, in the driver's version.")
    if count > 1:
        cells = {
            cell
            for line in facts["peer_access"].lines
            if re.match(r"\s*GPU\d+\s+(?!GPU)", line)
            for cell in line.split()[1:]
        }
        odd = sorted(cells - {"X", "OK"})
        problem = f"some pairs of GPUs report {', '.join(odd)}" if odd else ""
        yield (
            judged("peer access", problem, "See nvidia-smi topo -p2p r.", "warning")
            if cells
            else unread("peer access", facts, "peer_access")
        )


def check_gpudirect(facts: Facts) -> Check:
    settings = facts["settings"].files
    if any("peer" in path for path in settings):
        return Check("GPUDirect RDMA", "ok")
    if "/sys/module/nvidia/taint" not in settings:
        return Check("GPUDirect RDMA", "could-not-check", "/sys/module/nvidia cannot be read")
    is_closed = "P" in settings["/sys/module/nvidia/taint"]  # the open driver can use DMA-BUF instead
    problem = is_closed and "no peer-memory module is loaded"
    return judged("GPUDirect RDMA", problem, "modprobe nvidia-peermem", "warning")
