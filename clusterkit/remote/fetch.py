"""Bring files from a host as a compressed tar stream, and unpack it as it comes."""

import gzip
import os
import re
import tarfile
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from functools import partial
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

from clusterkit.errors import HostError
from clusterkit.remote.fanout import Background
from clusterkit.remote.files import Progress, remote_path
from clusterkit.remote.host import TRANSFER_TIMEOUT, Host, Result
from clusterkit.remote.link import CHUNK
from clusterkit.remote.quoting import quote

Copy = Callable[[str, IO[bytes], BinaryIO], None]
"""Writes a file's contents, given its name, in the place of a plain copy."""

_PACK = Path(__file__).with_name("pack.sh").read_text()
_turns = threading.Semaphore(64)  # each transfer holds a few megabytes


def get(host: Host, source: str, destination: Path, progress: Progress | None = None) -> list[str]:
    """Copy a file or folder into `destination`. Its last part may hold * and ?, and is followed if it is a link."""
    path = PurePosixPath(source)
    folder, name = (source, ".") if str(path) == "~" or path.name == ".." else (str(path.parent), path.name)
    pattern = "".join(part if part in ("*", "?") else quote(part) for part in re.split("([*?])", name))
    items = f'set -- ./{quote(name)}; [ -e "$1" ] || set -- ./{pattern}'
    script = f"cd -- {remote_path(folder)} || exit\n{items}\n{_PACK}"
    return fetch(host, script, destination, f"read {source}", progress)


def get_contents(host: Host, folder: str, destination: Path, doing: str, copy: Copy) -> list[str]:
    return fetch(host, f"cd {quote(folder)} || exit\nset -- .\n{_PACK}", destination, doing, copy=copy)


def left_out_note(names: Sequence[str]) -> str:
    listed = ", ".join(map(repr, sorted(names)[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return f"left out special files, and links that lead outside: {listed}"


def fetch(
    host: Host,
    tar_script: str,
    destination: Path,
    doing: str,
    progress: Progress | None = None,
    copy: Copy | None = None,
) -> list[str]:
    """Unpack what a script prints. Returns what was left out: special files, and all that leads outside."""
    host.connect()  # so that a dead host takes nobody's turn
    destination.mkdir(parents=True, exist_ok=True)
    with _turns:
        reading, writing = os.pipe()
        transfer = Background(partial(_receive, host, tar_script, writing, progress))
        with open(reading, "rb") as packed:
            try:
                left_out, damage = list(_unpack(packed, destination, copy)), None
            except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
                left_out, damage = [], error
            while packed.read(CHUNK):
                pass
    transfer.result().checked(doing)  # the host's own reason is the better one
    if damage:
        raise HostError(f"could not {doing}: {damage}")
    return left_out


def _receive(host: Host, script: str, writing: int, progress: Progress | None) -> Result:
    def keep(chunk: bytes) -> None:
        pipe.write(chunk)
        if progress:
            progress(len(chunk))

    with open(writing, "wb") as pipe:
        return host.run(script, out=keep, timeout=TRANSFER_TIMEOUT)


def _unpack(packed: BufferedReader, destination: Path, copy: Copy | None) -> Iterator[str]:
    # tarfile could decompress, but with no bound on memory.
    stream = gzip.GzipFile(fileobj=packed) if packed.peek(1).startswith(b"\x1f") else zstd.ZstdFile(packed)
    with stream, tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK, ignore_zeros=True) as tar:
        tar.copybufsize = CHUNK  # type: ignore[attr-defined]
        for member in tar:
            try:
                safe = tarfile.data_filter(member, str(destination))
                if member.isdir():
                    _make_folder(destination / safe.name, 0o755 if copy else member.mode)
                else:
                    _extract(tar, safe, destination, copy)
            except tarfile.FilterError:
                yield str(PurePosixPath(member.name))


def _make_folder(path: Path, mode: int) -> None:
    """Make it no more open than it is on the host. We must be able to fill it."""
    path.mkdir(mode | 0o700, parents=True, exist_ok=True)
    path.chmod(path.stat().st_mode & (mode | 0o7700))


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, destination: Path, copy: Copy | None) -> None:
    """Write a file. It appears whole, or leaves an earlier copy as it was."""
    unfinished = str(PurePosixPath(member.name).with_name(".clusterkit.partial"))
    try:
        if copy and member.isreg() and (source := tar.extractfile(member)):
            with open(destination / unfinished, "wb", opener=partial(os.open, mode=member.mode)) as file:
                copy(member.name, source, file)
        else:
            tar.extract(member.replace(name=unfinished), destination, filter="data")
        (destination / unfinished).replace(destination / member.name)
    finally:
        (destination / unfinished).unlink(missing_ok=True)
