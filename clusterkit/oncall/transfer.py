"""put, get and collect."""

import io
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from clusterkit import console
from clusterkit.errors import InputError
from clusterkit.facts.probe import Facts
from clusterkit.hosts.names import folded_lines
from clusterkit.remote import fetch, files
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.fanout import Outcomes
from clusterkit.remote.host import Host
from clusterkit.secrets import mask, mask_bytes

CommandTarget = Callable[[Host], Host]


@contextmanager
def _meter(verb: str, total: int | None = None) -> Iterator[files.Progress]:
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        show(f"{verb} {console.size_text(done)}B" + (f" of {console.size_text(total)}B" if total else ""))

    with console.progress(verb) as show:
        yield advance


def put(cluster: Cluster, command_target: CommandTarget, source: Path, destination: str) -> Outcomes[None]:
    name = (source.resolve() if source.name == ".." else source.absolute()).name
    with files.packed_path(source) as archive, _meter("sent", archive.size * len(cluster.live)) as advance:
        return cluster.each(lambda host: files.put(command_target(host), archive, destination, name, advance))


def get(cluster: Cluster, command_target: CommandTarget, source: str, destination: Path) -> Outcomes[list[str]]:
    with _meter("received") as advance:
        outcomes = cluster.each(lambda host: fetch.get(command_target(host), source, destination / host.name, advance))
    if notes := {host: fetch.left_out_note(names) for host, names in outcomes.values.items() if names}:
        console.warn(folded_lines(notes))
    return outcomes


def collect(
    cluster: Cluster,
    facts: Mapping[str, Facts],
    reports: Mapping[str, Sequence[str]],
    runs: Sequence[Path],
    archive: Path,
) -> None:
    """Each host's facts and kernel log, the lines of some reports by file name, and a run, all with secrets masked."""
    if archive.is_file() and archive.stat().st_size and not tarfile.is_tarfile(archive):
        raise InputError(f"{archive} is there, and is no archive; choose another --out")
    reached = [host for host in cluster.hosts if host.name in facts]
    logs = cluster.each(lambda host: host.run("dmesg 2>&1 | tail -n 5000").stdout, reached).values
    texts = {name: "\n".join(lines) for name, lines in reports.items()}
    texts |= {f"hosts/{name}/kernel.log": log for name, log in logs.items()}
    for name, readings in facts.items():
        sections = (f"==== {probe} (exit {r.status})\n{r.text}\n" for probe, r in readings.items() if r.text)
        texts[f"hosts/{name}/facts.txt"] = "".join(sections)
    with tarfile.open(archive, "w:gz", compresslevel=3) as tar:

        def add(name: str, data: bytes) -> None:
            entry = tarfile.TarInfo(f"{archive.name.split('.')[0]}/{name}")
            entry.size, entry.mtime = len(data), int(time.time())
            tar.addfile(entry, io.BytesIO(data))

        for name, text in texts.items():
            add(name, mask(text).encode())
        for folder in runs:
            for path in sorted(folder.rglob("*")):
                if path.is_file() and not path.is_symlink() and path.resolve() != archive.resolve():
                    add(f"run/{path.relative_to(folder)}", mask_bytes(path.read_bytes(), path.name))
