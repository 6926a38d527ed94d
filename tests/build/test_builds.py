import re
import shutil
import signal
from pathlib import Path

import pytest

from clusterkit.build.first_error import first_error
from clusterkit.errors import InputError
from clusterkit.session import Options, Session
from tests.support.cli import commit, git, sh, wait_for, write_plan

HERE = ("--hosts", "localhost", "--plan", "plan.yaml")
MAKEFILE = "all: a.o b.o\n%.o: %.txt\n\techo compiled $< && cp $< $@\n"


@pytest.fixture
def source():
    Path("src").mkdir()
    for name, text in {"Makefile": MAKEFILE, "a.txt": "a1", "b.txt": "b1"}.items():
        Path("src", name).write_text(text)
    return Path("src")


def plan(script='make -s; cat *.o >"$OUT/result"', **build):
    return write_plan(sh("c", "cat ${build.x}/result"), build={"x": {"source": "src", "script": script, **build}})


def result(ckit):
    record = ckit("build", "run", *HERE, "--json").json
    return max(Path("runs").glob("*/logs/*/output.log"), key=lambda path: path.stat().st_mtime_ns).read_text(), record


def test_each_kind_of_ref_is_found(ckit, source):
    commits = {}
    for tag in ("v1.9.0", "v1.10.0", "v1.11.0-rc1"):
        (source / "a.txt").write_text(tag)
        commits[tag] = commit(source, tag)
    git(source, "branch", "old", "v1.9.0")
    first = commits["v1.9.0"]
    for ref, tag in {
        "latest": "v1.10.0",
        "main": "v1.11.0-rc1",
        "v1.9.0": "v1.9.0",
        "old": "v1.9.0",
        first[:9]: "v1.9.0",
    }.items():
        plan(source=f"file://{source.absolute()}", ref=ref)
        text, record = result(ckit)
        assert (text, record["builds"][0]["commit"]) == (f"{tag}b1", commits[tag])
    plan(ref="v2")
    assert "has no tag, branch or commit 'v2'" in ckit("build", *HERE, status=1).err


def test_only_the_needed_folder_of_a_repository_is_sent(ckit, source):
    shutil.copytree(source, "mono/projects/x")
    shutil.copytree(source, "mono/projects/other")
    commit("mono")
    plan('ls -R >"$OUT/result"', source="mono", ref="main", subdir="projects/x")
    assert result(ckit)[0].split() == [".:", "Makefile", "a.txt", "b.txt"]


def test_a_warm_build_needs_no_network(ckit, source):
    commit(source)
    plan(source=f"file://{source.absolute()}", ref="main")
    ckit("build", *HERE)
    shutil.rmtree(source)
    assert "up to date" in ckit("build", "run", *HERE).err


def test_a_working_tree_is_built_as_it_is_now(ckit, source):
    commit(source)
    plan()
    assert "missing or stale" in ckit("run", *HERE, status=1).err
    ckit("build", *HERE)
    (source / "b.txt").write_text("b2")
    assert "run `build` first" in ckit("run", *HERE, status=1).err
    text, record = result(ckit)
    assert (text, record["builds"][0]["commit"][-6:]) == ("a1b2", "+edits")
    assert Path(f"runs/builds/{record['builds'][0]['key']}.log").read_text() == "compiled a.txt\ncompiled b.txt\n"
    assert "pruned 1 old build" in ckit("build", "--prune", "run", *HERE).err


def test_a_failed_compile_shows_its_first_error(ckit, source):
    (source / "x.c").write_text("int main() {\n  return first;\n}\nint other() { return second; }")
    plan('touch "$OUT/half"; cc x.c')
    error = ckit("build", *HERE, status=1).err
    assert re.search(r"x.c:2:\d+: error: .first. undeclared", error)
    assert "second" not in error
    assert "second" in Path(error.rpartition("The whole log: ")[2].strip()).read_text()
    ckit("run", *HERE, status=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_never_looks_finished(ckit, source, tmp_path, number):
    plan(
        f'[ ! -e torn ]; touch torn; echo ok >"$OUT/result"; [ -e {tmp_path}/pid ] || {{ echo $$ >{tmp_path}/pid; sleep 60; }}'
    )
    building = ckit.start("build", *HERE)
    pid = wait_for(lambda: Path("pid").exists() and Path("pid").read_text().strip())
    building.send_signal(number)
    ckit.finish(building)
    wait_for(lambda: not Path(f"/proc/{pid}/cwd").exists(), 10)
    ckit("run", *HERE, status=1)
    assert result(ckit)[0] == "ok\n"


def test_two_builds_at_once_compile_once(ckit, source, tmp_path):
    plan(f'echo once >>{tmp_path}/count; sleep 1; touch "$OUT/result"')
    assert [ckit.finish(each).status for each in [ckit.start("build", *HERE) for _ in range(2)]] == [0, 0]
    assert Path("count").read_text() == "once\n"


LARGE = 'head -c 3000000 /dev/urandom >"$OUT/result"; echo compiled >>/tmp/compiles'


def sent_by_controller(lab):
    return int(Path(f"/sys/class/net/{lab.layout.uplink}/statistics/tx_bytes").read_text())


def test_sixteen_nodes_compile_once_and_copy_among_themselves(labs, ckit, source):
    lab = labs.fresh(16)
    plan(LARGE)
    before = sent_by_controller(lab)
    assert "copied to node[02-16]" in ckit("build", "--plan", "plan.yaml").err
    assert sent_by_controller(lab) - before < 2_000_000
    assert "up to date\n" in ckit("build", "--plan", "plan.yaml").err
    lab.as_user("node01", "rm -r ~/.cache")
    assert "up to date, copied to node01" in ckit("build", "--plan", "plan.yaml").err
    assert ckit("exec", "cat ~/.cache/clusterkit/builds/x-*/result | cksum").out.startswith(
        "== node[01-16] (16 hosts)\n"
    )
    assert "".join(lab.on(node, "cat /tmp/compiles", check=False) for node in lab.addresses) == "compiled"


def test_a_node_that_no_peer_reaches_gets_its_copy_from_the_controller(lab, ckit, source):
    plan(LARGE)
    lab.fault("cut", "node04")
    said = ckit("build", "--plan", "plan.yaml").err
    assert ("node04 could not get" in said, "node04: could not relay: relay: connect" in said) == (True, True)
    assert lab.as_user("node04", "cat ~/.cache/clusterkit/builds/x-*/result | wc -c") == "3000000"


def test_each_image_and_system_gets_its_own_build(lab, ckit, source):
    lab.on("node02", "cp /etc/os-release /tmp/os; rm /etc/os-release; echo ID=other >/etc/os-release")
    try:
        plan('hostname >"$OUT/result"')
        done = ckit("build", "--plan", "plan.yaml")
    finally:
        lab.on("node02", "cp /tmp/os /etc/os-release")
    assert "built on node01, copied to node[03-04]" in done.err
    assert "built on node02\n" in done.err


@pytest.mark.parametrize(
    ("rest", "first"),
    [
        ("a.c:1: error: wrong\nmake: *** [a] Error 1", "a.c:1: error: wrong"),
        ("ok\n" * 20 + "sh: 1: hipify: not found\nmake: *** [a] Error 127", "sh: 1: hipify: not found"),
        ("CMake Error at x:1 (message):\n  a\n\n  b\n  the reason\nCall Stack", "the reason"),
    ],
)
def test_gits_harmless_complaints_are_not_the_first_error(rest, first):
    noise = "fatal: not a git repository (or any of the parent directories): .git\nsh: 1: lsb_release: not found\n"
    shown = first_error((noise + rest).encode())
    assert (first in shown, "git" in shown, "lsb_release" in shown) == (True, False, False)


def test_a_session_looks_at_the_sources_before_each_run(source):
    with Session(Options(plan=plan(), hosts="localhost")) as session:
        for _ in range(2):
            with pytest.raises(InputError, match="missing or stale"):
                session.run()
        session.build()
        assert session.run().passed
        (source / "a.txt").write_text("a2")
        with pytest.raises(InputError, match="missing or stale"):
            session.run()


def test_a_node_whose_store_cannot_be_read_does_not_compile(lab, ckit, source):
    plan()
    lab.on("node01", "cd ~tester; mv .cache .cache.kept; touch .cache")
    try:
        assert "built on node02" in ckit("build", "--plan", "plan.yaml", status=2).err
    finally:
        lab.on("node01", "cd ~tester; rm .cache; [ ! -e .cache.kept ] || mv .cache.kept .cache")
