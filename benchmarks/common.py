import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from clusterkit.lab import nodes
from clusterkit.lab.layout import Lab
from clusterkit.lab.state import LabState

LAB = Lab("bench")
CHECKOUT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
CKIT = str(BIN / "ckit")
INVOKE = f"{BIN}/invoke --search-root {CHECKOUT}"
CURVE = "KexAlgorithms curve25519-sha256"
# Kept connections would make later runs warm.
END_MASTERS = 'for socket in *; do [ ! -S "$socket" ] || ssh -S "$socket" -O exit unused || :; done; sleep 1.5'
DISCONNECT = f"{CKIT} disconnect; {END_MASTERS}"
registered = {}


def benchmark(function):
    registered[function.__name__] = function
    return function


def shell(script, status=0):
    done = subprocess.run(["bash", "-ec", script], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == status, f"{script}\nexit {done.returncode}\n{done.stderr[-2000:]}{done.stdout[-1000:]}"
    return done.stdout


def seconds(script, runs=1, status=0, pause=0.0):
    """The median wall time. `pause` lets the hosts finish closing, so that no run pays for the one before."""
    times = []
    for _ in range(runs):
        time.sleep(pause)
        started = time.perf_counter()
        shell(script, status)
        times.append(time.perf_counter() - started)
    return median(times)


def by_turns(scripts, runs, before="sleep 1.5"):
    """Each script's median time. They take turns, so that a slow minute on the machine falls on all alike."""

    def timed(script):
        shell(before)
        return seconds(script)

    rounds = [list(map(timed, scripts)) for _ in range(runs)]
    return [median(times) for times in zip(*rounds, strict=True)]


def read_processes(name, command):
    """This file of each process that works in our folder, and has that in its command line."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").samefile(".") and command in (process / "cmdline").read_bytes()[:300]:
                yield process, (process / name).read_text()


def seconds_and_nodes_cpu(script):
    """The second is how long it would take if the controller cost nothing: all other CPU time, over every core."""

    def keepers():
        return sum(sum(map(int, text.split()[13:17])) for _, text in read_processes("stat", b"ssh.keeper"))

    def others():
        user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
        times = os.times()
        return (user + nice + system + irq + softirq - keepers()) / 100 - times.children_user - times.children_system

    time.sleep(1.5)
    before = others()
    taken = seconds(script)
    return taken, (others() - before) / os.cpu_count()


def nodes_alone(script):
    taken, nodes_cpu = seconds_and_nodes_cpu(script)
    figure(f"the nodes' CPU alone, in a run of {taken:.2f} s", nodes_cpu, "s")


def seconds_and_megabytes(script, status=0):
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # A small shell starts it: a child of this process would begin with this one's peak memory.
    measure = "import resource, subprocess, sys; code = subprocess.call(['bash', '-c', sys.argv[1]]); open('peak', 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)); sys.exit(code)"
    assert subprocess.call([sys.executable, "-S", "-c", measure, script], **quiet) == status, script
    return time.perf_counter() - started, int(Path("peak").read_text()) / 1024


def versus(what, ours, theirs, goal=None):
    verdict = "" if goal is None else f"  goal {goal}x: {'met' if theirs / ours >= goal else 'MISSED'}"
    print(f"  {what:58} {ours:7.2f} s against {theirs:7.2f} s  {theirs / ours:5.1f}x{verdict}", flush=True)


def figure(what, value, unit, most=None):
    verdict = "" if most is None else f"  goal {most}: {'met' if value <= most else 'MISSED'}"
    print(f"  {what:58} {value:7.2f} {unit}{verdict}", flush=True)


def lab_up(count, rate=None, **shape):
    nodes.up(LAB, count, "eth0", rate, **shape)
    return LabState.of(LAB).addresses


def inside(node, script):
    return subprocess.run(
        [*LAB.enter(node), "sh", "-ec", script], check=True, cwd="/", env=os.environ | {"HOME": "/root"}
    )


def write_plan(cases, **settings):
    Path("plan.json").write_text(json.dumps({"name": "bench", **settings, "suites": [{"name": "s", "cases": cases}]}))
    return "--plan plan.json"


def ssh_config(name, extra):
    Path(name).write_text(f"{extra}\nHost *\nInclude {LAB.ssh_config}\n")
    return Path(name).absolute()


def tuned_ssh(folder):
    """The lines that an expert would put in an ssh config."""
    return f"{CURVE}\nControlMaster auto\nControlPath {folder}/master.%C\nControlPersist 60"


def through_bastion(addresses):
    """The last node is the bastion. Its MaxStartups is raised, or the peers would lose logins."""
    bastion = list(addresses)[-1]
    inside(bastion, "echo MaxStartups 500 >>/etc/ssh/lab_sshd_config; kill -HUP $(cat /run/sshd.pid); sleep 0.3")
    return ssh_config("bastion", f"Host node* !{bastion}\n ProxyJump {bastion}")


def through_delay(_, milliseconds=50):
    """Put this round-trip time on the controller's link. Not every kernel has netem, so a VDE wire does it."""
    shutil.rmtree("wire", ignore_errors=True)
    switch = f"ip netns exec {LAB.namespace('switch')}"
    shell(f"""{switch} sh -ec 'for tap in near far; do ip tuntap add $tap mode tap; ip link set $tap up; done
ip link add name bridge1 up type bridge; ip link set controller master bridge1; ip link set near master bridge1; ip link set far master bridge0
vde_switch --daemon --hub --tap near --sock $PWD/wire </dev/null >vde.log 2>&1
setsid -f sh -c "sleep infinity | wirefilter -v $PWD/wire:tap://far -d {milliseconds / 2}" </dev/null >wire.log 2>&1; sleep 1'""")
    shell(f"{CKIT} exec true")  # fills the neighbour tables
    return LAB.ssh_config
