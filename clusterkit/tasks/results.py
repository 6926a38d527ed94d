"""explain, runs, report and compare."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

lazy from msgspec.structs import asdict

from clusterkit import console
from clusterkit.errors import InputError
from clusterkit.tasks.chain import Chain
from clusterkit.tasks.declare import positive_number, task, whole_number
from clusterkit.tasks.options import THRESHOLD_HELP
lazy from clusterkit.report import history, terminal, write
lazy from clusterkit.report.log_summary import explanation_lines
lazy from clusterkit.report.terminal import comparison_summary
lazy from clusterkit.report.write import render
lazy from clusterkit.results import record
lazy from clusterkit.results.compare import compare as compare_runs
lazy from clusterkit.results.compare import require_repeats
lazy from clusterkit.results.explain import KnownFacts
lazy from clusterkit.results.explain import explain as explain_file
lazy from clusterkit.results.record import Run
lazy from clusterkit.run.recording import baseline_of
lazy from clusterkit.tasks import detach


def load_run(name: str) -> tuple[Run, Path]:
    path = record.find_run(name)
    return record.load(path), path.parent


@contextmanager
def conclude(chain: Chain) -> Iterator[None]:
    """Show the run that the block makes and write its page, even if it is cut short."""
    chain.session.last_run = None
    try:
        yield
    finally:
        if made := chain.session.last_run:
            _show_run(chain, *made)


def _show_run(chain: Chain, run: Run, folder: Path) -> None:
    summary = terminal.triage_summary if run.triage else terminal.run_summary
    chain.show(summary(run, folder), run.triage or run, is_record=True)
    if not run.passed:
        chain.fail()
    page = write.write_page(run, folder, baseline_of(run, folder) if run.baseline else None)
    console.say(f"report: {page}")


@task(
    positional=["file"],
    dry="runs",
    file="A log, gzipped or not; a run's folder, or one of a job's logs and dumps; or - for stdin. More follow --.",
    gpu="The GPU model, such as H100, where the log does not say.",
    nodes="The number of hosts, where the log does not say.",
    gpus_per_node="The GPUs of a host, where the log does not say.",
    collective="Such as all_reduce, where the log does not say.",
    nics="The RDMA NICs of a host.",
    nic_gbps="The rate of each, in Gb/s.",
)
def explain(
    chain: Chain,
    file: str | None = None,
    gpu: str | None = None,
    nodes: str | None = None,
    gpus_per_node: str | None = None,
    collective: str | None = None,
    nics: str | None = None,
    nic_gbps: str | None = None,
) -> None:
    """Judge the output of a training job, a benchmark or a kernel, and name a failure's cause, rank and host.

    Example: ckit explain slurm-1234.out --nics 8 --nic-gbps 400
    """
    names = [*filter(None, [file]), *chain.remainder] or ([] if sys.stdin.isatty() else ["-"])
    if not names:
        raise InputError("give a log: explain FILE")
    counts = whole_number(nodes, "nodes"), whole_number(gpus_per_node, "gpus-per-node"), whole_number(nics, "nics")
    facts = KnownFacts(gpu, *counts, positive_number(nic_gbps, "nic-gbps"), collective)
    found = [each for name in names for each in explain_file(name, facts)]
    if not found:
        raise InputError(f"{names[0]} holds no case")
    failed = [each for each in found if each.status != "pass" and not each.excused]
    worst = failed[0] if failed else found[-1]
    document = asdict(worst) | ({"runs": found} if len(found) > 1 else {})
    chain.show((line for each in found for line in explanation_lines(each)), document)
    if failed:
        chain.fail()


@task(
    dry="runs",
    case="Show this case's trend; a glob over its name or SUITE/NAME.",
    follow="Reattach to the last detached chain.",
)
def runs(chain: Chain, case: str | None = None, follow: bool = False) -> None:
    """List the runs under ./runs.

    Example: ckit runs --case 'all_reduce*'
    """
    if follow:
        chain.status = detach.follow()
        return
    rows = history.trend(case) if case else history.past_runs()
    chain.show([history.as_table(rows)], {"runs": rows})


@task(
    run="A run's folder or name (default: latest).",
    format="html, junit, csv or md (default: by --out's ending, else html).",
    out="The file to write (default: stdout).",
    baseline="Judge against this run, and draw it in too.",
)
def report(
    chain: Chain, run: str | None = None, format: str | None = None, out: str | None = None, baseline: str | None = None
) -> None:
    """Make a report from a run's record.

    Example: ckit report --run latest --format junit --out results.xml
    """
    made = (None if run else chain.session.last_run) or load_run(run or "latest")
    text = render(*made, format, Path(out) if out else None, load_run(baseline)[0] if baseline else None)
    if out and record.is_record(Path(out)):
        raise InputError(f"{out} is a run's record; choose another --out")
    if out:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        Path(out).write_text(text, encoding="utf-8")
        console.say(f"wrote {out}")
    else:
        chain.show([text.rstrip("\n")], {"report": text})


@task(
    positional=["before", "after"],
    dry="runs",
    before="A run, or a saved run.json (default: previous).",
    after="The run to judge (default: latest).",
    threshold=THRESHOLD_HELP,
)
def compare(chain: Chain, before: str | None = None, after: str | None = None, threshold: str | None = None) -> None:
    """Compare two runs, case by case and size by size. Exits 2 on a regression.

    Example: ckit compare baseline.json latest
    """
    earlier, later = (load_run(name)[0] for name in (before or "previous", after or "latest"))
    least = positive_number(threshold, "threshold")
    require_repeats(least, [earlier, later])
    comparison = compare_runs(earlier, later, least)
    chain.show(comparison_summary(comparison), comparison)
    if comparison.regressed:
        chain.fail()


explain.takes_remainder = explain.words_are_optional = compare.words_are_optional = True
