"""A place to run scripts: a host, or a container or sudo on it."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from clusterkit.clock import clock
from clusterkit.errors import HostError, HostLost
from clusterkit.remote.fanout import Background, ConcurrencyLimit, interrupted
from clusterkit.remote.link import CommandLink, Link, Pipe
from clusterkit.remote.quoting import BOOTSTRAP, encode, first_line, join
from clusterkit.remote.shell import Shell, Sink, StaleShell, Stopped, TimedOut

DEFAULT_TIMEOUT = 60.0
TRANSFER_TIMEOUT = 3600.0
_SHELL_TIMEOUT = 30.0
PING_TIMEOUT = 10.0
_KEPT_BYTES = 1 << 16


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    def checked(self, doing: str) -> str:
        if self.status:
            lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
            raise HostError(f"could not {doing}: {' '.join(lines[-3:]) or f'exit status {self.status}'}")
        return self.stdout


class Host:
    def __init__(self, name: str, link: Link, slots: int | None = None, wrapper: Sequence[str] = ()) -> None:
        self.name, self.link, self.slots = name, link, slots
        self.wrapper = tuple(wrapper)
        self.wrapper_input = ""  # what the wrapper reads before our shell starts, as sudo does its password
        self.may_keep_shells = not wrapper  # for a later command
        self.line = name  # as a hostfile would list it
        self.labels: dict[str, str] = {}
        self.start_limit: ConcurrencyLimit | None = None  # for links that have none of their own
        self._lock = threading.Lock()
        self._idle: list[Shell] = []
        self._reserved: list[Shell] = []
        self._inner: dict[tuple[str, ...], Host] = {}

    def inside(self, wrapper: Sequence[str], *, may_keep_shells: bool = False) -> Host:
        """Return the same host behind a command such as `podman exec -i NAME`, on the same connection."""
        words = (*self.wrapper, *wrapper)
        with self._lock:
            inner = self._inner.setdefault(words, Host(self.name, self.link, self.slots, words))
        inner.start_limit, inner.may_keep_shells = self.start_limit, may_keep_shells
        return inner

    def run(
        self,
        script: str,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        out: Sink | None = None,
        err: Sink | None = None,
        stop: threading.Event | None = None,
        kill_leftovers: bool = False,
    ) -> Result:
        """Run a POSIX script. Output goes to `out` and `err` as it comes, or else into the result."""
        stdout, stderr = bytearray(), bytearray()
        sinks = (out or stdout.extend, err or stderr.extend)
        shell, status = self._in_a_shell(
            lambda shell: shell.run(script, *sinks, timeout, stop, kill_leftovers=kill_leftovers)
        )
        with self._lock:
            self._idle.append(shell)
        return _result(status, stdout, stderr)

    def run_showing(
        self, script: str, show: Sink, *, stop: threading.Event | None = None, kill_leftovers: bool = False
    ) -> Result:
        """Run a long script, and pass its output to `show` as it comes. The result keeps the end of each stream."""
        stdout, stderr = bytearray(), bytearray()

        def hear(kept: bytearray, chunk: bytes) -> None:
            kept += chunk
            del kept[:-_KEPT_BYTES]
            show(chunk)

        out, err = partial(hear, stdout), partial(hear, stderr)
        return _result(
            self.run(
                script, out=out, err=err, timeout=TRANSFER_TIMEOUT, stop=stop, kill_leftovers=kill_leftovers
            ).status,
            stdout,
            stderr,
        )

    def connect(self) -> None:
        shell = self._take()
        with self._lock:
            self._idle.append(shell)

    def ping(self) -> None:
        """Raise HostLost soon if the host is frozen, where a job would wait for its whole lease."""
        answer, deadline = Background(lambda: self.run(":")), clock.awake() + PING_TIMEOUT
        while not answer.done.wait(0.5):
            if clock.awake() > deadline:
                raise HostLost(f"does not answer within {PING_TIMEOUT:g} s")
        answer.result()

    def hold(self, script: str) -> tuple[Result, Shell]:
        """Run a script in a shell of its own. What it leaves in the background lives until that shell closes."""
        stdout, stderr = bytearray(), bytearray()
        shell, status = self._in_a_shell(
            lambda shell: shell.run(script, stdout.extend, stderr.extend, DEFAULT_TIMEOUT, None, kill_leftovers=False)
        )
        with self._lock:
            self._reserved = [*(kept for kept in self._reserved if not kept.closed), shell]
        return _result(status, stdout, stderr), shell

    def feed(self, script: str, chunks: Iterable[bytes], timeout: float = 2 * DEFAULT_TIMEOUT) -> Result:
        """Run a script that reads `chunks` on stdin. It needs no lease: it ends `timeout` after its input."""
        stdout, stderr = bytearray(), bytearray()
        pipe = self._open()
        try:
            with suppress(HostLost):  # a script that gave up has said why on stderr
                pipe.write(first_line(script))
                for chunk in chunks:
                    if interrupted.is_set():
                        raise Stopped("stopped")
                    pipe.write(chunk)
            pipe.end_input()
            deadline = time.monotonic() + timeout
            while (output := pipe.read(1)) is not None:
                stdout += output[0]
                stderr += output[1]
                if interrupted.is_set() or time.monotonic() > deadline:
                    raise TimedOut("did not finish receiving")
            status = pipe.status()
        finally:
            pipe.close()
        if status is None:
            raise HostLost("the connection was lost")
        return _result(status, stdout, stderr)

    def keep(self) -> None:
        with self._lock:
            kept: list[Shell | Host] = [*self._idle, *self._reserved, *self._inner.values()]
        for each in kept:
            each.keep()

    def leave_wrappers(self) -> None:
        """Close the shells in containers, before those are removed."""
        with self._lock:
            inner = list(self._inner.values())
        for host in inner:
            host.close_shells()

    def close_shells(self) -> None:
        self.leave_wrappers()
        with self._lock:
            shells, self._idle, self._reserved = self._idle + self._reserved, [], []
        for shell in shells:
            shell.close()

    def put_shells_away(self) -> None:
        with self._lock:
            inner, idle = list(self._inner.values()), self._idle if self.may_keep_shells else []
        for host in inner:
            host.put_shells_away()
        for shell in idle:
            shell.put_away()

    def disconnect(self) -> None:
        """Give up the connection and its shells. The next script makes a new one."""
        self.link.close()
        self.close_shells()

    def _in_a_shell(self, run: Callable[[Shell], int]) -> tuple[Shell, int]:
        while True:
            shell = self._take()
            try:
                return shell, run(shell)
            except StaleShell:
                self.link.forget_kept()

    def _take(self) -> Shell:
        if interrupted.is_set():
            raise Stopped("stopped")
        while True:
            with self._lock:
                if not self._idle:
                    break
                shell = self._idle.pop()
            if shell.usable():
                return shell
            shell.close()
        with self.start_limit.admit() if self.start_limit else nullcontext():
            return Shell(self._open(self.wrapper if self.may_keep_shells else None), _SHELL_TIMEOUT)

    def _open(self, kept_behind: Sequence[str] | None = None) -> Pipe:
        pipe = self.link.open(kept_behind)
        if self.wrapper and not pipe.kept_mark:
            with suppress(HostLost):  # the first read will tell why
                pipe.write(first_line(f"exec {join([*self.wrapper, *BOOTSTRAP])}") + encode(self.wrapper_input))
        return pipe


@contextmanager
def this_machine() -> Iterator[Host]:
    controller = Host("controller", CommandLink())
    try:
        yield controller
    finally:
        controller.close_shells()


def _result(status: int, stdout: bytearray, stderr: bytearray) -> Result:
    return Result(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
