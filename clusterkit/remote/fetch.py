"""Bring files from a host as a compressed tar stream, and unpack it as it comes."""

import gzip
import os
import sys
import threading
import zlib
from io import BufferedReader
from pathlib import Path, PurePosixPath

from clusterkit import console
from clusterkit.errors import HostError
from clusterkit.remote.fanout import Background
from clusterkit.remote.files import Progress, remote_path
from clusterkit.remote.host import TRANSFER_TIMEOUT, Host, Result
from clusterkit.remote.link import CHUNK
from clusterkit.remote.quoting import quote

if sys.version_info >= (3, 14):
    import tarfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import tarfile  # Debian 12's own has no filters

_turns = threading.Semaphore(64)  # each transfer holds a few megabytes


def get(host: Host, source: str, destination: Path, progress: Progress | None = None) -> None:
    """Copy a file or folder into `destination`."""
    path = PurePosixPath(source)
    script = f"cd -- {remote_path(str(path.parent))} || exit\n{pack_script(quote(f'./{path.name}'))}"
    fetch(host, script, destination, f"read {source}", progress)


def pack_script(words: str) -> str:
    """Prints a compressed tar, and fails if tar does. For GNU tar, 1 only means that a file was growing."""
    return f"""command -v zstd >/dev/null && packer=zstd || packer=gzip
{{ status=$({{ {{ tar -cf - {words}; echo $? >&4; }} | $packer -1 >&5; }} 4>&1); }} 5>&1
[ "$status" = 0 ] || {{ [ "$status" = 1 ] && tar --version 2>&1 | grep -q GNU; }}"""


def fetch(host: Host, tar_script: str, destination: Path, doing: str, progress: Progress | None = None) -> None:
    """Unpack what a script prints, writing nothing outside `destination`."""
    host.connect()  # so that a dead host takes nobody's turn
    destination.mkdir(parents=True, exist_ok=True)
    with _turns:
        result, damage = _transfer(host, tar_script, destination, progress)
    result.checked(doing)  # the host's own reason is the better one
    if damage:
        raise HostError(f"could not {doing}: {damage}")


def _transfer(host: Host, script: str, destination: Path, progress: Progress | None) -> tuple[Result, Exception | None]:
    reading, writing = os.pipe()

    def receive() -> Result:
        with open(writing, "wb") as pipe:

            def keep(chunk: bytes) -> None:
                pipe.write(chunk)
                if progress:
                    progress(len(chunk))

            return host.run(script, out=keep, timeout=TRANSFER_TIMEOUT)

    transfer, damage = Background(receive), None
    with open(reading, "rb") as packed:
        try:
            _unpack(host.name, packed, destination)
        except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
            damage = error
        while packed.read(CHUNK):
            pass
    return transfer.result(), damage


def _unpack(host: str, packed: BufferedReader, destination: Path) -> None:
    # tarfile could decompress, but with no bound on memory.
    stream = gzip.GzipFile(fileobj=packed) if packed.peek(1).startswith(b"\x1f") else zstd.ZstdFile(packed)
    with stream, tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK) as tar:
        tar.copybufsize = CHUNK  # type: ignore[attr-defined]
        for member in tar:
            try:
                _extract(tar, tarfile.data_filter(member, str(destination)), destination)
            except tarfile.FilterError:
                console.warn(f"{host}: left out {member.name!r}: a special file, or one that leads outside")


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, destination: Path) -> None:
    """A file appears whole, or leaves an earlier copy as it was."""
    if member.isdir():
        return tar.extract(member, destination, filter="data")
    unfinished = str(PurePosixPath(member.name).with_name(".clusterkit.partial"))
    try:
        tar.extract(member.replace(name=unfinished), destination, filter="data")
        (destination / unfinished).replace(destination / member.name)
    finally:
        (destination / unfinished).unlink(missing_ok=True)
