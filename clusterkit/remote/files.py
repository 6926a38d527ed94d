"""Send files as compressed tar streams over shells: SFTP is slower, and a chatty login script breaks it."""

import os
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from clusterkit.errors import InputError
from clusterkit.remote.host import Host
from clusterkit.remote.link import CHUNK
from clusterkit.remote.quoting import quote
from clusterkit.scripts import script

Progress = Callable[[int], object]


def remote_path(path: str) -> str:
    """Return a quoted path in which a leading ~ still means the home on the host."""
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
    """Pack a file or folder, ready for `put`."""
    if not (source.is_file() or source.is_dir()):
        raise InputError(f"{source}: {'not a file or folder' if source.exists() else 'no such file or folder'}")
    return packed(lambda tar: tar.add(source.resolve(), "item"))


def put(host: Host, archive: Archive, destination: str, name: str = "", progress: Progress | None = None) -> None:
    """Make `destination` the packed file, or merge the packed folder into it.

    A file appears whole or not at all, and keeps its owner. With a `name`, act as cp does: a folder gets it inside,
    and a file keeps its mode.
    """
    steps = script(Path(__file__).with_name("put.sh"), name=name)
    receive = f"target={remote_path(destination)}\n{steps}"
    host.feed(receive, archive.chunks(progress)).checked(f"write {destination}")
