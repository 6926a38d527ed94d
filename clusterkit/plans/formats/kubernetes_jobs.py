"""A Volcano Job, an MPIJob or a JobSet as a plan.

The workers give the image, nodes and GPUs, and the launcher gives the cases.
"""

import re
import shlex
from typing import Any

from msgspec import Struct

from clusterkit.hosts.names import MAX_HOSTS
from clusterkit.plans.document import Blank, Document
from clusterkit.plans.formats.launch import Allocation
from clusterkit.plans.formats.launch_script import read_launch_script
from clusterkit.plans.model import Container, GpuVendor, Kubernetes, Plan
from clusterkit.plans.shell import is_known, unknown
from clusterkit.plans.validate import validate

GPU_RESOURCES: dict[GpuVendor, str] = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "any": "nvidia.com/gpu"}
END_OF_CASES = "END_OF_CASES"  # ends the here-document that holds the cases of our own export
_MPIRUN = re.compile(r"\bmpi(run|exec)\b")
_FIRST_POD = {"JOB_COMPLETION_INDEX": "0"}  # which is the one that launches


class _Part(Struct, rename="camel", kw_only=True):
    pass


class _Variable(_Part):
    name: str
    value: str | None = None
    value_from: Any = None


class _Resources(_Part):
    limits: dict[str, str] = {}


class _Security(_Part):
    privileged: bool = False


class _Container(_Part):
    image: str
    command: list[str] = []
    args: list[str] = []
    env: list[_Variable] = []
    working_dir: str | None = None
    resources: _Resources | None = None
    security_context: _Security | None = None

    @property
    def script(self) -> str:
        """Its command as shell, with the $(NAME) that Kubernetes would fill in."""
        given = {variable.name: variable.value for variable in self.env if variable.value is not None}
        words = [re.sub(r"\$\((\w+)\)", lambda at: given.get(at[1], at[0]), word) for word in self.command + self.args]
        inline = next((index for index, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), None)
        return words[inline + 1] if inline is not None and words[0].endswith("sh") else shlex.join(words)

    @property
    def variables(self) -> dict[str, str]:
        elsewhere = "${}, which Kubernetes fills in"
        return {v.name: unknown(elsewhere.format(v.name)) if v.value_from else v.value or "" for v in self.env}


class _Pod(_Part):
    containers: list[_Container]
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, str]] = []


class _Template(_Part):
    spec: _Pod


class _Task(_Part):
    template: _Template
    replicas: int = 1


class _Parallel(_Part):
    template: _Template
    parallelism: int = 1


class _ParallelTemplate(_Part):
    spec: _Parallel


class _Replicated(_Part):
    template: _ParallelTemplate
    replicas: int = 1


class _JobSpec(_Part):
    tasks: list[_Task] = []  # Volcano's
    queue: str | None = None
    mpi_replica_specs: dict[str, _Task] = {}  # an MPIJob's
    slots_per_worker: int = 1
    replicated_jobs: list[_Replicated] = []  # a JobSet's

    def all_tasks(self) -> list[_Task]:
        parallel = [(each.template.spec, each.replicas) for each in self.replicated_jobs]
        replicated = [_Task(template=spec.template, replicas=spec.parallelism * times) for spec, times in parallel]
        return [*self.tasks, *self.mpi_replica_specs.values(), *replicated]


class _Job(_Part):
    spec: _JobSpec


def is_job(data: Any) -> bool:
    if not isinstance(data, dict):
        return False
    kind = data.get("kind")
    return kind in ("MPIJob", "JobSet") or (kind == "Job" and "volcano" in str(data.get("apiVersion")))


def read_job(document: Document, name: str) -> Plan:
    job = validate(document, _without_blanks(document.data), _Job).spec
    tasks = [(task, _main(task.template.spec.containers)) for task in job.all_tasks() if task.template.spec.containers]
    launching = [pair for pair in tasks if _MPIRUN.search(pair[1].script)]
    if not launching:
        raise document.error(["spec"], "no container of this job has an mpirun line; give the script that it runs")
    launcher = launching[0][1]
    workers, worker = next((pair for pair in tasks if pair not in launching), launching[0])
    if not 0 < min(workers.replicas, job.slots_per_worker) <= max(workers.replicas, job.slots_per_worker) <= MAX_HOSTS:
        raise document.error(["spec"], f"the workers, and their slots, must number from 1 to {MAX_HOSTS}")
    limits = worker.resources.limits if worker.resources else {}
    vendor = next((vendor for vendor, resource in GPU_RESOURCES.items() if resource in limits), None)
    gpus = (
        int(limits[GPU_RESOURCES[vendor]])
        if vendor and re.fullmatch(r"[0-9]{1,3}", limits[GPU_RESOURCES[vendor]])
        else 0
    )
    # A JobSet's script writes its own host file, which by custom has a slot for each GPU.
    slots = job.slots_per_worker if job.mpi_replica_specs else gpus if job.replicated_jobs else None
    # Whatever counts the lines of the job's host file gives the number of workers.
    script = re.sub(
        r"(?i)\$\((?=[^()\n]*host)[^()\n]*(?:wc -l|\$=|grep -c)[^()\n]*\)", str(workers.replicas), launcher.script
    )
    if f"<<'{END_OF_CASES}'" in script:  # our own export, whose other lines only judge the cases
        script = "\n".join(line if line.startswith("  mpirun ") else "" for line in script.splitlines())
    inherited = launcher.variables | _FIRST_POD
    source = f"{document.name}'s launcher"
    cases = read_launch_script(script, source, name, inherited, Allocation(workers.replicas, None, slots or None)).cases
    for case in cases:
        case.env = {name: value for name, value in worker.variables.items() if is_known(value)} | case.env
        case.image, case.cwd = worker.image, case.cwd or launcher.working_dir
    privileged = bool(worker.security_context and worker.security_context.privileged)
    return Plan(
        name=name,
        cases=cases,
        gpu=vendor,
        container=Container(image=worker.image, privileged=privileged),
        kubernetes=Kubernetes(
            queue=job.queue,
            gpus=gpus or None,
            rdma_resource=next((f"{key}={count}" for key, count in limits.items() if re.search("rdma|efa", key)), None),
            node_selector=workers.template.spec.node_selector,
            tolerations=workers.template.spec.tolerations,
        ),
    )


def _main(containers: list[_Container]) -> _Container:
    """Pass over sidecars."""

    def has_gpus(container: _Container) -> bool:
        return bool(container.resources and container.resources.limits.keys() & GPU_RESOURCES.values())

    return max(containers, key=lambda container: (bool(_MPIRUN.search(container.script)), has_gpus(container)))


def _without_blanks(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_blanks(value) for key, value in data.items() if not isinstance(value, Blank | None)}
    return [_without_blanks(item) for item in data] if isinstance(data, list) else data
