"""The lab's dealings with the kernel: commands, namespaces and their processes."""

import os
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from clusterkit.errors import InputError

NAMESPACES = Path("/run/netns")


def run(*argv: str, text: str | None = None) -> str:
    try:
        done = subprocess.run(argv, input=text or "", capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError(f"the lab needs {argv[0]}, which is not installed; `./dev setup` installs it") from None
    if done.returncode:
        raise InputError(f"{' '.join(argv)}: {done.stderr.strip()}")
    return done.stdout


def batch(tool: str, namespace: str, commands: Iterable[str]) -> None:
    """Many `ip` or `tc` commands in one process."""
    run(tool, "-n", namespace, "-batch", "-", text="".join(f"{command}\n" for command in commands))


def signal_all(namespaces: Iterable[str], number: signal.Signals) -> int:
    """Signal every process in these network namespaces, and count them."""
    inodes = {(NAMESPACES / name).stat().st_ino for name in namespaces}
    count = 0
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.stat(f"/proc/{process}/ns/net").st_ino in inodes:
                os.kill(int(process), number)
                count += 1
    return count
