"""What is wrong with one node. Pure: facts in, findings out."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from clusterkit.facts import gpus, network, rdma
from clusterkit.facts.probe import MISSING, WEDGED, Facts

Level = Literal["failed", "warning", "could-not-check", "ok"]
_RECENT_SECONDS = 2 * 3600
_KERNEL_SIGNS = "Xid|amdgpu|AER:|limited by|Runlist is getting"
_BAD_XIDS = {48, 56, 57, 58, 62, 63, 64, 65, 68, 69, 73, 74, 79, 80, 81, 92, 94, 95, 119, 120, *range(144, 151)}
_SLOWDOWNS = {0x8: "hardware slowdown", 0x20: "thermal", 0x40: "thermal", 0x80: "power brake"}
_PORT_ERRORS = ("symbol_error", "link_downed", "link_error_recovery", "local_ack_timeout_err", "packet_seq_err")
_QUERY = "limited nvidia-smi --format=csv,noheader,nounits --query"
_WITH_RDMA = 'set -- /sys/class/infiniband/*; [ -e "$1" ] &&'
_ON_AMD = "[ -e /dev/kfd ] &&"

PROBES = {
    "ecc": f"{_QUERY}-gpu=index,ecc.mode.current,ecc.errors.uncorrected.volatile.total",
    "remapped": f"{_QUERY}-remapped-rows=gpu_bus_id,remapped_rows.pending,remapped_rows.failure",
    # Drivers before 535 know only the second name.
    "clocks": f"{_QUERY}-gpu=index,clocks_event_reasons.active || {_QUERY}-gpu=index,clocks_throttle_reasons.active",
    "gpu_pcie": f"{_QUERY}-gpu=index,pcie.link.width.current,pcie.link.width.max,vbios_version",
    "nvlink_errors": "limited nvidia-smi nvlink -e",
    "peer_access": "limited nvidia-smi topo -p2p r",
    "fabric": "have nvidia-smi && limited nvidia-smi -q | grep -A2 '^ *Fabric$'",
    "xgmi": f"{_ON_AMD} limited rocm-smi --showxgmierr --showtopotype",
    "amd_cards": f"{_ON_AMD} show /sys/class/drm/card*/device/*_link_width /sys/class/drm/card*/device/vbios_version "
    "/sys/class/drm/card*/device/ras/umc_err_count",
    "kernel_log": f'log=$(dmesg) && {{ printf "%s\\n" "$log" | grep -E "{_KERNEL_SIGNS}" | tail -n 200; }}',
    "settings": "show /proc/uptime /proc/cmdline /proc/swaps /proc/sys/kernel/numa_balancing /sys/module/*peer*/refcnt "
    "/sys/module/nvidia/taint /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor "
    "/sys/class/net/*/carrier_down_count",
    "limits": "printf memlock=; ulimit -Hl; printf files=; ulimit -Hn; printf stack=; ulimit -s; date +clock=%s",
    "space": "df -Pk /dev/shm /tmp",
    "library": "for folder in /usr/lib/*-linux-gnu /usr/lib64 /usr/local/lib /opt/rocm/lib; do "
    'for file in $folder/lib[nr]ccl.so.*.*; do [ -e "$file" ] && echo "${file##*/}"; done; done; :',
    "acs": f'{_WITH_RDMA} limited lspci -vvv | grep -E "ACSCtl|access denied" | sort -u',
    "virtual": f"{_WITH_RDMA} grep -qm1 hypervisor /proc/cpuinfo",
    "port_errors": f'{_WITH_RDMA} {rdma.COUNTERS} | grep -E "{"|".join(_PORT_ERRORS)}"',
} | rdma.GID_PROBES


@dataclass(frozen=True)
class Check:
    name: str
    level: Level
    evidence: str = ""
    fix: str = ""


def _verdict(name: str, problem: object, fix: str, level: Level = "failed") -> Check:
    """`problem` is what is wrong, as text or a list of texts, or empty."""
    text = "; ".join(problem) if isinstance(problem, list) else str(problem)
    return Check(name, level, text, fix) if problem else Check(name, "ok")


def _unread(name: str, facts: Facts, probe: str) -> Check:
    reading = facts[probe]
    why = {MISSING: "its tool is not installed", WEDGED: "its tool does not answer"}.get(reading.status)
    return Check(name, "could-not-check", why or next(iter(reading.text.splitlines()), "there is nothing to read"))


def check_node(facts: Facts, env: Mapping[str, str]) -> Iterator[Check]:
    """`env` is the plan's, which says which NICs count."""
    found = gpus.gpus(facts)
    ports = rdma.ports(facts, env.get("NCCL_IB_HCA", ""))
    if trouble := gpus.trouble(facts):
        yield Check("GPU driver", "failed", trouble, "Read the kernel log; reload the driver or reboot the host.")
    if found:
        yield _verdict("GPUs idle", gpus.users(facts), "Find out whose work it is before testing here.", "warning")
        yield from _nvidia(facts) if found[0].vendor == "nvidia" else _amd(facts)
    if ports or rdma.ports(facts) or "NCCL_IB_HCA" in env:
        yield from _rdma(facts, ports, env, bool(found))
    yield from _kernel_log(facts)
    yield from _host(facts, env, bool(found), bool(ports))


def _rows(facts: Facts, probe: str, width: int) -> list[list[str]]:
    rows = ([cell.strip() for cell in line.split(",")] for line in facts[probe].lines)
    return [row for row in rows if len(row) == width and row[0][:1].isdecimal() and row[1].strip("[]") != "N/A"]


def _nvidia(facts: Facts) -> Iterator[Check]:
    if rows := _rows(facts, "ecc", 3):
        errors = [
            f"GPU {gpu}: {count} uncorrected errors" for gpu, _, count in rows if count.isdecimal() and int(count)
        ]
        yield _verdict("ECC errors", errors, "Drain the host and reset the GPU; replace it if they return.")
        off = [f"GPU {gpu}: ECC is off" for gpu, mode, _ in rows if mode != "Enabled"]
        yield _verdict("ECC mode", off, "nvidia-smi -e 1, then reset the GPU.", "warning")
    else:
        yield _unread("ECC errors", facts, "ecc")
    if rows := _rows(facts, "remapped", 3):
        bad = [f"{bus}: pending {a}, failed {b}" for bus, a, b in rows if {a, b} - {"0", "No"}]
        yield _verdict("row remapping", bad, "Reset the GPU to apply a pending one; replace it after a failure.")
    else:
        yield _unread("row remapping", facts, "remapped")
    if rows := [row for row in _rows(facts, "clocks", 2) if re.fullmatch(r"0x[0-9a-fA-F]+", row[1])]:
        slowed = [f"GPU {gpu}: {why}" for gpu, mask in rows for bit, why in _SLOWDOWNS.items() if int(mask, 16) & bit]
        yield _verdict("throttling", slowed, "Check cooling and power.", "warning")
    else:
        yield _unread("throttling", facts, "clocks")
    if rows := _rows(facts, "gpu_pcie", 4):
        narrow = [f"GPU {gpu}: x{now} of x{most}" for gpu, now, most, _ in rows if now != most]
        yield _verdict("GPU PCIe link", narrow, "Reseat the GPU or its riser.")
    else:
        yield _unread("GPU PCIe link", facts, "gpu_pcie")
    links = gpus.active_nvlinks(facts)
    if any(links):
        down = [
            f"GPU {gpu}: {count} of {max(links)} links active" for gpu, count in enumerate(links) if count < max(links)
        ]
        yield _verdict("NVLink", down, "Reset the GPUs; if it stays down, the board needs service.")
        errors = re.findall(r"(?im)^\s*(Link \d+: .*errors?: [1-9]\d*)", facts["nvlink_errors"].text)[:3]
        yield _verdict("NVLink errors", errors, "Watch whether they rise during a run.", "warning")
    if state := re.search(r"State +: (?!N/A)(.*)\n\s*Status +: (.*)", facts["fabric"].text):
        problem = "" if (state[1], state[2]) == ("Completed", "Success") else f"state {state[1]}, status {state[2]}"
        yield _verdict("fabric manager", problem, "Start nvidia-fabricmanager, in the driver's version.")
    if len(gpus.gpus(facts)) > 1:
        cells = {
            cell
            for line in facts["peer_access"].lines
            if re.match(r"\s*GPU\d+\s+(?!GPU)", line)
            for cell in line.split()[1:]
        }
        odd = sorted(cells - {"X", "OK"})
        problem = f"some pairs of GPUs report {', '.join(odd)}" if odd else ""
        yield (
            _verdict("peer access", problem, "See nvidia-smi topo -p2p r.", "warning")
            if cells
            else _unread("peer access", facts, "peer_access")
        )


def _amd(facts: Facts) -> Iterator[Check]:
    settings, cards = facts["settings"].files, facts["amd_cards"].files
    problem = "iommu=pt" not in settings.get("/proc/cmdline", "") and "the kernel was booted without iommu=pt"
    yield _verdict("IOMMU", problem, "Add iommu=pt to the kernel's command line.", "warning")
    problem = settings.get("/proc/sys/kernel/numa_balancing", "0") != "0" and "it is on"
    yield _verdict("NUMA balancing", problem, "sysctl kernel.numa_balancing=0", "warning")
    if facts["xgmi"].ok:
        errors = re.findall(r"GPU\[\d+\].*(?:[Ss]ingle|[Mm]ultiple) errors? detected.*", facts["xgmi"].text)
        yield _verdict("XGMI errors", errors, "Drain the host; the board needs service.")
        problem = (
            "PCIE" in facts["xgmi"].text and "XGMI " in facts["xgmi"].text and "some pairs of GPUs are joined by PCIe"
        )
        yield _verdict("XGMI links", problem, "See rocm-smi --showtopotype.", "warning")
    else:
        yield _unread("XGMI errors", facts, "xgmi")
    yield _verdict("GPU PCIe link", _narrow_links(cards, "width"), "Reseat the GPU or its riser.")
    errors = re.findall(r"(card\d+)/device/ras/\w+:ue: ([1-9]\d*)", facts["amd_cards"].text)
    yield _verdict("ECC errors", [f"{card}: {count} uncorrected errors" for card, count in errors], "Drain the host.")


def _narrow_links(files: Mapping[str, str], *measures: str) -> list[str]:
    return [
        f"{path.split('/')[4]}: {now} of {most}"
        for path, now in files.items()
        if path.endswith(tuple(f"current_link_{measure}" for measure in measures))
        and (most := files.get(path.replace("current_", "max_"), now)) != now
    ]


def _rdma(facts: Facts, ports: list[rdma.Port], env: Mapping[str, str], has_gpus: bool) -> Iterator[Check]:
    hcas = env.get("NCCL_IB_HCA", "")
    if hcas:
        wanted = (
            [] if hcas.startswith("^") else [name for name in hcas.removeprefix("=").split(",") if hcas.startswith("=")]
        )
        absent = [name for name in wanted if name.partition(":")[0] not in {port.device for port in ports}]
        problem = f"{', '.join(absent)} not found" if absent else not ports and f"NCCL_IB_HCA={hcas} matches no device"
        yield _verdict("plan's HCAs", problem, "Compare NCCL_IB_HCA with /sys/class/infiniband.")
    if not ports:
        return
    active = [port for port in ports if port.active]
    down = [f"{port.device}: {port.state}, {port.physical}" for port in ports if not port.active]
    # Unless the plan names them, some ports are unplugged on purpose; drift shows a host that has fewer.
    yield _verdict(
        "RDMA ports", down, "Check the cable and the switch port.", "failed" if hcas or not active else "warning"
    )
    kinds = sorted({f"{port.gigabits:g} Gb/s {port.layer}" for port in active})
    problem = len(kinds) > 1 and f"they differ: {', '.join(kinds)}"
    yield _verdict(
        "RDMA rates", problem, "Select the fabric's ports with NCCL_IB_HCA, or mend the slow link.", "warning"
    )
    problem = "opened" not in facts["uverbs"].text and "no /dev/infiniband/uverbs device can be opened"
    yield _verdict("RDMA access", problem, "Load ib_uverbs. A pod needs an RDMA resource, or `privileged`.")
    used = {
        path: value for path, value in facts["rdma"].files.items() if path.split("/")[4] in {p.device for p in active}
    }
    yield _verdict(
        "NIC PCIe link", _narrow_links(used, "width", "speed"), "Reseat the NIC, or use a faster slot.", "warning"
    )
    if infiniband := [port for port in active if port.layer == "InfiniBand"]:
        lost = [f"{port.device} knows none" for port in infiniband if port.subnet_manager == "0x0"]
        yield _verdict("subnet manager", lost, "Start a subnet manager on the fabric.")
    if roce := [port for port in active if port.layer == "Ethernet"]:
        index = env.get("NCCL_IB_GID_INDEX", "")
        gids = {port.device: rdma.gid_types(facts, port) for port in roce}
        bad = [f"{name} has no RoCE v2 GID" for name, kinds in gids.items() if "RoCE v2" not in kinds.values()]
        if index.isdecimal():
            bad += [
                f"{name}: GID {index} is {kinds.get(index, 'empty')}"
                for name, kinds in gids.items()
                if kinds.get(index) != "RoCE v2"
            ]
        yield _verdict(
            "RoCE GID", bad, "Give the port an IP address, and unset NCCL_IB_GID_INDEX or choose a v2 entry."
        )
    counts = facts["port_errors"].files
    errors = sorted({f"{path.split('/')[4]} {path.rpartition('/')[2]}" for path, n in counts.items() if n != "0"})
    yield _verdict("port errors", errors[:6], "These are totals since boot; see whether they rise in a run.", "warning")
    if has_gpus:
        settings = facts["settings"].files
        open_driver = "P" not in settings.get("/sys/module/nvidia/taint", "")  # which can use DMA-BUF instead
        problem = not (any("peer" in path for path in settings) or open_driver) and "no peer-memory module is loaded"
        yield _verdict("GPUDirect RDMA", problem, "modprobe nvidia-peermem", "warning")
        if "access denied" in facts["acs"].text or facts["acs"].status:
            yield Check("PCIe ACS", "could-not-check", "it takes lspci, as root")
        elif not facts["virtual"].ok:
            yield _verdict(
                "PCIe ACS", "SrcValid+" in facts["acs"].text and "it is on", "Turn it off in the BIOS.", "warning"
            )


def _kernel_log(facts: Facts) -> Iterator[Check]:
    if not facts["kernel_log"].ok:
        yield _unread("kernel log", facts, "kernel_log")
        return
    uptime = float(facts["settings"].files.get("/proc/uptime", "0").split()[0])
    stamped = re.findall(r"(?m)^\[ *([\d.]+)\] (.*)", facts["kernel_log"].text)
    recent = [line for time, line in stamped if float(time) > uptime - _RECENT_SECONDS]
    xids = [line for line in recent if (xid := re.search(r"\bXid \(.*?\): (\d+)", line)) and int(xid[1]) in _BAD_XIDS]
    pattern = (
        r"GPU reset begin|GPU hang|no-retry page fault|ras error|Queue preemption failed|SXid.* Fatal|AER:.*Uncorrect"
    )
    faults = xids + [line for line in recent if re.search(pattern, line)]
    yield _verdict("kernel log", faults[-2:], "Drain the host, and keep its kernel log for the vendor.")
    hints = [line for line in recent if re.search(r"Runlist is getting|AER:.*Correct", line)]
    hints += [line for _, line in stamped if re.search(r"mlx5_core.*limited by", line)]
    if hints:
        yield _verdict("kernel warnings", hints[-2:], "Timings from this host may be low.", "warning")


def _host(facts: Facts, env: Mapping[str, str], has_gpus: bool, has_rdma: bool) -> Iterator[Check]:
    limits, settings = facts["limits"].pairs, facts["settings"].files
    free = {line.split()[-1]: int(line.split()[3]) >> 10 for line in facts["space"].lines[1:]}  # MiB by mount
    full = [
        f"{mount} has under 100 MiB free"
        for mount, mebibytes in free.items()
        if mebibytes < 100 and mount != "/dev/shm"
    ]
    yield _verdict("disk space", full, "Free space; logs and MPI need /tmp.")
    if interfaces := env.get("NCCL_SOCKET_IFNAME"):
        chosen = [a for a in network.addresses(facts) if network.nccl_selects(interfaces, a.interface)]
        problem = (
            not chosen
            and interfaces.lstrip("=") != "lo"
            and f"NCCL_SOCKET_IFNAME={interfaces} matches no interface with an address"
        )
        yield _verdict("plan's interface", problem, "Name an interface that every host has.")
    flaps = [
        f"{path.split('/')[4]} lost its link {n} times"
        for path, n in settings.items()
        if "carrier" in path and int(n) >= 5
    ]
    yield _verdict("link flaps", flaps, "These are totals since boot. Check the cable.", "warning")
    if has_rdma:
        memlock = limits.get("memlock", "unlimited")
        problem = memlock != "unlimited" and int(memlock) < 32 << 20 and f"the limit is {memlock} KiB"
        yield _verdict(
            "locked memory", problem, "Set memlock to unlimited in limits.conf, and for the container engine."
        )
    if has_gpus:
        shared = free.get("/dev/shm", 1 << 20)
        problem = shared < 8192 and f"/dev/shm has under {1 if shared < 1024 else 8} GiB free"
        yield _verdict("shared memory", problem, "Enlarge or clear /dev/shm.", "failed" if shared < 1024 else "warning")
        odd = ["the stack is unlimited, which NCCL before 2.28 cannot bear"] * (limits.get("stack") == "unlimited")
        odd += (
            [f"at most {limits['files']} open files"]
            if limits.get("files", "").isdecimal() and int(limits["files"]) < 8192
            else []
        )
        yield _verdict("process limits", odd, "Set them in limits.conf.", "warning")
        governor = settings.get("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance")
        tuning = [f"the CPU governor is {governor}"] * (governor != "performance")
        tuning += ["swap is on"] * (not settings.get("/proc/swaps", "Filename").startswith("Filename"))
        yield _verdict("host tuning", tuning, "Use the performance governor, and no swap.", "warning")
