"""What ran is what the plan and the sources say now."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from clusterkit.deploy.local_files import LocalFile
from clusterkit.errors import InputError
from clusterkit.remote import files
from clusterkit.session import Options, Session
from tests.support.cli import TOOLS, commit, git, require, sh, write_files, write_plan

HERE = ("--hosts", "localhost", "--plan", "plan.yaml")
CHAIN = ("deploy", "build", "run", *HERE)
PROJECT = {
    "src/Makefile": "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -o $@ $^\nCFLAGS += -Ifirst -Isecond\n",
    "src/main.c": "#include <value.h>\nint helper(void);\nint main(void) { return VALUE + helper(); }\n",
    "src/helper.c": "int helper(void) { return 0; }\n",
    "src/second/value.h": "#define VALUE 0\n",
}
BUILD = {"x": {"source": "src", "script": 'make -s; cp app "$OUT"'}}


def test_run_alone_refuses_an_upload_that_was_edited_here_or_there(ckit):
    write_files({"check.sh": "exit 0"})
    write_plan(sh("c", "sh ${dir.work}/check.sh"), uploads=[{"source": "check.sh", "to": "check.sh"}])
    assert "lacks the plan's uploads" in ckit("run", *HERE, status=1).err
    ckit("deploy", "run", *HERE)
    write_files({"check.sh": "exit 1"})
    assert "have changed\nRun `deploy`" in ckit("run", *HERE, status=1).err
    ckit("deploy", "run", *HERE, status=2)
    next(Path("home").rglob("check.sh")).write_text("exit 0")
    assert "changed there" in ckit("run", *HERE, status=1).err
    ckit("deploy", "run", *HERE, status=2)


def test_a_session_sees_an_edit_between_two_stages():
    write_files({"note": "one"} | PROJECT)
    plan = write_plan({"binary": "app"}, uploads=[{"source": "note", "to": "note"}], build=BUILD)
    with Session(Options(plan=plan, hosts="localhost")) as session:
        for name, message in (("note", "Run `deploy`"), ("src/helper.c", "run `build`")):
            session.deploy()
            session.build()
            Path(name).write_text(Path(name).read_text() + "\n")
            with pytest.raises(InputError, match=message):
                session.run()


@pytest.mark.parametrize("to", ["${dir.work}/in", "~/in"])
def test_what_the_plan_no_longer_uploads_is_gone_and_nothing_else(ckit, to):
    write_files({"in/old": "1", "in/edited": "1", "home/in/theirs": "kept"})
    case = sh("c", f"cat {to}/old")
    write_plan(case, uploads=[{"source": "in", "to": to}])
    ckit("deploy", "run", *HERE)
    write_files({"home/in/edited": "by its user"})
    Path("in/old").rename("in/new")
    Path("in/edited").unlink()
    ckit("deploy", "run", *HERE, status=2)
    write_plan(sh("c", f"cat {to}/new"))
    assert "earlier uploads" in ckit("run", *HERE, status=1).err
    ckit("deploy", "run", *HERE, status=2)
    assert sorted(path.name for path in Path("home/in").iterdir()) == ["edited", "theirs"]


def test_what_an_earlier_set_up_made_is_gone(ckit):
    for step, status in (("touch made", 0), ("true", 2)):
        write_plan(sh("c", "cat ${dir.work}/made"), setup=[step])
        ckit("deploy", "run", *HERE, status=status)


@pytest.mark.parametrize("to", ["${dir.work}/word", "~/word"])
def test_two_plans_of_one_name_never_read_each_others_upload(ckit, to):
    for name in "ab":
        write_files({"word": name}, name)
        write_plan(sh("c", f"grep {name} {to}"), path=f"{name}/plan.yaml", uploads=[{"source": "word", "to": to}])
    for name in "aba":
        ckit("deploy", "run", *HERE, cwd=name)
    ckit("run", *HERE, cwd="b", status=1 if to.startswith("~") else 0)


def test_a_container_is_made_afresh_when_its_set_up_may_have_copied_an_upload(lab, ckit):
    write_files({"in/old": ""})
    plan = write_plan(
        sh("c", "cat /old"), container="host", uploads=[{"source": "in", "to": "in"}], setup=["cp in/* /"]
    )
    one = ("--plan", plan, "--exclude", "node[02-04]")
    ckit("deploy", "run", *one)
    Path("in/old").rename("in/new")
    ckit("deploy", "run", "teardown", *one, status=2)


@pytest.mark.parametrize("by", ["setup", "uploads"])
def test_a_header_from_the_deployment_is_part_of_the_key(ckit, tmp_path, by):
    write_files(PROJECT)
    build = {"x": {"source": "src", "script": f'cc -I{tmp_path}/home -c *.c; cc *.o -o "$OUT/app"'}}
    for value, status in ((0, 0), (1, 2)):
        write_files({"value.h": f"#define VALUE {value}\n"})
        ways = {
            "setup": [f"echo '#define VALUE {value}' >~/value.h"],
            "uploads": [{"source": "value.h", "to": "~/value.h"}],
        }
        write_plan({"binary": "app"}, build=build, **{by: ways[by]})
        assert "Run `deploy`" in ckit("build", *HERE, status=1).err
        ckit(*CHAIN, status=status)


@pytest.mark.parametrize(
    ("edit", "status"),
    [
        (lambda: Path("src/helper.c").unlink(), 1),
        (lambda: write_files({"src/second/value.h": "#define VALUE 1\n"}), 2),
        (lambda: write_files({"src/first/value.h": "#define VALUE 1\n"}), 2),
    ],
    ids=["a needed file is deleted", "an unlisted header is edited", "a new header hides another"],
)
def test_a_second_build_equals_a_clean_one(ckit, edit, status):
    write_files(PROJECT)
    Path("src/first").mkdir()
    write_plan({"binary": "app"}, build=BUILD)
    ckit(*CHAIN)
    edit()
    ckit(*CHAIN, status=status)


@pytest.mark.parametrize("recipe", ["cc -o app main.c", "cp main.c app"])
def test_a_product_that_is_older_than_its_source_is_made_again(ckit, recipe):
    write_files({"src/Makefile": f"app: main.c\n\t{recipe}\n", "src/main.c": 'int main() { puts("old"); }'})
    subprocess.run(["make", "-C", "src"], check=True, capture_output=True)
    os.utime("src/app", (1e9, 1e9))
    write_files({"src/main.c": 'int main() { puts("newer"); }'})
    write_plan(sh("c", "grep newer ${build.x}/app"), build=BUILD)
    ckit(*CHAIN)


def compiled_anew(store):
    listed = subprocess.check_output(["ccache", "-d", store / ".cache/clusterkit/ccache", "--print-stats"], text=True)
    return int(dict(map(str.split, listed.splitlines()))["cache_miss"])


def test_an_edit_compiles_one_file_even_where_the_node_has_no_ccache(lab, ckit):
    require(shutil.which("ccache"), "ccache")
    write_files(PROJECT)
    one = ("build", "run", "--plan", write_plan({"binary": "app"}, build=BUILD), "--exclude", "node[02-04]")
    with lab.shared_home() as home:
        lab.on("node01", "mount --bind /dev/null /usr/bin/ccache")
        try:
            ckit(*one)
            write_files({"src/helper.c": "int helper(void) { return 1; }\n"})
            ckit(*one, status=2)
        finally:
            lab.on("node01", "umount /usr/bin/ccache")
        assert compiled_anew(home) == 3


def test_the_cache_sees_an_edit_that_only_nvccs_host_pass_reads(ckit):
    require((TOOLS / "cuda12").exists(), "nvcc")
    script = 'test -d "$(dirname "$(command -v nvcc)")/../nvvm"; nvcc -c a.cu; nvcc -c b.cu; cp a.o "$OUT"'
    host_only = '#ifndef __CUDA_ARCH__\nconst char *word() {{ return "{}"; }}\n#endif\n'
    env = {"PATH": f"{TOOLS}/cuda12/bin:{os.environ['PATH']}"}
    for word in ("first-word", "second-word"):
        write_files({"src/a.cu": host_only.format(word), "src/b.cu": ""})
        write_plan(sh("c", f"grep {word} ${{build.x}}/a.o"), build={"x": {"source": "src", "script": script}})
        ckit(*CHAIN, env=env)
    assert compiled_anew(Path("home")) == 3


def test_a_ref_is_built_as_it_is_now_with_no_trace_of_another(ckit):
    write_files({"src/a": "1", "inner/b": "1"})
    commit("inner")
    commit("src")
    git("src", "-c", "protocol.file.allow=always", "submodule", "add", str(Path("inner").absolute()), "sub")
    commit("src", "nightly")
    write_files({"home/.gitconfig": "[protocol]\nallow = always\n"})
    build = {"source": f"file://{Path('src').absolute()}", "ref": "nightly", "script": 'cp -R . "$OUT"'}
    write_plan(sh("c", "cat ${build.x}/sub/b"), build={"x": build})
    ckit(*CHAIN)
    git("src", "rm", "-f", "sub", ".gitmodules")
    git("src", "tag", "-d", "nightly")
    moved = commit("src", "nightly")
    assert "stale" in ckit("run", *HERE, status=1).err
    assert ckit(*CHAIN, "--json", status=2).json["builds"][0]["commit"] == moved


@pytest.mark.parametrize("in_git", [False, True])
def test_our_own_output_is_no_part_of_a_source_or_upload(ckit, in_git):
    write_files({"runs/users-own": "kept"}, "project")
    build = {"x": {"source": ".", "script": 'cp runs/users-own "$OUT"'}}
    write_plan(sh("c", ":"), path="project/plan.yaml", build=build, uploads=[{"source": ".", "to": "all"}])
    if in_git:
        commit("project")
    ckit("deploy", "build", *HERE, cwd="project")
    for out in ((), ("--out", "elsewhere"), ()):
        assert "+edits" not in ckit("run", *HERE, *out, "--json", cwd="project").json["builds"][0]["commit"]


def test_a_file_that_changes_before_it_is_sent_is_not_sent_under_its_old_hash():
    write_files({"a": "old"})
    file = LocalFile.read(Path("a"))
    write_files({"a": "new"})
    with (
        pytest.raises(InputError, match="changed while it was being sent"),
        files.packed(lambda tar: file.add_to(tar, "a")),
    ):
        pass
