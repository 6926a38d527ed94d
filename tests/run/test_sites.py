"""Images and hosts that come with settings of their own."""

from pathlib import Path

import pytest

from tests.results.samples import FOOTER, header, healthy, row
from tests.run.test_verdicts import perf, printing, verdicts
from tests.support.cli import STANDINS, TOOLS, sh, write_plan

CPU = {"cpu-tests": {}}


@pytest.fixture
def site_settings(lab):
    def write(text, nodes=("node01", "node02")):
        for node in nodes:
            lab.as_user(node, f"mkdir -p .openmpi; echo '{text}' >.openmpi/mca-params.conf")

    yield write
    write("")


@pytest.mark.parametrize(
    ("text", "mpi_args"),
    [
        ("btl_tcp_if_exclude = lo", ""),
        ("oob_tcp_if_exclude = lo", "--mca btl_tcp_if_include enp193s0f1np1"),
        ("btl_tcp_if_include = eth9", "--mca btl_tcp_if_exclude lo,docker0"),
        ("btl_tcp_if_include = eth9", ""),
        ("rmaps_base_mapping_policy = ppr:1:socket", ""),
    ],
)
def test_our_options_fit_the_sites_mpi_settings(ckit, chain, site_settings, text, mpi_args):
    site_settings(text)
    ckit(*chain(perf("c", mpi_args=mpi_args), container=None, build=CPU, timeout=20))


def test_an_interface_named_by_a_variable_fits_the_images_setting_too(lab, ckit, chain):
    ckit(*chain(perf("two"), perf("one", nodes=1, ranks_per_node=2), env={"OMPI_MCA_btl_tcp_if_include": lab.NIC}))


def test_init_loads_a_module_for_set_up_builds_and_ranks(lab, ckit, chain):
    module = f'module() {{ [[ $2 = ompi ]] && export PATH={TOOLS}/openmpi5/bin:$PATH LOADED="it\'s\n$2" || {{ echo no module $2; false; }}; }}'
    for node in lab.addresses:
        lab.write(node, "/etc/profile.d/modules.sh", module)
    check = '[ "$LOADED" = "it\'s\nompi" ]'
    try:
        words = chain(perf("perf"), sh("c", check), container=None, build=CPU, init="module load ompi", setup=[check])
        assert ckit(*words).json["hosts"]["node01"]["mpi"].startswith("5.")
        write_plan(sh("c", ":"), init="module load other")
        assert "`init` exited 1: no module other" in ckit("run", "--plan", "plan.yaml", status=1).err
    finally:
        for node in lab.addresses:
            lab.on(node, "rm /etc/profile.d/modules.sh")


def test_the_built_library_is_the_one_that_runs_or_the_case_fails(lab, ckit, chain):
    Path("src").mkdir()
    Path("src/main.c").write_text("#include <stdio.h>\nconst char *origin(void);\nint main() { puts(origin()); }")
    library = "echo 'const char *origin(void) {{ return \"{}\"; }}' | cc -shared -fPIC -Wl,-soname,libnccl.so.2 -x c -o {}/libnccl.so.2 -"
    script = f"""mkdir "$OUT/lib"; {library.format("built", '"$OUT/lib"')}
cc -o "$OUT/show" main.c "$OUT/lib/libnccl.so.2"
cc -o "$OUT/pinned" main.c "$OUT/lib/libnccl.so.2" -Wl,--disable-new-dtags,-rpath,/opt/nccl"""
    words = chain(
        {"name": "preloaded", "binary": "show"},
        {"name": "pinned", "binary": "pinned"},
        {"name": "meant", "binary": "show", "env": {"LD_PRELOAD": "/opt/nccl/libnccl.so.2"}},
        sh("linked in", "echo 'n:1:1 [0] NCCL INFO NCCL version 2.20.5+cuda12.4'"),
        name="preloading",
        container=lab.image("vendor", "preloading", ["LD_PRELOAD=/opt/nccl/libnccl.so.2"]),
        setup=[f"mkdir -p /opt/nccl; {library.format('image', '/opt/nccl')}"],
        build={"mine": {"source": "src", "script": script}},
    )
    done = ckit(*words, "teardown", "--exclude", "node[03-04]", status=2)
    assert verdicts(done) == {
        "preloaded": ("pass", None, None),
        "pinned": ("fail", "wrong-library", None),
        "meant": ("pass", None, None),
        "linked in": ("fail", "wrong-library", None),
    }
    assert Path("out/logs/001-preloaded/output.log").read_text() == "built\nbuilt\n"
    assert done.cases["pinned"]["loaded"] == {"/opt/nccl/libnccl.so.2": ["node01", "node02"]}


def test_a_plans_interface_wins_over_an_inherited_one(lab, ckit):
    inherited = {"mpi_args": "--mca btl_tcp_if_include eno0", "env": {"NCCL_SOCKET_IFNAME": "eno0"}}
    write_plan(sh("c", f'[ "$NCCL_SOCKET_IFNAME" = {lab.NIC} ]', **inherited), nodes=2, path="theirs.yaml")
    assert "That interface comes from theirs.yaml:" in ckit("run", "--plan", "theirs.yaml", status=1).err
    for interface in (lab.NIC, "198.18.0.0/15"):
        Path("mine.yaml").write_text(f"extends: theirs\ninterface: {interface}\n")
        ckit("run", "--plan", "mine.yaml")


def never_built(chain, *cases, **settings):
    build = {"never": {"source": str(STANDINS), "script": "exit 9"}}
    return chain(*cases, container=None, build=build, **settings)


@pytest.mark.parametrize(("action", "cause"), [("drop", "hosts-unreachable"), ("reject", "mpi-wrong-interface")])
def test_a_firewall_is_named_before_compiling(lab, ckit, chain, action, cause):
    rules = f"table inet wall {{ chain in {{ type filter hook input priority 0; iif {lab.NIC} tcp dport != 22 tcp flags syn / syn,ack {action}; }}; }}"
    lab.on("node01", f"nft '{rules}'")
    try:
        said = ckit(*never_built(chain, perf("c")), status=2).err
        assert (cause in said, "compiling" in said) == (True, False)
        if action == "drop":
            done = ckit("run", "--plan", write_plan(sh("c", ":"), nodes=3), "--json", status=2)
            assert verdicts(done) == {"c": ("fail", cause, "node01")}
    finally:
        lab.on("node01", "nft flush ruleset")


def test_what_else_must_fail_is_refused_before_compiling(lab, ckit, chain):
    assert "no mpirun under /nothing" in ckit(*never_built(chain, perf("c"), mpi="/nothing"), status=1).err
    assert "no interface ib9" in ckit(*never_built(chain, perf("c"), interface="ib9"), status=1).err
    assert "though `run` would fail" in ckit("build", "--plan", "plan.yaml", status=1).err
    lab.on("node02", "hostname node01")
    try:
        assert "node[01-02] have the same hostname" in ckit(*never_built(chain, perf("c")), status=2).err
    finally:
        lab.on("node02", "hostname node02")
    lab.on("node01", f"mount -t tmpfs -o size=1m,mode=777 none /home/{lab.USER}")
    try:
        assert "node01: 0.00 GB of disk space is free" in ckit(*never_built(chain, perf("c")), status=2).err
    finally:
        lab.on("node01", f"umount -l /home/{lab.USER}")


def test_groups_of_one_rank_pass_only_if_the_plan_splits(ckit, chain):
    rows = (
        "".join(row(size) for size in (1024, 2048, 4096))
        .replace("2.00      0", "0.00      0")
        .replace("3.00      0", "0.00      0")
    )
    text = header().replace("Rank  1 Group  0", "Rank  1 Group  1") + rows + FOOTER
    done = ckit(
        *chain(printing("asked", text, env={"NCCL_TESTS_SPLIT": "MOD 2"}), printing("inherited", text)), status=2
    )
    assert verdicts(done) == {"asked": ("pass", None, None), "inherited": ("fail", "wrong-placement", None)}
    assert "PASS 3 GB/s algbw" in done.err


def test_bandwidth_from_a_debug_library_says_so(ckit, chain):
    build = {"library": {"source": str(STANDINS), "script": 'touch "$OUT/made"', "flags": ["--debug"]}}
    notes = ckit(*chain(printing("c", healthy()), build=build)).cases["c"]["notes"]
    assert "the library is a debug build, which is slower" in notes
