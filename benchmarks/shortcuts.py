"""What each shortcut gains by itself."""

import shlex
import sys

from benchmarks.common import benchmark, by_turns, lab_up, versus, write_plan

LOGINS = {
    "one `ssh -G` for hosts that match alike": "from clusterkit.remote.ssh import host_groups as m; m.HostGroups.of = lambda *_: None",
    "P-256 before curve25519": "from clusterkit.remote.ssh import transport as m; m._QUICK_EXCHANGE = 'curve25519'",
}
TEN_STEPS = {
    "idle connections wake seldom": "from clusterkit.remote.ssh import transport as m; m._IDLE_WAKE_UP = 0.1",
}
LAUNCHES = {
    "Open MPI explores less of the machine": "from clusterkit.launchers.openmpi import OpenMpi; OpenMpi._shortcuts = {}",
}


def with_and_without(shortcuts, words):
    def ckit(patch):
        program = f"{patch}\nfrom clusterkit.tasks.program import program; program.run()"
        # A keeper would not have the patch.
        return f"CLUSTERKIT_KEEP_CONNECTIONS=0 {sys.executable} -c {shlex.quote(program)} {words}"

    usual, *others = by_turns([ckit(""), *map(ckit, shortcuts.values())], 3, "sleep 0.7")
    for name, without in zip(shortcuts, others, strict=True):
        versus(name, usual, without)


@benchmark
def shortcuts():
    """one and ten commands on 256 hosts, and three cases on 16, each with one shortcut off"""
    lab_up(256)
    with_and_without(LOGINS, "exec hostname")
    with_and_without(TEN_STEPS, "exec hostname " * 10)
    cases = [{"name": f"c{number}", "binary": "all_reduce_perf", "args": "-b 1K -e 1K"} for number in range(3)]
    plan = write_plan(cases, nodes=16, build={"cpu-tests": {}})
    with_and_without(LAUNCHES, f"build run {plan} --hosts lab --exclude 'node[017-256]'")
