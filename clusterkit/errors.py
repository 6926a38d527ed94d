"""The errors that users see. Each is a short message and an exit status, never a traceback."""

from collections.abc import Iterable
lazy import difflib


class ClusterkitError(Exception):
    exit_status = 1


class InputError(ClusterkitError):
    """Bad usage or input."""


class ClusterError(ClusterkitError):
    """The cluster could not do what was asked."""

    exit_status = 2


class HostError(ClusterError):
    """One host failed. The message leaves out its name, so that equal failures fold together."""


class DiskFull(HostError):
    """The host has no room for what we write."""


class DriverWedged(HostError):
    """The host's GPU tool does not answer."""


class HostLost(HostError):
    """The host cannot be reached, or has stopped answering."""


class Refused(HostLost):
    """The host cannot be used, and waiting will not help."""


class Unresolved(Refused):
    """The host's name is not known, unless its machine is only now being started."""


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP. It unwinds as Ctrl-C does."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return the end of a message about an unknown word."""
    known = sorted(choices)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(known)}" if known else "there are none"


def is_down(error: HostError) -> bool:
    """Tell a bad host from one that is busy, or lacks what a plan needs."""
    return isinstance(error, HostLost | DriverWedged)
