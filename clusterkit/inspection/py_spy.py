"""Find py-spy on the hosts, or bring ours. It is one static program, and stays in their caches for the next time."""

import platform
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

from clusterkit.errors import HostError
from clusterkit.remote import files
from clusterkit.remote.fanout import Outcomes, fan_out
from clusterkit.remote.host import Host


def py_spy_on(hosts: Sequence[Host]) -> Outcomes[str]:
    """Return its path on each host."""
    package = distribution("py-spy")
    cached = f"$HOME/.cache/clusterkit/tools/py-spy-{package.version}-$(uname -m)"
    lacking: list[Host] = []

    def find(host: Host) -> str:
        found = host.run(f'uname -sm; ours="{cached}"; command -v py-spy || {{ echo "$ours"; [ -x "$ours" ]; }}')
        system, path = found.stdout.splitlines()[-2:]
        if found.status and system != f"{platform.system()} {platform.machine()}":
            raise HostError(f"py-spy is not installed, and this machine's does not run on {system}")
        lacking.extend([host] if found.status else [])
        return path

    paths = fan_out(hosts, find)
    if not lacking:
        return paths
    program = next(file for file in package.files or () if file.name == "py-spy")
    with files.packed_path(Path(program.locate())) as archive:

        def bring(host: Host) -> None:
            if host.run(f'[ -x "{cached}" ]').status:
                files.put(host, archive, paths.values[host.name])

        for group in (lacking[:1], lacking[1:]):  # where the hosts share a home, the first copy serves all
            paths.errors |= fan_out(group, bring).errors
    return Outcomes({name: path for name, path in paths.values.items() if name not in paths.errors}, paths.errors)
