"""Which processes are ranks, and who is blamed, from plain data."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.errors import HostLost
from clusterkit.facts import gpus
from clusterkit.facts.gpus import GpuUse
from clusterkit.facts.probe import Facts, Reading
from clusterkit.inspection import Inspection, processes, ras, stacks, text
from clusterkit.inspection.diagnosis import diagnose
from clusterkit.inspection.processes import Process, Stat
from clusterkit.inspection.ranks import FoundJob, Rank, jobs
from clusterkit.inspection.snapshot import Snapshot, WatchedHost, WatchedRank
from tests.support.cli import TESTS

IN_GPU_WAIT = ("cudaStreamSynchronize (libcudart.so.13)",)
ASLEEP = {"python": "load (data.py:3)", "native": ("read (libc.so.6)",)}


def process(pid, parent, name, command="python train.py", threads=1, **env):
    return Process("a", Stat(pid, name, "S", parent, 0, threads, pid), command, {k: str(v) for k, v in env.items()})


def found(*table):
    return [
        [(rank.process.pid, rank.number) for rank in job.ranks]
        for job in jobs({"a": table}, lambda each: "train.py" in each.command)
    ]


def test_ranks_are_told_from_launchers_wrappers_loaders_and_bystanders():
    slurm = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
    first, second = (slurm | {"RANK": rank, "WORLD_SIZE": 2} for rank in (0, 1))
    assert found(
        process(2, 1, "bash", "bash -c torchrun train.py", **slurm),
        process(3, 2, "python", "python my_launcher.py", **slurm),
        process(4, 3, "python", threads=9, **first),
        process(5, 4, "pt_data_worker", threads=2, **first),
        process(6, 3, "sh", "sh -c python train.py | tee log", **second),
        process(7, 6, "python", threads=9, **second),
        process(8, 6, "tee", "tee log", **second),
        process(9, 1, "vim", "vim train.py"),
    ) == [[(4, 0), (7, 1)]]


def test_two_jobs_that_match_stay_apart():
    table = [process(2 + n, 1, "python", RANK=n % 3, WORLD_SIZE=3, MASTER_PORT=n // 3) for n in range(5)]
    assert found(*table) == [[(2, 0), (3, 1), (4, 2)], [(5, 0), (6, 1)]]


@pytest.mark.parametrize(("threads", "ranks"), [(1, [(3, None), (4, None)]), (30, [(2, None)])])
def test_spawned_children_are_ranks_unless_they_only_load_data(threads, ranks):
    children = (process(pid, 2, "python", "python -c from multiprocessing.spawn import", 8) for pid in (3, 4))
    assert found(process(2, 1, "python", threads=threads), *children) == [ranks]


def snapshot(changes=(), usual=None, world=8, gone=(), **host):
    """Two ranks a host. They wait for their GPUs, but for those that `changes` describes."""

    def watched(number):
        given = {"python": "step (train.py:9)", "native": IN_GPU_WAIT} | (usual or {}) | dict(changes).get(number, {})
        samples = Counter({(given.pop("python"),): 60})
        return WatchedRank(f"n{number // 2}", 100 + number, number, inner_pid=100 + number, samples=samples, **given)

    ranks = [watched(number) for number in range(world) if number not in gone]
    job = FoundJob([Rank(Process(r.host, Stat(r.pid, "", "S", 1, 0, 1, 0)), r.number, world, 2) for r in ranks])
    return Snapshot(job, 3, ranks, {f"n{index}": WatchedHost(**host) for index in range(world // 2)})


def named(seen):
    diagnosis = diagnose(seen)
    assert text.lines(Inspection(seen, diagnosis))
    finding = diagnosis.finding
    return (finding.cause, finding.host, finding.rank) if finding else diagnosis.state


def test_a_stage_that_waits_on_a_line_of_its_own_is_not_odd():
    last_stage = {7: {"python": "loss (train.py:20)"}}
    assert named(snapshot(last_stage)) == ("all-ranks-wait", None, None)
    assert named(snapshot(last_stage | {3: ASLEEP})) == ("rank-elsewhere", "n1", 3)


def test_a_spinning_rank_whose_native_stack_is_unknown_is_not_blamed():
    assert named(snapshot({7: {"python": "loss (train.py:20)", "native": (), "cpu_share": 1}})) == "unknown"


def test_several_odd_ranks_name_a_host_only_if_they_share_it():
    assert named(snapshot({2: ASLEEP, 3: ASLEEP})) == ("rank-elsewhere", "n1", None)
    assert named(snapshot({2: ASLEEP, 4: ASLEEP})) == ("rank-elsewhere", None, None)


@pytest.mark.parametrize("host", [{"bytes_a_second": 1e9}, {"gpus": [GpuUse(100, 40)]}])
def test_a_job_that_waits_for_working_hardware_is_moving(host):
    assert named(snapshot(**host)) == "moving"
    assert named(snapshot(gpus=[GpuUse(100, 0)])) == ("all-ranks-wait", None, None)


def test_blocked_ranks_that_wake_have_moved_and_those_that_poll_have_not():
    waiting = {"python": "all_reduce (torch/distributed/distributed_c10d.py:3)", "wakeups": 5}
    for kernel_calls, expected in (
        (("__futex_wait", "hrtimer_nanosleep"), "moving"),
        (("hrtimer_nanosleep",) * 2, ("rank-elsewhere", "n1", 2)),
    ):
        assert named(snapshot({2: ASLEEP}, waiting | {"kernel_calls": kernel_calls})) == expected


def test_missing_ranks_are_placed_on_their_host():
    assert named(snapshot(gone=[5])) == ("rank-missing", "n2", 5)
    seen = snapshot(gone=[4, 5])
    assert named(seen) == ("rank-missing", "n2", None)
    del seen.hosts["n2"]
    assert named(seen) == "unknown"
    seen.errors["n2"] = HostLost("does not answer")
    assert named(seen) == ("node-lost", "n2", None)


def test_a_hardware_fault_in_one_kernel_log_is_the_cause_unless_the_job_is_at_fault():
    for changes, expected in (({}, ("gpu-xid", "n3", None)), ({2: ASLEEP}, ("rank-elsewhere", "n1", 2))):
        seen = snapshot(changes)
        seen.hosts["n3"].kernel_events = ["NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."]
        assert named(seen) == expected


def ras_report(*lines):
    return "\n  ".join(["NCCL version 2.28.9\n#0-0 (1f) MISMATCH", *lines])


def behind(count, pid=105):
    return ras_report(
        "Communicator ranks have different AllReduce operation counts",
        f"7 ranks have launched up to operation {count + 1}",
        f"Rank 5 has launched up to operation {count} -- GPU 1 managed by process {pid} on node 10.0.0.3",
    )


def test_ras_names_a_rank_that_stays_behind_in_this_job():
    seen = snapshot()
    for reports, expected in (
        ([behind(4), behind(4)], ("rank-behind", "n2", 5)),
        ([behind(4), behind(9)], "moving"),
        ([behind(4, pid=9), behind(9, pid=9)], ("all-ranks-wait", None, None)),
    ):
        seen.ras = reports
        assert named(seen) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ("Communicator ranks have different AllReduce operation counts", "7 ranks have launched up to operation 1", "Rank 2 has not launched any operations"),
        ("Communicator ranks have different status", "7 ranks have status RUNNING", "Rank 2 has status ABORT"),
    ],
)  # fmt: skip
def test_other_forms_of_ras(lines):
    report = ras_report(*lines) + " -- GPU 2 managed by process 77 on node a"
    assert [(each.rank, each.pid) for each in ras.outliers(report)] == [(2, 77)]


def test_a_real_ras_report_of_a_stopped_rank():
    (report,) = ras.reports((TESTS / "results/logs/h100-hang-report.txt").read_text())
    assert [(each.rank, each.pid) for each in ras.outliers(report)] == [(1, 1004)]


def test_gpu_use_of_both_vendors():
    cards = "/sys/class/drm/card1/device/gpu_busy_percent:100\n/sys/class/drm/card1/device/mem_busy_percent:3"
    assert gpus.use(Facts(nvidia_use=Reading(0, "98 %, 41 %\n[N/A], [N/A]"))) == [GpuUse(98, 41)]
    assert gpus.use(Facts(amd_use=Reading(0, cards))) == [GpuUse(100, 3)]


@given(st.text(st.characters(exclude_characters="\n", exclude_categories=["Cs"]), max_size=15))
def test_any_process_name_is_read(name):
    line = f"12 ({name}) S 3 12 12 0 -1 4194304 1 0 0 0 5 6 0 0 20 0 7 0 900 1 2 3"
    assert processes.parse_stats(line) == [Stat(12, name, "S", 3, 11, 7, 9.0)]


PIECES = ["\n", "#0  ", "Thread 1 (idle)", "thread (1)", ": MainThread", ";", " 7", "    f (x.py:1)", "(", "  Rank 1 "]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=30).map("".join))
def test_stacks_of_any_text_are_frames_of_one_line(printed):
    frames = [*stacks.native_stack(printed), *(frame for stack in stacks.python_samples(printed) for frame in stack)]
    assert not any("\n" in frame for frame in frames) and ras.outliers(printed) == []
