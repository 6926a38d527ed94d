"""Carry out a bisection: build and run each commit that it asks for, and keep what was measured."""

from dataclasses import replace
from pathlib import Path

import msgspec

from clusterkit import console
from clusterkit.build.builds import CompileFailed
from clusterkit.build.recipe import tasks_of
from clusterkit.build.source import commits_between
from clusterkit.deploy.naming import digest, slug
from clusterkit.errors import ClusterError, InputError, suggestion
from clusterkit.plans.adjust import select
from clusterkit.results import record
from clusterkit.results.bisection import USUAL_THRESHOLD, Answer, Commit, next_step
from clusterkit.results.causes import causes
from clusterkit.results.differences import measured
from clusterkit.run.options import RunOptions
from clusterkit.session.session import Session

_STATE = "bisection.json"


def run_bisection(
    session: Session, build: str | None, good: str, bad: str, options: RunOptions, threshold: float | None
) -> Answer:
    plan = session.plan
    tasks = {task.name: task for task in tasks_of(plan)}
    name = build or (next(iter(tasks)) if len(tasks) == 1 else "")
    if name not in tasks:
        raise InputError(f"--build must name one of the plan's builds; {suggestion(name, tasks)}")
    if plan.rehearsal or any(case.refs for case in plan.cases):
        raise InputError("bisect goes with neither --rehearse nor a comparison of refs")
    titles = [case.title for case in select(plan, options.suites, options.cases).cases]
    commits = [Commit(*each) for each in commits_between(tasks[name], good, bad)]
    key = digest(plan, name, commits, titles, session.host_names(), options.timeout, length=8)
    folder = record.BISECTIONS / f"{slug(plan.name)}-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    keeps_hold, session.keeps_hold = session.keeps_hold, True
    try:
        with record.locked(folder):
            commits = _earlier_measurements(folder) or commits
            answer = _search(session, name, commits, options, folder, threshold or USUAL_THRESHOLD)
            (folder / _STATE).replace(folder / f"finished-{_STATE}")
    finally:
        session.keeps_hold = keeps_hold
    console.say(f"the runs are in {folder}")
    return answer


def _search(
    session: Session, build: str, commits: list[Commit], options: RunOptions, folder: Path, threshold: float
) -> Answer:
    session.deploy()
    try:
        while isinstance(step := _next_or_forget(commits, threshold, folder), Commit):
            console.say(f"bisect: commit {commits.index(step)} of {len(commits) - 1}, {step.title}")
            _measure(session, build, step, options, folder)
            draft = folder / f".{_STATE}.new"
            draft.write_bytes(msgspec.json.encode(commits))
            draft.replace(folder / _STATE)
    except KeyboardInterrupt:
        console.say("the same command goes on from here")
        raise
    return step


def _next_or_forget(commits: list[Commit], threshold: float, folder: Path) -> Commit | Answer:
    """Forget ends that were no use, so that the same command tries them anew when the hosts are mended."""
    try:
        return next_step(commits, threshold)
    except ClusterError as error:
        (folder / _STATE).unlink()
        raise ClusterError(f"{error}; the runs are in {folder}") from None


def _earlier_measurements(folder: Path) -> list[Commit] | None:
    if not (path := folder / _STATE).exists():
        return None
    try:
        commits = msgspec.json.decode(path.read_bytes(), type=list[Commit])
    except msgspec.DecodeError:
        raise InputError(f"{path} is damaged; remove it to begin anew") from None
    console.say(f"going on with the bisection in {folder}; remove that folder to begin anew")
    return commits


def _measure(session: Session, build: str, commit: Commit, options: RunOptions, folder: Path) -> None:
    session.use_ref(build, commit.id)
    try:
        session.build()
    except CompileFailed as error:
        console.say(f"{error}\nbisect: skipping {commit.title}")
        commit.builds = False
        return
    number = len(list(folder.glob("*/"))) + 1
    run = session.run(replace(options, out=str(folder / f"{number:03}-{commit.id[:12]}")))
    for case in run.cases:
        is_the_clusters = case.cause and causes()[case.cause].fault == "hardware"
        if run.unusable_hosts or is_the_clusters or not (case.acceptable or case.has_failed):
            why = "; ".join(map(str, run.reasons))
            raise ClusterError(f"this says nothing of the commit: {why}\nThe same command goes on when that is mended.")
    commit.failures.append([case.title for case in run.cases if case.has_failed])
    for case in (case for case in run.cases if case.status == "pass"):
        for metric in measured(case)[0]:
            commit.merits.setdefault(f"{metric.title} of {case.title}", []).append(metric.merit)
