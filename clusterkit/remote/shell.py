"""A shell that stays open on a host, runs one job at a time, and holds a lease (see lease.sh)."""

import re
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from clusterkit.clock import clock
from clusterkit.errors import HostError, HostLost, Refused
from clusterkit.remote.fanout import interrupted
from clusterkit.remote.link import SILENCE_LIMIT, Pipe
from clusterkit.remote.quoting import encode, first_line, quote
from clusterkit.scripts import script as load_script

BEAT = 4.0
Sink = Callable[[bytes], object]
_HERE = Path(__file__).parent
_MARK = re.compile(rb"\x1e\w{1,16} (\w+)\n")
# Words of listen.sh. The first two renew the lease, with an answer and with none.
BEAT_LINE, IDLE_LINE, PUT_AWAY_LINE = b"beat\n", b"idle\n", b"job ck_put_away\n"
_KEPT_SHELL_TIMEOUT = 10.0  # as for a login
_TICK = 0.5
_LONGEST_SWEEP = 4.0


class Stopped(HostError):
    """The job was ended on request."""


class TimedOut(Stopped):
    """The job was ended at its deadline."""


class ShellEnded(HostLost):
    """The shell went away: its container stopped, or the connection did."""


class StaleShell(HostError):
    """A kept shell did not start the job, since it is not as a new login's would be."""


def _job_line(job: str) -> bytes:
    """Put it in braces, so that one which is cut off on its way does not start."""
    return encode(f"{{ job {quote(job)}; }}\n")


class _Stream:
    """Passes a job's output on, and takes out the marks that the lease puts in it."""

    def __init__(self, mark: str, sink: Sink) -> None:
        self._start = b"\x1e" + mark.encode()
        self._sink = sink
        self._held = b""
        self.ending: bytes | None = None

    def feed(self, chunk: bytes) -> None:
        data, self._held = self._held + chunk, b""
        while self.ending is None and data:
            if mark := self._first_mark(data):
                text, data = data[: mark.start()], data[mark.end() :]
                self.ending = None if mark[1] == b"beat" else mark[1]
            else:
                cut = data.rfind(b"\x1e", -len(self._start) - 8)
                if cut >= 0 and self._start.startswith(data[cut : cut + len(self._start)]):
                    data, self._held = data[:cut], data[cut:]
                text, data = data, b""
            if text:
                self._sink(text)

    def _first_mark(self, data: bytes) -> re.Match[bytes] | None:
        return next((mark for mark in _MARK.finditer(data) if mark[0].startswith(self._start + b" ")), None)


class Shell:
    def __init__(self, pipe: Pipe, timeout: float) -> None:
        self._pipe = pipe
        self._mark = pipe.kept_mark or secrets.token_hex(8)
        self._is_unproven = bool(pipe.kept_mark)  # nothing has come from it since it was kept
        self._writing = threading.Lock()
        self._last_beat = time.time()  # the wall clock, which goes on while a laptop sleeps
        self._busy = False
        self.closed = False
        if not pipe.kept_mark:
            self._start_lease(timeout)

    def _start_lease(self, timeout: float) -> None:
        # Whatever the login prints comes before the first mark.
        lease = load_script(_HERE / "lease.sh", mark=self._mark, ttl=SILENCE_LIMIT)
        greeting = first_line(lease) + encode(load_script(_HERE / "listen.sh")) + _job_line("ck_finish 0")
        complaints = bytearray()
        try:
            self._exchange(greeting, lambda _: None, complaints.extend, timeout, None)
        except TimedOut:
            raise HostLost(f"no shell started within {timeout:g} s") from None
        except ShellEnded:
            lines = complaints.decode(errors="replace").strip().splitlines()
            reason = lines[-1] if lines else "the connection was closed before a shell started"
            if ports := next((line for line in lines if "all ports in range" in line), None):  # from srun
                raise Refused(f"{ports}; Slurm's SrunPortRange needs about eight ports for each host") from None
            hint = "; give --prompt-for-sudo-password" if "a password is required" in reason else ""
            raise ShellEnded(reason + hint) from None

    def run(
        self, script: str, out: Sink, err: Sink, timeout: float, stop: threading.Event | None, *, kill_leftovers: bool
    ) -> int:
        """Run a script. With `kill_leftovers`, nothing that it started outlives it, even in a session of its own."""
        if kill_leftovers:
            command = f"eval {quote(script)} </dev/null"
            job = f"ck_labelled {quote(command)}; ck_status=$?; ck_sweep"
        else:
            job = f"(eval {quote(script)}) </dev/null; ck_status=$?"
        job += "; ck_finish $ck_status"
        if self._is_unproven:
            job = f"if ck_is_fresh; then {job}; else ck_finish stale; fi"
        return self._exchange(_job_line(job), out, err, timeout, stop)

    def put_away(self) -> None:
        """Close it, or leave it idle for a later command."""
        if self.usable():
            self.closed = True
            with self._writing:
                self._pipe.keep(self._mark)
        self.close()

    def usable(self) -> bool:
        """Whether an idle shell is still there. Late output of an earlier job is dropped."""
        fresh = time.time() - self._last_beat < SILENCE_LIMIT - 2 * BEAT
        return not self.closed and fresh and self._pipe.read(0) is not None

    def keep(self) -> None:
        """Renew an idle shell's lease. A busy one is renewed by the thread that waits for it."""
        if not (self._busy or self.closed):
            with suppress(HostLost):
                self._beat(IDLE_LINE)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self._busy and not self._is_unproven:  # wait for the job's end
            self._pipe.end_input()
            deadline = time.monotonic() + _LONGEST_SWEEP
            while time.monotonic() < deadline and self._pipe.read(_TICK) is not None:
                pass
            if time.monotonic() < deadline:
                self._pipe.status()  # comes after the sweep
        self._pipe.close()

    def _exchange(self, job: bytes, out: Sink, err: Sink, timeout: float, stop: threading.Event | None) -> int:
        stdout, stderr = _Stream(self._mark, out), _Stream(self._mark, err)
        started = heard = clock.awake()
        self._busy = True
        try:
            with suppress(HostLost):  # what the other end said before it went is still worth reading
                self._write(job)
            while stdout.ending is None or stderr.ending is None:
                now = clock.awake()
                if interrupted.is_set() or (stop and stop.is_set()):
                    raise Stopped("stopped")
                if now - started >= timeout:
                    raise TimedOut(f"timed out after {timeout:g} s")
                if now - heard > (limit := _KEPT_SHELL_TIMEOUT if self._is_unproven else SILENCE_LIMIT):
                    raise HostLost(f"it did not answer within {limit:g} s")
                self._beat(BEAT_LINE)
                chunks = self._pipe.read(min(_TICK, started + timeout - now))
                if chunks is None:
                    raise ShellEnded("the connection was lost")
                if any(chunks):
                    stdout.feed(chunks[0])
                    stderr.feed(chunks[1])
                    heard, self._is_unproven = clock.awake(), False
        except BaseException:
            self.close()
            raise
        self._busy = False
        if stdout.ending == b"stale":
            self.close()
            raise StaleShell
        return int(stdout.ending)

    def _beat(self, line: bytes) -> None:
        if time.time() - self._last_beat >= BEAT:
            self._write(line)
            self._last_beat = time.time()

    def _write(self, data: bytes) -> None:
        with self._writing:
            self._pipe.write(data)
