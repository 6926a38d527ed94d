"""Find py-spy on a host, or bring ours."""

import platform
import threading
from contextlib import ExitStack
from importlib.metadata import distribution
from pathlib import Path

from clusterkit.errors import HostError
from clusterkit.remote import files
from clusterkit.remote.host import Host


class PySpy(ExitStack):
    """Ours is one static program. It is packed once, and stays in each host's cache for the next time."""

    def __init__(self) -> None:
        super().__init__()
        self._package = distribution("py-spy")
        self._packing = threading.Lock()
        self._archive: files.Archive | None = None

    def path_on(self, host: Host) -> str:
        cached = f"$HOME/.cache/clusterkit/tools/py-spy-{self._package.version}-$(uname -m)"
        found = host.run(f'uname -sm; ours="{cached}"; command -v py-spy || {{ echo "$ours"; [ -x "$ours" ]; }}')
        system, path = found.stdout.splitlines()[-2:]
        if found.status and system != f"{platform.system()} {platform.machine()}":
            raise HostError(f"py-spy is not installed, and this machine's does not run on {system}")
        if found.status:
            files.put(host, self._packed(), path)
        return path

    def _packed(self) -> files.Archive:
        with self._packing:
            if not self._archive:
                program = next(file for file in self._package.files or () if file.name == "py-spy")
                self._archive = self.enter_context(files.packed_path(Path(program.locate())))
            return self._archive
