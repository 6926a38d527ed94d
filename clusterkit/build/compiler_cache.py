"""Lend the controller's ccache to a node that has none, so that an edit rebuilds quickly in any image."""

import io
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from clusterkit.deploy.node import Node
from clusterkit.remote import files
from clusterkit.remote.quoting import quote


def lent_folder(store: str) -> str:
    return f"{store}/tools/ccache"


def provide(node: Node) -> bool:
    """Return whether the node now has a ccache."""
    folder = lent_folder(node.store)
    works = f"{node.exports}ccache --version || {quote(folder)}/ccache --version"
    if node.host.run(works).status == 0:
        return True
    program = shutil.which("ccache")
    if not program or node.about["arch"] != platform.machine():
        return False
    with files.packed(lambda tar: _pack(tar, program)) as archive:
        files.put(node.host, archive, folder)
    return node.host.run(works).status == 0


def _pack(tar: tarfile.TarFile, program: str) -> None:
    """Pack it with its libraries and their loader, since the node's may be older."""
    listed = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    libraries = [Path(path) for path in re.findall(r"(/.*) \(0x", listed)]
    for path in (Path(program), *libraries):
        tar.add(path.resolve(), f"item/lib/{path.name}")
    loader = next(
        (f'"$lib/{path.name}" --library-path "$lib"' for path in libraries if path.name.startswith("ld-")), ""
    )
    text = f'#!/bin/sh\nlib=${{0%/*}}/lib\nexec {loader} "$lib/ccache" "$@"\n'.encode()
    entry = tarfile.TarInfo("item/ccache")
    entry.size, entry.mode = len(text), 0o755
    tar.addfile(entry, io.BytesIO(text))
