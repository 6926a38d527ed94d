"""What earlier runs of triage saw of these hosts, and left open."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from clusterkit.errors import InputError
from clusterkit.results import record
from clusterkit.results.triage import GroupResult

_OLDEST, _MOST_RUNS = timedelta(days=7), 20


def earlier_pairs(hosts: Collection[str]) -> Iterator[GroupResult]:
    """Leave out the pairs that a finding explained, since that fault may have been mended."""
    for path in sorted(record.RUNS.glob(f"*-triage*/{record.RECORD}"))[-_MOST_RUNS:]:
        with suppress(InputError, OSError, ValueError, TypeError):
            yield from _pairs(path, set(hosts))


def _pairs(path: Path, hosts: set[str]) -> list[GroupResult]:
    run = record.load(path)
    found = run.triage
    if not (found and run.finished) or datetime.now().astimezone() - datetime.fromisoformat(run.started) > _OLDEST:
        return []
    if not found.reference_busbw or found.slow_rails or found.fleet_problem:
        return []
    others = hosts.difference(found.bad_hosts, *found.bad_links, *found.bad_groups)
    return [pair for pair in found.plain_pairs if others.issuperset(pair.hosts)]
