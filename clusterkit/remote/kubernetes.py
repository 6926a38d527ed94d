"""Hosts from Kubernetes: worker pods, named after their nodes, with shells through kubectl."""

import hashlib
import json
import subprocess
import time
from typing import Any

from clusterkit import console
from clusterkit.errors import ClusterError, InputError
from clusterkit.hosts.names import folded_lines
from clusterkit.plans.model import Kubernetes
from clusterkit.remote import pods
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import Host
from clusterkit.remote.link import CommandLink
from clusterkit.remote.pods import JOB_LABEL, OWNER_LABEL, Manifest

_VOLCANO = "jobs.batch.volcano.sh"
_HOPELESS = {"ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"}
_SPEC_NOTE = "clusterkit.spec"


class Gang:
    """One user's job of worker pods. It outlives a command, as containers do, until teardown."""

    def __init__(self, namespace: str, owner: str, deployment: str | None) -> None:
        self._kubectl = ["kubectl", *([f"--namespace={namespace}"] if namespace else [])]
        self.name = f"clusterkit-{owner}-{deployment}"[:50].rstrip("-") if deployment else None
        self.labels = {OWNER_LABEL: owner} | ({JOB_LABEL: self.name} if self.name else {})
        self._selector = "--selector=" + ",".join(f"{key}={value}" for key, value in self.labels.items())
        self._started: set[str] = set()

    def manifest(self, template: Manifest, nodes: int, settings: Kubernetes, volcano: bool) -> Manifest:
        template = pods.one_a_node(template, self.labels)
        spec = hashlib.sha256(json.dumps([template, nodes, settings.queue]).encode()).hexdigest()[:12]
        metadata = {"name": self.name, "labels": self.labels, "annotations": {_SPEC_NOTE: spec}}
        return pods.worker_job(metadata, template, nodes, settings, volcano)

    def start(self, template: Manifest, nodes: int, settings: Kubernetes) -> None:
        manifest = self.manifest(template, nodes, settings, self._has_volcano())
        existing = self._list(self._kinds())
        notes = [job["metadata"].get("annotations", {}).get(_SPEC_NOTE) for job in existing]
        ended = any(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in self._pods())
        if notes != [manifest["metadata"]["annotations"][_SPEC_NOTE]] or ended:
            if existing:
                self.release()
            self._run("create", "--filename=-", text=json.dumps(manifest))
            console.say(f"created job {self.name} with {console.counted(nodes, 'pod')}")
        self._await(nodes, settings.wait)

    def cluster(self) -> Cluster:
        running = sorted(filter(_is_running, self._pods()), key=lambda pod: pod["spec"]["nodeName"])
        jobs = {pod["metadata"]["labels"][JOB_LABEL] for pod in running}
        if len(jobs) != 1:
            raise InputError(
                f"several jobs of yours are running ({', '.join(sorted(jobs))}); choose one with --plan"
                if jobs
                else "no worker pods of yours are running there; start them with deploy --plan"
            )
        self._started = {pod["metadata"]["name"] for pod in running}

        def host(pod: Manifest) -> Host:
            words = [*self._kubectl, "exec", pod["metadata"]["name"]]
            return Host(pod["spec"]["nodeName"], CommandLink([*words, "-i", "--"], [*words, "-it", "--"]))

        cluster = Cluster([host(pod) for pod in running], self)
        cluster.hosts_are_containers = True
        return cluster

    def obituary(self) -> str | None:
        """One lost pod is a lost node. When all are gone, it is the job that has ended."""
        left = {pod["metadata"]["name"] for pod in self._pods() if _is_running(pod)} & self._started
        return None if left else "the Kubernetes job was deleted, or has expired"

    def release(self) -> None:
        deleted = self._run("delete", self._kinds(), self._selector, "--cascade=background", "--output=name")
        self._run("delete", "pods", self._selector, "--timeout=60s")
        console.say(f"deleted {', '.join(deleted.split()) or 'no job'}")

    def _await(self, nodes: int, patience: int) -> None:
        deadline, told = time.monotonic() + patience, ""
        while True:
            found = self._pods()
            if sum(map(_is_running, found)) >= nodes:
                return
            waits = {pod["spec"].get("nodeName") or pod["metadata"]["name"]: _why_waiting(pod) for pod in found}
            reasons = {name: f"{reason}: {message}".rstrip(": ") for name, (reason, message) in waits.items() if reason}
            text = folded_lines(reasons) or f"the job has {len(found)} of its {nodes} pods"
            if time.monotonic() > deadline or any(reason in {*_HOPELESS, "Failed"} for reason, _ in waits.values()):
                self.release()
                raise ClusterError(f"the worker pods did not start:\n{text}")
            if text != told and "Unschedulable" in text:
                console.say(f"waiting up to {deadline - time.monotonic():.0f} s: {text}")
            told = text
            time.sleep(0.5)

    def _has_volcano(self) -> bool:
        return "batch.volcano.sh/" in self._run("api-versions")

    def _kinds(self) -> str:
        return f"jobs.batch,{_VOLCANO}" if self._has_volcano() else "jobs.batch"

    def _pods(self) -> list[Manifest]:
        return [pod for pod in self._list("pods") if "deletionTimestamp" not in pod["metadata"]]

    def _list(self, kinds: str) -> Any:
        return json.loads(self._run("get", kinds, self._selector, "--output=json"))["items"]

    def _run(self, *args: str, text: str = "") -> str:
        try:
            done = subprocess.run([*self._kubectl, *args], input=text, capture_output=True, text=True, timeout=90)
        except FileNotFoundError:
            raise InputError("kubectl is not installed on this machine") from None
        except subprocess.TimeoutExpired:
            raise ClusterError(f"kubectl {args[0]} gave no answer within 90 s") from None
        if done.returncode:
            raise ClusterError(f"kubectl {args[0]}: {' '.join(done.stderr.strip().splitlines()[-2:])}")
        return done.stdout


def _is_running(pod: Manifest) -> bool:
    return bool(pod["status"].get("phase") == "Running")


def _why_waiting(pod: Manifest) -> tuple[str, str]:
    status = pod["status"]
    for container in status.get("containerStatuses", []):
        if waiting := container["state"].get("waiting"):
            return waiting.get("reason", ""), waiting.get("message", "")
        if ended := container["state"].get("terminated"):
            return "Failed", f"{ended.get('reason', '')} {ended.get('message', '')}"
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return condition.get("reason", ""), condition.get("message", "")
    return ("Failed", status.get("message", "")) if status.get("phase") == "Failed" else ("", "")
