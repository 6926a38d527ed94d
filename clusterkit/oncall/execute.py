"""One command on many hosts, with each distinct answer shown once."""

import difflib
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import batched

from msgspec import Struct

from clusterkit.console import counted
from clusterkit.errors import HostError
from clusterkit.hosts.names import fold, group
from clusterkit.oncall.stdin import PipedInput
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import Host
from clusterkit.remote.quoting import quote
from clusterkit.remote.ssh.known_hosts import UnknownHostKey
from clusterkit.secrets import mask

DEFAULT_TIMEOUT = 300
_MEMORY = 32 << 20  # for each stream of all hosts together
_LEAST_KEPT = 32 << 10
_LONGEST_DIFFED = 2000
_printing = threading.Lock()


class Answer(Struct, frozen=True):
    exit: int | None
    stdout: str
    stderr: str
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.exit == 0


class _Kept:
    """The start and the end of a stream."""

    def __init__(self, most: int) -> None:
        self._half, self._head, self._tail, self._total = most // 2, bytearray(), bytearray(), 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]

    def text(self) -> str:
        lost = self._total - len(self._head) - len(self._tail)
        gap = f"\n[{lost} bytes left out; --stream shows all]\n".encode() if lost else b""
        return mask((self._head + gap + self._tail).decode(errors="replace"))


class _Streamed(_Kept):
    """Prints each line as it comes, after its host's name, and keeps none."""

    def __init__(self, name: str, write: Callable[[str], object]) -> None:
        super().__init__(_LEAST_KEPT)
        self._name, self._write, self._rest = name, write, b""

    def add(self, chunk: bytes) -> None:
        lines, newline, self._rest = (self._rest + chunk).rpartition(b"\n")
        if not newline and len(self._rest) > _LEAST_KEPT:
            lines, self._rest = self._rest, b""
        if lines or newline:
            text = mask(lines.decode(errors="replace")).replace("\n", f"\n{self._name}: ")
            with _printing:
                self._write(f"{self._name}: {text}\n")
                sys.stdout.flush()

    def text(self) -> str:
        if self._rest:
            self.add(b"\n")
        return ""


def shell_command(command: str) -> str:
    """Jobs run in a subshell, which saves starting a program, but whose $$ is not its own."""
    return f"exec sh -c {quote(command)}" if "$$" in command else command


def local_script(text: str, args: Sequence[str]) -> str:
    """Run a script's text by the interpreter that its first line names."""
    interpreter = text.partition("\n")[0][2:].strip() if text.startswith("#!") else "sh"
    return f"""file=$(mktemp) || exit; trap 'rm -f "$file"' EXIT; trap 'exit 143' TERM
printf %s {quote(text)} >"$file" && {interpreter} "$file" {" ".join(map(quote, args))}"""


def execute(
    cluster: Cluster,
    hosts: Sequence[Host],
    command_target: Callable[[Host], Host],
    script: str,
    timeout: float | None = None,
    *,
    stream: bool = False,
    stdin: PipedInput | None = None,
    at_once: int | None = None,
    rolling: bool = False,
) -> dict[str, Answer]:
    """Run it on all hosts, or on so many at once. `rolling` goes batch by batch, and stops after a failure."""
    turns = threading.Semaphore(at_once or len(hosts))
    most = max(_MEMORY // len(hosts), _LEAST_KEPT)

    def one(host: Host) -> Answer:
        out, err = (_Streamed(host.name, file.write) if stream else _Kept(most) for file in (sys.stdout, sys.stderr))
        try:
            with turns:
                target, stop = command_target(host), threading.Event()
                with stdin.given_to(script, target, stop) if stdin else nullcontext(script) as whole:
                    limit = timeout or DEFAULT_TIMEOUT
                    status = target.run(whole, out=out.add, err=err.add, timeout=limit, stop=stop).status
        except UnknownHostKey:
            raise
        except HostError as error:
            return Answer(None, out.text(), err.text(), str(error))
        return Answer(status, out.text(), err.text())

    answers: dict[str, Answer] = {}
    with cluster.for_light_work():
        for batch in batched(hosts, at_once or 1, strict=False) if rolling else [hosts]:
            outcomes = cluster.each(one, batch)
            answers |= outcomes.values | {name: Answer(None, "", "", str(why)) for name, why in outcomes.errors.items()}
            if failed := [host.name for host in batch if not answers[host.name].ok]:
                left_out = Answer(None, "", "", f"not run, since it failed on {fold(failed)}")
                return {host.name: answers.get(host.name, left_out) for host in hosts}
    return {host.name: answers[host.name] for host in hosts}


def grouped(answers: Mapping[str, Answer]) -> Iterator[str]:
    """Show each distinct answer, the majority's first. An answer that is much like the majority's comes as a diff
    against it."""
    groups = sorted(group(answers), key=lambda alike: alike[0].error is not None)
    usual = groups[0][0].stdout.splitlines()
    for index, (answer, names) in enumerate(groups):
        state = f": {answer.error}" if answer.error else f": exit {answer.exit}" if answer.exit else ""
        lines = answer.stdout.splitlines()
        changes = _diff(usual, lines) if index and len(names) < len(groups[0][1]) else None
        yield f"== {fold(names)} ({counted(len(names), 'host')}){state}{', against the majority' if changes else ''}"
        yield from changes or lines
        yield from (f"stderr: {line}" for line in answer.stderr.splitlines())


def _diff(usual: list[str], lines: list[str]) -> list[str] | None:
    if not 1 < len(lines) < _LONGEST_DIFFED or len(usual) > _LONGEST_DIFFED:
        return None
    changes = [line for line in list(difflib.unified_diff(usual, lines, n=0, lineterm=""))[2:] if line[0] != "@"]
    return changes if len(changes) <= len(lines) else None
