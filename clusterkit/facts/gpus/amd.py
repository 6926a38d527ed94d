"""AMD's GPUs and ROCm."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from clusterkit.facts.check import Check
from clusterkit.facts.gpus import amd_checks
from clusterkit.facts.gpus.base import Gpu, GpuUse, Toolkit, Vendor, granted
from clusterkit.facts.probe import WEDGED, Facts, probes_in
from clusterkit.scripts import script

_FIRST_ROCM = {"gfx942": "6.0", "gfx950": "7.0"}  # only for advice


class Amd(Vendor):
    name, title, device = "amd", "AMD", "/dev/kfd"
    home_variable, usual_home, runtime_folder = "ROCM_PATH", "/opt/rocm", "lib"
    missing_toolkit = "ROCm is missing; use a ROCm development image, or set ROCM_PATH in the build's env"
    library, tests = "rccl", "rccl-tests"
    target_pattern = r"gfx[0-9a-f]{3,4}"
    probes = {
        "rocminfo": "limited rocminfo",
        # A host that runs ROCm only in containers has no rocminfo.
        "kfd": "[ -e /dev/kfd ] && grep -sh gfx_target_version /sys/class/kfd/kfd/topology/nodes/*/properties",
        "amdgpu": "[ -e /dev/kfd ] && show /sys/module/amdgpu/version /sys/class/drm/card*/device/mem_info_vram_used",
    }
    # Monitors open /dev/kfd too, but only a process that computes has queues.
    user_probes = {
        "kfd_users": 'for queue in /sys/class/kfd/kfd/proc/*/queues/*; do [ -e "$queue" ] && echo "$queue"; done'
    }
    use_probes = {"amd_use": "grep -sH . /sys/class/drm/card*/device/*_busy_percent"}
    state_probes = {"rocm_smi": "limited rocm-smi"}
    toolkit_probes = probes_in(__file__, "amd_toolkit.sh")
    check_probes = amd_checks.PROBES
    counter_probes = {"amd_cards": amd_checks.PROBES["amd_cards"]}

    def gpus(self, facts: Facts) -> list[Gpu]:
        agents = re.split(r"(?m)^Agent \d+", "\n".join(facts["rocminfo"].lines))
        pattern = r"(?m)^\s*Name:\s+(gfx\w+)(?:[\s\S]*?Marketing Name:[ \t]*(.*))?"
        if named := [found for agent in agents if (found := re.search(pattern, agent))]:
            return [Gpu(self.name, (found[2] or "").strip() or found[1], found[1]) for found in named]
        versions = [int(version) for version in re.findall(r"gfx_target_version ([1-9]\d*)", facts["kfd"].text)]
        targets = [f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" for version in versions]
        return granted([Gpu(self.name, target, target) for target in targets], facts, "ROCR_VISIBLE_DEVICES")

    def find_library_script(self) -> str:
        return 'home=${ROCM_PATH:-/opt/rocm}; [ ! -e "$home/include/rccl/rccl.h" ] || echo "$home"'

    def use(self, facts: Facts) -> list[GpuUse]:
        percent = {path: int(value) for path, value in facts["amd_use"].files.items() if value.isdecimal()}
        busy = [path for path in percent if path.endswith("/gpu_busy_percent")]
        return [GpuUse(percent[path], percent.get(path.replace("/gpu_busy", "/mem_busy"), 0)) for path in busy]

    def driver(self, facts: Facts) -> str:
        return facts["amdgpu"].files.get("/sys/module/amdgpu/version", "")

    def trouble(self, facts: Facts) -> str | None:
        return "rocminfo does not answer: the driver is wedged" if facts["rocminfo"].status == WEDGED else None

    def processes(self, facts: Facts) -> list[str]:
        return re.findall(r"/proc/(\d+)/queues", facts["kfd_users"].text)

    def used_mebibytes(self, facts: Facts) -> list[int]:
        return [int(size) >> 20 for path, size in facts["amdgpu"].files.items() if path.endswith("vram_used")]

    def firmware(self, facts: Facts) -> set[str]:
        return {value for path, value in facts["amd_cards"].files.items() if path.endswith("vbios_version")}

    def serial_numbers(self, facts: Facts) -> list[str]:
        return [value for path, value in facts["amd_cards"].files.items() if path.endswith("serial_number")]

    def counters(self, facts: Facts) -> dict[str, float]:
        return amd_checks.counters(facts)

    def checks(self, facts: Facts, *, has_rdma: bool) -> Iterator[Check]:
        yield from amd_checks.check(facts, len(self.gpus(facts)))
        if has_rdma:
            yield amd_checks.check_gpudirect(facts)

    def toolkit(self, facts: Facts) -> Toolkit | None:
        rocm, bitcode = facts["rocm"], facts["hip_bitcode"].lines
        if not rocm.lines:
            return None
        return Toolkit(
            home=rocm.lines[0],
            version=next(iter([*rocm.files.values(), *facts["hip_version"].lines]), ""),
            targets=tuple(re.findall(r"gfx\w+", "\n".join(facts["rocm_targets"].lines))),
            variables={"HIP_DEVICE_LIB_PATH": bitcode[-1]} if bitcode else {},
        )

    def toolkit_problem(self, targets: Sequence[str], toolkit: Toolkit, drivers: Sequence[Facts]) -> str | None:
        for target in targets:
            if toolkit.targets and target not in toolkit.targets:
                needed = f"ROCm {_FIRST_ROCM[target]} or later" if target in _FIRST_ROCM else "a ROCm that supports it"
                return f"ROCm {toolkit.version} cannot build for {target}; use an image with {needed}"
        return None

    def target_variables(self, targets: Sequence[str]) -> dict[str, str]:
        return {"GPU_TARGETS": " ".join(targets), "GPU_PLATFORM": "ROCM"}

    def list_targets_script(self) -> str:
        return script(Path(__file__).with_name("amd_targets.sh"))
