import os
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import wait_for

CHECKOUT = Path(__file__).parents[2]


def test_nodes_are_apart_and_plain_ssh_reaches_them(labs, ckit):
    labs.fresh(1)
    files = ckit("lab.up", "--nodes", "2", "--nic", "ib0", "--link-rate", "50mbit", "--json").json
    assert Path(files["hostfile"]).read_text() == "node01\nnode02\n"

    def ssh(node, command):
        return subprocess.check_output(["ssh", "-F", files["ssh_config"], node, command], text=True)

    ssh("node01", "touch ~/mine /tmp/mine /dev/shm/mine")
    assert (
        ssh("node02", "hostname; ls ~ /tmp /dev/shm | grep mine; ls /sys/class/net; ip route | grep default; :")
        == "node02\ndocker0\nib0\nlo\n"
    )
    assert "rate 50Mbit" in ssh("node02", "tc class show dev ib0")
    assert "rate 50Mbit" in subprocess.check_output(["tc", "class", "show", "dev", labs.layout.uplink], text=True)
    assert list(Path.home().iterdir()) == []


def test_root_on_a_node_cannot_change_the_machine(labs):
    lab = labs.fresh(1)
    name = f"clusterkit-test-{os.getpid()}"
    folders = ["/", "/dev", "/etc", "/opt", "/usr/bin", "/usr/local/bin", "/var/cache", "/var/tmp", CHECKOUT]
    try:
        lab.on("node01", "; ".join(f"touch {folder}/{name}" for folder in folders), check=False)
        assert [folder for folder in folders if Path(folder, name).exists()] == []
    finally:
        for folder in folders:
            Path(folder, name).unlink(missing_ok=True)
    assert lab.on("node01", "stat -c %d /dev/null") != str(os.stat("/dev/null").st_dev)
    assert (
        lab.on(
            "node01",
            "find /dev -type b; find /proc/sys/kernel /proc/sys/vm /sys/kernel -maxdepth 1 -writable ! -type l",
        )
        == ""
    )
    lab.as_user("node01", f"touch {lab.layout.shared}/{name}")
    assert (lab.layout.shared / name).exists()


def test_down_removes_all_even_after_a_crash(labs, ckit):
    labs.fresh(2)
    ckit("deploy", "--plan", "smoke")
    keeper = (labs.layout.folder / "node01/pid").read_text()
    labs.layout.hostfile.unlink()
    (labs.layout.folder / "state.json").unlink()
    ckit("lab.down")
    assert not labs.layout.folder.exists()
    assert not list(Path("/run/netns").glob(f"{labs.layout.prefix}*"))
    assert not Path("/sys/class/net", labs.layout.uplink).exists()
    assert not Path(f"/proc/{keeper}/ns/net").exists()


@pytest.mark.waits
def test_a_flapping_node_recovers_by_itself_and_is_healed(lab, ckit):
    def shown():
        return subprocess.check_output(
            ["tc", "-n", lab.layout.namespace("switch"), "class", "show", "dev", "node02"], text=True
        )

    ckit("lab.fault", "--kind", "flap", "--node", "node[01-02]")
    wait_for(lambda: "rate 20Mbit" in shown())
    wait_for(lambda: "rate 100Gbit" in shown())
    ckit("lab.heal")
    assert shown() == subprocess.check_output(["ip", "netns", "pids", lab.layout.namespace("switch")], text=True) == ""


def test_bad_requests_are_refused(lab, ckit):
    assert "not a rate" in ckit("lab.up", "--link-rate", "fast", status=1).err
    assert "not a user name" in ckit("lab.up", "--user", "a:b", status=1).err
    assert "whole number" in ckit("lab.up", "--nodes", "x", status=1).err
    assert "did you mean 'freeze'" in ckit("lab.fault", "--kind", "freze", "--node", "node01", status=1).err
    assert "--racks" in ckit("lab.fault", "--kind", "uplink", "--node", "node01", status=1).err
    assert "such as 2%" in ckit("lab.fault", "--kind", "loss", "--node", "node01", "--rate", "2", status=1).err
    assert lab.layout.hostfile.exists()
