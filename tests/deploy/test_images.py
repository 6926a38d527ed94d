"""Other people's images, from a real registry, under rootless podman."""

import pytest

from clusterkit.deploy import engines
from clusterkit.deploy.deployment import container_spec
from clusterkit.deploy.engines import ENGINES, ContainerSpec, oci
from clusterkit.facts.probe import Facts, Reading
from clusterkit.plans.load import load_plan
from clusterkit.remote.host import Host
from clusterkit.remote.link import CommandLink
from tests.support.cli import sh, write_plan

PAIR = ("--plan", "plan.yaml", "--exclude", "node[03-04]")
FIRST = ("--plan", "plan.yaml", "--exclude", "node[02-04]")


def test_a_tag_that_moved_between_two_pulls_fails_until_it_is_pulled_afresh(lab, ckit):
    write_plan(sh("c", '[ "$EDITION" = new ]'), container=lab.image("tiny", "moving", ["EDITION=old"]))
    ckit("deploy", *FIRST)
    lab.image("tiny", "moving", ["EDITION=new"])
    for task in ("deploy", "run"):
        assert "different images under the name lab/tiny:moving" in ckit(task, *PAIR, status=2).err
    record = ckit("deploy", "--pull", "run", "teardown", *PAIR, "--json").json
    found = lab.as_user("node01", "podman image inspect -f {{.Id}} lab/tiny:moving")
    assert record["images"] == {"lab/tiny:moving": {"node01": found, "node02": found}}


def test_the_hosts_rdma_provider_is_lent_after_the_set_up_and_beats_the_images(lab, ckit):
    write_plan(
        sh("c", ":"), container=lab.image("vendor"), packages={"/etc/libibverbs.d/bnxt_re.driver": "ibverbs-providers"}
    )
    provider = "/usr/local/lib/libbnxt_re-rdmav34.so"
    lab.on("node01", f"echo 'int from_the_host;' | cc -shared -x c -o {provider} -")
    try:
        with lab.rdma(["node01"], {"bnxt_re0": "bnxt_en"}):
            read = "grep -c from_the_host $(cut -d' ' -f2 /etc/libibverbs.d/bnxt_re.driver)-rdmav34.so"
            ckit("deploy", "exec", read, "teardown", *FIRST)
    finally:
        lab.on("node01", f"rm {provider}")


def test_packages_that_cannot_be_installed_are_named(lab, ckit):
    write_plan(sh("c", ":"), packages={"sh": "dash", "/nothing.h": "libnothing-dev"})
    assert "already have these packages: libnothing-dev" in ckit("deploy", *FIRST, status=2).err


def test_a_proxy_from_a_profile_script_reaches_the_container(lab, ckit):
    write_plan(sh("c", '[ "$no_proxy" = controller ]'), container=lab.image("tiny"), name="proxied")
    lab.write("node01", "/etc/profile.d/proxy.sh", "export no_proxy=controller")
    try:
        ckit("deploy", "run", "teardown", *FIRST)
    finally:
        lab.on("node01", "rm /etc/profile.d/proxy.sh")


def engine(name, devices="", command=(), **facts):
    readings = {"system": "user=ann", "devices": devices} | facts
    return ENGINES[name]((*command, name), Facts({probe: Reading(0, text) for probe, text in readings.items()}))


def test_a_container_gets_the_devices_and_settings_that_its_host_has():
    needy = ContainerSpec("p", "image", gpus="required")
    nvidia = "/dev/nvidiactl\n/dev/nvidia0\n/dev/gdrdrv\n/dev/nvidia-caps-imex-channels/channel0"
    assert f"--gpus=all --device={' --device='.join(nvidia.split())}" in engine("docker", nvidia).describe_start(needy)
    assert "--device=nvidia.com/gpu=all" in engine("podman", nvidia).describe_start(needy)
    assert "--device=/dev/kfd --device=/dev/dri --device=/dev/infiniband" in engine(
        "docker", "/dev/kfd\n/dev/infiniband"
    ).describe_start(needy)
    assert not any(word in engine("docker").describe_start(needy) for word in ("--device", "--gpus", "--privileged"))
    assert "--pids-limit=4194304" in engine("podman", "root=yes").describe_start(needy)
    assert "--volume=/etc/nccl.conf:/etc/nccl.conf:ro" in engine("docker", nccl_files="/etc/nccl.conf").describe_start(
        needy
    )


@pytest.mark.parametrize(
    ("plan", "cdi", "asks"),
    [("smoke", True, False), ("plan.yaml", False, False), ("plan.yaml", True, True), ("nccl", False, True)],
)
def test_gpus_are_asked_for_where_the_plan_may_use_them_and_the_engine_can(plan, cdi, asks):
    write_plan(sh("c", ":"))
    podman = engine("podman", "/dev/nvidiactl\ncdi=yes" if cdi else "/dev/nvidiactl")
    assert ("nvidia.com/gpu" in podman.describe_start(container_spec(load_plan(plan), "image"))) == asks


def test_a_missing_cdi_file_is_named_with_its_cure(lab, ckit):
    write_plan(sh("c", ":"), gpu="nvidia", container="host", name="cdi")
    lab.on("node01", "cp -a /dev/null /dev/nvidiactl")
    try:
        assert "nvidia-ctk cdi generate" in ckit("deploy", "--arch", "90", *FIRST, status=2).err
        ckit("deploy", "teardown", "--plan", "smoke", "--exclude", "node[02-04]")
    finally:
        lab.on("node01", "rm /dev/nvidiactl")


def test_docker_keeps_to_slurms_gpus_by_their_numbers_on_the_node():
    granted = "global=4,5\nROCR_VISIBLE_DEVICES=0,1"
    assert engine("docker", "/dev/kfd", granted_gpus=granted).enter("p")[-1] == "ROCR_VISIBLE_DEVICES=4,5"
    assert engine("podman", "/dev/kfd", granted_gpus=granted).enter("p")[-1] == "ROCR_VISIBLE_DEVICES=0,1"


def test_a_pull_is_tried_again_at_a_rate_limit(tmp_path, monkeypatch):
    """Docker Hub's answer is replayed, once."""
    monkeypatch.setattr(oci, "_PULL_PAUSES", (0.01,))
    limited = "[ -e tried ] && exit; touch tried; echo 'toomanyrequests: You have reached your pull rate limit'; exit 1"
    host = Host("here", CommandLink())
    said = []
    engine("docker", command=("sh", "-c", limited)).pull(host, "image", said.append)
    assert b"".join(said).count(b"toomanyrequests") == 1
    host.close_shells()


def test_apptainer_goes_before_a_podman_that_has_no_subordinate_ids(lab):
    probe = f"have() {{ [ $1 != docker ]; }}\n{engines.PROBES['engines']}"
    assert lab.as_user("node01", probe).split() == ["podman", "apptainer"]
    lab.on("node01", "mount --bind /dev/null /etc/subuid")
    try:
        assert lab.as_user("node01", probe).split() == ["apptainer", "podman"]
    finally:
        lab.on("node01", "umount /etc/subuid")
