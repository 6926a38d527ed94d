"""PyTorch's torchrun. Each host runs its own, and they meet at a free port of the head's."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from shlex import join, quote

from clusterkit.launchers.base import Daemon, Launcher

_MARKER = "clusterkit torchrun: "
_FREE_PORT = "import socket; s = socket.socket(); s.bind(('', 0)); print(s.getsockname()[1])"


class Torchrun(Launcher):
    rank_variable = "RANK"
    interface_variable = "GLOO_SOCKET_IFNAME"
    runs_on_every_host = True

    def command(self) -> list[str]:
        """Return one line for every host, so this form has no node's number in it."""
        variables = [f"{name}={value}" for name, value in self.job.forwarded_env.items()]
        meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={self.placement.hosts[0]}"]
        return ["env", *variables, *self._torchrun(0), *meeting, *self.job.rank_words()]

    def start_script(self, rank: Sequence[str]) -> str:
        lines = [f"port=$({quote(self.job.python)} -Sc {quote(_FREE_PORT)}) || exit"]
        lines += [f'echo "{_MARKER}{index} $port" {quote(join(rank))}' for index in range(1, self.job.nodes)]
        return "\n".join([*lines, self._on_host(0, join(rank))])

    def rank_script(self, node_exports: str) -> str:
        """Make a script's `python3` the plan's, and have it print at once, as torchrun's own `-u` would."""
        folder = quote(str(PurePosixPath(self.job.python).parent))
        path = f'export PATH={folder}:"$PATH"\n' if "/" in self.job.python else ""
        return f"{path}export PYTHONUNBUFFERED=1\n"

    def daemon_marker(self) -> bytes:
        return _MARKER.encode()

    def daemon(self, request: str) -> Daemon | None:
        asked = re.fullmatch(r"(\d+) (\d+) (.*)", request)
        if not asked or not 0 < (index := int(asked[1])) < self.job.nodes:
            return None
        return Daemon(self.placement.hosts[index], f"port={asked[2]}\n{self._on_host(index, asked[3])}")

    def _torchrun(self, index: int) -> list[str]:
        shape = [f"--nnodes={self.job.nodes}", f"--nproc-per-node={self.job.slots[index]}"]
        return [self.job.python, "-m", "torch.distributed.run", *shape, "--no-python"]

    def _on_host(self, index: int, rank_command: str) -> str:
        # gloo would go by the host's name, which often stands for a loopback address.
        interface = self.placement.interface_by_host[index] if self.job.nodes > 1 else "lo"
        default = f'[ "${self.interface_variable}" ] || export {self.interface_variable}={quote(interface)}'
        own = [f"--node-rank={index}", f"--master-addr={self.placement.addresses[0]}"]
        own.append(f"--log-dir={self.job.paths.logs}/.run/torchrun")
        return f'{default}\nexec {join([*self._torchrun(index), *own])} --master-port="$port" {rank_command}'
