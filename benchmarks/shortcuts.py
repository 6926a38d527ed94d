"""What each shortcut gains by itself."""

import os
import shlex
import sys

from benchmarks.common import DISCONNECT, benchmark, by_turns, lab_up, shell, versus, write_plan

LOGINS = {
    "one `ssh -G` for hosts that match alike": "from clusterkit.remote.ssh import host_groups as m; m.HostGroups.of = lambda *_: None",
    "P-256 before curve25519": "from clusterkit.remote.ssh import transport as m; m._QUICK_EXCHANGE = 'curve25519'",
}
OFTEN_AWAKE = "from clusterkit.remote.ssh import transport as m; m._IDLE_WAKE_UP = 0.1"
EARLY_KEEPER = {"the first keeper starts early": "from clusterkit import start_up as m; m.TASKS_ON_HOSTS = set()"}
LESS_GARBAGE = {"fewer garbage collections": "from clusterkit import start_up as m; m.collect_less_garbage = int"}
ONE_CORE = {
    "`exec` keeps to one core": "import contextlib; from clusterkit.remote.cores import Cores; "
    "Cores.only_one = lambda _: contextlib.nullcontext()"
}
LAUNCHES = {
    "Open MPI explores less of the machine": "from clusterkit.launchers.openmpi import OpenMpi; OpenMpi._shortcuts = {}",
}


def ckit(patch, words, keep=0, prefix=""):
    """A keeper would not have the patch, so there is none unless it is asked for."""
    program = f"{patch}\nfrom clusterkit.__main__ import main; main()"
    return f"CLUSTERKIT_KEEP_CONNECTIONS={keep} {prefix} {sys.executable} -c {shlex.quote(program)} {words}"


def with_and_without(shortcuts, words, runs=3, before="sleep 0.7", keep=0, prefix=""):
    usual, *others = by_turns([ckit(patch, words, keep, prefix) for patch in ("", *shortcuts.values())], runs, before)
    for name, without in zip(shortcuts, others, strict=True):
        versus(name, usual, without)


def cpu_seconds(script):
    before = os.times()
    shell(script)
    return sum(os.times()[2:4]) - sum(before[2:4])


@benchmark
def shortcuts():
    """short tasks, commands on 16 and 256 hosts, and three cases on 16, each with one shortcut off"""
    with_and_without(LESS_GARBAGE, "plan --plan ainic", 21, ":")
    lab_up(16)
    with_and_without(EARLY_KEEPER, "exec hostname", 7, DISCONNECT, keep=1)
    lab_up(256)
    with_and_without(LOGINS, "exec hostname")
    waiting = (cpu_seconds(ckit(patch, "exec 'sleep 20'")) for patch in ("", OFTEN_AWAKE))
    versus("idle connections wake seldom: our CPU time", *waiting)
    cases = [{"name": f"c{number}", "binary": "all_reduce_perf", "args": "-b 1K -e 1K"} for number in range(3)]
    plan = write_plan(cases, nodes=16, build={"cpu-tests": {}})
    with_and_without(LAUNCHES, f"build run {plan} --hosts lab --exclude 'node[17-256]'")
