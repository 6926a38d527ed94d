import sys
import time
from pathlib import Path

from benchmarks.common import (
    CKIT,
    CURVE,
    DISCONNECT,
    INVOKE,
    LAB,
    benchmark,
    by_turns,
    figure,
    lab_up,
    nodes_alone,
    seconds,
    shell,
    ssh_config,
    through_bastion,
    through_delay,
    tuned_ssh,
    versus,
)

FABRIC = """
import sys, fabric
group = fabric.ThreadingGroup(*open(sys.argv[1]).read().split(), config=fabric.Config(runtime_ssh_path=sys.argv[2]))
for _ in range(int(sys.argv[3])):
    group.run("hostname", hide=True, in_stream=False)
"""
PARALLEL_SSH = """
import sys
from pssh.clients import ParallelSSHClient
client = ParallelSSHClient(sys.argv[2:], user="root", pkey=sys.argv[1], allow_agent=False, pool_size=128)
assert all(list(host.stdout) for host in client.run_command("hostname"))
"""


def tools(config, fan=None):
    return {
        "pdsh": f"PDSH_SSH_ARGS_APPEND='-F {config}' pdsh -S -R ssh {f'-f {fan}' if fan else ''} -w ^{LAB.hostfile} hostname",
        "pssh": f"parallel-ssh {f'-p {fan}' if fan else ''} -h {LAB.hostfile} -x '-F {config}' -i hostname",
        "clush": f"clush -S -b {f'-f {fan}' if fan else ''} -o '-F {config}' --hostfile {LAB.hostfile} hostname",
    }


def fabric(steps):
    Path("group.py").write_text(FABRIC)
    return f"{sys.executable} group.py {LAB.hostfile} {LAB.ssh_config} {steps}"


def race(ours, peers, runs):
    """`peers` maps each name to a script and our goal against it."""
    own, *theirs = by_turns([ours, *(script for script, _ in peers.values())], runs, DISCONNECT)
    for (name, (_, goal)), their in zip(peers.items(), theirs, strict=True):
        versus(name, own, their, goal)


def at_defaults(config):
    return {f"{name}, defaults": (script, 3) for name, script in tools(config).items()}


def tuned(config):
    curve = ssh_config("tuned", f"{CURVE}\nInclude {config}")
    return {f"{name}, curve25519 and 128 at once": (script, 1) for name, script in tools(curve, fan=128).items()}


@benchmark
def one_command():
    """`exec hostname` on 128 hosts"""
    started = time.perf_counter()
    addresses = lab_up(128)
    figure("lab.up --nodes 128", time.perf_counter() - started, "s", 20)
    ansible = f"ANSIBLE_SSH_CONTROL_PATH_DIR=$PWD ansible all -i {LAB.hostfile} --ssh-common-args '-F {LAB.ssh_config}' -m raw -a hostname"
    Path("library.py").write_text(PARALLEL_SSH)
    library = f"{sys.executable} library.py {LAB.folder}/id_ed25519 {' '.join(addresses.values())}"
    others = {
        "Ansible (raw), defaults": (ansible, 3),
        "Fabric's ThreadingGroup (checks no host key)": (fabric(1), 1),
        "parallel-ssh library (no ssh config, no host keys)": (library, 1),
    }
    race(f"{CKIT} exec hostname", at_defaults(LAB.ssh_config) | tuned(LAB.ssh_config) | others, 3)
    firsts = [f"{CKIT} exec hostname", f"{INVOKE} exec hostname", f"{CKIT} doctor"]
    by_ckit, by_invoke, doctor = by_turns(firsts, 3, DISCONNECT)
    figure("through invoke, as a multiple of ckit", by_invoke / by_ckit, "x")
    figure("doctor, as a multiple of exec", doctor / by_ckit, "x", 3)


@benchmark
def again():
    """`exec hostname` on 128 hosts, soon after another command"""
    lab_up(128)
    pdsh = tools(ssh_config("tuned", tuned_ssh(Path.cwd())), fan=128)["pdsh"]
    ours = [f"{CKIT} exec hostname", f"{INVOKE} exec hostname"]
    shell("\n".join([pdsh, *ours]))
    by_ckit, by_invoke, theirs = by_turns([*ours, pdsh], 7, "sleep 0.5")
    versus("pdsh on warm sockets", by_ckit, theirs, 2)
    versus("the same, through invoke", by_invoke, theirs)
    figure("our start-up alone, by `exec` on this machine", seconds(f"{CKIT} exec true --hosts localhost", 5), "s")
    nodes_alone(ours[0])
    shell(DISCONNECT)


@benchmark
def ten_steps():
    """ten commands, one after another, on 128 hosts"""
    lab_up(128)
    pdsh = tools(ssh_config("tuned", tuned_ssh(Path.cwd())), fan=128)["pdsh"]
    peers = {
        "pdsh with ControlMaster, curve25519 and 128 at once": (f"{pdsh}\n" * 10, None),
        "Fabric's ThreadingGroup": (fabric(10), None),
    }
    ours = f"{CKIT} {'exec hostname ' * 10}"
    race(ours, peers, 3)
    one, many = by_turns([f"yes hostname | head -n {count} | {CKIT} shell" for count in (1, 41)], 3)
    shell(pdsh)
    versus("a command in `shell`, and pdsh on warm sockets", (many - one) / 40, seconds(pdsh, 5), 4)


@benchmark
def one_command_far():
    """`exec hostname` on 128 hosts: through a bastion, and with a 50 ms round trip"""

    def race_over(config):
        race(f"{CKIT} exec hostname --ssh-config {config}", at_defaults(config) | tuned(config), 3)

    addresses = lab_up(128)
    print(" through a bastion")
    race_over(through_bastion(addresses))
    print(" 50 ms away")
    race_over(through_delay(addresses))
