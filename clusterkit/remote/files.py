"""Files travel as compressed tar streams over shells: SFTP is slower, and a chatty login script breaks it."""

import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from clusterkit import console
from clusterkit.errors import HostError, InputError
from clusterkit.remote.host import TRANSFER_TIMEOUT, Host
from clusterkit.remote.link import CHUNK
from clusterkit.remote.quoting import quote

UNPACK = "tar -xzmf - --no-same-owner"
Progress = Callable[[int], object]


def remote_path(path: str) -> str:
    """A quoted path in which a leading ~ still means the home on the host."""
    return '"$HOME"' + quote(path[1:] or "/") if path == "~" or path.startswith("~/") else quote(path)


class Archive:
    """A compressed tar, made once and read by many threads."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def chunks(self, progress: Progress | None = None) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK):
            chunk = os.pread(self.file.fileno(), CHUNK, offset)
            yield chunk
            if progress:
                progress(len(chunk))


@contextmanager
def packed(fill: Callable[[tarfile.TarFile], object]) -> Iterator[Archive]:
    with tempfile.TemporaryFile() as file:
        try:
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
                fill(tar)
        except OSError as error:
            raise InputError(f"{error.filename or tempfile.gettempdir()}: {error.strerror}") from None
        file.flush()
        yield Archive(file)


def packed_path(source: Path) -> AbstractContextManager[Archive]:
    """A file or folder, ready for `put`."""
    return packed(lambda tar: tar.add(source.resolve(), "item"))


def put(host: Host, archive: Archive, destination: str, name: str = "", progress: Progress | None = None) -> None:
    """Make `destination` the packed file, or merge the packed folder into it. A file appears whole or not at all.
    With a `name`, a destination that is a folder gets it inside, as with cp."""
    inside = f'[ ! -d "$target" ] && [ "${{target%/}}" = "$target" ] || target=$target/{quote(name)}' if name else ""
    script = f"""set -e
target={remote_path(destination)}
{inside}
folder=$(dirname -- "$target")
mkdir -p -- "$folder"
staging=$(mktemp -d "$folder/.clusterkit.XXXXXX")
trap 'rm -rf "$staging"' EXIT
{UNPACK} -C "$staging"
if [ -d "$staging/item" ] && [ -d "$target" ]; then cp -RPf "$staging/item/." "$target"
else mv -fT "$staging/item" "$target"; fi"""
    host.feed(script, archive.chunks(progress)).checked(f"write {destination}")


def fetch(host: Host, tar_script: str, destination: Path, doing: str, progress: Progress | None = None) -> None:
    """Unpack what a script prints as a gzipped tar, writing nothing outside `destination`."""
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=destination) as file:

        def keep(chunk: bytes) -> None:
            file.write(chunk)
            if progress:
                progress(len(chunk))

        host.run(tar_script, out=keep, timeout=TRANSFER_TIMEOUT).checked(doing)
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:gz") as tar:
                for member in tar:
                    if not _extract(tar, member, destination.resolve()):
                        console.warn(
                            f"{host.name}: left out {member.name!r}: a special file, or one that leads outside"
                        )
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise HostError(f"could not {doing}: {error}") from None


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> bool:
    """tarfile's own filter would do, but Debian 12's Python lacks it."""

    def inside(path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(root)

    path = root / member.name
    if member.isdir() and inside(path):
        path.mkdir(parents=True, exist_ok=True)
        return True
    if member.isdev() or not inside(path.parent) or path.name == "..":
        return False
    if member.issym() and not inside(path.parent / member.linkname):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # never write through a link
    if member.issym():
        path.symlink_to(member.linkname)
    elif source := tar.extractfile(member):
        with path.open("wb") as file:
            shutil.copyfileobj(source, file, CHUNK)
        path.chmod(member.mode & 0o755 | 0o600)
        os.utime(path, (member.mtime, member.mtime))
    return True


def pack_script(words: str) -> str:
    """A script that prints a gzipped tar, and fails if tar does. For GNU tar, 1 only means that a file was growing."""
    return f"""{{ status=$({{ {{ tar -cf - {words}; echo $? >&4; }} | gzip -1 >&5; }} 4>&1); }} 5>&1
[ "$status" = 0 ] || {{ [ "$status" = 1 ] && tar --version 2>&1 | grep -q GNU; }}"""


def get(host: Host, source: str, destination: Path, progress: Progress | None = None) -> None:
    path = PurePosixPath(source)
    script = f"cd -- {remote_path(str(path.parent))} || exit\n{pack_script(quote(f'./{path.name}'))}"
    fetch(host, script, destination, f"read {source}", progress)
