import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.support.cli import BIN, require, sh, wait_for, with_standins, write_plan


def test_exec_shows_each_answer_once_and_the_odd_host_last_as_a_diff(lab, ckit):
    out = ckit("exec", 'seq 5; [ "$(hostname)" = node02 ] && echo odd; :').out
    assert out == "== node[01,03-04] (3 hosts)\n1\n2\n3\n4\n5\n== node02 (1 host), against the majority\n+odd\n"


def test_exec_takes_words_scripts_sudo_and_a_deadline(lab, ckit):
    def first(*args, status=0):
        return ckit("exec", "--json", "--exclude", "node[02-04]", *args, status=status).json["hosts"]["node01"]

    assert first("--", "printf", "%s|", "a b", "$x")["stdout"] == "a b|$x|"
    Path("s.sh").write_text('#!/bin/bash\necho {1..2} "$1"')
    assert first("s.sh", "--script", "--", "a b")["stdout"] == "1 2 a b\n"
    lab.on("node01", f"echo '{lab.USER} ALL=NOPASSWD: ALL' >/etc/sudoers.d/lab")
    assert first("id -un; printenv SUDO_USER", "--sudo")["stdout"] == f"root\n{lab.USER}\n"
    lab.on("node01", "rm /etc/sudoers.d/lab")
    late = first("echo so far; sleep 600", "--timeout", "1", status=2)
    assert late == {"exit": None, "stdout": "so far\n", "stderr": "", "error": "timed out after 1 s"}
    assert lab.running("sleep 600") == []
    assert sorted(ckit("exec", "echo a; printf b", "--stream").out.splitlines())[:2] == ["node01: a", "node01: b"]


def test_a_flood_of_output_does_not_grow_our_memory(ckit):
    flood = ckit.start("exec", "yes | head -c 1000000000; echo end", "--hosts", "localhost", "--json")
    out = flood.stdout.read()
    assert os.wait4(flood.pid, 0)[2].ru_maxrss < 400 << 10
    assert "bytes left out" in out
    assert 'end\\n"' in out[-100:]


def test_the_prompt_narrows_and_keeps_its_folder(lab, ckit):
    lines = "[ $(hostname) != node03 ]\n:failed\nhostname\n:all\ncd /var\npwd\n"
    assert ckit("shell", stdin=lines).out.endswith(
        "== node03 (1 host)\nnode03\n== node[01-04] (4 hosts)\n== node[01-04] (4 hosts)\n/var\n"
    )


class Terminal:
    def __init__(self, command):
        require(shutil.which("tmux"), "tmux")
        self._tmux = ["tmux", "-S", f"/tmp/clusterkit-test-tmux-{os.getpid()}"]
        subprocess.run(
            [*self._tmux, "new-session", "-d", "-x", "150", "-y", "50", f"{BIN}/ckit {command}; sleep 60"], check=True
        )

    def type(self, *keys):
        subprocess.run([*self._tmux, "send-keys", *keys], check=True)

    def shows(self, text):
        return wait_for(
            lambda: text in subprocess.check_output([*self._tmux, "capture-pane", "-p"], text=True), what=text
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run([*self._tmux, "kill-server"], check=True)


def test_ctrl_c_stops_the_command_and_not_the_prompt(lab):
    with Terminal("shell") as terminal:
        terminal.shows("node[01-04]>")
        terminal.type("sleep 600", "Enter")
        wait_for(lambda: len(lab.running("sleep 600")) == 4)
        terminal.type("C-c")
        wait_for(lambda: not lab.running("sleep 600"))
        terminal.shows("^C\nnode[01-04]>")
        terminal.type("echo $((6 * 7))", "Enter")
        assert terminal.shows("(4 hosts)\n42")


def test_attach_enters_the_container_with_a_cases_environment(lab, ckit):
    ckit("deploy", "--plan", write_plan(sh("c", ":", env={"X": "a b"}), container="host"))
    with Terminal("attach node02 --plan plan.yaml --case c") as terminal:
        terminal.shows("node02 ")
        terminal.type('echo "$X in $(cat /proc/1/comm)"', "Enter")
        assert terminal.shows("a b in podman-init")


def test_put_and_get_carry_folders_both_ways(lab, ckit):
    Path("my files/sub").mkdir(parents=True)
    Path("my files/sub/a $b").write_bytes(bytes(range(256)) * 4000)
    ckit("put", "my files", "~/in box/", "get", "~/in box/my files", "back")
    assert [path.read_bytes() for path in Path("back").glob("node0?/my files/sub/*")] == [bytes(range(256)) * 4000] * 4
    assert "node[01-04]: could not read /nothing" in ckit("get", "/nothing", "back", status=2).out


def test_collect_holds_hosts_and_the_last_run_without_secrets(lab, ckit):
    ckit("run", "--plan", write_plan(sh("c", "echo MY_TOKEN=abcdef >${dir.logs}/note")))
    with tarfile.open(ckit("collect", "--json").json["archive"]) as archive:
        files = {member.name.partition("/")[2]: archive.extractfile(member).read() for member in archive}
    assert {"doctor.txt", "hosts/node04/facts.txt", "hosts/node04/kernel.log", "run/run.json"} <= files.keys()
    assert files["run/logs/001-c/node01/note"] == b"MY_TOKEN=***\n"


def test_one_case_needs_no_plan(lab, ckit):
    (case,) = ckit("run", "--binary", "all_gather_perf", "--args", "-b 1K -e 2K -f 2", "--nodes", "3", "--json").json[
        "cases"
    ]
    assert (case["rows"], case["ranks"], case["device"]) == (2, 3, "cpu")


def findings(done):
    """Whether an ordinary user may read the kernel's log is up to this machine."""
    found = [each for each in done.json["findings"] if each["level"] != "ok" and each["check"] != "kernel log"]
    return {(each["check"], each["level"]): each["hosts"] for each in found}


def test_doctor_names_drift_a_cut_link_and_a_dead_host(lab, ckit):
    assert findings(ckit("doctor", "--json")) == {}
    lab.on("node02", f"ip link set {lab.NIC} mtu 1400")
    lab.fault("cut", "node01", "node02")
    lab.fault("down", "node04")
    try:
        found = findings(ckit("doctor", "--json", status=2))
    finally:
        lab.on("node02", f"ip link set {lab.NIC} mtu 1500")
    assert found == {
        ("answers", "failed"): ["node04"],
        ("drift: mtu", "failed"): ["node02"],
        ("reaches a peer", "failed"): ["node01"],
    }


def test_doctor_checks_what_the_plan_names_from_inside_its_container(lab, ckit):
    plan = write_plan(sh("c", ":", env={"NCCL_SOCKET_IFNAME": "ib0"}), container="host")
    assert list(findings(ckit("deploy", "doctor", "--plan", plan, "--json", status=2))) == [
        ("plan's interface", "failed")
    ]


def test_a_wedged_driver_is_a_finding_and_not_a_hang(ckit):
    done = ckit(
        "doctor",
        "--hosts",
        "localhost",
        "--json",
        env=with_standins(STANDIN_NVIDIA="9.0", STANDIN_WEDGED="1"),
        status=2,
    )
    assert findings(done)["GPU driver", "failed"] == ["localhost"]


def test_exec_keeps_to_so_many_hosts_at_a_time_and_a_rolling_one_stops_at_a_failure(lab, ckit):
    alone = f"mkdir {lab.layout.shared}/turn && sleep 0.2 && rmdir {lab.layout.shared}/turn"
    ckit("exec", alone, "--at-once", "1")
    answers = ckit("exec", "[ $(hostname) != node02 ]", "--rolling", "--json", status=2).json["hosts"]
    assert [answer["exit"] for answer in answers.values()] == [0, 1, None, None]
    assert answers["node04"]["error"] == "not run, since it failed on node02"
