"""Verdicts from plain evidence, and commands from a job: no host is involved."""

import shlex
from pathlib import Path

import pytest

from clusterkit import launchers
from clusterkit.build.recipe import tasks_of
from clusterkit.errors import DiskFull, HostLost, InputError
from clusterkit.facts.mpi import Mpi
from clusterkit.job import HostPaths
from clusterkit.launchers import Placement
from clusterkit.plans.formats.launch_script import read_launch_script
from clusterkit.plans.load import checked
from clusterkit.plans.model import Build, Case, Expect, MetricPattern, Plan
from clusterkit.results.ceiling import Ceiling
from clusterkit.results.expect import missed_ceiling
from clusterkit.results.record import CaseResult
from clusterkit.run.case_result import fill_result
from clusterkit.run.evidence import LOG, CaseHost, Evidence, Observed
from clusterkit.triage.choice import triage_plan
from clusterkit.workloads import Rank, workload_of

PATHS = HostPaths({"dir.logs": "/tmp/logs", "dir.work": "/work"})
OPEN_MPI, MPICH = Mpi("/usr", "4.1.6", "mpirun (Open MPI) 4.1.6"), Mpi("/opt/mpich", "4.2", "HYDRA build details:")
TABLE = """# nThread 1 nGpus 1 minBytes 8 maxBytes 16 step: 2(factor) warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 0
#  Rank  0 Group  0 Pid 11 on a device  0 [0x1b] CPU
#  Rank  1 Group  0 Pid 12 on b device  0 [0x1b] CPU
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
           8             2     float     sum      -1    20.00    1.00    1.00      0    20.00    1.00    1.00      0
          16             4     float     sum      -1    21.00    2.00    2.00      0    21.00    2.00    2.00      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 1.5
"""
REFUSED = "WARNING: Open MPI failed to TCP connect to a peer MPI process.  This\n"
CANCELLED = "slurmstepd: error: *** STEP 1.9 ON b CANCELLED AT 2025-01-01T00:00:00 ***\n"


def case_of(kind="perf", **settings):
    usual = {"binary": "all_reduce_perf", "args": ["-b", "8", "-e", "16", "-f", "2"], "nodes": 2, "ranks": 2}
    return Case(suite="s", name="c", kind=kind, **usual | settings)


def launcher_of(case, mpi=OPEN_MPI, paths=PATHS):
    placement = Placement(["a", "b"], ["10.0.0.1", "10.0.0.2"], mpi, interface="eth7", interface_by_host=["eth7"] * 2)
    return launchers.choose(workload_of(case).job(paths), placement)


def judged(case, log="", statuses=(0, 0), **observations):
    ranks = [Rank(number, "ab"[number], status) for number, status in enumerate(statuses)]
    observed = Observed(status=max(status or 0 for status in statuses), ranks=ranks, **observations)
    Path(LOG).write_text(log)
    observed.reader.feed(log.encode())
    observed.reader.finish()
    hosts = [CaseHost("a", "a", "10.0.0.1"), CaseHost("b", "b", "10.0.0.2")]
    result = CaseResult(suite="s", name="c", hosts=["a", "b"])
    fill_result(result, Evidence(case, hosts, observed, Path()), launcher_of(case))
    return result


def test_a_whole_table_passes_with_its_metrics():
    result = judged(case_of(), TABLE)
    assert result.status == "pass"
    assert list(map(str, result.metrics)) == ["busbw 2 GB/s", "algbw 2 GB/s", "latency 20 us"]


@pytest.mark.parametrize(
    ("kind", "given", "cause", "host"),
    [
        ("perf", {}, "incomplete-results", None),
        ("perf", {"log": TABLE.replace(" on b ", " on a ")}, "wrong-placement", "b"),
        ("perf", {"log": TABLE.replace("0 OK", "3 FAILED")}, "wrong-results", None),
        ("perf", {"log": TABLE, "statuses": (0, None)}, "wrong-placement", None),
        ("perf", {"log": TABLE, "timed_out": True}, "hang", None),
        ("gtest", {}, "incomplete-results", None),
        ("pytest", {"statuses": (5, 5)}, "no-tests", None),
        ("command", {"statuses": (0, 3)}, "unclassified", "b"),
        ("perf", {"log": REFUSED, "statuses": (143, 137)}, "rank-crashed", "b"),
        ("perf", {"log": f"{REFUSED}Segmentation fault\n", "statuses": (None, 139)}, "rank-crashed", "b"),
        ("perf", {"log": f"{CANCELLED}Segmentation fault\n", "statuses": (139, None)}, "rank-crashed", "a"),
        ("perf", {"log": REFUSED, "statuses": (1, 1)}, "mpi-wrong-interface", None),
        ("command", {"errors": {"b": HostLost("gone")}}, "node-lost", "b"),
        ("command", {"errors": {"a": DiskFull("no room")}}, "disk-full", "a"),
        ("command", {"absent": {"b": "there is no program"}}, "binary-missing", "b"),
    ],
)
def test_each_lack_has_its_cause(kind, given, cause, host):
    result = judged(case_of(kind), **given)
    assert (result.cause, result.host) == (cause, host)


@pytest.mark.parametrize(
    ("expect", "summary"),
    [
        (Expect(min={"algbw": 2}, max={"latency": 20}), ""),
        (Expect(min={"algbw": 3}), "algbw 2 GB/s is under the expected 3"),
        (Expect(max_latency_us=10), "latency 20 us is over the expected 10"),
        (Expect(min={"flops": 1}), "the plan expects a flops, and the case measured busbw, algbw, latency"),
    ],
)
def test_any_metric_can_be_expected(expect, summary):
    result = judged(case_of(expect=expect), TABLE)
    assert (result.status, result.summary) == ("fail" if summary else "pass", summary)


@pytest.mark.parametrize(
    ("log", "figures"),
    [
        ("rate 7.5 wait 2\nrate 1e1 wait 3\n", ["rate 7.5 TFLOP/s", "wait 3"]),
        ("rate 7.5\n", None),
        ("rate 7.5 wait 2\nrate nan\n", None),
        ("rate fast wait 2\n", None),
    ],
)
def test_patterns_pick_the_worst_figure_and_a_missing_one_fails(log, figures):
    metrics = {
        "rate": MetricPattern(pattern=r"rate (\S+)", unit="TFLOP/s"),
        "wait": MetricPattern(pattern=r"wait (\S+)", higher_is_better=False),
    }
    result = judged(case_of("command", metrics=metrics), log)
    assert (list(map(str, result.metrics)) if result.status == "pass" else result.cause) == (
        figures or "incomplete-results"
    )


def test_a_share_of_the_ceiling_must_be_known_and_reached():
    assert "not known" in judged(case_of(expect=Expect(min_of_ceiling=0.8)), TABLE).summary
    assert missed_ceiling(0.8, Ceiling(50, "", 0.8)) is None
    assert missed_ceiling(0.8, Ceiling(50, "", 0.5)).cause == "low-bandwidth"


def test_a_recorded_line_reads_back_as_its_case():
    case = case_of(env={"A": "x 'y'", "LD_PRELOAD": "a b.so"}, unset=["B", "C"], cwd="/my folder;")
    line = shlex.join(launcher_of(case, paths=HostPaths(PATHS.places, libraries=["/built/lib"])).command())
    (again,) = read_launch_script(line, "line", "line", {}).cases
    assert (again.binary, again.args, again.unset, again.cwd) == (case.binary, case.args, case.unset, case.cwd)
    assert again.env == case.env | {"LD_LIBRARY_PATH": "/built/lib"}


@pytest.mark.parametrize(
    ("name", "mpi"),
    [("openmpi4", OPEN_MPI), ("openmpi5", Mpi("/usr", "5.0.7", "mpirun (Open MPI) 5.0.7")), ("mpich", MPICH)],
)
def test_the_launch_is_as_reviewed(golden, name, mpi):
    launcher = launcher_of(case_of(env={"A": "1"}, mpi_args=["--bind-to", "numa"]), mpi)
    text = f"{launcher.preamble()}{launcher.start_script(['RANK'])}\n\n{launcher.rank_script('')}\n"
    golden(Path(__file__).with_name("golden") / f"{name}.txt", f"{text}{shlex.join(launcher.command())}\n")


def test_mpich_says_which_options_it_cannot_take():
    launcher = launcher_of(case_of(mpi_args=["--mca", "pml", "ucx", "-x", "A=1"]), MPICH)
    assert "pml" in launcher.notes()[0]
    assert "-genv A 1" in " ".join(launcher.command()) and "--mca" not in launcher.command()


def test_triage_stays_in_the_image_of_a_plan_that_has_no_benchmark():
    plan = Plan(name="p", cases=[case_of("command", binary="true", image="vendor")])
    assert triage_plan(plan, None).cases[0].image == "vendor"


def test_a_benchmark_that_is_given_by_path_is_built_too():
    cases = [case_of(), case_of(binary="${build.nccl-tests}/bin/broadcast_perf")]
    (task,) = tasks_of(Plan(name="p", cases=cases, builds={"nccl-tests": Build(recipe="nccl-tests")}))
    assert task.env["COLLECTIVES"].split() == ["all_reduce", "broadcast"]


def test_a_debug_variable_must_have_a_name_that_a_shell_takes():
    with pytest.raises(InputError, match="'NCCL DEBUG' cannot be the name"):
        checked(Plan(name="p", cases=[case_of(debug_env={"NCCL DEBUG": "INFO"})]), "plan.json")
