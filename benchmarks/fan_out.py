import sys
import time
from pathlib import Path

from benchmarks.common import (
    CKIT,
    INVOKE,
    LAB,
    benchmark,
    delayed,
    figure,
    lab_up,
    seconds,
    shell,
    ssh_config,
    through_bastion,
    versus,
)

CURVE = "KexAlgorithms curve25519-sha256"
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


def against_defaults(config, runs):
    ours = seconds(f"{CKIT} exec hostname --ssh-config {config}", runs, pause=1)
    for name, script in tools(config).items():
        versus(f"{name}, defaults", ours, seconds(script, runs, pause=1), 3)
    return ours


@benchmark
def one_command():
    """`exec hostname` on 128 hosts"""
    started = time.perf_counter()
    addresses = lab_up(128)
    figure("lab.up --nodes 128", time.perf_counter() - started, "s", 20)
    ours = against_defaults(LAB.ssh_config, 3)
    figure("the same through invoke", seconds(f"{INVOKE} exec hostname", 3, pause=1), "s")
    ansible = f"ANSIBLE_SSH_CONTROL_PATH_DIR=$PWD ansible all -i {LAB.hostfile} --ssh-common-args '-F {LAB.ssh_config} -o ControlPersist=1' -m raw -a hostname"
    versus("Ansible (raw), defaults", ours, seconds(ansible, pause=1), 3)
    for name, script in tools(ssh_config("tuned", CURVE), fan=128).items():
        versus(f"{name}, curve25519 and 128 at once", ours, seconds(script, 3, pause=1), 1)
    versus("Fabric's ThreadingGroup (checks no host key)", ours, seconds(fabric(1), 3, pause=1), 1)
    Path("library.py").write_text(PARALLEL_SSH)
    library = f"{sys.executable} library.py {LAB.folder}/id_ed25519 {' '.join(addresses.values())}"
    versus("parallel-ssh library (no ssh config, no host keys)", ours, seconds(library, 3, pause=1), 1)
    figure("doctor, as a multiple of exec", seconds(f"{CKIT} doctor", 3, pause=1) / ours, "x", 3)


@benchmark
def ten_steps():
    """ten commands, one after another, on 128 hosts"""
    lab_up(128)
    ours = seconds(f"{CKIT} {'exec hostname ' * 10}", 3, pause=1)
    shared = ssh_config("shared", f"{CURVE}\nControlMaster auto\nControlPath {Path.cwd()}/%C\nControlPersist 60")
    pdsh = tools(shared, fan=128)["pdsh"]
    versus("pdsh with ControlMaster and curve25519", ours, seconds("\n".join([pdsh] * 10), pause=1), 4)
    warm = seconds(pdsh, 5)
    one, many = (seconds(f"yes hostname | head -n {count} | {CKIT} shell", 3, pause=1) for count in (1, 41))
    versus("a command in `shell`, and pdsh on warm sockets", (many - one) / 40, warm, 4)
    versus("Fabric's ThreadingGroup", ours, seconds(fabric(10), 3, pause=1), 2)


@benchmark
def one_command_far():
    """`exec hostname` on 128 hosts: through a bastion, and with a 50 ms round trip"""
    addresses = lab_up(128)
    print(" through a bastion")
    against_defaults(through_bastion(addresses), 1)
    with delayed(50):
        print(" 50 ms away")
        shell(f"{CKIT} exec true")  # fills the neighbour tables
        against_defaults(LAB.ssh_config, 1)
