"""What the kernel has logged of the hardware."""

import re

from clusterkit.facts.probe import Facts

PROBES = {
    "kernel_log": 'log=$(dmesg) && printf "%s\\n" "$log" | '
    "grep -E 'Xid|amdgpu|AER:|limited by|Runlist is getting' | tail -n 200",
    "uptime": "read -r uptime _ </proc/uptime && echo $uptime",
}
# What may explain why a job is stuck. If dmesg is refused, it says so.
EVENT_PROBES = PROBES | {
    "kernel_log": "dmesg | grep -E 'Xid|amdgpu|AER:|mlx5|Link (is )?[Dd]own|Killed process|segfault"
    "|blocked for more than|not responding' | tail -n 200"
}
_BAD_XIDS = {48, 56, 57, 58, 62, 63, 64, 65, 68, 69, 73, 74, 79, 80, 81, 92, 94, 95, 119, 120, *range(144, 151)}
_FAULT = r"GPU reset begin|GPU hang|no-retry page fault|ras error|Queue preemption failed|SXid.* Fatal|AER:.*Uncorrect"


def uptime(facts: Facts) -> float:
    return float(next(iter(facts["uptime"].lines), 0))


def lines(facts: Facts, since: float = 0) -> list[str]:
    """`since` is in seconds after the boot."""
    stamped = re.findall(r"(?m)^\[ *([\d.]+)\] (.*)", facts["kernel_log"].text)
    return [line for time, line in stamped if float(time) >= since]


def faults(facts: Facts, since: float) -> list[str]:
    recent = lines(facts, since)
    xids = [line for line in recent if (xid := re.search(r"\bXid \(.*?\): (\d+)", line)) and int(xid[1]) in _BAD_XIDS]
    return xids + [line for line in recent if re.search(_FAULT, line)]
