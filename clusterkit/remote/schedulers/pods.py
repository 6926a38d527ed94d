"""Kubernetes manifests for a gang of worker pods, one a node. Pure."""

from collections.abc import Mapping, Sequence
from typing import Any

from clusterkit.errors import InputError
from clusterkit.plans.formats.kubernetes_jobs import GPU_RESOURCES
from clusterkit.plans.model import HOST_IMAGE, Container, Kubernetes, Plan

Manifest = dict[str, Any]
JOB_LABEL, OWNER_LABEL = "clusterkit.job", "clusterkit.owner"


def pod(
    plan: Plan, image: str, name: str, command: Sequence[str], gpus: int, host_paths: Mapping[str, str]
) -> Manifest:
    """Return a pod template. `host_paths` maps a path in the pod to a folder on the node, which is made if need be."""
    settings, container = plan.kubernetes or Kubernetes(), plan.container or Container()
    if image == HOST_IMAGE:
        raise InputError("the image 'host' is made by deploy on plain hosts; give pods one with Open MPI by --image")
    limits: dict[str, int | str] = {}
    if gpus and plan.gpu:
        limits[GPU_RESOURCES[plan.gpu]] = gpus
    if settings.rdma_resource:
        resource, _, count = settings.rdma_resource.partition("=")
        limits[resource] = count or 1
    # A quota may ask for both requests and limits, and a limit sets both.
    limits |= {name: amount for name in ("cpu", "memory") if (amount := getattr(settings, name))}
    volumes: list[Manifest] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    mounts: list[Manifest] = [{"name": "shm", "mountPath": "/dev/shm"}]
    for index, mount in enumerate([*container.mounts, *(f"{source}:{to}" for to, source in host_paths.items())]):
        source, target, *mode = mount.split(":") if ":" in mount else (mount, mount)
        made = {"type": "DirectoryOrCreate"} if target in host_paths else {}
        volumes.append({"name": f"host{index}", "hostPath": {"path": source} | made})
        mounts.append({"name": f"host{index}", "mountPath": target} | ({"readOnly": True} if "ro" in mode else {}))
    # Mounting /dev/infiniband would not grant access to it: that takes an RDMA resource, or privilege.
    # As in the engines: root, since an image's own user could not write to the store or install packages.
    security: Manifest = {"runAsUser": 0, "runAsGroup": 0, "capabilities": {"add": ["IPC_LOCK", "SYS_PTRACE"]}}
    if container.privileged:
        security["privileged"] = True
    spec = {
        "hostNetwork": True,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "shareProcessNamespace": True,  # so that the pod's first process reaps orphans
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": settings.node_selector,
        "tolerations": [
            {key: int(v) if key == "tolerationSeconds" else v for key, v in each.items()}
            for each in settings.tolerations
        ],
        "containers": [
            {
                "name": name,
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "command": list(command),
                "resources": {"limits": limits},
                "securityContext": security,
                "volumeMounts": mounts,
            }
        ],
        "volumes": volumes,
    }
    return {"spec": {key: value for key, value in spec.items() if value}}


def one_a_node(template: Manifest, labels: Mapping[str, str]) -> Manifest:
    apart = {"labelSelector": {"matchLabels": dict(labels)}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    return {"metadata": {"labels": dict(labels)}, "spec": template["spec"] | {"affinity": affinity}}


def volcano_job(metadata: Manifest, tasks: list[Manifest], queue: str | None, **more: Any) -> Manifest:
    gang = sum(task["replicas"] for task in tasks)
    spec = {"schedulerName": "volcano", "queue": queue or "default", "minAvailable": gang, **more, "tasks": tasks}
    return {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": metadata, "spec": spec}


def worker_job(metadata: Manifest, template: Manifest, nodes: int, settings: Kubernetes, *, volcano: bool) -> Manifest:
    """Describe the workers' job. The pods only sleep, so a forgotten job ends by itself and is then deleted."""
    if volcano:
        tasks = [{"name": "worker", "replicas": nodes, "template": template}]
        return volcano_job(metadata, tasks, settings.queue, ttlSecondsAfterFinished=60)
    # With a limit of 0, one lost pod would end the others too.
    spec = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes, "backoffLimit": nodes}
    expiry = {"activeDeadlineSeconds": settings.expire_hours * 3600, "ttlSecondsAfterFinished": 60}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": spec | expiry | {"template": template},
    }
