"""One start of one case: prepare the hosts, launch, watch, and bring back what the ranks left."""

import errno
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, BinaryIO

from clusterkit import console
from clusterkit.clock import clock
from clusterkit.deploy.node import Node
from clusterkit.errors import DiskFull, HostLost
from clusterkit.facts import rdma
from clusterkit.job import Job
from clusterkit.launchers import Launcher
from clusterkit.plans.sweep import Sweep
from clusterkit.remote import fetch
from clusterkit.remote.fanout import Background, fan_out
from clusterkit.remote.host import Host, this_machine
from clusterkit.remote.link import CHUNK
from clusterkit.remote.shell import Stopped
from clusterkit.results import expect
from clusterkit.run import hang, libraries, scratch
from clusterkit.run.evidence import HANG_REPORT, LAST_LINES, LOG, Observed
from clusterkit.run.transcript import Transcript
from clusterkit.secrets import MaskedFile, mask
from clusterkit.workloads import Workload

_LARGEST_COPIES = 32 << 20
_MOST_KEPT_OF_A_DAEMON = 1 << 20
_FOREVER = float("inf")
_DISK_FULL = (os.strerror(errno.ENOSPC), "quota")  # as the host's tools say it


@dataclass(frozen=True)
class PlacedCase:
    workload: Workload
    nodes: Sequence[Node]
    jobs: Mapping[str, Job]  # by host: they differ only in paths, and in triage's choice of NIC
    launcher: Launcher
    records_libraries: bool


class Launch:
    def __init__(self, placed: PlacedCase, folder: Path, interrupt: threading.Event) -> None:
        self.placed, self._folder, self._interrupt = placed, folder, interrupt
        self._workload, self._launcher, self._case = placed.workload, placed.launcher, placed.workload.case
        self._scratch = placed.launcher.job.paths.logs
        self._stop = threading.Event()
        self._printed = self._printed_at_last_trim = 0
        self._labelled_lines: dict[int, deque[bytes]] = {}
        self._daemons: dict[str, Background[None]] = {}
        self.observed = Observed()

    def run(self) -> Observed:
        started = time.monotonic()
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / LOG).open("wb", buffering=0) as log:
            prepared = fan_out(self.placed.nodes, self._prepare)
            self.observed.errors |= prepared.errors
            if not (prepared.errors or self.observed.absent):
                self._transcript = Transcript(
                    log, self.observed.reader, self._launcher, self._start_daemon, self._search
                )
                self._labelled_lines = self._transcript.last_lines
                self._watch()
        self.observed.reader.finish()
        self.observed.seconds = time.monotonic() - started
        ready = [node for node in self.placed.nodes if node.name in self.observed.clocks]
        reachable = [node for node in ready if node.name not in self.observed.lost]
        self.observed.errors |= fan_out(reachable, self._finish).errors
        return self.observed

    def collect_from_lost_hosts(self) -> None:
        """For when they answer again."""
        lost = self.observed.lost.keys() & self.observed.clocks.keys()
        fan_out([node for node in self.placed.nodes if node.name in lost], self._finish)

    def progress(self) -> str:
        rows = self.observed.reader.output.rows
        return self._case.name + (f": {console.size_text(rows[-1].size)}, {rows[-1].busbw:g} GB/s" if rows else "")

    def _counters(self, node: Node) -> str:
        return scratch.counters_script(self._case, has_rdma=bool(rdma.ports(node.facts)))

    def _prepare(self, node: Node) -> None:
        job = self.placed.jobs[node.name]
        program = self._workload.program(job.paths)
        script = scratch.prepare_script(job, program, self._rank_script(node, job))
        result = node.host.run(
            f"{node.exports}{script}{self._counters(node)} || :", timeout=900 if program.install else 60
        )
        if result.status == scratch.NOT_FOUND:
            self.observed.absent[node.name] = result.stderr.strip()
            return
        if result.status and any(words in result.stderr for words in _DISK_FULL):
            raise DiskFull(f"could not prepare the case: {result.stderr.strip().splitlines()[-1]}")
        binary, uptime, *counters = result.checked("prepare the case").splitlines()
        if node is self.placed.nodes[0]:
            self.observed.binary = binary
        self.observed.clocks[node.name] = float(uptime)
        self.observed.counters[node.name] = rdma.counter_totals("\n".join(counters))

    def _rank_script(self, node: Node, job: Job) -> str:
        before = self._workload.rank_script() + self._launcher.rank_script(node.exports)
        if "LD_DEBUG" not in {*job.env, *job.unset}:
            notes, always = f"{self._scratch}/.run", self.placed.records_libraries
            before += libraries.trace_script(job.paths.built_libraries, notes, always=always)
        return scratch.rank_script(job, self._launcher.rank_variable, before)

    def _finish(self, node: Node) -> None:
        job, collect = self.placed.jobs[node.name], self._workload.collect_script()
        script = scratch.finish_script(job, node.hostname, self._counters(node), collect)
        before = self.observed.counters.pop(node.name, {})
        printed: Mapping[int, Iterable[bytes]] = {}
        if self.observed.status != 0:
            node.host.ping()
            printed = self._last_lines_by_rank(node)
        text = node.host.run(script).checked("read what the ranks left")
        ranks = scratch.parse_ranks(node.name, text)
        self.observed.ranks += ranks
        if failed := [rank.number for rank in ranks if rank.status and self._case.nodes > 1]:
            self._keep_last_lines(node, [line for number in failed for line in printed.get(number, ())])
        if loaded := libraries.parse(text):
            self.observed.libraries[node.name] = loaded
        after = rdma.counter_totals(text)
        self.observed.counters[node.name] = {name: after[name] - before[name] for name in after.keys() & before}
        if text.endswith("files\n"):
            folder = self._folder / node.name
            if left_out := fetch.get_contents(node.host, self._scratch, folder, "collect the logs", self._copy_log):
                console.warn(f"{node.name}: {fetch.left_out_note(left_out)}")
            node.host.run(f"rm -rf {self._scratch}")

    def _search(self, lines: bytes) -> None:
        expect.note_matches(self._case.expect, lines, self.observed.matches)

    def _copy_log(self, name: str, source: IO[bytes], file: BinaryIO) -> None:
        masked = MaskedFile(file, name, None if self._workload.is_own_report(PurePath(name).name) else self._search)
        while chunk := source.read(CHUNK):
            masked.write(chunk)
        masked.flush()

    def _last_lines_by_rank(self, node: Node) -> Mapping[int, Iterable[bytes]]:
        if not (files := self._launcher.output_files()):
            return self._labelled_lines
        printed = bytearray()
        node.host.run(scratch.tails_script(files), out=printed.extend)
        return scratch.parse_tails(bytes(printed))

    def _keep_last_lines(self, node: Node, lines: list[bytes]) -> None:
        texts = [mask(line.decode(errors="replace")).rstrip() for line in lines if line.strip()]
        self.observed.last_lines[node.name] = texts
        if texts:
            (self._folder / node.name).mkdir(exist_ok=True)
            (self._folder / node.name / LAST_LINES).write_text("".join(f"{text}\n" for text in texts), "utf-8")

    def _trim_copies(self) -> None:
        """Keep the launcher's copies of what the ranks print from filling the hosts' disks."""
        if (files := self._launcher.output_files()) and self._printed - self._printed_at_last_trim > _LARGEST_COPIES:
            self._printed_at_last_trim = self._printed
            empty = f'for file in {files}; do : >"$file"; done'
            Background(lambda: fan_out(self.placed.nodes, lambda node: node.host.run(empty)))

    def _reach_limit(self, job: Background[None], *, stacks: bool) -> None:
        """Time the case out, unless the launcher has ended and the news was only held up on its way."""
        self.observed.errors |= fan_out(self.placed.nodes, lambda node: node.host.ping()).errors
        if not job.done.wait(0.1):
            self.observed.timed_out = True
            if not self.observed.errors:
                self._look(stacks=stacks, final=True)

    def _watch(self) -> None:
        """Wait for the launcher. Only the time limit kills; a stall is told at once, and looked into."""
        observed, case, transcript = self.observed, self._case, self._transcript
        limit = self._launcher.job.timeout
        started = clock.awake()
        job = Background(self._launch)
        stalled_at: float | None = None
        looking: Background[None] | None = None
        try:
            while not (job.done.is_set() or observed.errors or self._interrupt.is_set()):
                now = clock.awake()
                if now - started >= limit:
                    if looking:
                        looking.done.wait()
                    self._reach_limit(job, stacks=stalled_at != transcript.heard)
                    break
                self._trim_copies()
                patience = hang.patience(limit, transcript.longest_gap, Sweep.from_args(case.args).factor)
                if stalled_at != transcript.heard and now - transcript.heard > patience:
                    stalled_at = transcript.heard
                    if not looking or looking.done.is_set():
                        console.warn(
                            f"{case.title}: silent for {now - stalled_at:.0f} s {self._phase()}; its limit is {limit} s"
                        )
                        observed.stalls.append(self._phase())
                        looking = Background(partial(self._look, stacks=True, final=False))
                if not job.done.wait(min(0.2, started + limit - now)) and observed.failed_daemons:
                    job.done.wait(1)
                    break  # mpirun would wait for ever for a daemon that did not start
            observed.interrupted = self._interrupt.is_set() and not job.done.is_set()
            if observed.status == 0:
                self._await_daemons(5)
        finally:
            self._stop.set()
            job.done.wait()
            self._await_daemons(None)
        if looking and observed.status is None:
            looking.done.wait()
        transcript.finish()
        for call in (job, *self._daemons.values()):
            call.result()

    def _await_daemons(self, seconds: float | None) -> None:
        deadline = None if seconds is None else time.monotonic() + seconds
        for daemon in list(self._daemons.values()):
            daemon.done.wait(deadline and deadline - time.monotonic())

    def _phase(self) -> str:
        return self._workload.phase(self.observed.reader, self._transcript.unfinished_text)

    def _look(self, *, stacks: bool, final: bool) -> None:
        observed = self.observed
        observed.phase = self._phase()
        seen = hang.look_into(self.placed.nodes, self._scratch, may_pause=stacks)
        with (self._folder / HANG_REPORT).open("a", encoding="utf-8") as report:
            when = "at the time limit" if final else "at the stall"
            report.write(f"======== {when}: {observed.phase}\n{seen.text}\n")
        if final:
            observed.errors |= {name: error for name, error in seen.errors.items() if isinstance(error, HostLost)}
        if stacks or not observed.stuck:
            observed.stuck = seen.finding

    def _launch(self) -> None:
        head, launcher = self.placed.nodes[0], self._launcher
        script = launcher.preamble() + launcher.start_script(["sh", f"{self._scratch}/.run/rank"])
        if not launcher.starts_on_controller:
            status = self._job(head, head.host, head.exports + script, self._hear)
            if status == 0 and launcher.runs_on_every_host:
                self._await_daemons(None)
                failed = self.observed.failed_daemons.values()
                status = None if self._stop.is_set() else next(iter(failed), 0)
            self.observed.status = status
            return
        with this_machine() as controller:
            self.observed.status = self._job(head, controller, script, self._hear)

    def _job(self, node: Node, host: Host, script: str, sink: Callable[[bytes], object]) -> int | None:
        try:
            return host.run(
                f"exec 2>&1\n{script}", out=sink, timeout=_FOREVER, stop=self._stop, kill_leftovers=True
            ).status
        except HostLost as error:
            self.observed.errors[node.name] = error
        except Stopped:
            pass
        return None

    def _hear(self, chunk: bytes) -> None:
        if not self._stop.is_set():  # after that, mpirun would report the daemons that we end as lost hosts
            self._printed += len(chunk)
            self._transcript.hear(chunk)

    def _start_daemon(self, request: str) -> None:
        daemon = self._launcher.daemon(request)
        if daemon and daemon.host not in self._daemons:
            node = next(node for node in self.placed.nodes if node.name == daemon.host)
            self._daemons[node.name] = Background(partial(self._serve_daemon, node, daemon.script))

    def _serve_daemon(self, node: Node, script: str) -> None:
        said = bytearray()
        whole = node.exports + self._launcher.preamble() + script

        def hear(chunk: bytes) -> None:
            if not self._launcher.runs_on_every_host:
                said.extend(chunk[: _MOST_KEPT_OF_A_DAEMON - len(said)])
            elif not self._stop.is_set():
                said.extend(chunk)
                end = len(said) if len(said) > _MOST_KEPT_OF_A_DAEMON else max(map(said.rfind, b"\r\n")) + 1
                self._transcript.add(node.hostname, bytes(said[:end]))
                del said[:end]

        status = self._job(node, node.host, whole, hear)
        self._transcript.add(node.hostname, bytes(said))
        if status:
            self.observed.failed_daemons[node.name] = status
