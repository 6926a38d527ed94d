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


def unproven_hosts(run: Run, hosts: Sequence[Host], covering: Collection[str]) -> set[str]:
    """Return those that missed a case of the titles in `covering`, or were in a failure that no host explains."""
    unproven = {*run.unusable_hosts, *(host for each in run.doctor if each.level == "failed" for host in each.hosts)}
    for title in covering:
        covered = {host for case in run.cases if case.planned_title == title for host in case.hosts}
        unproven |= {host.name for host in hosts} - covered
    return unproven | {host for case in run.cases if not (case.acceptable or case.blamed) for host in case.hosts}
