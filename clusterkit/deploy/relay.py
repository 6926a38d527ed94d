"""Copy a build or an image from the node that has it to those that do not, node to node (see relay.c)."""

import base64
import platform
import random
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from clusterkit import console
from clusterkit.deploy.node import Node
from clusterkit.errors import HostError, InputError
from clusterkit.facts.network import shared_network
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.remote.fanout import fan_out
from clusterkit.remote.files import Archive
from clusterkit.remote.host import TRANSFER_TIMEOUT, this_machine
from clusterkit.remote.quoting import quote
from clusterkit.remote.shell import Sink
from clusterkit.scripts import script

_HERE = Path(__file__).parent
_SMALL = 32 << 10  # hardly more than the relay program, which each node gets from the controller
_PORTS = range(20000, 32000)  # below those that the kernel hands out


@dataclass(frozen=True)
class Packed:
    """One compressed file, and what a node does with it."""

    name: str
    size: int
    sha256: str
    packer: str
    unpack: Callable[[Node], str]  # gives the shell that reads it uncompressed, in an empty folder

    def receive_script(self, node: Node, take: str, *, prints: bool = False) -> str:
        """Return the script that takes it in. The command `take` prints it."""
        inputs = {"incoming": f"{node.store}/incoming", "sha256": self.sha256, "packer": self.packer, "take": take}
        return script(_HERE / "receive.sh", unpack=self.unpack(node), prints=prints, **inputs)

    def upload(self, file: IO[bytes], node: Node) -> None:
        """Send the controller's copy."""
        if self.size <= _SMALL:  # the open shell is quicker than a new way into a container
            text = base64.b64encode(b"".join(Archive(file).chunks())).decode()
            result = node.host.run(self.receive_script(node, f"echo {text} | base64 -d"))
        else:
            result = node.host.feed(self.receive_script(node, "cat"), Archive(file).chunks(), TRANSFER_TIMEOUT)
        result.checked(f"receive {self.name}")


@dataclass(frozen=True)
class Original:
    """The packed file on the node that made it."""

    packed: Packed
    holder: Node
    path: str

    def download(self, file: IO[bytes]) -> None:
        read = self.holder.host.run(f"cat {quote(self.path)}", out=file.write, timeout=TRANSFER_TIMEOUT)
        read.checked(f"read {self.packed.name}")
        file.flush()

    def spread(
        self, receivers: Sequence[Node], interface: str | None, overhear: Sink | None = None
    ) -> dict[str, HostError]:
        """Copy it to the receivers, and return those that did not get it, with the reason.

        `overhear` gets what reaches the end of a chain. A download meanwhile would share the holder's link.
        """
        left = list(receivers)
        if left and self.packed.size > _SMALL:
            # A chain breaks behind a node that fails, so the rest get a second one, in the other order.
            for _ in range(2):
                reasons = self._by_chain(left, interface, overhear) if left else {}
                left = [node for node in reversed(left) if node.name in reasons]
            if left:
                lacking = f"{fold(node.name for node in left)} could not get {self.packed.name} from a peer"
                console.warn(f"{lacking}; sending it from here\n{folded_lines(reasons)}")
        if not left:
            return {}
        with tempfile.TemporaryFile() as file:
            self.download(file)
            return fan_out(left, lambda node: self.packed.upload(file, node)).errors

    def _by_chain(self, receivers: list[Node], interface: str | None, overhear: Sink | None) -> dict[str, object]:
        """Pass it along a chain of nodes, and return those that did not get it, with the reason."""
        holder, chain = self.holder, [self.holder, *receivers]
        try:
            addresses = shared_network({node.name: node.facts for node in chain}, interface).addresses
        except InputError as error:
            return {node.name: error for node in receivers}
        if not (program := _relay_program(holder, self.path)):
            return {node.name: f"the relay compiles neither on {holder.name} nor here" for node in receivers}
        ips = ["-", *(str(addresses[node.name].ip.ip) for node in chain)]
        start = f"echo {program} | base64 -d | gzip -d >relay; chmod +x relay\n"
        start += f"RELAY_TOKEN={secrets.token_hex(8)} ./relay {random.choice(_PORTS)}"
        scripts = {
            node.name: self.packed.receive_script(node, f"{start} {ips[index]} {ips[index + 1]}")
            for index, node in enumerate(chain)
        }
        folder, last = quote(f"{self.path}.sender"), chain[-1]
        scripts[holder.name] = (
            f"mkdir {folder} && cd {folder} || exit\n{start} - {ips[1]} <{quote(self.path)}\nrm -rf {folder}"
        )
        scripts[last.name] = self.packed.receive_script(last, f"{start} {ips[-2]} -", prints=bool(overhear))

        def take_part(node: Node) -> None:
            out = overhear if node is last else None
            node.host.run(scripts[node.name], out=out, timeout=TRANSFER_TIMEOUT).checked("relay")

        outcomes = fan_out(chain, take_part)
        return {name: error for name, error in outcomes.errors.items() if name != holder.name}


@contextmanager
def packed_on(
    holder: Node, name: str, read: str, unpack: Callable[[Node], str], receivers: Sequence[Node]
) -> Iterator[Original]:
    """Pack what the command `read` prints, in a way that all the receivers can unpack."""
    packer = "zstd" if all("zstd" in node.about for node in (holder, *receivers)) else "gzip"
    path = f"{holder.store}/incoming/{secrets.token_hex(8)}"
    try:
        pack = script(_HERE / "pack.sh", read=read, packed=path, packer=packer)
        size, sha256, _ = holder.host.run(pack, timeout=TRANSFER_TIMEOUT).checked(f"pack {name}").split()
        yield Original(Packed(name, int(size), sha256, packer, unpack), holder, path)
    finally:
        with suppress(HostError):
            holder.host.run(f"rm -f {quote(path)}")


def _relay_program(holder: Node, beside: str) -> str:
    """Return it gzipped, in base64. A bare host may have no compiler, and then the controller's serves."""

    def compile_to(path: str, flags: str) -> str:
        source = quote((_HERE / "relay.c").read_text())
        return f"printf %s {source} | cc -Os -s {flags} -x c -o {path} - && gzip <{path} | base64\nrm -f {path}"

    program = holder.host.run(compile_to(quote(f"{beside}.relay"), "")).stdout
    if not program and holder.about["arch"] == platform.machine():
        with this_machine() as controller, tempfile.TemporaryDirectory() as folder:
            program = controller.run(compile_to(quote(f"{folder}/relay"), "-static")).stdout
    return "".join(program.split())
