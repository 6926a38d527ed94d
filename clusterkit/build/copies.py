"""Builds as they travel, and the controller's own copies, which spare a new node from compiling."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from clusterkit.deploy.naming import digest
from clusterkit.deploy.node import Node
from clusterkit.deploy.relay import Original, Packed, packed_on
from clusterkit.errors import HostError, InputError
from clusterkit.remote.quoting import quote
from clusterkit.remote.shell import Sink
from clusterkit.scripts import script

_USUAL_GIGABYTES = "5"
# One cluster's nodes are taken to be alike, but a copy may come from another, and a build may depend on these.
_ABOUT_MACHINE = "grep -E -m2 '^(model name|flags|Features|CPU part)' /proc/cpuinfo; cksum </etc/ld.so.cache"


def packed(key: str, holder: Node, receivers: Sequence[Node]) -> AbstractContextManager[Original]:
    read = f"tar -cf - -C {quote(f'{holder.store}/builds/{key}')} ."
    return packed_on(holder, key, read, _unpacker(key), receivers)


def restore(key: str, node: Node) -> bool:
    """Give the node our copy of this build, if there is one that suits it."""
    if not (_limit() and any(_folder().glob(f"{key}.*"))):
        return False
    for path in _folder().glob(f"{_name(key, node)}.*"):
        *_, sha256, packer = path.name.split(".")
        with suppress(OSError, HostError), path.open("rb") as file:
            Packed(key, path.stat().st_size, sha256, packer, _unpacker(key)).upload(file, node)
            os.utime(path)
            return True
    return False


@contextmanager
def keeping(original: Original) -> Iterator[Sink | None]:
    """Keep a copy: what the block gives to the sink if that is whole, or else a download.

    A failure costs only a later compile.
    """
    if original.packed.size > _limit():
        yield None
        return
    with ExitStack() as stack:
        try:
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            file = stack.enter_context(tempfile.NamedTemporaryFile(dir=_folder(), buffering=0))
        except OSError:
            yield None
            return

        def write(chunk: bytes) -> None:
            with suppress(OSError):
                file.write(chunk)

        yield write
        with suppress(OSError, HostError):
            if file.tell() != original.packed.size:
                file.truncate(file.seek(0))
                original.download(file)
            _add(Path(file.name), original)


def _add(file: Path, original: Original) -> None:
    """Add it, and drop those that were used longest ago until all fit."""
    build = original.packed
    kept = _folder() / f"{_name(build.name, original.holder)}.{build.sha256}.{build.packer}"
    kept.unlink(missing_ok=True)  # a damaged one
    os.link(file, kept)
    room = _limit()
    for path in sorted(_folder().glob("*.*"), key=lambda path: -path.stat().st_mtime_ns):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()


def _unpacker(key: str) -> Callable[[Node], str]:
    return lambda node: script(Path(__file__).with_name("unpack.sh"), final=f"{node.store}/builds/{key}")


def _name(key: str, node: Node) -> str:
    return f"{key}.{digest(node.store, node.host.run(_ABOUT_MACHINE).stdout)}"


def _folder() -> Path:
    return platformdirs.user_cache_path("clusterkit") / "build-copies"


def _limit() -> float:
    given = os.environ.get("CLUSTERKIT_BUILD_COPIES_GB") or _USUAL_GIGABYTES
    try:
        return float(given) * (1 << 30)
    except ValueError:
        raise InputError(f"CLUSTERKIT_BUILD_COPIES_GB must be a number, not {given!r}") from None
