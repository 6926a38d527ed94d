"""A plan's local commands that start and stop its machines."""

import fcntl
import os
import subprocess
import tempfile
from contextlib import suppress
from typing import IO

import platformdirs

from clusterkit import console
from clusterkit.deploy.naming import digest
from clusterkit.errors import ClusterError
from clusterkit.plans.model import Lifecycle

_TIMEOUT = 1800


class Machines:
    """All of this user's chains that have the same stop command share a lock, whichever hosts each of them uses."""

    def __init__(self, lifecycle: Lifecycle | None) -> None:
        self._lifecycle = lifecycle or Lifecycle()
        self._lock: IO[str] | None = None

    def use(self) -> None:
        """Keep other chains from stopping them."""
        if self._lifecycle.stop:
            fcntl.flock(self._lock_file(), fcntl.LOCK_SH)

    def let_go(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def start(self) -> None:
        self.use()
        if self._lifecycle.start:
            console.say("starting the machines")
            if problem := _run(self._lifecycle.start, self._lifecycle, shielded=False):
                raise ClusterError(f"the command that starts the machines {problem}: {self._lifecycle.start}")

    def stop(self, why_not: str = "") -> None:
        if not self._lifecycle.stop:
            return
        try:
            fcntl.flock(self._lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            why_not = why_not or "another chain of yours is using them"
        try:
            if why_not:
                raise self._still_running(f"They were not stopped, since {why_not}.\nWhen they are free, run")
            console.say("stopping the machines")
            if problem := _run(self._lifecycle.stop, self._lifecycle, shielded=True):
                raise self._still_running(f"The stop command {problem}. Run it by hand")
        finally:
            self.let_go()

    def _still_running(self, reason: str) -> ClusterError:
        settings = "".join(f"\n  {name}={value}" for name, value in self._lifecycle.env.items())
        warning = "THE MACHINES MAY STILL BE RUNNING, AND COSTING MONEY."
        return ClusterError(f"{warning} {reason}:{settings}\n  {self._lifecycle.stop}")

    def _lock_file(self) -> IO[str]:
        folder = platformdirs.user_cache_path("clusterkit", ensure_exists=True)
        name = f"machines-{digest(self._lifecycle.stop, self._lifecycle.env)}.lock"
        self._lock = self._lock or (folder / name).open("a+")
        return self._lock


def _run(script: str, lifecycle: Lifecycle, *, shielded: bool) -> str | None:
    """Run a local command. A shielded one does not get the terminal's Ctrl-C."""
    argv = [
        "timeout",
        "--kill-after=5",
        str(_TIMEOUT),
        "sh",
        "-ec",
        'eval "$CLUSTERKIT_SCRIPT"',
    ]  # off the command line
    env = os.environ | lifecycle.env | {"CLUSTERKIT_SCRIPT": script}
    # By way of a file, so that secrets can be masked, and yet the command outlives us as it would not with a pipe.
    with tempfile.TemporaryFile("a+b") as output:
        child = subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        shown = 0
        while child.returncode is None:
            try:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.2)
                new = os.pread(output.fileno(), 1 << 24, shown)
                if lines := new[: new.rfind(b"\n") + 1] if child.returncode is None else new:
                    console.say(lines.decode(errors="replace").rstrip("\n"))
                    shown += len(lines)
            except KeyboardInterrupt:
                if not shielded:
                    child.terminate()
                    child.wait()
                    raise
                console.say("waiting for the machines to stop")
    return {0: None, 124: f"timed out after {_TIMEOUT} s"}.get(child.returncode, f"exited {child.returncode}")
