import re
import shutil

import pytest

from tests.support.cli import TOOLS, require, sh, wait_for, write_plan

pytestmark = pytest.mark.heavy
DOCKERD = "dockerd --data-root /run/lab/docker --bridge=none --iptables=false --ip-forward=false --ip-masq=false"


@pytest.fixture(scope="module")
def lab(labs):
    return labs.fresh(2)


def start_docker(lab):
    require(shutil.which("dockerd"), "Docker")
    for node in lab.addresses:
        lab.serve(node, "dockerd", f"exec {DOCKERD} --group {lab.USER} --insecure-registry controller:5000")
    wait_for(lambda: all(lab.on(node, "docker ps", check=False) for node in lab.addresses), what="dockerd")


def install_apptainer(lab):
    require((TOOLS / "cluster/bin/apptainer").exists(), "Apptainer")
    for node in lab.addresses:
        lab.as_user(node, f"echo 'PATH=$PATH:{TOOLS}/cluster/bin; export APPTAINER_NO_HTTPS=1 HOSTS_OWN=1' >.bashrc")


@pytest.mark.parametrize(
    ("engine", "prepare"), [("podman", None), ("docker", start_docker), ("apptainer", install_apptainer)]
)
def test_each_engine_passes_smoke_and_pulls_from_a_registry(lab, ckit, engine, prepare):
    if prepare:
        prepare(lab)
    image = f"controller:5000/{lab.image('tiny')}" if prepare else lab.image("tiny")
    pulled = sh("pulled", '[ -e /home/app ] && [ -z "$HOSTS_OWN" ]', image=image, nodes=1, ranks_per_node=1)
    plan = ("--plan", write_plan(sh("inside", "[ ! -e /run/lab ]"), extends="smoke", container={"engine": engine}))
    assert len(ckit("deploy", "build", "run", *plan, "--json").json["cases"]) == 7
    assert "unchanged" in ckit("deploy", *plan).err
    assert "removed clusterkit-root-tester-trial" in ckit("teardown", *plan).err
    assert "up to date" in ckit("deploy", "build", "teardown", *plan).err
    write_plan(pulled, container={"engine": engine, "relay": True})
    done = ckit("deploy", "--pull", "run", "teardown", *plan, "--json")
    assert len(set(done.json["images"][image].values())) == 1
    assert ("relayed from node01 to node02" in done.err) == (engine != "apptainer")


def test_hosts_that_share_a_home_pull_an_apptainer_image_once(lab, ckit):
    (lab.layout.shared / "home").mkdir(mode=0o777)
    (lab.layout.shared / "home").chmod(0o777)
    for node in lab.addresses:
        lab.on(node, f"mount --bind {lab.layout.shared}/home /home/{lab.USER}")
    install_apptainer(lab)
    image = f"controller:5000/{lab.image('tiny', 'shared')}"
    ckit("deploy", "--plan", write_plan(sh("c", ":"), container={"engine": "apptainer", "image": image}))
    requests = (lab.layout.folder / "registry.log").read_text()
    assert len(set(re.findall(r'(?m)^(\S+) - - .*"GET /v2/lab/tiny/manifests/shared', requests))) == 1
