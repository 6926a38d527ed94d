"""Nothing of the user's is damaged."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import BIN, require, sh, write_files, write_plan

HERE = ("--hosts", "localhost")


@pytest.fixture(autouse=True)
def as_root():
    require(os.geteuid() == 0, "root")


def test_a_folder_put_on_a_nearly_full_disk_leaves_each_file_whole(ckit):
    Path("small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", "small"], check=True)
    try:
        write_files({"small/data/file": "o" * 100_000, "data/file": "n" * 600_000})
        ckit("put", "data", "small", *HERE)
        write_files({"data/file": "x" * 700_000})
        assert "could not write" in ckit("put", "data", "small", *HERE, status=2).out
        assert [(path.name, path.read_text()) for path in Path("small/data").iterdir()] == [("file", "n" * 600_000)]
    finally:
        subprocess.run(["umount", "small"], check=True)


@pytest.mark.parametrize(("source", "destination"), [("data/file", "there/data/file"), ("data", "there")])
def test_a_replaced_file_keeps_its_owner_and_mode(ckit, source, destination):
    write_files({"data/file": "new", "data/-link": "new", "there/data/file": "old", "real": "old"})
    Path("there/data/-link").symlink_to("../../real")
    os.chown("there/data/file", 65534, 65534)
    Path("there/data/file").chmod(0o640)
    ckit("put", source, destination, *HERE)
    found = Path("there/data/file").stat()
    assert (Path("there/data/file").read_text(), found.st_uid, found.st_gid, found.st_mode & 0o777) == (
        "new",
        65534,
        65534,
        0o640,
    )
    assert Path("real").read_text() == ("new" if source == "data" else "old")


def test_put_does_not_take_a_colleagues_file(lab, ckit):
    write_files({"file": "mine"})
    lab.on("node01", "mkdir -p -m 777 /tmp/team; echo theirs >/tmp/team/file")
    assert "someone else's" in ckit("put", "file", "/tmp/team", "--exclude", "node[02-04]", status=2).out
    assert lab.on("node01", "cat /tmp/team/file; ls -A /tmp/team") == "theirs\nfile"


def test_the_parent_folder_lands_inside_the_destination(ckit, tmp_path):
    write_files({"project/sub/a": "", "there/dd/kept": ""})
    ckit("put", "..", tmp_path / "there/dd", *HERE, cwd="project/sub")
    assert (os.listdir("there"), Path("there/dd/project/sub/a").exists()) == (["dd"], True)


def test_a_private_folder_stays_private(ckit):
    write_files({"private/inner/a": ""})
    Path("private").chmod(0o700)
    ckit("get", "private", "back", *HERE)
    assert [Path("back/localhost", name).stat().st_mode & 0o777 for name in ("private", "private/inner")] == [
        0o700,
        0o755,
    ]


def test_out_replaces_nothing_of_the_users(ckit):
    write_files({"out/report.html": "mine", "notes.txt": "mine"})
    plan = ("--plan", write_plan(sh("c", ":")), *HERE)
    for task in ("run", "triage"):
        assert "out/report.html is there" in ckit(task, *plan, "--out", "out", status=1).err
    ckit("run", *plan, "--out", "first")
    ckit("report", "--run", "first", "--out", "first/run.json", status=1)
    ckit("collect", *HERE, "--out", "notes.txt", status=1)
    assert (Path("out/report.html").read_text(), Path("notes.txt").read_text()) == ("mine", "mine")


@pytest.mark.parametrize(
    ("exclude", "left"),
    [("rack_a", "gpu03"), ("site_wide", "gpu[01-02]"), ("empty", "gpu[01-03]"), ("rack_b", None), ("gpu01,gpu4", None), ("long_names", None)],
)  # fmt: skip
def test_exclude_takes_a_hostfiles_name_and_no_mistyped_one(ckit, exclude, left):
    lists = {"rack_a": "gpu[01-02]", "site_wide": "gpu03 gpu77", "empty": "# none\n", "long_names": "gpu01\ngpu02.site"}
    write_files(lists, "hostfiles")
    done = ckit("exec", "true", "--hosts", "gpu[01-03]", "--exclude", exclude, "--dry", status=0 if left else 1)
    assert f"# on {left}\n" in done.out if left else "which the hosts lack" in done.err


def test_exec_gives_every_host_its_piped_input(lab, ckit):
    assert ckit("exec", "wc -c", stdin="x" * 3_000_000).out == "== node[01-04] (4 hosts)\n3000000\n"
    late = subprocess.run(f"(sleep 1.5; echo late) | {BIN}/ckit exec cat", shell=True, capture_output=True, text=True)
    assert late.stdout.endswith("(4 hosts)\nlate\n")
    assert lab.on("node01", "ls /tmp | grep input", check=False) == ""


def test_exec_does_not_wait_for_input_that_its_command_does_not_read():
    with subprocess.Popen([BIN / "ckit", "exec", "exit 0", *HERE], stdin=subprocess.PIPE) as process:
        assert process.wait(20) == 0
