"""What is wrong with one node. Pure: facts in, findings out."""

import re
from collections.abc import Iterator, Mapping

from clusterkit.facts import checks_rdma, gpus, kernel_log, network, rdma
from clusterkit.facts.check import Check, judged, not_read, unread
from clusterkit.facts.probe import Facts, probes_in

_RECENT_SECONDS = 2 * 3600

PROBES = gpus.CHECK_PROBES | probes_in(__file__, "checks.sh") | checks_rdma.PROBES | kernel_log.PROBES


def check_node(facts: Facts, env: Mapping[str, str]) -> Iterator[Check]:
    """`env` is the plan's, which says which NICs count."""
    found = gpus.gpus(facts)
    ports = rdma.ports(facts, env.get("NCCL_IB_HCA", ""))
    if trouble := gpus.trouble(facts):
        yield Check("GPU driver", "failed", trouble, "Read the kernel log; reload the driver or reboot the host.")
    if vendor := gpus.vendor_on(facts):
        yield judged("GPUs idle", gpus.users(facts), "Find out whose work it is before testing here.", "warning")
        yield from vendor.checks(facts, has_rdma=bool(ports))
    if ports or rdma.ports(facts) or "NCCL_IB_HCA" in env:
        yield from checks_rdma.check(facts, ports, env, has_gpus=bool(found))
    yield from _kernel_log(facts)
    yield from _host(facts, env, has_gpus=bool(found), has_rdma=bool(ports))


def _kernel_log(facts: Facts) -> Iterator[Check]:
    if not facts["kernel_log"].ok:
        yield unread("kernel log", facts, "kernel_log")
        return
    since = kernel_log.uptime(facts) - _RECENT_SECONDS
    faults = kernel_log.faults(facts, since)
    yield judged("kernel log", faults[-2:], "Drain the host, and keep its kernel log for the vendor.")
    hints = [line for line in kernel_log.lines(facts, since) if re.search(r"Runlist is getting|AER:.*Correct", line)]
    hints += [line for line in kernel_log.lines(facts) if re.search(r"mlx5_core.*limited by", line)]
    if hints:
        yield judged("kernel warnings", hints[-2:], "Timings from this host may be low.", "warning")


def _host(facts: Facts, env: Mapping[str, str], *, has_gpus: bool, has_rdma: bool) -> Iterator[Check]:
    limits, settings = facts["limits"].pairs, facts["settings"].files
    free = {line.split()[-1]: int(line.split()[3]) >> 10 for line in facts["space"].lines[1:]}  # MiB by mount
    full = [
        f"{mount} has under 100 MiB free"
        for mount, mebibytes in free.items()
        if mebibytes < 100 and mount != "/dev/shm"
    ]
    yield (
        judged("disk space", full, "Free space; logs and MPI need /tmp.")
        if free
        else unread("disk space", facts, "space")
    )
    if interfaces := env.get("NCCL_SOCKET_IFNAME"):
        chosen = [a for a in network.addresses(facts) if network.nccl_selects(interfaces, a.interface)]
        problem = (
            not chosen
            and interfaces.lstrip("=") != "lo"
            and f"NCCL_SOCKET_IFNAME={interfaces} matches no interface with an address"
        )
        yield judged("plan's interface", problem, "Name an interface that every host has.")
    flaps = [
        f"{path.split('/')[4]} lost its link {n} times"
        for path, n in settings.items()
        if "carrier" in path and int(n) >= 5
    ]
    if any("carrier" in path for path in settings):
        yield judged("link flaps", flaps, "These are totals since boot. Check the cable.", "warning")
    else:
        yield not_read("link flaps", "sysfs does not show them")
    if has_rdma:
        memlock = limits.get("memlock", "unlimited")
        problem = memlock != "unlimited" and int(memlock) < 32 << 20 and f"the limit is {memlock} KiB"
        yield judged("locked memory", problem, "Set memlock to unlimited in limits.conf, and for the container engine.")
    if has_gpus:
        shared = free.get("/dev/shm", 1 << 20)
        problem = shared < 8192 and f"/dev/shm has under {1 if shared < 1024 else 8} GiB free"
        yield judged("shared memory", problem, "Enlarge or clear /dev/shm.", "failed" if shared < 1024 else "warning")
        odd = []
        if limits.get("stack") == "unlimited":
            odd.append("the stack is unlimited, which NCCL before 2.28 cannot bear")
        if limits.get("files", "").isdecimal() and int(limits["files"]) < 8192:
            odd.append(f"at most {limits['files']} open files")
        yield judged("process limits", odd, "Set them in limits.conf.", "warning")
        governor = settings.get("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance")
        tuning = [] if governor == "performance" else [f"the CPU governor is {governor}"]
        if not settings.get("/proc/swaps", "Filename").startswith("Filename"):
            tuning.append("swap is on")
        yield judged("host tuning", tuning, "Use the performance governor, and no swap.", "warning")
