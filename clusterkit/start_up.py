"""What a command does first, to be done sooner: start-up is most of a short one."""

import atexit
import gc
import os
import re
import sys
from functools import cache

lazy from clusterkit.remote.ssh import keepers

TASKS_ON_HOSTS = {
    *("deploy", "build", "run", "teardown", "doctor", "inspect", "triage"),
    *("status", "exec", "shell", "attach", "put", "get", "collect", "copy-id", "bisect"),
}
_SIGNS_OF_NO_SSH = re.compile(
    r"-h|--help|--dry|--detach|--prompt-for-login-password|--job(=.*)?|(--hosts=)?(localhost|slurm:.*|k8s:.*)"
)


@cache
def prepare() -> None:
    collect_less_garbage()
    if seems_to_need_ssh([*sys.argv[1:], os.environ.get("CLUSTERKIT_HOSTS", "")]) and "SLURM_JOB_ID" not in os.environ:
        keepers.start_early()


def collect_less_garbage() -> None:
    gc.set_threshold(100_000)  # nearly all that a command makes lives to its end
    atexit.register(gc.freeze)  # spares the exit a last collection


def seems_to_need_ssh(words: list[str]) -> bool:
    """Guess, before the command line is parsed. A wrong guess costs only time."""
    return not TASKS_ON_HOSTS.isdisjoint(words) and not any(map(_SIGNS_OF_NO_SSH.fullmatch, words))
