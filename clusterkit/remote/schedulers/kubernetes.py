"""Hosts from Kubernetes: worker pods, named after their nodes, with shells through kubectl."""

import hashlib
import json
import subprocess
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from clusterkit import console
from clusterkit.errors import ClusterError, InputError
from clusterkit.hosts.labels import Labels
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.plans.model import Kubernetes
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import TRANSFER_TIMEOUT, Host
from clusterkit.remote.link import CommandLink
from clusterkit.remote.schedulers import pods
from clusterkit.remote.schedulers.pods import JOB_LABEL, OWNER_LABEL, Manifest

_VOLCANO = "jobs.batch.volcano.sh"
_HOPELESS = {"ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"}
_HELD_BACK = {"FailedCreate", "Unschedulable", "PodGroupPending"}  # the reasons of events
_SPEC_NOTE = "clusterkit.spec"
_ADVICE = {
    "PodSecurity": "The pods need the host's network and a folder on the node: use a namespace that is `privileged`.",
    "must specify": "Give `cpu` and `memory` under `kubernetes` in the plan, or in --hosts.",
}


class WorkerPods:
    """One user's job of worker pods. It outlives a command, as containers do, until teardown."""

    def __init__(self, namespace: str, owner: str, deployment: str | None) -> None:
        self._kubectl = ["kubectl", *([f"--namespace={namespace}"] if namespace else [])]
        self.name = f"clusterkit-{owner}-{deployment}"[:50].rstrip("-") if deployment else None
        self.labels = {OWNER_LABEL: owner} | ({JOB_LABEL: self.name} if self.name else {})
        self._selector = "--selector=" + ",".join(f"{key}={value}" for key, value in self.labels.items())
        self._started: set[str] = set()

    def manifest(self, template: Manifest, nodes: int, settings: Kubernetes, *, volcano: bool) -> Manifest:
        template = pods.one_a_node(template, self.labels)
        spec = hashlib.sha256(json.dumps([template, nodes, settings.queue]).encode()).hexdigest()[:12]
        metadata = {"name": self.name, "labels": self.labels, "annotations": {_SPEC_NOTE: spec}}
        return pods.worker_job(metadata, template, nodes, settings, volcano=volcano)

    def start(
        self,
        template: Manifest,
        nodes: int,
        settings: Kubernetes,
        before_replacing: Callable[[], None],
        *,
        pull: bool = False,
    ) -> None:
        manifest = self.manifest(template, nodes, settings, volcano=self._may_use_volcano)
        if pull:  # after the job's digest is made, so that the next deploy finds it unchanged
            template["spec"]["containers"][0]["imagePullPolicy"] = "Always"
        existing = self._list(self._kinds())
        notes = [job["metadata"].get("annotations", {}).get(_SPEC_NOTE) for job in existing]
        ended = any(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in self._pods())
        if notes != [manifest["metadata"]["annotations"][_SPEC_NOTE]] or ended or pull:
            if existing:
                before_replacing()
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
        cluster = Cluster(list(map(self._host, running)), self)
        cluster.hosts_are_containers = True
        return cluster

    def hosts(self) -> list[Host]:
        """Return the running pods of all our jobs, each under its own name."""
        return [self._host(pod, pod["metadata"]["name"]) for pod in filter(_is_running, self._pods())]

    def _host(self, pod: Manifest, name: str = "") -> Host:
        words = [*self._kubectl, "exec", pod["metadata"]["name"]]
        image = pod["status"]["containerStatuses"][0]["imageID"].rpartition(":")[2]
        link = CommandLink([*words, "-i", "--", "env", f"CLUSTERKIT_IMAGE={image}"], [*words, "-it", "--"])
        return Host(name or pod["spec"]["nodeName"], link)

    def host_labels(self) -> Labels:
        try:
            nodes = json.loads(self._run("get", "nodes", "--output=json"))["items"]
        except ClusterError:  # a namespace's admin has no right to them
            console.say("the nodes' labels cannot be read: that takes the right to list nodes")
            return {}
        return {node["metadata"]["name"]: node["metadata"].get("labels", {}) for node in nodes}

    def end_reason(self) -> str | None:
        """One lost pod is a lost node. When all are gone, it is the job that has ended."""
        left = {pod["metadata"]["name"] for pod in self._pods() if _is_running(pod)} & self._started
        return None if left else "the Kubernetes job was deleted, or has expired"

    def release(self) -> None:
        deleted = self._run("delete", self._kinds(), self._selector, "--cascade=background", "--output=name")
        self._run("delete", "pods", self._selector, "--timeout=60s")
        console.say(f"deleted {', '.join(deleted.split()) or 'no job'}")

    def _await(self, nodes: int, patience: int) -> None:
        """Wait `patience` seconds for the pods to be placed, and longer for their images."""
        started, told = time.monotonic(), ""
        while True:
            found = self._pods()
            if sum(map(_is_running, found)) >= nodes:
                return
            waits = {pod["spec"].get("nodeName") or pod["metadata"]["name"]: _why_waiting(pod) for pod in found}
            events = self._events(found)
            failures = [event["message"] for event in events if event["reason"] == "FailedCreate"]
            refusals = [message for message in failures if "forbidden" in message or "denied" in message]
            pulling = _pulling(found, events)
            lines = [folded_lines({name: ": ".join(filter(None, why)) for name, why in waits.items() if why[0]})]
            if len(found) < nodes:
                reasons = refusals or [event["message"] for event in events if event["reason"] in _HELD_BACK]
                lines += [f"the job has {len(found)} of its {nodes} pods", *reasons[-1:]]
            text = "\n".join(filter(None, lines))
            left = (TRANSFER_TIMEOUT if pulling else patience) - (time.monotonic() - started)
            if left < 0 or refusals or any(reason in {*_HOPELESS, "Failed"} for reason, _ in waits.values()):
                self.release()
                advice = [line for sign, line in _ADVICE.items() if sign in text]
                raise ClusterError("\n".join(["the worker pods did not start:", text, *advice]))
            text = f"pulling the image on {fold(pulling)}" if pulling else text
            if text != told and (pulling or "Unschedulable" in text or time.monotonic() - started > 2):
                console.say(f"waiting up to {left:.0f} s: {text}")
                told = text
            time.sleep(0.5)

    def _events(self, found: list[Manifest]) -> list[Manifest]:
        """List the events of the present job, its PodGroup and its pods, if this user may read them."""
        uids = [each["metadata"]["uid"] for each in (*self._list(self._kinds()), *found)]
        try:
            events = json.loads(self._run("get", "events", "--output=json"))["items"]
        except ClusterError:
            return []

        def is_ours(about: Manifest) -> bool:  # a PodGroup's name ends in its job's uid
            return any(uid == about.get("uid") or about.get("name", "").endswith(uid) for uid in uids)

        return [{"message": "", "reason": ""} | event for event in events if is_ours(event["involvedObject"])]

    @cached_property
    def _may_use_volcano(self) -> bool:
        """Volcano's installer gives a namespace's admins no right to its jobs."""
        if "batch.volcano.sh/" not in self._run("api-versions"):
            return False
        try:
            return self._run("auth", "can-i", "create", _VOLCANO).startswith("yes")
        except ClusterError:  # "no" has exit status 1
            return False

    def _kinds(self) -> str:
        return f"jobs.batch,{_VOLCANO}" if self._may_use_volcano else "jobs.batch"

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


def _pulling(found: list[Manifest], events: list[Manifest]) -> list[str]:
    """List the nodes that have begun to pull the image, and not finished."""

    def count(pod: Manifest, reason: str) -> int:
        return sum(e["reason"] == reason and e["involvedObject"].get("uid") == pod["metadata"]["uid"] for e in events)

    return [
        pod["spec"]["nodeName"] for pod in found if count(pod, "Pulling") > count(pod, "Pulled") + count(pod, "Failed")
    ]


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
