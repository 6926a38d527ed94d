"""`inspect` on jobs that it did not start."""

import signal
import tarfile
import time

import pytest

from tests.support.cli import wait_for
from tests.support.training import Training

NOTHING = (None, None, None)
# Stands for any framework: ranks wait in one function, and the odd one sleeps in another.
PLAIN_JOB = """
import os, time
def all_reduce(): time.sleep(300)
def load_batch(): time.sleep(300)
(load_batch if os.environ["RANK"] == "1" else all_reduce)()
"""
MPI_JOB = """
#include <mpi.h>
#include <unistd.h>
int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  while (rank == 1 && access("/tmp/mpi-job/go", F_OK)) sleep(1);
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
"""


def named(done):
    return done.json["cause"], done.json["host"], done.json["rank"]


@pytest.mark.waits
def test_each_way_in_which_a_rank_holds_up_a_pytorch_job_is_named_and_the_job_ends_well(lab, ckit):
    job = Training(lab)
    job.start(ranks_a_node=2)
    words = ("inspect", "--match", job.script, "--seconds", "2")

    def inspect(order, status):
        job.order(order)
        return ckit(*words, "--json", status=status)

    healthy = inspect("none", 0)
    assert (named(healthy), healthy.json["state"], len(healthy.json["ranks"])) == (NOTHING, "moving", 8)
    slow = inspect("slow", 0)
    assert named(slow) == NOTHING and "for rank 2 " in slow.json["summary"]
    tries = (inspect("busy", 2) for _ in range(3))  # on an overloaded machine a native stack can take too long
    assert named(next(done for done in tries if done.json["state"] != "unknown")) == ("rank-busy", "node02", 2)
    assert named(inspect("kernel", 2)) == ("rank-in-kernel", "node02", 2)
    stopped = inspect("SIGSTOP", 2)
    assert named(stopped) == ("rank-stopped", "node02", 2)
    job.orders.write_text("pipeline")
    lab.on("node02", f"kill -CONT {stopped.json['pid']}")
    assert named(inspect("pipeline", 0)) == NOTHING
    job.order("pipeline sleep")
    shown = ckit(*words, status=2).out
    assert "== ranks 3-6 on node[02-04]: in recv\n" in shown and "c10d::Work::wait" in shown
    assert "STUCK: rank-elsewhere: rank 2 " in shown
    killed = ckit.start(*words)
    wait_for(lambda: lab.running("py-spy.* dump --native", ["node01"]) or killed.poll() is not None)
    killed.kill()
    job.order("end")
    wait_for(lambda: job.output().count("ended well") == 8, 60)
    wait_for(lambda: not lab.running("py-spy|train.py"))


@pytest.fixture
def plain_job(lab, tmp_path):
    """Starts a rank of three on each of three nodes."""
    started = []

    def start(run=lab.as_user, inside="", nodes=("node01", "node02", "node03")):
        for node in nodes:
            lab.write(node, "/tmp/plain_job.py", PLAIN_JOB)
            rank = f"env RANK={int(node[-1]) - 1} WORLD_SIZE=3 MY_TOKEN=abcdef /usr/bin/python3 /tmp/plain_job.py"
            started.append((node, run(node, f"setsid {inside} {rank} >/dev/null 2>&1 & echo $!")))
        wait_for(lambda: lab.running("^S.* /usr/bin/python3 /tmp/plain_job") == list(nodes))

    yield start
    for node, pid in started:
        lab.on(node, f"kill -KILL -{pid}", check=False)


def test_ranks_in_namespaces_of_their_own_are_seen_and_collect_includes_them(lab, ckit, plain_job):
    plain_job(inside="unshare --user --map-root-user --net --mount --pid --fork --mount-proc")
    with tarfile.open(ckit("collect", "--match", r"plain_job\.py", "--json").json["archive"]) as archive:
        (report,) = [archive.extractfile(each).read().decode() for each in archive if "inspect" in each.name]
    assert "== ranks 0,2 on node[01,03]: asleep" in report and "abcdef" not in report
    assert "on node02 is asleep in load_batch" in report


def test_another_users_job_is_not_called_clear_and_needs_sudo(lab, ckit, plain_job):
    plain_job(run=lab.on)
    words = ("inspect", "--match", "plain_job", "--seconds", "1", "--json")
    blind = ckit(*words, status=2)
    assert (named(blind), blind.json["state"]) == (NOTHING, "unknown")
    assert any("stacks" in what and "--sudo" in what for what in blind.json["unread"])
    for node in lab.addresses:
        lab.write(node, "/etc/sudoers.d/inspect", f"{lab.USER} ALL=(ALL) NOPASSWD: ALL\n", 440)
    try:
        assert named(ckit(*words, "--sudo", status=2)) == ("rank-elsewhere", "node02", 1)
    finally:
        for node in lab.addresses:
            lab.on(node, "rm /etc/sudoers.d/inspect")


def test_a_missing_rank_is_named_unless_its_host_was_not_given(ckit, plain_job):
    plain_job(nodes=("node01", "node03"))
    words = ("inspect", "--match", "plain_job", "--seconds", "1", "--json", "--exclude")
    assert named(ckit(*words, "node04", status=2)) == ("rank-missing", "node02", 1)
    partial = ckit(*words, "node[02,04]", status=2)
    assert (named(partial), partial.json["state"]) == (NOTHING, "unknown")


@pytest.mark.waits
def test_an_mpi_job_is_read_by_gdb_and_survives_our_death(lab, ckit):
    lab.write("node01", "/tmp/mpi-job.c", MPI_JOB)
    launch = "mpirun -np 3 --oversubscribe --mca btl self,vader ./waiter; echo $? >status"
    lab.as_user("node01", "mkdir /tmp/mpi-job; cd /tmp/mpi-job; mpicc -o waiter ../mpi-job.c")
    lab.as_user("node01", f"cd /tmp/mpi-job; setsid sh -c '{launch}' >/dev/null 2>&1 &")
    words = ("inspect", "--match", "waiter", "--seconds", "1", "--exclude", "node[02-04]", "--json")
    try:
        wait_for(lambda: named(ckit(*words, status=None)) == ("rank-elsewhere", "node01", 1), 90)
        for number, delay in ((signal.SIGKILL, 0), (signal.SIGINT, 0.3)):
            killed = ckit.start(*words)
            wait_for(lambda: lab.running("gdb -q", ["node01"]))
            time.sleep(delay)
            killed.send_signal(number)
            wait_for(lambda: not lab.running("gdb -q", ["node01"]))
    finally:
        lab.on("node01", "touch /tmp/mpi-job/go")
    assert wait_for(lambda: lab.on("node01", "cat /tmp/mpi-job/status", check=False)) == "0"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ((), 1, "--match PATTERN"),
        (("--match", "("), 1, "no regular expression"),
        (("--job", "1; id"), 1, "no Slurm job id"),
        (("--match", "no such program", "--hosts", "localhost"), 2, "no process matches"),
    ],
)
def test_bad_requests_are_refused(ckit, words, status, message):
    assert message in ckit("inspect", *words, status=status).err
