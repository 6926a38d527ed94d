"""What spares a new node from waiting for a compile."""

import os
import tempfile
from pathlib import Path

from tests.support.cli import sh, write_files, write_plan

PAIR = ("--plan", "plan.yaml", "--exclude", "node[03-04]")


def copies():
    return sorted(Path(os.environ["XDG_CACHE_HOME"], "clusterkit/build-copies").glob("*"))


def plan(text, kilobytes=1):
    write_files({"src/a": text})
    script = f'cp a "$OUT"; head -c {kilobytes}k /dev/urandom >"$OUT/filling"'
    write_plan(sh("c", f"grep -qx '{text}' ${{build.x}}/a", nodes=2), build={"x": {"source": "src", "script": script}})


def test_new_nodes_get_the_controllers_copy_unless_it_is_damaged(lab, ckit):
    def on_new_nodes():
        for node in ("node01", "node02"):
            lab.as_user(node, "rm -rf .cache/clusterkit/builds/x-*")
        return ckit("build", "run", *PAIR).err

    plan("copied", 100)
    assert "compiling" in on_new_nodes()
    assert "compiling" not in on_new_nodes()
    copies()[0].write_bytes(copies()[0].read_bytes()[:-1])
    assert "compiling" in on_new_nodes()
    assert "compiling" not in on_new_nodes()


def test_the_copies_keep_to_their_limit_and_the_newest_stay(lab, ckit):
    seen = []
    for number in range(3):
        plan(f"bounded {number}", 400)
        ckit("build", *PAIR, env={"CLUSTERKIT_BUILD_COPIES_GB": "0.001"})
        seen += [path for path in copies() if path not in seen]
    assert copies() == sorted(seen[1:])


def test_the_first_host_compiles_while_another_is_still_set_up(lab, ckit):
    folder = Path(tempfile.mkdtemp(dir=lab.layout.shared))
    folder.chmod(0o777)
    write_files({"src/a": str(folder)})
    write_plan(
        sh("c", "test -e ${build.x}/a", nodes=2),
        setup=[f"[ $(hostname) = node01 ] || timeout 30 sh -c 'until [ -e {folder}/compiled ]; do sleep 0.1; done'"],
        build={"x": {"source": "src", "script": f'cp a "$OUT"; echo once >>{folder}/compiled'}},
    )
    ckit("deploy", "build", "run", "teardown", *PAIR)
    assert (folder / "compiled").read_text() == "once\n"
