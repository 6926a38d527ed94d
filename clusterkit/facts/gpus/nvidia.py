"""NVIDIA's GPUs and CUDA."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from clusterkit.facts.check import Check
from clusterkit.facts.gpus import nvidia_checks
from clusterkit.facts.gpus.base import Gpu, GpuUse, Toolkit, Vendor, granted
from clusterkit.facts.probe import WEDGED, Facts
from clusterkit.scripts import script

_HERE = Path(__file__).parent
# Only for advice: the compiler itself says what it supports.
_FIRST_CUDA = {80: "11.0", 86: "11.1", 89: "11.8", 90: "11.8", 100: "12.8", 103: "12.9", 110: "13.0", 120: "12.8"}


class Nvidia(Vendor):
    name, title, device = "nvidia", "NVIDIA", "/dev/nvidiactl"
    home_variable, usual_home, runtime_folder = "CUDA_HOME", "/usr/local/cuda", "lib64"
    missing_toolkit = "nvcc is missing; use a CUDA devel image, or set CUDA_HOME in the build's env"
    library, tests = "nccl", "nccl-tests"
    target_pattern = r"\d{2,3}[af]?"
    probes = {
        "nvidia": "limited nvidia-smi --query-gpu=name,compute_cap,driver_version,memory.used "
        "--format=csv,noheader,nounits"
    }
    link_probes = {
        "nvlink": "limited nvidia-smi nvlink -s",
        "fabric": "have nvidia-smi && limited nvidia-smi -q | grep -A4 '^ *Fabric$'",
    }
    user_probes = {"nvidia_users": "limited nvidia-smi --query-compute-apps=pid,process_name --format=csv,noheader"}
    use_probes = {"nvidia_use": "nvidia-smi --query-gpu=utilization.gpu,utilization.memory --format=csv,noheader"}
    state_probes = {"nvidia_smi": "limited nvidia-smi"}
    toolkit_probes = {
        "nvcc": 'nvcc=$(command -v "${CUDA_HOME:+$CUDA_HOME/bin/}nvcc") && limited "$nvcc" --version',
        # nvcc on the PATH may be a link or a wrapper, so ask it where its toolkit is.
        "cuda_home": '[ "$nvcc" ] && limited "$nvcc" --dryrun -c -x cu /dev/null 2>&1 | grep _HERE_=',
        "nvcc_targets": '[ "$nvcc" ] && limited "$nvcc" --list-gpu-code',
    }
    driver_limit_probes = {"driver_cuda": "limited nvidia-smi"}
    check_probes = nvidia_checks.PROBES
    counter_probes = nvidia_checks.COUNTER_PROBES

    def gpus(self, facts: Facts) -> list[Gpu]:
        found = [Gpu(self.name, model, capability.replace(".", "")) for model, capability, _, _ in _rows(facts)]
        return granted(found, facts, "CUDA_VISIBLE_DEVICES")

    def find_library_script(self) -> str:
        return script(_HERE / "nvidia_library.sh")

    def use(self, facts: Facts) -> list[GpuUse]:
        found = re.findall(r"(?m)^(\d+) %, (\d+) %$", facts["nvidia_use"].text)
        return [GpuUse(int(busy), int(memory)) for busy, memory in found]

    def driver(self, facts: Facts) -> str:
        return next((version for _, _, version, _ in _rows(facts)), "")

    def trouble(self, facts: Facts) -> str | None:
        reading = facts["nvidia"]
        if reading.status == WEDGED:
            return "nvidia-smi does not answer: the driver is wedged"
        return f"nvidia-smi fails: {reading.text.splitlines()[0]}" if reading.text and not reading.ok else None

    def processes(self, facts: Facts) -> list[str]:
        return [line.replace(", ", " ") for line in facts["nvidia_users"].lines if re.match(r"\d+,", line)]

    def used_mebibytes(self, facts: Facts) -> list[int]:
        return [int(used) for *_, used in _rows(facts) if used.isdecimal()]

    def firmware(self, facts: Facts) -> set[str]:
        return {line.rpartition(", ")[2] for line in facts["gpu_pcie"].lines}

    def serial_numbers(self, facts: Facts) -> list[str]:
        return nvidia_checks.serial_numbers(facts)

    def counters(self, facts: Facts) -> dict[str, float]:
        return nvidia_checks.counters(facts)

    def checks(self, facts: Facts, *, has_rdma: bool) -> Iterator[Check]:
        yield from nvidia_checks.check(facts, len(self.gpus(facts)))
        if has_rdma:
            yield nvidia_checks.check_gpudirect(facts)

    def toolkit(self, facts: Facts) -> Toolkit | None:
        release = re.search(r"release \d+\.\d+, V(\S+)|release (\d+\.\d+)", facts["nvcc"].text)
        if not release:
            return None
        here = re.search(r"_HERE_=(.*)/bin", facts["cuda_home"].text)
        targets = re.findall(r"sm_(\w+)", "\n".join(facts["nvcc_targets"].lines))
        return Toolkit(here[1] if here else self.usual_home, release[1] or release[2], tuple(targets))

    def toolkit_problem(self, targets: Sequence[str], toolkit: Toolkit, drivers: Sequence[Facts]) -> str | None:
        supported = {int(self.target_in_file(target)) for target in toolkit.targets}
        for target in targets if supported else ():
            number = int(self.target_in_file(target))
            if number < min(supported):
                age, needed = "new", f"CUDA {'11.8' if number < 50 else '12.9'} or earlier"
            else:
                age, needed = "old", f"CUDA {_FIRST_CUDA[number]} or later" if number in _FIRST_CUDA else "a newer CUDA"
            if number not in supported:
                return f"CUDA {toolkit.version} is too {age} for sm_{target}; use an image or CUDA_HOME with {needed}"
        said = "\n".join(facts["driver_cuda"].text for facts in drivers)
        oldest = min(re.findall(r"CUDA (?:UMD )?Version *: *(\d+\.\d+)", said), key=float, default="")
        # Within a major release, machine code runs on older drivers too.
        if oldest and int(toolkit.version.split(".")[0]) > int(major := oldest.split(".")[0]):
            return (
                f"CUDA {toolkit.version} is newer than the driver, which supports up to {oldest}; upgrade the driver, "
                f"use an image or CUDA_HOME with CUDA {major}, or put NVIDIA's compatibility libraries on "
                "LD_LIBRARY_PATH by `init`"
            )
        return None

    def target_variables(self, targets: Sequence[str]) -> dict[str, str]:
        gencode = " ".join(f"-gencode=arch=compute_{target},code=sm_{target}" for target in targets)
        return {"GPU_TARGETS": " ".join(targets), "GPU_PLATFORM": "CUDA", "NVCC_GENCODE": gencode}

    def list_targets_script(self) -> str:
        return script(_HERE / "nvidia_targets.sh", program=(_HERE / "cuda_targets.c").read_text())

    def label(self, target: str) -> str:
        return f"sm_{target}"

    def target_in_file(self, target: str) -> str:
        return target.rstrip("af")

    def links_per_gpu(self, facts: Facts) -> list[int]:
        return nvidia_checks.active_nvlinks(facts)

    def link_domain(self, facts: Facts) -> str | None:
        for state in nvidia_checks.fabric_states(facts):
            if state.get("ClusterUUID", "").strip("0-") not in ("", "N/A"):
                return f"{state['ClusterUUID']}/{state.get('CliqueId')}"
        return None


def _rows(facts: Facts) -> list[list[str]]:
    rows = ([cell.strip() for cell in line.split(",")] for line in facts["nvidia"].lines)
    return [row for row in rows if len(row) == 4 and re.fullmatch(r"\d+\.\d", row[1])]
