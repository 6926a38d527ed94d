"""Run a chain in the background, where a logout does not reach it, and follow it later."""

import fcntl
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NoReturn

from invoke.exceptions import Exit

from clusterkit import console
from clusterkit.errors import InputError

FOLDER = Path("runs/detached")


def detach() -> NoReturn:
    FOLDER.mkdir(parents=True, exist_ok=True)
    log = FOLDER / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    argv = [sys.executable, *(word for word in sys.orig_argv[1:] if word != "--detach")]
    status, pid = (shlex.quote(str(log.with_suffix(suffix))) for suffix in (".status", ".pid"))
    with log.open("w") as output:
        fcntl.flock(output, fcntl.LOCK_EX)  # the chain inherits it, so it shows whether that is alive
        script = f'"$@" & echo $! >{pid}; wait $!; echo $? >{status}'
        subprocess.Popen(
            ["sh", "-c", script, "sh", *argv],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    console.say(f"detached; the output goes to {log}\nfollow it with `runs --follow`; stop it with `kill $(cat {pid})`")
    raise Exit(code=0)


def follow() -> int:
    """Print the last detached chain's output until it ends, and return its exit status."""
    log = max(FOLDER.glob("*.log"), default=None)
    if log is None:
        raise InputError("no chain was detached from this folder")
    with log.open("rb") as output:
        ended = False
        while not ended:
            try:
                fcntl.flock(output, fcntl.LOCK_SH | fcntl.LOCK_NB)
                ended = True
            except BlockingIOError:
                ended = log.with_suffix(".status").exists()
                time.sleep(0.2)
            sys.stdout.buffer.write(output.read())
            sys.stdout.flush()
    if not log.with_suffix(".status").exists():
        raise InputError("the detached chain was killed; go on with `run --resume latest`")
    return int(log.with_suffix(".status").read_text())
