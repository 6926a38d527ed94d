"""A real Slurm on lab nodes: two GPUs declared on each, task affinity on, and jobs that are the ordinary user's."""

import os
import shutil
import subprocess

from tests.support.cli import require, wait_for

CONFIG = """\
ClusterName=lab
SlurmctldHost={controller}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir=/tmp/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
GresTypes=gpu
TopologyPlugin=topology/tree
ReturnToService=2
KillWait=2
SchedulerParameters=batch_sched_delay=0
{nodes}
PartitionName=main Nodes={main} Default=YES
PartitionName=wide Nodes=ALL
"""
# The tests run as root, and this machine has no account for the lab's user.
AS_THE_USER = """#!/bin/sh
cd /tmp
exec unshare --mount sh -c 'mount --bind {etc}/passwd /etc/passwd; mount --bind {etc}/group /etc/group; exec "$@"' sh \\
  setpriv --reuid {user} --regid {user} --init-groups env HOME=/home/{user} USER={user} PATH=/usr/local/bin:/usr/bin \\
  "${{0##*/}}" "$@"
"""


def slurm(*argv, text=""):
    return subprocess.run(argv, input=text, capture_output=True, text=True).stdout.strip()


def queue():
    return slurm("squeue", "-h", "--states=PD,R")


def start(lab):
    """The lab's last node is the controller, and the first three of the others are partition `main`."""
    require(shutil.which("slurmctld"), "Slurm")
    folder = lab.layout.shared / "slurm"
    for name in ("state", "bin"):
        (folder / name).mkdir(parents=True)
    *workers, (controller, address) = lab.addresses.items()
    nodes = "\n".join(
        f"NodeName={name} NodeAddr={ip} CPUs={os.cpu_count()} RealMemory=1000 Gres=gpu:2" for name, ip in workers
    )
    main = ",".join(name for name, _ in workers[:3])
    (folder / "slurm.conf").write_text(
        CONFIG.format(folder=folder, controller=controller, address=address, nodes=nodes, main=main)
    )
    (folder / "gres.conf").write_text("Name=gpu File=/dev/gpu[0-1]\n")
    others = ",".join(name for name, _ in workers[3:])
    leaves = f"SwitchName=leaf1 Nodes={main}\nSwitchName=leaf2 Nodes={others}\nSwitchName=top Switches=leaf[1-2]\n"
    (folder / "topology.conf").write_text(leaves if others else leaves.partition("\n")[0])
    (folder / "key").write_bytes(os.urandom(128))
    for name in ("salloc", "sbatch", "srun"):
        (folder / "bin" / name).write_text(AS_THE_USER.format(etc=lab.layout.folder / "etc", user=lab.USER))
        (folder / "bin" / name).chmod(0o755)
    files = f"--key-file={folder}/key --socket={folder}/munge.socket --pid-file=/run/munge.pid --seed-file=/run/seed"
    lab.serve(controller, "munged", f"exec munged -F -f {files}")
    wait_for((folder / "munge.socket").exists)
    for node in lab.addresses:
        lab.on(node, "cp -a /dev/null /dev/gpu0; cp -a /dev/null /dev/gpu1")
        lab.serve(node, "slurm", f"exec {'slurmctld' if node == controller else 'slurmd'} -D -f {folder}/slurm.conf")


def use(lab, monkeypatch):
    folder = lab.layout.shared / "slurm"
    monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    idle = f"{len(lab.addresses) - 1} idle"
    wait_for(lambda: slurm("sinfo", "-hp", "wide", "-o", "%D %t") == idle, 60, "idle nodes")


def allocate(monkeypatch, *flags):
    """Go on inside a new allocation, with the variables that salloc gives its command."""
    listing = slurm("salloc", *flags, "sh", "-c", "env | grep ^SLURM_")
    slurm("salloc", "--no-shell", *flags)
    number = slurm("squeue", "-h", "--states=R", "--format=%i")
    variables = dict(line.split("=", 1) for line in listing.splitlines())
    for name, value in (variables | {"SLURM_JOB_ID": number, "SLURM_JOBID": number}).items():
        monkeypatch.setenv(name, value)


def cancel_all():
    slurm("scancel", *slurm("squeue", "-h", "--format=%i").split())
