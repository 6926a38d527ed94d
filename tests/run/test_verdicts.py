"""The fault matrix: real faults in the lab's containers, and the verdict, cause and blame that each gets."""

import json
import sys
from pathlib import Path

import pytest

from clusterkit.lab.nodes import LabState
from tests.results.samples import FOOTER, header, healthy, row
from tests.support.cli import TOOLS, require, sh, with_standins, write_plan

SMALL = "-b 1K -e 64K -f 4 -n 2"
CHILDREN = "all_reduce_perf|orted|mpirun|sleep 600"


def perf(name, **settings):
    return {"name": name, "binary": "all_reduce_perf", "args": SMALL, **settings}


def faulty(name, fault, **settings):
    return perf(
        name, env={"LD_PRELOAD": "${build.checks}/faults.so", "FAULT": fault, "FAULTY_HOST": "node02"}, **settings
    )


def printing(name, text, **settings):
    """A perf case whose first rank prints this, in the place of nccl-tests on GPUs."""
    script = '[ "$OMPI_COMM_WORLD_RANK" != 0 ] || printf %s "$TEXT"'
    env = {"TEXT": text} | settings.pop("env", {})
    return {
        "name": name,
        "kind": "perf",
        "binary": "env",
        "args": ["sh", "-c", script, "-b", "1K", "-e", "4K", "-f", "2"],
        "env": env,
        **settings,
    }


def verdicts(done):
    return {name: (case["status"], case["cause"], case["host"]) for name, case in done.cases.items()}


def test_no_false_pass_and_a_named_cause(lab, ckit, chain):
    on_node02 = '[ "$(hostname)" = node02 ]'
    done = ckit(
        *chain(
            perf("healthy", expect={"min_busbw": 0.0001, "counters": {"net_tx_bytes": "rises"}, "pattern": "Using devices"}),
            perf("unchecked", args=f"{SMALL} -c 0"),
            printing("no table", "USAGE\n"),
            printing("short table", header() + row(1024) + FOOTER),
            faulty("wrong values", "corrupt"),
            faulty("crash", "crash"),
            {"name": "alone", "kind": "perf", "binary": "sh", "args": ["-c", 'exec env -i LC_ALL=C PATH=$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH OPAL_PREFIX=$OPAL_PREFIX OMPI_MCA_plm=isolated ${build.cpu-tests}/bin/all_reduce_perf "$@"', "sh", *SMALL.split()]},
            perf("one host", mpi_args="--map-by ppr:2:node --oversubscribe"),
            perf("too slow", expect={"min_busbw": 1000}),
            perf("counter", expect={"counters": {"net_tx_bytes": "steady"}}),
            perf("pattern", expect={"forbid": "node02"}),
            perf("preload", env={"LD_PRELOAD": "/nothing.so"}),
            {"name": "missing", "binary": "/nothing"},
            sh("one host fails", f"! {on_node02}"),
            sh("all fail", "echo because; exit 3"),
            sh("debug file", f"{on_node02} || exit 0; echo 'node02:1:1 [0] a.cc:1 NCCL WARN Call to ibv_reg_mr failed' >${{dir.logs}}/nccl.log; exit 3"),
            perf("too large", nodes=9),
        ),
        "--serial",
        status=2,
    )  # fmt: skip
    assert verdicts(done) == {
        "healthy": ("pass", None, None),
        "unchecked": ("pass", None, None),
        "no table": ("fail", "incomplete-results", None),
        "short table": ("fail", "incomplete-results", None),
        "wrong values": ("fail", "wrong-results", None),
        "crash": ("fail", "rank-crashed", "node02"),
        "alone": ("fail", "ranks-run-alone", None),
        "one host": ("fail", "wrong-placement", None),
        "too slow": ("fail", "low-bandwidth", None),
        "counter": ("fail", "missed-expectation", None),
        "pattern": ("fail", "missed-expectation", None),
        "preload": ("fail", "preload-failed", None),
        "missing": ("fail", "binary-missing", None),
        "one host fails": ("fail", "unclassified", "node02"),
        "all fail": ("fail", "unclassified", None),
        "debug file": ("fail", "memlock", "node02"),
        "too large": ("skip", None, None),
    }
    cases = done.cases
    assert [(cases[name]["correct"], cases[name]["fast_enough"]) for name in ("healthy", "unchecked", "too slow")] == [
        (True, True),
        (None, None),
        (True, False),
    ]
    assert (cases["unchecked"]["notes"], cases["all fail"]["evidence"][0]) == (
        ["validation was off"],
        "node[01-02]: because",
    )
    assert Path("out", cases["crash"]["log"]).with_name("node02").joinpath("kernel.log").exists()
    assert json.loads(Path("out/run.json").read_text()) == done.json
    assert lab.running(CHILDREN) == []
    assert ckit("explain", "out", "--json", status=2).json["cause"] == "incomplete-results"


@pytest.mark.waits
def test_a_hang_is_seen_early_and_the_rank_that_differs_is_named(lab, ckit, chain):
    done = ckit(*chain(faulty("stopped", "stop"), faulty("elsewhere", "stray", nodes=3), timeout=10), status=2)
    assert verdicts(done) == dict.fromkeys(("stopped", "elsewhere"), ("timeout", "hang", "node02"))
    stopped = done.cases["stopped"]
    assert stopped["rows"] == 2
    assert "at size 16K" in stopped["summary"]
    assert done.err.index("silent for") < done.err.index("TIMEOUT")
    assert "MPI_Allreduce" in Path("out", stopped["log"]).with_name("hang.txt").read_text()
    assert lab.running(CHILDREN) == []


def test_gtest_binaries_across_two_nodes(ckit, chain):
    filters = {"pass": "Passes", "fail": "FailsOn*", "skip": "Skips", "skip on one": "SkipsOn*", "nothing": "Nothing"}
    cases = [{"name": name, "args": f"--gtest_filter=Mpi.{test}"} for name, test in filters.items()]
    cases.append({"name": "hidden", "args": "--gtest_filter=Mpi.FailsOn*", "env": {"ALWAYS_EXIT_0": "1"}})
    cases.append({"name": "no report", "binary": "true"})
    words = chain(*cases, binary="unit_tests", kind="gtest")
    assert verdicts(ckit(*words, "--serial", status=2)) == {
        "pass": ("pass", None, None),
        "fail": ("fail", "test-failed", "node02"),
        "skip": ("skip", None, None),
        "skip on one": ("skip", None, None),
        "nothing": ("fail", "no-tests", None),
        "hidden": ("fail", "test-failed", "node02"),
        "no report": ("fail", "incomplete-results", None),
    }
    ckit("run", "--plan", "plan.yaml", "--case", "pass:skip", status=2)
    ckit("run", "--plan", "plan.yaml", "--case", "pass:skip", "--allow-skips")


def test_pytest_cases(ckit):
    Path("test_x.py").write_text(
        "import pytest\ndef test_a(): pass\ndef test_b(): assert 0\ndef test_c(): pytest.skip()"
    )
    cases = [{"name": name, "args": f"-k test_{name}"} for name in "abcd"]
    done = ckit(
        "run",
        "--plan",
        write_plan(*cases, kind="pytest", python=sys.executable),
        "--hosts",
        "localhost",
        "--json",
        status=2,
    )
    assert [verdict[:2] for verdict in verdicts(done).values()] == [
        ("pass", None),
        ("fail", "test-failed"),
        ("skip", None),
        ("fail", "no-tests"),
    ]


def test_tcp_on_hosts_that_have_rdma_does_not_pass(lab, ckit):
    port = "/sys/class/infiniband/mlx5_0/ports/1"
    for node in ("node01", "node02"):
        lab.on(node, "ln -sf /usr/bin/env /tmp/all_reduce_perf")
    sending = printing("rdma", healthy(), binary="/tmp/all_reduce_perf")
    sending["args"][2] = f"echo 99999999 >{port}/counters/port_xmit_data; {sending['args'][2]}"
    cases = [printing("idle ports", healthy()), printing("meant", healthy(), env={"NCCL_NET": "Socket"}), sending]
    with lab.rdma(["node01", "node02"], {"mlx5_0": "mlx5_core"}):
        done = ckit("run", "--plan", write_plan(*cases, nodes=2), "--json", status=2)
    assert verdicts(done) == {
        "idle ports": ("fail", "socket-fallback", None),
        "meant": ("pass", None, None),
        "rdma": ("pass", None, None),
    }
    assert (done.cases["rdma"]["transport"], done.cases["rdma"]["ceiling"]["busbw"]) == ("rdma", 48)
    assert ckit("run", "--plan", "plan.yaml", "--case", "idle ports", "--json").cases["idle ports"]["notes"] == [
        "transport unverified"
    ]


@pytest.mark.parametrize("prefix", ["/usr", TOOLS / "openmpi5"])
def test_every_rank_gets_its_environment_and_arguments_byte_for_byte(ckit, chain, prefix):
    require(Path(prefix, "bin/mpirun").exists(), "Open MPI 5")
    env = {"NCCL_IB_HCA": "=mlx5_0,mlx5_1", "A": "^a;b  c", "B": "'\"$(touch x)`y`\\n€*\nz", "EMPTY": "", "HOME": None}
    script = 'printf "%s|" "$NCCL_IB_HCA" "$A" "$B" "$${EMPTY-unset}" "$${HOME-unset}" "$@" >${dir.logs}/seen.$OMPI_COMM_WORLD_RANK'
    show = {"name": "env", "binary": "sh", "args": ["-c", script, "sh", ":", "--mca", "a b"], "env": env}
    words = chain(
        show, perf("perf"), nodes=4, ranks_per_node=2, container="host", mpi=str(prefix), build={"cpu-tests": {}}
    )
    assert ckit(*words).json["hosts"]["node01"]["mpi"][0] == ("4" if prefix == "/usr" else "5")
    seen = [path.read_text() for path in Path("out/logs/001-env").glob("*/seen.*")]
    assert seen == ["|".join([*list(env.values())[:4], "unset", ":", "--mca", "a b", ""])] * 8
    assert "node0" not in Path("out/logs/001-env/output.log").read_text()


def test_a_second_address_on_the_interface_is_worked_around_or_named(lab, ckit, chain):
    without_ucx = {"OMPI_MCA_mca_base_component_path": "/tmp/components"}
    cases = perf("ours"), perf("tcp", mpi_args="--mca pml ob1 --mca btl self,tcp", timeout=3), perf("no ucx", env=without_ucx)  # fmt: skip
    for node in lab.addresses:
        lab.on(node, "mkdir -p /tmp/components; cd /tmp/components; ln -sf /usr/lib/*/openmpi/lib/openmpi3/* .; rm *_ucx.so")  # fmt: skip
    alias = f"{lab.addresses['node02'].rpartition('.')[0]}.200/32 dev {LabState.of(lab.layout).nic}"
    lab.on("node02", f"ip address add {alias}")
    try:
        done = ckit(*chain(*cases, nodes=4, container=None, build={"cpu-tests": {}}), status=2)
    finally:
        lab.on("node02", f"ip address delete {alias}")
    assert (done.cases["ours"]["status"], done.cases["tcp"]["status"]) == ("pass", "timeout")
    assert "several addresses on node02" in " ".join([done.cases["tcp"]["summary"], *done.cases["tcp"]["evidence"]])
    assert verdicts(done)["no ucx"] == ("fail", "mpi-several-addresses", "node02")


def test_what_ranks_leave_behind_is_collected_or_named(ckit, chain):
    done = ckit(*chain(sh("hidden", "echo x >${dir.logs}/.note"), sh("stray", "sleep 600 &", timeout=2)), status=2)
    assert Path("out/logs/001-hidden/node02/.note").read_text() == "x\n"
    assert "every rank exited 0" in done.cases["stray"]["summary"]


def test_a_high_exit_status_is_no_signal(ckit):
    done = ckit("run", "--plan", write_plan(sh("c", "exit 255")), "--hosts", "localhost", "--json", status=2)
    assert done.cases["c"]["summary"] == "rank 0 on localhost exited 255"


def test_ranks_inherit_only_the_shortcut_that_they_must_share_with_their_daemon(lab, ckit, chain):
    report = 'echo "$(ulimit -Sn) $(env | grep -c ^HWLOC) $PMIX_MCA_gds"'
    ckit(*chain(sh("c", report), sh("p", report, kind="perf")), status=2)
    files = lab.on("node01", "ulimit -Hn")
    assert Path("out/logs/001-c/output.log").read_text() == f"{files} 0 \n" * 2
    assert Path("out/logs/002-p/output.log").read_text() == f"{files} 0 hash\n" * 2


def test_all_nine_collectives_are_correct_on_an_odd_number_of_ranks(ckit, chain):
    names = "all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv scatter gather".split()
    done = ckit(
        *chain({"matrix": {"binary": [f"{name}_perf" for name in names]}}, nodes=3, args="-b 4 -e 40K -f 10 -r 1 -n 1")
    )
    assert {(case["rows"], case["device"], case["correct"]) for case in done.json["cases"]} == {(5, "cpu", True)}


def test_a_pass_on_the_second_try_is_flaky(ckit):
    plan = write_plan(sh("c", 'test "$NCCL_DEBUG" = TRACE'), debug_env={"NCCL_DEBUG": "TRACE"})
    case = ckit("run", "--rerun-failed", "--plan", plan, "--hosts", "localhost", "--json", status=2).cases["c"]
    assert (case["status"], case["flaky"]) == ("fail", True)
    ckit("run", "--debug", "--plan", plan, "--hosts", "localhost")


def test_debug_files_are_collected_and_a_plans_own_settings_are_kept(ckit, chain):
    write = 'echo "$NCCL_DEBUG" >"$(echo "$NCCL_DEBUG_FILE" | sed "s/%h/$(hostname)/; s/%p/$$/")"'
    own = {"NCCL_DEBUG": "WARN", "NCCL_DEBUG_FILE": "/tmp/own.%h.%p"}
    ckit(*chain(sh("default", write), sh("own", write, env=own)), "--serial")
    found = {(path.parts[2][4:], path.parts[3], path.read_text()) for path in Path("out/logs").glob("*/*/*")}
    assert found == {
        (name, node, f"{level}\n")
        for name, level in (("default", "INFO"), ("own", "WARN"))
        for node in ("node01", "node02")
    }


def test_secrets_stay_out_of_output_records_and_logs(ckit):
    plan = write_plan(sh("c", "echo $HF_TOKEN; exit 1"), env={"HF_TOKEN": "very-secret-value"})
    done = ckit("plan", "run", "--plan", plan, "--hosts", "localhost", status=2)
    texts = [done.out, done.err, *(path.read_text() for path in Path("runs").rglob("*") if path.is_file())]
    assert not any("very-secret" in text for text in texts)


def test_gpus_that_someone_is_using_are_refused(ckit):
    words = ("run", "--plan", write_plan(sh("c", ":")), "--hosts", "localhost", "--json")
    busy = with_standins(STANDIN_NVIDIA="9.0", STANDIN_BUSY="1")
    done = ckit(*words, env=busy, status=2)
    assert (done.cases["c"]["status"], "4242 python3" in done.json["unusable_hosts"]["localhost"]) == ("not-run", True)
    ckit(*words, "--force", env=busy)


def test_too_few_hosts_slots_or_interfaces_are_refused_before_anything_starts(lab, ckit, chain):
    for settings, hosts, message in (
        ({"nodes": 5}, "lab", "needs 5 hosts, and has 4"),
        ({"ranks_per_node": 8}, "a:4,b:4", "8 slots"),
    ):
        done = ckit(*chain(perf("c"), **settings), "--hosts", hosts, status=1)
        assert message in done.err
        assert "container" not in done.err
    assert "no interface ib9" in ckit(*chain(perf("c"), interface="ib9"), status=1).err
