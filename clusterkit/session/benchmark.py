"""For work with no plan file: the benchmark that suits the hosts."""

import re

from msgspec.structs import replace

from clusterkit import console
from clusterkit.deploy.deployment import Deployment
from clusterkit.facts import gpus
from clusterkit.facts.pytorch import pytorch_build
from clusterkit.job import USUAL_PYTHON
from clusterkit.plans.model import ON_GLOO, Build
from clusterkit.remote.fanout import fan_out
from clusterkit.workloads.rehearsal import CPU_BUILD


def add_benchmark(deployment: Deployment, *, may_use_pytorch: bool) -> None:
    """Use the program if every host has it. Else use PyTorch where that saves compiling for GPUs, or MPI is missing.

    Else build the program, and the library too unless that is installed.
    """
    plan = deployment.plan
    case = plan.cases[0]
    if plan.builds or not re.fullmatch(r"\w+_perf", case.binary):
        return
    nodes = deployment.nodes(case.image)

    def everywhere(test: str) -> bool:
        return not any(deployment.cluster.survivors(fan_out(nodes, lambda node: node.host.run(test).status)).values())

    vendor = next(filter(None, (gpus.vendor_on(node.facts) for node in nodes)), None)
    plan.gpu = vendor.name if vendor else None
    has_program, has_mpi = everywhere(f"command -v {case.binary}"), all(node.mpi for node in nodes)
    if may_use_pytorch and (not has_mpi or (vendor and not has_program)):
        python = case.python or USUAL_PYTHON
        builds = set(fan_out(nodes, lambda node: pytorch_build(node.host, node.exports, python)).values.values())
        if builds == {"gpu"} or not (vendor or None in builds):
            console.say("using PyTorch's all-reduce" + ("" if vendor else ", on CPUs, since these hosts have no GPUs"))
            plan.builds = {"torch-tests": Build(recipe="torch-tests")}
            plan.cases[0] = replace(case, launcher="torchrun", args=[] if vendor else list(ON_GLOO))
            return
    if has_program:
        return
    if vendor is None:
        console.say("these hosts have no GPUs, so the CPU benchmark stands in")
        plan.builds = dict(CPU_BUILD)
        return
    finding = fan_out(nodes, lambda node: node.host.run(node.exports + vendor.find_library_script()).stdout.strip())
    homes = set(deployment.cluster.survivors(finding).values())
    if len(homes) > 1 or not (home := homes.pop()):
        plan.builds = {name: Build(recipe=name) for name in (vendor.library, vendor.tests)}
        return
    console.say(f"using the {vendor.library} in {home}")
    env = {} if home in ("/usr", vendor.usual_home) else {"NCCL_HOME": home}
    plan.builds = {vendor.tests: Build(recipe=vendor.tests, env=env)}
