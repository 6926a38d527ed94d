import json
import os
from pathlib import Path

import pytest

from tests.schedulers import kubernetes
from tests.schedulers.kubernetes import IMAGE, WORKERS, kubectl
from tests.support.cli import DATA, needs_data, sh, wait_for, write_plan

pytestmark = pytest.mark.heavy
CONTAINER = {"image": IMAGE, "mounts": ["/usr:/usr:ro"]}
HOSTS = ("--hosts", "k8s:default")


@pytest.fixture(scope="module")
def started(labs):
    folder = labs.fresh(3).layout.shared / "kubernetes"
    kubernetes.start(labs, folder)
    yield folder
    labs.down()


@pytest.fixture(autouse=True)
def cluster(started, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", f"{started}/kubeconfig")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{kubernetes.BIN}")


def test_smoke_and_the_on_call_tools_work_across_two_pods(ckit):
    odd = sh("blame", '[ "$(hostname)" = node01 ]')
    for node in WORKERS:
        kubectl("label", "node", node, f"topology.kubernetes.io/rack=rack-of-{node}")
    plan = ("--plan", write_plan(odd | {"across": "rack"}, extends="smoke", container=CONTAINER), *HOSTS)
    cases = ckit("deploy", "build", "run", *plan, "--json", status=2).json["cases"]
    assert [(case["status"], case["hosts"]) for case in cases[:6]] == [("pass", WORKERS)] * 6
    assert cases[6]["host"] == "node02"
    assert list(ckit("exec", "df /dev/shm | grep tmpfs", *HOSTS, "--json").json["hosts"]) == WORKERS
    assert "created" not in ckit("deploy", "doctor", "triage", *plan).err
    assert json.loads(kubectl("get", "jobs", "-o", "json"))["items"][0]["spec"]["activeDeadlineSeconds"] == 12 * 3600
    ckit("teardown", *plan)
    assert kubectl("get", "jobs,pods", "-o", "name") == ""
    assert "up to date" in ckit("deploy", "build", "teardown", *plan).err


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"container": CONTAINER, "gpu": "nvidia", "kubernetes": {"wait": 3}}, "Insufficient nvidia.com/gpu"),
        ({"container": "localhost/nothing:1"}, "ImagePullBackOff"),
    ],
)
def test_a_pod_that_cannot_start_is_reported_with_its_reason(ckit, settings, reason):
    assert reason in ckit("deploy", "--plan", write_plan(sh("c", ":"), **settings), *HOSTS, status=2).err
    assert kubectl("get", "jobs", "-o", "name") == ""


def test_pull_asks_the_registry_though_the_image_is_there(ckit):
    plan = write_plan(sh("c", ":"), container=CONTAINER)
    assert "ImagePull" in ckit("deploy", "--pull", "--plan", plan, *HOSTS, status=2).err


def test_a_refusal_is_shown_at_once_with_its_reason(ckit):
    def deploy(namespace, status, **settings):
        plan = write_plan(sh("c", ":"), container=CONTAINER, kubernetes=settings)
        return ckit("deploy", "teardown", "--plan", plan, "--hosts", f"k8s:{namespace}", status=status).err

    for namespace in ("strict", "rationed"):
        kubectl("create", "namespace", namespace)
    kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=baseline")
    kubectl("create", "quota", "cpu", "--hard=requests.cpu=2", "--namespace=rationed")
    assert "violates PodSecurity" in deploy("strict", status=2)
    assert "must specify requests.cpu" in deploy("rationed", status=2)
    assert "created job" in deploy("rationed", status=0, cpu="100m")


@needs_data
def test_the_server_accepts_our_volcano_jobs_with_the_real_crd(ckit):
    kubectl("create", "-f", DATA / "kubernetes/volcano-job-crd.yaml")
    try:
        wait_for(lambda: "volcano" in kubectl("api-versions"))
        for plan in (
            "oci-h100",
            "ainic",
            "device-api",
            "nccl",
            "mscclpp-fallback",
            DATA / "kubernetes/oci-h100-job.yaml",
        ):
            job = ckit(
                "export",
                "--to",
                "volcano",
                "--plan",
                plan,
                "--arch",
                "gfx950" if plan in ("ainic", "device-api") else "90",
            ).out
            assert kubectl("apply", "--server-side", "--dry-run=server", "-f", "-", text=job)
        # With no Volcano controller, no pod ever comes.
        settings = {
            "wait": 4,
            "queue": "q",
            "rdma_resource": "rdma/hca=2",
            "tolerations": [{"key": "k", "operator": "Exists"}],
        }
        deploying = ckit.start(
            "deploy", "--plan", write_plan(sh("c", ":"), nodes=2, container=IMAGE, kubernetes=settings), *HOSTS
        )
        (job,) = wait_for(lambda: json.loads(kubectl("get", "jobs.batch.volcano.sh", "-o", "json"))["items"])
        assert (job["spec"]["minAvailable"], job["spec"]["queue"]) == (2, "q")
        assert "0 of its 2 pods" in ckit.finish(deploying).err
        # A namespace's admin has no right to Volcano's jobs, and gets a plain one.
        kubectl("create", "rolebinding", "ann", "--clusterrole=admin", "--user=ann")
        config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
        config["users"][0]["user"]["as"] = "ann"
        Path("anns").write_text(json.dumps(config))
        plan = write_plan(sh("c", '[ "$(id -u)" = 0 ]'), container=CONTAINER)
        record = ckit("deploy", "run", "teardown", "--plan", plan, *HOSTS, "--json", env={"KUBECONFIG": "anns"}).json
        assert all(map(len, record["images"][IMAGE].values()))
    finally:
        kubectl("delete", "-f", DATA / "kubernetes/volcano-job-crd.yaml")
