"""Training jobs' logs. Those in logs/pytorch are of its job.py, by torchrun of PyTorch 2.11 on an H100, with paths changed."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.errors import InputError
from clusterkit.results.explain import KnownFacts, explain
from tests.support.cli import DATA, needs_data

LOGS = Path(__file__).with_name("logs") / "pytorch"
LINES = [line for log in sorted(LOGS.glob("*.log")) for line in log.read_text().splitlines()]


def explained(path):
    (found,) = explain(str(path), KnownFacts())
    return found


def of_lines(lines):
    Path("log").write_text("\n".join(lines))
    return explained("log")


def timeout(rank, number=7):
    return (
        f"[rank{rank}]:[E104 10:00:00.1 ProcessGroupNCCL.cpp:689] [Rank {rank}] Watchdog caught collective operation "
        f"timeout: WorkNCCL(SeqNum={number}, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=9) ran for 9 milliseconds"
    )


@pytest.mark.parametrize(
    ("name", "cause", "rank"),
    [
        ("gloo-sleep.log", "collective-timeout", 2),
        ("gloo-mismatch.log", "collective-timeout", None),
        ("gloo-raise.log", "program-error", 2),
        ("gloo-SIGKILL.log", "rank-killed", 2),
        ("nccl-SIGSEGV.log", "rank-crashed", 2),
        *((f"nccl-sleep{kind}", "collective-timeout", 2) for kind in (".log", "")),
        *((f"nccl-SIGSTOP{kind}", "collective-timeout", 2) for kind in (".log", "")),
        *((f"nccl-mismatch{kind}", "collective-mismatch", 2) for kind in (".log", "")),
    ],
)
def test_the_guilty_rank_is_named_from_a_log_or_from_dumps(name, cause, rank):
    found = explained(LOGS / name)
    assert (found.status, found.cause, found.rank) == ("fail", cause, rank)


@pytest.mark.parametrize("prefix", ["0: ", "gpu7: ", "[pod/job-0/main] ", "2027-01-04T10:00:00.123456789Z "])
def test_a_launchers_prefix_changes_nothing(prefix):
    for log in LOGS.glob("*.log"):
        plain, found = explained(log), of_lines(prefix + line for line in log.read_text().splitlines())
        assert (found.status, found.cause, found.rank) == (plain.status, plain.cause, plain.rank), log.name


def test_a_healthy_job_is_unknown_and_no_pass(ckit):
    assert "UNKNOWN: it shows neither" in ckit("explain", LOGS / "nccl-none.log", status=2).out


def test_it_says_whose_fault_it_is_and_what_to_run():
    found = of_lines(["Jan  4 10:00:00 gpu7 kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."])
    assert (found.cause, found.fault, found.next) == ("gpu-xid", "hardware", "ckit doctor --hosts gpu7")
    found = explained(LOGS / "gloo-raise.log")
    assert (found.fault, found.evidence) == ("job", ["[rank2]: ValueError: a bad batch"])


def test_a_late_error_outweighs_the_timeouts_before_it():
    found = of_lines([*map(timeout, (0, 1, 3)), "gpu2: [rank2]: RuntimeError: CUDA error: uncorrectable ECC error"])
    assert (found.cause, found.rank, found.host) == ("gpu-xid", 2, "gpu2")


def test_a_lone_rank_in_an_earlier_collective_is_named():
    found = of_lines([timeout(0), timeout(1), timeout(2, number=6), timeout(3)])
    assert (found.rank, found.summary) == (2, "3 ranks waited for rank 2, which is still in collective 6")


def test_the_rank_that_watches_a_barrier_is_not_blamed():
    watcher = "[rank0]: RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 2000 ms"
    other = "[rank1]: RuntimeError: Rank 1 successfully reached monitoredBarrier, but received errors while waiting"
    assert of_lines([watcher]).rank is None
    found = of_lines(["world_size=3", other, watcher])
    assert (found.cause, found.rank) == ("collective-timeout", 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            "2 Workers (tasks / actors) killed due to memory pressure (OOM) at node (ID: 7a, IP: {})",
            "host-out-of-memory",
        ),
        ("A worker died or was killed while executing a task. Worker IP address: {} Worker port: 1", "worker-died"),
        ("The node with node id: 7a and address: {} has been marked dead because", "worker-died"),
    ],
)
def test_rays_reports_name_the_host(line, cause):
    found = of_lines(["(raylet) " + line.format("10.2.0.7")])
    assert (found.cause, found.host) == (cause, "10.2.0.7")


def test_one_hosts_part_of_a_log_blames_no_rank_of_another():
    assert of_lines(["world_size=16", *map(timeout, range(8))]).rank is None
    assert of_lines(map(timeout, range(8, 16))).rank is None


def test_a_folder_of_ranks_files_is_one_job():
    Path("job").mkdir()
    Path("job/rank0.err").write_text("RuntimeError: Connection closed by peer [10.0.0.2]:4711\n")
    Path("job/rank1.err").write_text("Traceback (most recent call last):\nKeyError: 'labels'\n")
    Path("job/core").write_bytes(b"\x7fELF\0\0\0Segmentation fault")
    found = explained("job")
    assert (found.cause, found.rank) == ("program-error", 1)


def test_a_pickle_runs_nothing_and_a_cut_one_is_named():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    shutil.copytree(LOGS / "nccl-sleep", "dumps")
    for data in (pickle.dumps(MakesAFolder()), Path("dumps/rank_1").read_bytes()[:200]):
        Path("dumps/rank_1").write_bytes(data)
        with pytest.raises(InputError, match="dumps/rank_1: not a flight-recorder dump"):
            explained("dumps")
    assert not Path("made").exists()


@given(st.lists(st.sampled_from(LINES), max_size=60))
def test_no_mix_of_their_lines_passes(lines):
    Path("log").write_text("\n".join(lines))
    assert "pass" not in [found.status for found in explain("log", KnownFacts())]


@needs_data
def test_other_peoples_jobs():
    for expected in sorted((DATA / "job-logs").glob("*.expected.json")):
        wanted = json.loads(expected.read_text())
        wanted.pop("or_refuse", None)
        runs = list(explain(str(expected).replace("expected.json", "log"), KnownFacts()))
        found = next((run for run in runs if run.status != "pass"), runs[-1])
        assert {key: getattr(found, key) for key in wanted} == wanted, expected.name
