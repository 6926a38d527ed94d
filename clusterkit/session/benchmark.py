"""For work with no plan file: the benchmark that suits the hosts."""

import re

from clusterkit import console
from clusterkit.deploy.deployment import Deployment
from clusterkit.facts import gpus
from clusterkit.plans.adjust import CPU_BUILD
from clusterkit.plans.model import Build, Recipe
from clusterkit.remote.fanout import fan_out

_RECIPES: dict[str, tuple[Recipe, Recipe, str]] = {
    "nvidia": ("nccl", "nccl-tests", "/usr/include/nccl.h"),
    "amd": ("rccl", "rccl-tests", "${ROCM_PATH:-/opt/rocm}/include/rccl/rccl.h"),
}


def add_benchmark(deployment: Deployment) -> None:
    """Use the program if every host has it. Else build it, and the library too unless that is installed."""
    plan = deployment.plan
    case = plan.cases[0]
    if plan.builds or not re.fullmatch(r"\w+_perf", case.binary):
        return
    nodes = deployment.nodes(case.image)

    def everywhere(test: str) -> bool:
        return not any(deployment.cluster.survivors(fan_out(nodes, lambda node: node.host.run(test).status)).values())

    vendor = next((gpu.vendor for node in nodes for gpu in gpus.gpus(node.facts)), None)
    plan.gpu = None if vendor is None else "nvidia" if vendor == "nvidia" else "amd"
    if everywhere(f"command -v {case.binary}"):
        return
    if vendor is None:
        console.say("these hosts have no GPUs, so the CPU benchmark stands in")
        plan.builds = dict(CPU_BUILD)
        return
    library, tests, header = _RECIPES[vendor]
    plan.builds = {
        name: Build(recipe=name) for name in ([tests] if everywhere(f"test -e {header}") else [library, tests])
    }
