"""Read benchmark output as it comes, in bounded memory, into one `Output` for each run in it."""

import codecs
import re
from dataclasses import dataclass, field, replace
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, Implementation

from clusterkit.plans.sweep import Sweep
from clusterkit.results import job_log
from clusterkit.results.causes import Sign, causes, signs
from clusterkit.results.job_log import JobLog
from clusterkit.results.origin import HOST, Origin, origin_of, time_of
from clusterkit.results.table import Row, RowReader
from clusterkit.secrets import mask

CASE_MARK, EXIT_MARK = "# clusterkit case: ", "# clusterkit exit: "  # what exported scripts print
_LONGEST_LINE = 1 << 16
_MOST_HITS, _MOST_ERRORS = 10_000, 1000
_PREFIXES = r"(?:\[[^\]\n]{0,200}\](?:<std(?:out|err)>:)? ?| {0,8}\d{1,6}: |[\w.:-]{1,255}(?:Z|:) ){1,3}"
_CHATTER = re.compile(
    rf"(?:{_PREFIXES})??({HOST}):\d+:\d+ (?:\[-?\d+\] )?(?:\S+ \S+ )??(?:NCCL )?(?:INFO|TRACE|CALL) ", re.ASCII
)
_COLOUR = r"\x1b\[[0-9;?]*[A-Za-z]"
_DECORATION = re.compile(_COLOUR + r"|\[[^\]\s]{0,200},\d+\](?:\[[^\]\s]{0,200}\])?<std(?:out|err)>:")
_GLUED_RANK = re.compile(r"\[rank\d+\]:")  # to a line that another process left unfinished
_MESSAGE = re.compile(r":\d+:\d+ \[-?\d+\] |: Test \w+ (?:failure|\()|: Test timeout")
_GLUE = re.compile(r"(?:-?\d+(?:\.\d+)?(?:e[+-]\d+)?\*?|A|sum|prod|min|max|avg|none|float|half|double)(?=[A-Za-z])")
_FATAL = re.compile(
    r"Test (?:\w+ )?failure|Test timeout|(?<!WARN )\b(?:NCCL|Cuda) failure \S+:\d+"
    # launchers and schedulers
    r"|exited with non-zero status|exited on signal|srun: error|MPI_ABORT was invoked|Primary job +terminated"
    r"|(?:ORTE|PRTE) (?:was unable|has lost)|BAD TERMINATION| CANCELLED AT |oom[-_]kill"
    # crashes
    r"|Segmentation fault|Bus error|core dumped|(?:Caught|received) signal|(?:^|\d )Killed\b|symbol lookup error"
    r"|version `\S+' not found|terminate called|Traceback \(most recent|[a-z]Error: "
    r"|\]: [\w.]+(?:Error|Exception)\b|(?:CUDA|HIP) error"
    r"|Fatal error|Abort\(\d+\)|NVRM: Xid|Got completion"
    # PyTorch
    r"|Watchdog caught|\[E\d* [^\]]{0,100}\.cpp:\d+\]|Root Cause \(first|Signal \d+ \(SIG"
)
_ERROR = re.compile(r"NCCL WARN +\S|\b(?:ERROR|FATAL)\b|(?i:\b(?:error|fatal) ?:)")
# A line without any of these holds neither.
_ERROR_HINTS = (
    *("rror", "ERROR", "atal", "FATAL", "WARN", "failure", "timeout", "signal", "terminate", "TERMINATION", "ABORT"),
    *("exited", "RTE ", "CANCELLED", "oom", "Segm", "core dumped", "Killed", "not found", "Traceback", "Watchdog"),
    *("Abort(", "Xid", "[E", "Root Cause", "Signal", "Got completion", "Exception"),
)
_TYPE_STARTS = ("int", "uint", "char", "half", "float", "double", "bf", "fp8", "f8")
_TABLE_HINTS = (
    *(space + start for space in " \t\N{NO-BREAK SPACE}" for start in _TYPE_STARTS),
    *(" device ", "busbw", "minBytes", "test starting: ", "Out of bounds", "Avg bus", "Reducing maxBytes"),
    *("PASSED ", "FAILED ", "SKIPPED ", "Node:", "NET_COUNTER_TABLE", CASE_MARK, EXIT_MARK),
)
_SET_UP_HINTS = ("Using net", "CCL ver", "Init COMPLETE")
_ROUTE_NEEDLES = (
    "via NET/Socket",
    "via NET/IB",
    "via NET/ROCM-IB",
    "via P2P/MNNVL",
    "GDRDMA",
    "GPU Direct RDMA Disabled",
)
# These say nothing against the host that they name: the launcher's own, and its word on the ranks that it ended.
_NO_REPORTER = re.compile(r"PMIX ERROR|[OP]RTE[_ ]ERROR|srun: error.*(?:Terminated|Killed)")
_DIED = re.compile(
    r"process rank \d+ with PID \d+ on node (?P<host>\S+) exited on"
    r"|srun: error: (?P<node>[\w.-]+): tasks? [\d,-]+: (?:Killed|Segm|Abort|Bus)"
)
_SETTINGS = re.compile(r"nThreads?:? \d+ nGpus:? \d+.*? minBytes:? (\d+) maxBytes:? (\d+) step: (\d+)\((\w+)\)")
_RANK = re.compile(r"\bRank +(\d+) (?:Group +(\d+) )?(?:Pid +\d+ )?on +(\S+) device +-?\d+ +\[[^\]]*\] *(.*)")
_VERSION = re.compile(r"[NR]CCL version :? ?(\d+\.\d+\.\d+)")
_JOINED = re.compile(r" rank (\d{1,9}) nranks (\d{1,9}) ")
_NETWORK = re.compile(r"Using network (\S+(?: \w+)?)")


@dataclass(frozen=True)
class Hit:
    cause: str
    line: str
    reporter: str | None
    named: str | None = None
    fatal: bool = False  # no run survives it
    rank: int | None = None
    at: tuple[int, ...] | None = None


@dataclass(frozen=True)
class RankLine:
    rank: int
    host: str
    device: str
    group: int = 0  # NCCL_TESTS_SPLIT makes several, which run side by side


@dataclass
class Output:
    """What one run printed."""

    title: str | None = None
    program: str | None = None
    sweep: Sweep | None = None
    size_limit: int | None = None
    validated: bool | None = None
    headers: int = 0
    has_heading: bool = False
    ranks: list[RankLine] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    unreadable: list[int] = field(default_factory=list)  # sizes whose row holds nan, inf, N/A or a negative figure
    footers: int = 0
    out_of_bounds: int | None = None
    avg_busbw: float | None = None
    below_minimum: bool = False
    exit_status: int | None = None
    hits: dict[tuple[str, str | None, str | None, int | None], Hit] = field(default_factory=dict)
    fatal: list[Hit] = field(default_factory=list)
    unknown_errors: list[Hit] = field(default_factory=list)  # error lines that match no cause
    last_errors: list[Hit] = field(default_factory=list)  # all that came after the last sign of progress
    killed: Hit | None = None
    versions: dict[str, str] = field(default_factory=dict)
    networks: dict[str, str] = field(default_factory=dict)
    routes: set[str] = field(default_factory=set)
    counters: dict[str, dict[str, float]] = field(default_factory=dict)
    gtest: dict[str, int] = field(default_factory=dict)
    job: JobLog = field(default_factory=JobLog)  # one for all the runs of a file

    @property
    def finished(self) -> bool:
        return self.out_of_bounds is not None or self.avg_busbw is not None

    @property
    def has_fatal_error(self) -> bool:
        return bool(self.fatal) or any(hit.fatal for hit in self.hits.values())

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(rank.host for rank in self.ranks))

    @property
    def measured_ranks(self) -> list[RankLine]:
        """The ranks whose communicator the table is about: the first one's group."""
        return [rank for rank in self.ranks if rank.group == self.ranks[0].group]

    def add_evidence(self, other: Output) -> None:
        """Take in what a debug file or kernel log shows."""
        self.hits = {key: replace(hit, fatal=False) for key, hit in other.hits.items()} | self.hits
        warnings = [hit for hit in other.unknown_errors if "NCCL WARN" in hit.line]
        self.unknown_errors += warnings
        self.last_errors += [] if self.rows else warnings  # their order against the rows is not known
        self.versions |= other.versions
        self.networks |= other.networks
        self.routes |= other.routes


@cache
def _needle_texts() -> list[str]:
    """List what a line must hold to tell anything."""
    texts = {*_ERROR_HINTS, *_TABLE_HINTS, *_SET_UP_HINTS, *job_log.NEEDLES, *(sign.text for sign in signs())}
    return [*_ROUTE_NEEDLES, *texts]


@cache
def _needles() -> BytesAhoCorasick:
    """Return the search for them. Passing over the other lines, undecoded, makes a gigabyte quick."""
    return BytesAhoCorasick([text.encode() for text in _needle_texts()], implementation=Implementation.DFA)


class LogReader:
    def __init__(self, host: str | None = None) -> None:
        """`host` wrote the file, if only one did."""
        self.outputs = [Output()]
        self.usual = Origin(host)  # of the lines that do not say
        self._rows = RowReader()
        self._rest = b""
        self._hosts: set[str] = set()
        self._last_hit: Hit | None = None
        self._counter_host: str | None = None
        self._counter_names: list[str] = []

    @property
    def output(self) -> Output:
        return self.outputs[-1]

    def size_in_progress(self, unfinished_line: bytes) -> int | None:
        preview = RowReader()
        preview.feed(_DECORATION.sub("", unfinished_line.decode(errors="replace")))
        return preview.size_in_progress or self._rows.size_in_progress

    def feed(self, data: bytes) -> None:
        data = self._rest + data.replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        self._rest = data[end:][-_LONGEST_LINE:]
        self._read(data[:end].removeprefix(codecs.BOM_UTF8))

    def finish(self) -> list[Output]:
        self.feed(b"\n")
        return self.outputs

    def _read(self, lines: bytes) -> None:
        if b"\x1b" in lines:
            lines = re.sub(_COLOUR.encode(), b"", lines)
        done = self._read_on(lines, 0)
        for number, at, _ in _needles().find_matches_as_indexes(lines, overlapping=True):
            if number < len(_ROUTE_NEEDLES):  # these can be most of a debug log, so their lines are not read
                self.output.routes.add(_ROUTE_NEEDLES[number].replace("ROCM-", ""))
            elif at >= done:
                end = lines.find(b"\n", at)
                self._line(lines[lines.rfind(b"\n", 0, at) + 1 : end])
                done = self._read_on(lines, end + 1)

    def _read_on(self, lines: bytes, start: int) -> int:
        """Read every line while a row or a table of counters is open. Return where that ends."""
        while (self._rows.size_in_progress is not None or self._counter_host) and start < len(lines):
            end = lines.find(b"\n", start)
            self._line(lines[start:end])
            start = end + 1
        return start

    def _line(self, raw: bytes) -> None:
        line = raw[:_LONGEST_LINE].decode(errors="replace")
        chatter = _CHATTER.match(line)
        if chatter and "[rank" not in line:  # nearly all of a debug log, so it takes the shortest way
            self._set_up(line[chatter.end() :], self.usual.host or chatter[1])
            return
        if "<std" in line:
            line = _DECORATION.sub("", line)
        found_needles = _needles().find_matches_as_indexes(line.encode(), overlapping=True)
        needles = {_needle_texts()[number] for number, _, _ in found_needles}
        if not needles.isdisjoint(_SET_UP_HINTS):
            self._set_up(line, self._origin(line).host)
        if not needles.isdisjoint(job_log.NEEDLES):
            self.output.job.read(line, self._origin(line))
        if _CHATTER.match(line):
            if not (glued := _GLUED_RANK.search(line)):
                return
            line = line[glued.start() :]
        cells, message = self._split(line)
        if cells and (row := self._rows.feed(cells)):
            self._row(row)
        elif not message:
            self._structure(line)
        message = message or line
        if " NCCL INFO " in message:
            return
        matches = [(sign, found) for sign in signs() if sign.text in needles and (found := sign.match(message))]
        for sign, found in matches:
            self._sign(sign, message, found.groupdict().get("host"))
        if not needles.isdisjoint(_ERROR_HINTS):
            self._trouble(message, is_known=bool(matches))

    def _set_up(self, line: str, host: str | None) -> None:
        """Note the few things that INFO lines tell."""
        if "Using net" in line and (network := _NETWORK.search(line)):
            self.output.networks[host or ""] = network[1]
        elif "CCL ver" in line and (version := _VERSION.search(line)):
            self.output.versions[host or ""] = version[1]
        elif "Init COMPLETE" in line and (joined := _JOINED.search(line)):
            self.output.job.join(int(joined[1]), int(joined[2]), host)

    def _row(self, row: Row) -> None:
        output = self.output
        is_readable = self._rows.is_readable
        # Jobs that print side by side each end with the same size, and one's footer may come before another's row.
        if output.finished and [earlier.size for earlier in output.rows[-1:]] != [row.size]:
            output = self._begin(output.title)
        output.rows.append(row)
        output.last_errors = []
        if row.size and not is_readable:
            output.unreadable.append(row.size)

    def _split(self, line: str) -> tuple[str, str]:
        """Return a row's cells, and a message that is glued to them."""
        found = _MESSAGE.search(line)
        if not found:
            return line, ""
        before = line[: found.start()]
        start = max(before.rfind(" "), before.rfind("/")) + 1
        if not re.search(r"\d\s+\d", before[:start]):
            return "", line
        word = before[start:]
        known = [word.find(host) for host in self._hosts if re.search(rf"{re.escape(host)}(\.|$)", word)]
        glue = _GLUE.match(word)
        start += min(known) if known else glue.end() if glue else 0
        return line[:start], line[start:]

    def _structure(self, line: str) -> None:
        output = self.output
        if "Rank " in line and (rank := _RANK.search(line)):
            if output.finished:
                output = self._begin(output.title)
            output.ranks.append(RankLine(int(rank[1]), rank[3], rank[4].strip(), int(rank[2] or 0)))
            output.last_errors = []
            self._hosts.add(rank[3])
        elif "busbw" in line and "algbw" in line:
            if output.finished:
                output = self._begin(output.title)
            self._rows.set_heading(line)
            output.has_heading, output.last_errors = True, []
        elif "minBytes" in line and (settings := _SETTINGS.search(line)):
            output = self._next_run()
            first, last, step = map(int, settings.groups()[:3])
            output.sweep = Sweep(first, last, step, step if settings[4] == "factor" else 1)
            output.validated = "validation: 0" not in line
            output.headers += 1
        elif "test starting: " in line:
            self._next_run().program = line.rpartition(" starting: ")[2].strip()
        elif "Out of bounds" in line and (footer := re.search(r"values *: *(\d+)", line)):
            output.out_of_bounds = (output.out_of_bounds or 0) + (int(footer[1]) or "FAILED" in line)
            output.footers += 1
        elif "Avg bus" in line and (footer := re.search(r"width *: *(\d+(?:\.\d+)?(?:e[+-]\d\d?)?)", line)):
            output.avg_busbw, output.below_minimum = float(footer[1]), "FAILED" in line
        elif "Reducing maxBytes" in line and (limit := re.search(r"to (\d+)", line)):
            output.size_limit = int(limit[1])
        elif CASE_MARK in line:
            self._begin(line.partition(CASE_MARK)[2].strip())
        elif EXIT_MARK in line and (status := re.search(r"exit: (\d+)", line)):
            output.exit_status = int(status[1])
        elif "[  " in line and (summary := re.search(r"\[ +(PASSED|FAILED|SKIPPED) +\] (\d+) tests?", line)):
            output.gtest[summary[1]] = output.gtest.get(summary[1], 0) + int(summary[2])
        elif "Node:" in line and self._last_hit and (node := re.search(r"Node: +(\S+)", line)):
            output.hits.pop((self._last_hit.cause, None, None, None), None)
            self._hit(replace(self._last_hit, reporter=node[1]))
        elif self._counter_host or "NET_COUNTER_TABLE" in line:
            self._counter_line(line)

    def _counter_line(self, line: str) -> None:
        if start := re.search(r"NET_COUNTER_TABLE: node=(\S+)", line):
            self._counter_host, self._counter_names = start[1], []
        elif names := re.search(r"\bDevice\s+(.*)", line):
            self._counter_names = names[1].split()
        elif self._counter_host and self._counter_names:
            cells = line.split()[-2 * len(self._counter_names) :]
            if len(cells) == 2 * len(self._counter_names) and all(re.fullmatch(r"[\d.e+]+|N/A", c) for c in cells):
                totals = self.output.counters.setdefault(self._counter_host, {})
                for name, increase in zip(self._counter_names, cells[::2], strict=True):
                    if increase.isdecimal():
                        totals[name] = totals.get(name, 0) + float(increase)

    def _sign(self, sign: Sign, line: str, named: str | None) -> None:
        output, cause = self.output, causes()[sign.cause]
        if cause.ends_the_job and any(hit.reporter or not _NO_REPORTER.search(hit.line) for hit in output.last_errors):
            return  # it follows from the error before it
        # NCCL warns of much that it then works around, but only between a table's header and its end.
        has_begun = output.headers or output.ranks or output.rows
        may_recover = cause.survivable or ("NCCL WARN" in line and cause.weight < (3 if has_begun else 2))
        is_fatal = not cause.finishes and (not may_recover or (output.finished and cause.weight > 1))
        origin = self._origin(line)
        hit = Hit(sign.cause, _shown(line), origin.host, named, is_fatal, origin.rank, time_of(line))
        self._hit(hit)
        if not cause.finishes:
            _keep(output.last_errors, hit)

    def _trouble(self, line: str, *, is_known: bool) -> None:
        output, is_fatal = self.output, bool(_FATAL.search(line))
        if not (is_fatal or (not is_known and _ERROR.search(line))):
            return
        origin = self._origin(line)
        reporter = None if _NO_REPORTER.search(line) else origin.host
        hit = Hit("unclassified", _shown(line), reporter, rank=origin.rank, at=time_of(line))
        _keep(output.fatal if is_fatal else output.unknown_errors, hit)
        if not is_known:
            _keep(output.last_errors, hit)
        if not output.killed and (died := _DIED.search(line)):
            output.killed = replace(hit, reporter=died["host"] or died["node"])

    def _hit(self, hit: Hit) -> None:
        hits, key = self.output.hits, (hit.cause, hit.reporter, hit.named, hit.rank)
        if hit.fatal > hits[key].fatal if key in hits else len(hits) < _MOST_HITS:
            hits[key] = hit
        self._last_hit = hit if hit.cause == "binary-missing" else None

    def _origin(self, line: str) -> Origin:
        origin = origin_of(line, self.usual)
        if origin.rank is not None and origin.host:
            self.output.job.host_of.setdefault(origin.rank, origin.host)
        return origin

    def _next_run(self) -> Output:
        """Take a header. It starts a run, unless the last has hardly begun: then several ranks each think they are
        the first."""
        output = self.output
        has_ended = output.rows or output.finished or output.fatal or (output.ranks and output.last_errors)
        return self._begin(output.title) if has_ended else output

    def _begin(self, title: str | None) -> Output:
        output = self.output
        if not (output.title or output.rows or output.finished or output.has_fatal_error or output.headers):
            self.outputs.pop()
        self.outputs.append(Output(title=title, job=output.job))
        self._rows = RowReader()
        return self.output


def _shown(line: str) -> str:
    return mask(line.strip())[:500]  # in this order, or half a secret could stay


def _keep(hits: list[Hit], hit: Hit) -> None:
    if len(hits) < _MOST_ERRORS:
        hits.append(hit)


def read_bytes(data: bytes, host: str | None = None) -> list[Output]:
    reader = LogReader(host)
    reader.feed(data)
    return reader.finish()
