"""How an image reaches the nodes."""

import gzip
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from clusterkit.deploy.image_steps import image_steps
from clusterkit.plans.load import load_plan
from tests.support.cli import sh, write_files, write_plan

PLAN = ("--plan", "plan.yaml", "--exclude", "node04")
THREE = ["node01", "node02", "node03"]


@pytest.fixture(autouse=True)
def no_image_stays(request):
    yield
    if "lab" in request.fixturenames:
        for node in THREE:
            request.node.funcargs["lab"].as_user(node, "podman rmi -f $(podman images -q '*prepared*') 2>&1 || :")


@contextmanager
def no_registry_for(lab, nodes):
    rule = "add table ip offline; add chain ip offline o { type filter hook output priority 0; };"
    for node in nodes:
        lab.on(node, f"nft '{rule} add rule ip offline o tcp dport {{ 5000, 8080 }} reject'")
    try:
        yield
    finally:
        for node in nodes:
            lab.on(node, "nft delete table ip offline")


@pytest.mark.heavy
def test_an_image_and_its_packages_cross_the_uplink_once(lab, ckit):
    case = sh("c", '[ -d /etc/libibverbs.d ] && [ "$(cat ${dir.work}/own)" = "$(hostname)" ]', nodes=3)
    container = {"image": lab.image("vendor", "once", ["ONCE=1"]), "relay": True}
    setup = ["apt-get update -qq && apt-get install -qq -y ibverbs-providers", "hostname >own"]
    write_plan(case, container=container, setup=setup)
    with no_registry_for(lab, THREE[1:]):
        done = ckit("deploy", "run", *PLAN, "--json")
        assert "relayed from node01 to node[02-03]" in done.err
        assert len(set(done.json["images"]["lab/vendor:once"].values())) == 1
        assert ckit("deploy", "teardown", *PLAN).err.count("unchanged") == 1


def test_hosts_with_no_way_to_the_registry_get_it_from_one_that_has(lab, ckit):
    write_plan(sh("c", ":"), container=lab.image("tiny", "peer", ["WAY=peer"]))
    with no_registry_for(lab, ["node01", "node03"]):
        assert (
            "relayed from node02 to node[01,03]" in ckit("deploy", "exec", '[ "$WAY" = peer ]', "teardown", *PLAN).err
        )


def test_a_fresh_pull_reaches_hosts_that_have_the_older_image_by_either_way(lab, ckit):
    for edition, hosts in (("old", ("--plan", "plan.yaml", "--exclude", "node[01,04]")), ("new", PLAN)):
        write_plan(sh("c", ":"), container={"image": lab.image("tiny", "both", [f"EDITION={edition}"]), "relay": True})
        ckit("deploy", "--pull", "exec", f'[ "$EDITION" = {edition} ]', "teardown", *hosts)


def test_a_relayed_image_has_no_variable_of_the_host_that_made_it(lab, ckit):
    def variables(relay):
        write_plan(sh("c", ":"), container={"image": lab.image("tiny", "plain", ["PLAIN=1"]), "relay": relay})
        look = "env | sort | grep -v CLUSTERKIT"
        done = ckit("deploy", "exec", look, *PLAN, "--json")
        ckit("teardown", *PLAN)
        return {name: answer["stdout"] for name, answer in done.json["hosts"].items()}

    lab.write("node01", "/etc/profile.d/proxy.sh", "export https_proxy=http://ann:hush@controller no_proxy=controller")
    try:
        relayed = variables(relay=True)
        assert "hush" not in lab.as_user("node02", "podman image inspect $(podman images -q '*prepared*')")
        lab.as_user("node02", "podman rmi $(podman images -q '*prepared*')")
        assert relayed["node02"] == variables(relay=False)["node02"]
    finally:
        lab.on("node01", "rm /etc/profile.d/proxy.sh")


def test_a_tar_file_serves_and_a_new_one_under_its_name_replaces_it(lab, ckit):
    for edition in ("old", "new"):
        image = lab.image("tiny", "saved", [f"EDITION={edition}"])
        saved = lab.layout.shared / "saved.tar"
        lab.as_user("node04", f"podman pull -q docker.io/{image}; rm -f {saved}; podman save -q -o {saved} {image}")
        Path("image.tgz").write_bytes(gzip.compress(saved.read_bytes()))
        write_plan(sh("c", ":"), container="image.tgz")
        ckit("deploy", "exec", f'[ "$EDITION" = {edition} ]', *PLAN)
    Path("image.tgz").write_text("no image")
    assert "image.tgz" in ckit("deploy", *PLAN, status=2).err
    Path("image.tgz").unlink()
    assert "image.tgz: no such image file" in ckit("deploy", *PLAN, status=1).err
    ckit("teardown", *PLAN)


def test_an_image_that_only_the_controller_has_serves(lab, ckit, tmp_path, monkeypatch):
    folders = f'runroot = "{tmp_path}/run"\ngraphroot = "{tmp_path}/images"'
    write_files({"storage.conf": f'[storage]\ndriver = "vfs"\n{folders}\n'})
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
    lab.image("tiny")
    tiny = "/opt/clusterkit-tools/images/tiny.tar"
    subprocess.run(["podman", "import", "-q", "-c", "ENV MADE=here", tiny, "localhost/mine:1"], check=True)
    write_plan(sh("c", ":"), container="localhost/mine:1")
    assert "gets this machine's" in ckit("deploy", "exec", '[ "$MADE" = here ]', "teardown", *PLAN).err


@pytest.mark.parametrize(
    ("step", "is_shared"),
    [
        ("apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y gdb=13.* >/dev/null", True),
        ("# tools\ndnf install -y \\\n  gcc make\nldconfig", True),
        ("pip install 'numpy==2.*'", True),
        ("pip install -r requirements.txt", False),
        ("pip install .", False),
        ("apt-get install -y ./local.deb", False),
        ("apt-get install -y linux-headers-$(uname -r)", False),
        ("apt-get install -y gdb; hostname >/etc/mine", False),
        ("apt-get install -y gdb >log", False),
    ],
)
def test_only_steps_that_give_the_same_on_every_host_go_into_the_image(step, is_shared):
    plan = load_plan(write_plan(sh("c", ":"), container="image", setup=[step, "touch a", "ldconfig"]))
    assert image_steps(plan) == ([step] if is_shared else [])
