"""Files on the controller that go to the hosts, as they were at one moment."""

import hashlib
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from clusterkit.errors import InputError
from clusterkit.results import record


@dataclass(frozen=True)
class LocalFile:
    path: Path
    sha256: str  # of a link, that of its target's name
    is_executable: bool

    @classmethod
    def read(cls, path: Path) -> LocalFile:
        if path.is_symlink():
            return cls(path, hashlib.sha256(b"link " + os.fsencode(os.readlink(path))).hexdigest(), is_executable=False)
        found = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                found.update(block)
        return cls(path, found.hexdigest(), bool(path.stat().st_mode & 0o100))

    def add_to(self, tar: tarfile.TarFile, name: str, modified: int | None = None) -> None:
        """Pack it, unless it has changed: then it would pass for the version that was read."""
        entry = tar.gettarinfo(self.path, name)
        entry.mtime = entry.mtime if modified is None else modified
        if entry.issym():
            tar.addfile(entry)
            return
        entry.type, entry.size = tarfile.REGTYPE, self.path.stat().st_size  # not a hard link
        with _Hashing(io.FileIO(self.path)) as file:
            tar.addfile(entry, file)
        if file.hash.hexdigest() != self.sha256:
            raise InputError(f"{self.path} changed while it was being sent; try again")


class _Hashing(io.BufferedReader):
    def __init__(self, raw: io.FileIO) -> None:
        super().__init__(raw)
        self.hash = hashlib.sha256()

    def read(self, size: int | None = -1) -> bytes:
        self.hash.update(data := super().read(size))
        return data


def read_files(folder: Path, names: Iterable[str]) -> dict[str, LocalFile]:
    paths = {name: folder / name for name in sorted(names)}
    return {name: LocalFile.read(path) for name, path in paths.items() if path.is_symlink() or path.is_file()}


def contents(files: dict[str, LocalFile]) -> list[tuple[bytes, str, bool]]:
    """Return what a digest of these files is made from."""
    return [(os.fsencode(name), file.sha256, file.is_executable) for name, file in files.items()]


def names_in(folder: Path) -> Iterator[str]:
    """List all that is under a folder, less what our own runs have written there."""
    return without_our_output(folder, [str(path.relative_to(folder)) for path in folder.rglob("*")])


def without_our_output(folder: Path, names: list[str]) -> Iterator[str]:
    records = [
        PurePosixPath(name) for name in names if name.endswith(record.RECORD) and record.is_record(folder / name)
    ]
    ours = {path.parent / name for path in records for name in record.WRITTEN}
    ours |= {
        PurePosixPath(name) for name in names if record.RUNS.name in name and record.is_link_to_a_run(folder / name)
    }
    for name in names:
        path = PurePosixPath(name)
        if not any(part in ours or part.parts[-2:] in record.OTHER_OUTPUT for part in (path, *path.parents)):
            yield name
