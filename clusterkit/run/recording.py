"""Begin a run or go on with one: from a plan to a finished record."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from clusterkit import __version__, console
from clusterkit.build.builds import Builds
from clusterkit.deploy.naming import digest, slug
from clusterkit.deploy.node import Node
from clusterkit.errors import InputError
from clusterkit.facts.summary import summarise
from clusterkit.plans.adjust import with_duration
from clusterkit.plans.model import Case
from clusterkit.results import record
from clusterkit.results.compare import compare
from clusterkit.results.differences import differences
from clusterkit.results.record import BuildRecord, CaseResult, Run
from clusterkit.run.estimate import expected_time
from clusterkit.run.executor import CaseExecutor, blank_result
from clusterkit.run.host_lists import unproven_hosts, write_host_lists
from clusterkit.run.options import RunOptions
from clusterkit.run.scheduling import CaseScheduler
from clusterkit.secrets import mask, masked

_NOT_REACHED = "the run ended before it"


def new_record(executor: CaseExecutor, cases: Sequence[Case], options: dict[str, str | bool | list[str]]) -> Run:
    plan, selected = executor.plan, {case.title for case in cases}
    cases = [executor.readiness.at_site(case) for case in cases]
    run = Run(
        plan=mask(plan.name),
        options=masked(options),
        system=plan.system,
        rehearsal=plan.rehearsal,
        started=record.now(),
        version=__version__,
        digest=digest(plan),
        provision=executor.deployment.provision.stamp,
        not_selected=[case.title for case in plan.cases if case.title not in selected],
        resolved_plan=masked(msgspec.to_builtins(msgspec.structs.replace(plan, cases=list(cases)))),
        builds=_build_records(executor.builds),
        cases=[blank_result(case) for case in cases],
    )
    for result in run.cases:
        result.summary = plan.left_out.get(result.title, _NOT_REACHED)
        result.excused = result.title in plan.left_out
    return run


def resumed_record(executor: CaseExecutor, path: Path) -> Run:
    run = record.load(path)
    if run.triage or not run.cases:
        raise InputError(f"{path.parent}: a {run.plan if run.doctor else 'triage'} cannot be resumed; start another")
    changed = {
        "plan": run.digest != digest(executor.plan),
        "content of an upload": run.provision != executor.deployment.provision.stamp,
        "build": {build.key for build in run.builds} != {build.key for build in _build_records(executor.builds)},
        "image": any(
            ids.get(node.name, node.about["image"]) != node.about["image"]
            for image, ids in run.images.items()
            if run.digest == digest(executor.plan)
            for node in executor.readiness.nodes(image)
        ),
    }
    if what := next((what for what, differs in changed.items() if differs), None):
        raise InputError(f"{path.parent}: the {what} has changed since this run began, so it cannot be resumed")
    _settle_untested_hosts(executor, run)
    return run


def _settle_untested_hosts(executor: CaseExecutor, run: Run) -> None:
    """Put back the passed cases that would have used a host that is back now. Hosts that are still away stay owed."""
    cases, live = {case.title: case for case in executor.plan.cases}, [host.name for host in executor.cluster.live]
    first_back = next((place for place, name in enumerate(live) if name in run.unusable_hosts), None)
    kept: list[CaseResult] = []
    owed = {result.title for result in run.cases if result.status == "not-run"}
    for result in run.cases:
        case = cases[result.planned_title]
        would_use = first_back is not None and (case.all_nodes or case.covers_hosts or first_back < case.nodes)
        if result.status != "pass" or not would_use:
            kept.append(result)
        elif case.title not in owed:  # once for all its groups
            owed.add(case.title)
            kept.append(msgspec.structs.replace(blank_result(case), summary=_NOT_REACHED))
    run.cases = kept
    run.unusable_hosts = {name: why for name, why in run.unusable_hosts.items() if name not in live}
    needs_all = any(cases[title].all_nodes or cases[title].covers_hosts for title in owed)
    # A scheduler's next job has other hosts, which stand for those of the first if there are as many.
    if needs_all and not (executor.cluster.scheduler and len(live) >= len(run.hosts)):
        run.unusable_hosts |= dict.fromkeys(run.hosts.keys() - set(live), "the resumed run does not have it")


def run_remaining(executor: CaseExecutor, run: Run, folder: Path, options: RunOptions) -> None:
    options = options.over(run.run_options)
    cases = {case.title: case for case in with_duration(executor.plan, executor.plan.cases, options.duration)}
    todo = [
        (index, cases[result.title])
        for index, result in enumerate(run.cases)
        if result.status == "not-run" and not result.excused
    ]
    for image in dict.fromkeys(case.image for _, case in todo):
        nodes = executor.readiness.nodes(image)
        run.hosts |= host_records(nodes)
        if image:
            run.images.setdefault(image, {}).update({node.name: node.about["image"] for node in nodes})
    for line in expected_time([case for _, case in todo], len(executor.cluster.live)):
        console.say(line)
    run.run_options |= options.recorded()
    if options.baseline:  # kept, since `latest` will mean another run by the time that this one is resumed
        record.save(options.baseline, folder, record.BASELINE)
    run.finished = run.baseline = None
    scheduler = CaseScheduler(executor, run, folder, options)
    try:
        scheduler.save()
        scheduler.run(todo)
        run.finished, run.differences = record.now(), differences(run)
        if baseline := baseline_of(run, folder):
            run.baseline = compare(baseline, run, options.threshold)
    finally:
        scheduler.save()
        wanted = {result.planned_title for result in run.cases if not result.excused}
        if (covering := {title for title in wanted if cases[title].covers_hosts}) or run.doctor:
            hosts = executor.cluster.hosts
            write_host_lists(folder, hosts, run.bad_hosts, unproven_hosts(run, hosts, covering))


def baseline_of(run: Run, folder: Path) -> Run | None:
    return record.load(folder / record.BASELINE) if run.run_options.get("baseline") else None


@contextmanager
def new_folder(name: str, wanted: str | None) -> Iterator[Path]:
    folder = record.new_folder(slug(name), wanted)
    with record.locked(folder):
        record.require_unused(str(folder))  # another run may have come first
        yield folder


def host_records(nodes: Sequence[Node]) -> dict[str, dict[str, str]]:
    return {node.name: summarise(node.facts) for node in nodes}


def _build_records(builds: Builds) -> list[BuildRecord]:
    return [
        BuildRecord(
            name=artifact.task.name,
            key=artifact.key,
            source=mask(artifact.source.location),
            commit=artifact.source.commit,
            targets=artifact.targets,
            image=image,
            only_funcs=artifact.task.env.get("ONLY_FUNCS"),
        )
        for image, artifact in builds.all()
    ]
