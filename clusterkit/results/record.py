"""The record of a run: run.json. Later releases must open what this one writes, so only add fields, with defaults."""

import fcntl
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clusterkit.console import say, size_text
from clusterkit.errors import ClusterError, InputError
from clusterkit.hosts.names import fold
from clusterkit.results.ceiling import Ceiling
from clusterkit.results.judge import Finding
from clusterkit.results.level import Level
from clusterkit.results.metrics import Metric, worst_by_name
from clusterkit.results.table import Row
from clusterkit.results.triage import TriageRecord
from clusterkit.secrets import mask

FORMAT = 1
RUNS = Path("runs")
RECORD, PAGE, BASELINE, LOCK = "run.json", "report.html", "baseline-run.json", ".run.lock"
GOOD_HOSTS, EXCLUDE_LIST, UNTESTED_LINKS = "good-hosts", "slurm-exclude", "untested-links"
_REPLACED = (PAGE, BASELINE, GOOD_HOSTS, EXCLUDE_LIST, UNTESTED_LINKS)
WRITTEN = (RECORD, LOCK, "logs", *_REPLACED)  # all that a run may put in its folder
BISECTIONS = RUNS / "bisections"
OTHER_OUTPUT = ((RUNS.name, "builds"), (RUNS.name, "detached"), BISECTIONS.parts)
Status = Literal["pass", "fail", "timeout", "skip", "not-run"]


class Sample(Struct):
    """One repetition of a case."""

    at: float  # seconds after the first began
    passed: bool
    cause: str | None
    metrics: list[Metric]  # of a table's, only its best rate
    log: str | None


class CaseResult(Struct, kw_only=True):
    suite: str
    name: str
    group_of: str | None = None  # the name of the plan's case, if that covers the hosts and this is one of its groups
    variant_of: str | None = None  # the name that it shares with the cases that differ only in `refs`
    refs: dict[str, str] = {}
    status: Status = "not-run"
    hosts: list[str] = []
    cause: str | None = None
    rows: int = 0
    peak_busbw: float | None = None
    log: str | None = None
    host: str | None = None  # to blame
    bad_hosts: list[str] = []  # of a group: those that fail beside good hosts too
    failed_hosts: dict[str, list[str]] = {}  # each host whose ranks failed, with their last lines
    summary: str = ""
    evidence: list[str] = []
    advice: str = ""
    notes: list[str] = []
    untested: list[str] = []  # what could not be judged, though it passed
    excused: bool = False  # not passing does not fail the run
    flaky: bool = False
    correct: bool | None = None
    fast_enough: bool | None = None
    validated: bool | None = None
    device: Literal["gpu", "cpu"] | None = None
    transport: str | None = None
    library: str | None = None
    loaded: dict[str, list[str]] = {}  # each library that matters, and the hosts whose ranks loaded it
    kind: str = "command"
    binary: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    image: str | None = None
    ranks: int = 0
    command: str = ""
    exit: int | None = None
    seconds: float = 0
    avg_busbw: float | None = None
    ceiling: Ceiling | None = None
    dips: list[int] = []
    counters: dict[str, dict[str, float]] = {}
    metrics: list[Metric] = []
    table: list[Row] = []
    repeats: list[list[Row]] = []
    samples: list[Sample] = []  # if it was repeated

    @property
    def title(self) -> str:
        return f"{self.suite}/{self.name}"

    @property
    def planned_title(self) -> str:
        return f"{self.suite}/{self.group_of or self.name}"

    @property
    def has_failed(self) -> bool:
        return self.status in ("fail", "timeout")

    @property
    def blamed(self) -> list[str]:
        return [] if self.acceptable else list(dict.fromkeys(filter(None, [self.host, *self.bad_hosts])))

    @property
    def acceptable(self) -> bool:
        return self.status == "pass" or self.excused

    def speed_text(self) -> str:
        if self.peak_busbw is None:
            shown = [str(replace(metric, device="")) for metric in worst_by_name(self.metrics).values()]
            return ", ".join(shown if len(shown) < 5 else [*shown[:3], f"and {len(shown) - 3} more"])
        on_cpu = " (CPU)" if self.device == "cpu" else ""
        algbw = max((half.algbw for row in self.table for half in row.halves), default=0)
        if algbw and not self.peak_busbw:  # one rank has no bus bandwidth
            return f"{algbw:.4g} GB/s algbw{on_cpu}"
        return f"{self.peak_busbw:.4g} GB/s{on_cpu}"

    def fail(self, finding: Finding, status: Status = "fail") -> None:
        self.status, self.cause, self.host = status, finding.cause, finding.host
        self.summary, self.advice = mask(finding.summary), finding.advice
        self.evidence = [mask(line) for line in finding.evidence]


class Diagnosis(Struct):
    """One of doctor's findings."""

    check: str
    level: Level
    hosts: list[str]
    evidence: str
    fix: str
    singles_out: bool = False  # it makes these hosts bad; what fails on all is more likely the site's


class BuildRecord(Struct, kw_only=True):
    name: str
    key: str
    source: str
    commit: str
    targets: list[str] = []
    image: str | None = None
    only_funcs: str | None = None


class SizeChange(Struct):
    size: int
    before_us: float
    after_us: float
    noise: float

    @property
    def slowdown(self) -> float:
        return self.after_us / self.before_us - 1


class CaseChange(Struct):
    title: str
    verdict: Literal["same", "faster", "slower", "broken", "missing", "mended", "new", "not selected", "not comparable"]
    before_busbw: float | None = None
    after_busbw: float | None = None
    sizes: list[SizeChange] = []
    detail: str = ""

    @property
    def explanation(self) -> str:
        sizes = ", ".join(f"{size_text(size.size)} {size.slowdown:+.0%}" for size in self.sizes[-6:])
        return f"time at {sizes}" if sizes else self.detail

    @property
    def is_regression(self) -> bool:
        return self.verdict in ("slower", "broken", "missing", "not comparable")


class Comparison(Struct):
    regressed: bool
    cases: list[CaseChange]
    changes: list[str]


class Difference(Struct):
    """How one ref's figure differs from the first ref's, in the same case."""

    case: str
    before: str
    after: str
    metric: str
    change: float  # as a share of the first
    uncertainty: float | None  # half of the 95% interval; None after a single start
    verdict: Literal["better", "worse", "no difference shown"]


class Reason(Struct):
    """One thing that fails a run."""

    kind: Literal["case", "host", "baseline", "triage", "doctor", "run"]
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


class Run(Struct, kw_only=True):
    format: int = FORMAT
    plan: str = ""
    options: dict[str, str | bool | list[str]] = {}  # the chain's, as they were given
    run_options: dict[str, int | float | bool] = {}  # those of `run`, which a resumed run keeps
    system: str | None = None
    rehearsal: bool = False
    started: str = ""
    finished: str | None = None
    version: str = ""
    digest: str = ""
    provision: str = ""  # a digest of the uploads' contents and the set-up steps
    not_selected: list[str] = []  # the plan's cases that --suite and --case left out
    resolved_plan: dict[str, Any] = {}
    hosts: dict[str, dict[str, str]] = {}
    unusable_hosts: dict[str, str] = {}
    serial_numbers: dict[str, dict[str, str]] = {}  # by host, and then by part
    doctor: list[Diagnosis] = []
    images: dict[str, dict[str, str]] = {}  # each image's id on each host
    builds: list[BuildRecord] = []
    cases: list[CaseResult]
    triage: TriageRecord | None = None
    baseline: Comparison | None = None
    differences: list[Difference] = []
    verdict: Literal["pass", "fail"] | None = None  # the first release stored none
    reasons: list[Reason] = []  # why it is `fail`
    bad_hosts: list[str] = []

    def __post_init__(self) -> None:
        if self.verdict is None:
            self.decide()

    def decide(self) -> None:
        """Work out the verdict. The exit status and every report only show it."""
        if self.triage:
            self.triage.decide()
        self.reasons = list(_triage_reasons(self.triage) if self.triage else _run_reasons(self))
        self.verdict = "fail" if self.reasons else "pass"
        self.bad_hosts = list(self.triage.bad_hosts) if self.triage else sorted(self.blamed_hosts())

    def blamed_hosts(self, outside_suite: str | None = None) -> set[str]:
        by_doctor = {host for each in self.doctor if each.singles_out for host in each.hosts}
        return by_doctor | {host for case in self.cases if case.suite != outside_suite for host in case.blamed}

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def other_reasons(self) -> list[Reason]:
        """The reasons that no case's own result shows."""
        return [reason for reason in self.reasons if reason.kind != "case"]

    def tally(self) -> str:
        statuses: list[str] = ["flaky" if case.flaky else case.status for case in self.cases]
        counts = Counter(statuses or [each.level for each in self.doctor])
        return ", ".join(f"{count} {status}" for status, count in counts.most_common())


def _run_reasons(run: Run) -> Iterator[Reason]:
    if not (run.cases or run.doctor):
        yield Reason("run", "the run", "it has no case")
    for each in run.doctor:
        if each.level == "failed" and not run.unusable_hosts.keys() >= set(each.hosts):
            yield Reason("doctor", f"{each.check} on {fold(each.hosts)}", f"{each.evidence}. {each.fix}".strip())
    for case in run.cases:
        if not case.acceptable:
            yield Reason("case", case.title, case.summary or case.status)
    for host, problem in run.unusable_hosts.items():
        yield Reason("host", f"{host} was not tested", problem)
    if run.run_options.get("baseline") and not run.baseline:
        yield Reason("run", "the run", "it ended before it was compared with its baseline")
    for change in run.baseline.cases if run.baseline else []:
        if change.is_regression:
            detail = change.explanation or "it is not in this run"
            yield Reason("baseline", f"{change.title} is {change.verdict} against the baseline", detail)


def _triage_reasons(found: TriageRecord) -> Iterator[Reason]:
    return (Reason("triage", subject, text) for subject, text in (*found.faults(), *found.open_questions()))


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def is_link_to_a_run(path: Path) -> bool:
    """Tell by its name, since the run may have been deleted."""
    return path.parent.name == RUNS.name and bool(re.match(r"\d{8}-\d{6}-", path.name)) and path.is_symlink()


def is_record(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(rb'\{"format":\d+,"plan":', file.read(32)))


def require_unused(folder: str) -> None:
    """Refuse a folder in which a run would replace something."""
    if Path(folder, RECORD).exists():
        raise InputError(f"{folder} already holds a run; choose another --out, or go on with it by --resume")
    if name := next((name for name in _REPLACED if os.path.lexists(Path(folder, name))), None):
        raise InputError(f"{Path(folder, name)} is there, and a run may replace it; choose another --out")


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep the folder for one live run."""
    with (folder / LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise ClusterError(f"the run in {folder} is still going") from None
            say(f"the run in {folder} is still going; waiting")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def new_folder(name: str, wanted: str | None) -> Path:
    """Make a run's folder. One that is elsewhere gets a link under ./runs, so that `runs` and `latest` know it."""
    if not wanted:
        return _new_entry(name, Path.mkdir)
    require_unused(wanted)
    folder = Path(wanted)
    folder.mkdir(parents=True, exist_ok=True)
    if not folder.resolve().is_relative_to(RUNS.resolve()):
        with suppress(OSError):  # --out may be given just because this folder is read-only
            _new_entry(name, lambda link: link.symlink_to(folder.resolve()))
    return folder


def _new_entry(name: str, make: Callable[[Path], object]) -> Path:
    RUNS.mkdir(exist_ok=True)
    stem, number = f"{datetime.now():%Y%m%d-%H%M%S}-{name}", 1
    while True:
        path = RUNS / (stem if number == 1 else f"{stem}-{number}")
        try:
            make(path)
        except FileExistsError:
            number += 1
        else:
            return path


def save(run: Run, folder: Path, name: str = RECORD) -> None:
    run.decide()
    draft = folder / f".{RECORD}.new"
    try:
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(run))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(folder / name)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InputError(f"{folder}: cannot write the record: {error.strerror}") from None


def past_runs() -> list[Path]:
    """List the runs' folders, oldest first, by when each began."""
    records = {path.resolve(): path for path in sorted(RUNS.glob(f"*/{RECORD}"))}.values()  # --out may be used again
    return [path.parent for path in sorted(records, key=lambda path: (_started(path), path.stat().st_mtime_ns))]


def _started(path: Path) -> float:
    class Start(Struct):
        started: datetime

    try:
        return msgspec.json.decode(path.read_bytes(), type=Start).started.timestamp()
    except msgspec.DecodeError:
        return 0


def find_run(name: str) -> Path:
    """Find the record that a folder, a file, a name under ./runs, `latest` or `previous` means."""
    if name in ("latest", "previous") and not os.path.exists(name):
        runs = past_runs()[: None if name == "latest" else -1]
        if not runs:
            raise InputError(f"there is no {name} run under ./{RUNS}")
        return runs[-1] / RECORD
    for path in (Path(name, RECORD), Path(name), RUNS / name / RECORD):
        if os.path.isfile(path):
            return path
    raise InputError(f"{name}: no run is there; `runs` lists them")


def load(path: Path) -> Run:
    class Version(Struct):
        format: int
        verdict: Any = None

    data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(data, type=Version)
        if version.format > FORMAT:
            raise InputError(f"{path} has format {version.format}, from a newer clusterkit; upgrade to read it")
        if isinstance(version.verdict, dict):  # an earlier release's, whose reasons follow from the rest
            data = msgspec.json.encode(msgspec.json.decode(data) | {"verdict": None})
        return msgspec.json.decode(data, type=Run)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a run record: {error}") from None
