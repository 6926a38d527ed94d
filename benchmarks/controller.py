"""A controller with cores of its own. It needs no lab: one sshd answers at every loopback address of a namespace."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import (
    CKIT,
    CURVE,
    DISCONNECT,
    benchmark,
    by_turns,
    figure,
    read_processes,
    shell,
    tuned_ssh,
    versus,
)
from benchmarks.shortcuts import ONE_CORE, with_and_without

LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"


@contextmanager
def loopback_hosts():
    """Give half the cores to sshd. Yields the words that run a command on the other half, and sshd's cores."""
    cores = sorted(os.sched_getaffinity(0))
    ours, theirs = cores[: len(cores) // 2], cores[len(cores) // 2 :]
    here = Path.cwd()
    shell("mkdir -p /run/sshd; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done")
    Path("known").write_text(f"* {Path('host.pub').read_text()}")
    Path("config").write_text(f"IdentityFile {here}/user\nIdentitiesOnly yes\nUserKnownHostsFile {here}/known\n")
    Path("sshd_config").write_text(
        f"HostKey {here}/host\nAuthorizedKeysFile {here}/user.pub\nStrictModes no\nMaxStartups 2000\nPidFile none\n"
        f"SetEnv HOME={here}\n"
    )
    start = f'{sys.executable} -c "{LOOPBACK_UP}"; exec $(command -v sshd) -D -f {here}/sshd_config'
    sshd = subprocess.Popen(["unshare", "-n", "taskset", "-c", ",".join(map(str, theirs)), "sh", "-ec", start])
    try:
        time.sleep(1)
        yield f"nsenter -t {sshd.pid} -n taskset -c {','.join(map(str, ours))}", theirs
    finally:
        shell(DISCONNECT)
        sshd.terminate()
        sshd.wait()


def write_hosts(count):
    Path("hosts").write_text("".join(f"127.1.{number // 200}.{number % 200 + 1}\n" for number in range(count)))


def busy_seconds(cores, script):
    """The mean time that these cores work while the script runs."""

    def ticks():
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        return sum(int(row[i]) for row in rows if row[0] in {f"cpu{n}" for n in cores} for i in (1, 2, 3, 6, 7))

    before = ticks()
    shell(script)
    return (ticks() - before) / 100 / len(cores)


def peak_megabytes(script):
    """Over the command and its keepers, with the pages that they share counted once."""

    def now():
        rollups = [
            text for process, text in read_processes("smaps_rollup", b"python") if process.name != str(os.getpid())
        ]
        return sum(int(text.split("Pss:")[1].split()[0]) for text in rollups if text) / 1024

    command, peak = subprocess.Popen(["bash", "-ec", script], stdout=subprocess.DEVNULL), 0
    while command.poll() is None:
        peak = max(peak, now())
    assert command.returncode == 0
    return peak


@benchmark
def own_cores():
    """`exec hostname` on 512 hosts, with half the cores for the controller and half for sshd"""
    with loopback_hosts() as (on_controller, sshd_cores):
        write_hosts(512)
        Path("cold").write_text(f"{CURVE}\nInclude {Path.cwd()}/config\n")
        Path("warm").write_text(f"{tuned_ssh(Path.cwd())}\nInclude {Path.cwd()}/config\n")
        ours = f"{on_controller} {CKIT} exec hostname --hosts hosts --ssh-config config"
        cold, warm = (
            f"PDSH_SSH_ARGS_APPEND='-F {config}' {on_controller} pdsh -S -R ssh -f 128 -w ^hosts hostname"
            for config in ("cold", "warm")
        )
        versus("the first; pdsh with curve25519, 128 at once", *by_turns([ours, cold], 3, DISCONNECT), 2)
        shell(DISCONNECT)
        figure("sshd's cores alone, in ours", busy_seconds(sshd_cores, ours), "s")
        shell(warm)
        versus("again; pdsh on warm sockets", *by_turns([ours, warm], 5, "sleep 1"), 3)
        figure("sshd's cores alone, in ours", busy_seconds(sshd_cores, ours), "s")
        with_and_without(ONE_CORE, "exec hostname --hosts hosts --ssh-config config", 5, keep=1, prefix=on_controller)
        shell(DISCONNECT)
        write_hosts(1024)
        figure("all our processes, for 1,024 hosts", peak_megabytes(ours), "MB", 500)
