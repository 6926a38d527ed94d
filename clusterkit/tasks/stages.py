"""plan, deploy, build, run, bisect, teardown, status and export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
lazy import json

from clusterkit.errors import InputError, suggestion
from clusterkit.tasks.chain import Chain
from clusterkit.tasks.declare import positive_number, task, whole_number
from clusterkit.tasks.options import ON_HOSTS, OVERRIDES, STAGE, THRESHOLD_HELP
lazy from clusterkit.deploy.status import status_of
lazy from clusterkit.hosts.names import folded_lines
lazy from clusterkit.plans.adjust import select
lazy from clusterkit.plans.schema import json_schema
lazy from clusterkit.plans.site import assumed
lazy from clusterkit.plans.write import to_yaml
lazy from clusterkit.report import listing
lazy from clusterkit.results.compare import require_repeats
lazy from clusterkit.results.record import locked, require_unused
lazy from clusterkit.run.capacity import require_room
lazy from clusterkit.run.options import RunOptions
lazy from clusterkit.session import preview
lazy from clusterkit.session.bisect import run_bisection
lazy from clusterkit.session.planning import plan_for
lazy from clusterkit.tasks.results import conclude, load_run

_SELECTION = {
    "suite": "Only these suites: globs joined by colons, with a leading minus to exclude. May be repeated.",
    "case": "Only these cases, in the same way.",
}


@task(
    ("image", "no_container", *OVERRIDES),
    name="plan",
    dry="runs",
    to="yaml prints it as a native plan; schema prints the JSON Schema of native plans.",
    origins="Show the file and line of each value.",
    **_SELECTION,
)
def show_plan(
    chain: Chain, suite: Sequence[str] = (), case: Sequence[str] = (), to: str | None = None, origins: bool = False
) -> None:
    """Resolve a plan and list its cases. Contacts no host.

    Example: ckit plan --plan ainic --suite 'B*'
    """
    if to == "schema":
        return chain.show([json.dumps(json_schema(), indent=2)], json_schema())
    if to not in (None, "yaml"):
        raise InputError(f"unknown format {to!r}; {suggestion(to or '', ['yaml', 'schema'])}")
    places: dict[str, dict[str, str]] | None = {} if origins else None
    plan = select(plan_for(chain.session.options, places), suite, case)
    if to:
        return chain.show([to_yaml(plan).rstrip()])
    plan = assumed(plan)
    return chain.show(listing.plan_lines(plan, places), chain.json and listing.plan_document(plan, places))


@task(
    STAGE,
    dry="runs",
    timeout="Seconds to wait for hosts to answer (default 30, or the plan's lifecycle.wait).",
    pull="Pull the image even where one of that name is there.",
)
def deploy(chain: Chain, timeout: str | None = None, pull: bool = False) -> None:
    """Start the plan's containers, with its uploads and set-up.

    Example: ckit deploy --plan nccl --hosts 'gpu[01-16]'
    """
    wait = whole_number(timeout, "timeout", least=0)
    if chain.dry:
        return chain.show(preview.deploy(chain.session))
    return chain.session.deploy(wait, pull)


@task(STAGE, dry="runs", prune="Then remove other versions of these builds, and any build unused for 14 days.")
def build(chain: Chain, prune: bool = False) -> None:
    """Compile once, for the GPUs that are there, and copy the result to every node.

    Example: ckit deploy build --plan nccl --hosts 'gpu[01-16]'
    """
    if chain.dry:
        return chain.show(preview.build(chain.session))
    return chain.session.build(prune)


@task(
    (*STAGE, "binary", "args", "resume"),
    dry="runs",
    out="The run's folder (default: a new one under ./runs).",
    repeat="Run each case this many times, to measure its noise (default: 1, and 6 where refs are compared).",
    baseline="Compare with this run, and fail on a regression.",
    threshold=THRESHOLD_HELP,
    timeout="Seconds a case may take, in place of the plan's.",
    duration="Seconds that the plan's soaks last; with none in it, that every case does.",
    debug="Add the plan's debug variables, with their logs in each case's folder.",
    rerun_failed="Repeat a failed case with debug variables. A pass is then reported as flaky.",
    allow_skips="Skipped cases do not fail the run.",
    parallel="Run bandwidth cases side by side too.",
    serial="Run all cases one by one.",
    force="Run even where someone else is using the GPUs.",
    **_SELECTION,
)
def run(
    chain: Chain,
    suite: Sequence[str] = (),
    case: Sequence[str] = (),
    out: str | None = None,
    repeat: str | None = None,
    baseline: str | None = None,
    threshold: str | None = None,
    timeout: str | None = None,
    duration: str | None = None,
    debug: bool = False,
    rerun_failed: bool = False,
    allow_skips: bool = False,
    parallel: bool = False,
    serial: bool = False,
    force: bool = False,
) -> None:
    """Run the plan's cases, judge them, and keep a record.

    Example: ckit deploy build run --plan smoke --hosts lab
    Example: ckit run --binary all_reduce_perf --args '-b 1M -e 1G -f 2' --hosts 'gpu[01-04]'
    """
    if chain.dry:
        return chain.show(preview.run(chain.session, suite, case, whole_number(duration, "duration"), debug=debug))
    earlier = load_run(baseline)[0] if baseline else None
    options = RunOptions(
        suites=suite,
        cases=case,
        out=out,
        repeat=whole_number(repeat, "repeat"),
        timeout=whole_number(timeout, "timeout"),
        duration=whole_number(duration, "duration"),
        debug=debug,
        rerun_failed=rerun_failed,
        allow_skips=allow_skips,
        parallel=parallel,
        serial=serial,
        force=force,
        baseline=earlier,
        threshold=positive_number(threshold, "threshold"),
    )
    with conclude(chain):
        chain.session.run(options)
    return None


def _check_run(chain: Chain, suite: Sequence[str] = (), case: Sequence[str] = (), **given: Any) -> None:
    """Refuse what can be refused before minutes are spent on deploy and build."""
    session = chain.session
    cases = select(session.plan, suite, case).cases
    if session.options.resume and not chain.dry:  # before any hold is taken, for which that run may be waiting
        with locked(Path(session.options.resume).parent, wait=session.options.wait):
            given["allow_skips"] |= load_run(session.options.resume)[0].run_options.get("allow_skips", False)
    session.coming_run = RunOptions(suites=suite, cases=case, allow_skips=given["allow_skips"])
    for flag in ("repeat", "timeout", "duration"):
        whole_number(given.get(flag), flag)
    if (threshold := positive_number(given.get("threshold"), "threshold")) and not session.options.resume:
        if "baseline" not in given:
            raise InputError("--threshold goes with --baseline")
        require_repeats(threshold, [load_run(given["baseline"])[0]], int(given.get("repeat", 1)))
    if "baseline" in given and load_run(given["baseline"])[0].rehearsal != session.plan.rehearsal:
        raise InputError("a rehearsal cannot be compared with a real run")
    if "out" in given and not session.options.resume:
        require_unused(given["out"])
    # The machines that a plan starts may come with their own hostfile.
    if not (chain.dry or session.plan.lifecycle or session.choice.scheduler):
        names = set(session.host_names())
        slots = [spec.slots for spec in session.choice.specs if spec.name in names]
        require_room(session.plan, cases, slots, allow_skips=given["allow_skips"])


run.before_chain = _check_run


@task(
    STAGE,
    dry="described",
    build="The build whose commits to search (default: the plan's only one).",
    good="A ref at which the plan passes, and is fast.",
    bad="A later ref at which it fails, or is slower.",
    threshold="The least slowdown between the two, in per cent, to search for (default 2).",
    timeout="Seconds a case may take, in place of the plan's.",
    **_SELECTION,
)
def bisect(
    chain: Chain,
    build: str | None = None,
    good: str | None = None,
    bad: str | None = None,
    threshold: str | None = None,
    timeout: str | None = None,
    suite: Sequence[str] = (),
    case: Sequence[str] = (),
) -> None:
    """Find the first commit at which the plan fails or slows. The same command goes on with one that was cut short.

    Example: ckit bisect --plan nccl --build nccl --good v2.27.7-1 --bad v2.28.9-1 --case 'all_reduce*'
    """
    if not (good and bad):
        raise InputError("give --good and --bad, each a tag, branch or commit")
    options = RunOptions(suite, case, timeout=whole_number(timeout, "timeout"))
    answer = run_bisection(chain.session, build, good, bad, options, positive_number(threshold, "threshold"))
    chain.show([answer.summary], answer)
    if not answer.first_bad:
        chain.fail()


@task(STAGE, dry="runs")
def teardown(chain: Chain) -> None:
    """Remove the plan's containers (with no plan, all of yours) and stop its machines. Runs even after a failure.

    Example: ckit deploy build run teardown --plan smoke
    """
    if chain.dry:
        return chain.show(preview.teardown(chain.session))
    return chain.session.teardown()


@task(ON_HOSTS)
def status(chain: Chain) -> None:
    """Show each host's containers, and who is using it.

    Example: ckit status --hosts lab
    """
    session = chain.session
    surveys = session.surveys
    outcomes = session.cluster.each(lambda host: status_of(host, surveys), session.cluster.hosts)
    hosts = {name: {"error": str(error)} for name, error in outcomes.errors.items()}
    chain.show([folded_lines(outcomes.values | outcomes.errors)], {"hosts": outcomes.values | hosts})
    if outcomes.errors:
        chain.fail()


@task(("image", "no_container", "arch", *OVERRIDES), dry="runs", to="sh, sbatch or volcano.", **_SELECTION)
def export(chain: Chain, to: str | None = None, suite: Sequence[str] = (), case: Sequence[str] = ()) -> None:
    """Print the plan as a script or a Volcano Job that needs no clusterkit.

    Example: ckit export --plan oci-h100 --to volcano > job.yaml
    """
    print(preview.export(chain.session, to or "", suite, case), end="")


deploy.holds_hosts = build.holds_hosts = run.holds_hosts = bisect.holds_hosts = teardown.holds_hosts = True
