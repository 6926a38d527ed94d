"""The files that say which hosts to go on with."""

from collections.abc import Collection, Sequence
from pathlib import Path

from clusterkit.hosts.names import fold
from clusterkit.remote.host import Host
from clusterkit.results.record import EXCLUDE_LIST, GOOD_HOSTS, Run


def write_host_lists(folder: Path, hosts: Sequence[Host], bad: Collection[str], unsure: Collection[str]) -> None:
    good = [host for host in hosts if host.name not in bad and host.name not in unsure]
    (folder / GOOD_HOSTS).write_text("".join(f"{host.line}\n" for host in good))
    (folder / EXCLUDE_LIST).write_text(f"{fold(bad)}\n")


def unproven_hosts(run: Run) -> set[str]:
    """Return those that missed a case, or were in a failure that no host explains."""
    unexplained = [case for case in run.cases if not (case.acceptable or case.blamed)]
    return {*run.unusable_hosts, *(host for case in unexplained for host in case.hosts or run.hosts)}
