"""Run a plan's cases over the hosts, and keep the record up to date."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from clusterkit import console
from clusterkit.console import counted
from clusterkit.deploy.naming import slug
from clusterkit.deploy.node import Node
from clusterkit.hosts.names import fold
from clusterkit.plans.model import Case
from clusterkit.remote.fanout import Background, winding_down
from clusterkit.results import record, relative
from clusterkit.results.record import CaseResult, Run
from clusterkit.run.capacity import lack_of_room, sized
from clusterkit.run.executor import CaseExecutor
from clusterkit.run.fleet import FleetRun
from clusterkit.run.options import RunOptions
from clusterkit.run.repetition import Repetitions, in_turns
from clusterkit.secrets import mask
from clusterkit.workloads import workload_of

type Planned = tuple[int, Case]  # with its place in the record


def size_on(case: Case, nodes: Sequence[Node], *, rehearsal: bool = False) -> Case:
    """Size a case. `ranks_per_node: gpus` follows the fullest host, so that one which has lost a GPU fails."""
    most = max((node.gpu_count for node in nodes), default=0)
    slots = min((node.host.slots for node in nodes if node.host.slots), default=0)
    return sized(case, max(len(nodes), 1), min(most, slots or most), slots if rehearsal and slots else 1)


def with_slots_for(case: Case, nodes: Sequence[Node]) -> list[Node]:
    each = case.ranks_by_node()[0]
    return [node for node in nodes if (node.host.slots or each) >= each]


def _compared_as(planned: Planned) -> object:
    index, case = planned
    return replace(case, name="", refs={}) if case.variant_of else index


class CaseScheduler:
    def __init__(self, executor: CaseExecutor, run: Run, folder: Path, options: RunOptions) -> None:
        self._executor, self._run, self._folder, self._options = executor, run, folder, options
        self._results = [[result] for result in run.cases]  # a case that covers the hosts has one for each group
        self._changed = threading.Condition()
        self._taken: set[str] = set()
        self._alone = False  # whether the running case wants the network to itself
        self._calls: list[Background[None]] = []
        self._crash: BaseException | None = None

    def run(self, todo: Sequence[Planned]) -> None:
        with console.progress("starting") as self._show:
            try:
                for _, variants in itertools.groupby(todo, key=_compared_as):
                    self._start(list(variants))
                self._wait_until(lambda: not self._taken)
            except BaseException:
                # Cases end in order and keep their logs. A second Ctrl-C cuts that short.
                self._executor.interrupt.set()
                with winding_down(self._calls):
                    for call in self._calls:
                        call.done.wait()
                raise

    def save(self) -> None:
        with self._changed:
            self._run.unusable_hosts |= {name: mask(str(why)) for name, why in self._executor.cluster.dropped.items()}
            record.save(self._run, self._folder)

    def _start(self, variants: Sequence[Planned]) -> None:
        """Start a case, or those that differ only in their builds' refs: they take turns on the same nodes."""
        options, executor, (_, case) = self._options, self._executor, variants[0]
        is_timed = case.variant_of or workload_of(case).is_benchmark
        alone = options.serial or case.covers_hosts or bool(is_timed and not options.parallel)

        def fitted() -> tuple[Case, str | None]:
            nodes = executor.readiness.nodes(case.image)
            found = size_on(case, nodes, rehearsal=executor.plan.rehearsal)
            problem = executor.ended or lack_of_room(found, [host.slots for host in executor.cluster.live])
            if not (problem or chosen(found, with_slots_for(found, nodes))):
                problem = executor.readiness.topology(found).lack()
            return found, problem

        def chosen(found: Case, nodes: list[Node]) -> list[Node]:
            by_name = {node.name: node for node in nodes}
            return [by_name[name] for name in executor.readiness.topology(found).choose(list(by_name)) or []]

        def free_nodes(found: Case) -> list[Node]:
            fitting = with_slots_for(found, executor.readiness.nodes(case.image))
            return [node for node in fitting if node.name not in self._taken]

        def can_decide() -> bool:
            found, problem = fitted()
            in_the_way = self._taken and (alone or self._alone)
            return bool(problem) or (not in_the_way and bool(chosen(found, free_nodes(found))))

        with self._changed:
            self._wait_until(can_decide)
            found, problem = fitted()
            nodes = [] if problem else (self._worth_covering if case.covers_hosts else chosen)(found, free_nodes(found))
            if len(nodes) < found.nodes:
                for index, variant in variants:
                    self._pass_over(index, variant, problem or "too few hosts are left that no case has blamed")
                return
            self._taken |= {node.name for node in nodes}
            self._alone = alone
            sized_variants = [(index, replace(found, name=each.name, refs=each.refs)) for index, each in variants]
            self._calls.append(Background(partial(self._work, sized_variants, nodes)))

    def _worth_covering(self, case: Case, nodes: list[Node]) -> list[Node]:
        """Leave out the hosts that have been blamed. One that spoils no partner's result finishes its suite."""
        bad = self._run.blamed_hosts(outside_suite=case.suite if case.nodes == 1 else None)
        return [node for node in nodes if node.name not in bad]

    def _wait_until(self, ready: Callable[[], bool]) -> None:
        with self._changed:
            while not ready():
                self._changed.wait(0.25)
                launches = list(self._executor.running.values())
                shown = "; ".join(launch.progress() for launch in launches[:3])
                self._show(f"{shown}; ..." if len(launches) > 3 else shown)
            if self._crash:
                raise self._crash
            self._calls = [call for call in self._calls if not call.done.is_set()]

    def _pass_over(self, index: int, case: Case, problem: str) -> None:
        (result,) = self._results[index]
        # Hosts that were lost or busy are no reason to skip: those cases should have run.
        by_design = not (self._executor.cluster.dropped or self._run.unusable_hosts or self._executor.ended)
        result.status, result.summary = "skip" if by_design else "not-run", problem
        result.excused = by_design and (case.allow_skip or self._options.allow_skips)
        self._finish(index, case, [result])

    def _work(self, variants: Sequence[Planned], nodes: list[Node]) -> None:
        try:
            if variants[0][1].covers_hosts:
                self._cover(*variants[0], nodes)
            else:
                self._repeat(variants, nodes)
        except BaseException as error:
            self._crash = error
        finally:
            with self._changed:
                self._taken -= {node.name for node in nodes}
                self._changed.notify()

    def _cover(self, index: int, case: Case, nodes: list[Node]) -> None:
        executor, say = self._executor, partial(self._say, index, case)
        repeat = partial(Repetitions, executor, self._options, self._folder)
        topology, logs = executor.readiness.topology(case), self._logs(index, case)
        self._finish(index, case, FleetRun(executor.cluster, repeat, case, topology, nodes, logs, say).run())

    def _repeat(self, variants: Sequence[Planned], nodes: list[Node]) -> None:
        rivals = []
        for index, case in variants:
            self._say(index, case, f"{counted(case.ranks, 'rank')} on {fold(node.name for node in nodes)}")
            rivals.append(
                Repetitions(self._executor, self._options, self._folder, case, nodes, self._logs(index, case))
            )
        for (index, case), repetitions, result in zip(variants, rivals, in_turns(rivals), strict=True):
            repetitions.conclude(result, relative.medians([result]))
            self._finish(index, case, [result])

    def _logs(self, index: int, case: Case) -> Path:
        return self._folder / "logs" / f"{index + 1:03}-{slug(case.name, 60)}"

    def _finish(self, index: int, case: Case, results: list[CaseResult]) -> None:
        with self._changed:
            self._results[index] = results
            self._run.cases = list(itertools.chain(*self._results))
            self.save()
        if groups := Counter(result.status for result in results if result.group_of):
            self._say(
                index, case, ", ".join(f"{status.upper()} in {counted(n, 'group')}" for status, n in groups.items())
            )
        for result in (result for result in results if result.has_failed or not result.group_of):
            detail = result.summary or result.speed_text()
            blame = f" [{', '.join([result.cause, *result.blamed])}]" if result.cause else ""
            self._say(index, result, f"{result.status.upper()}{blame} {detail}")

    def _say(self, index: int, subject: Case | CaseResult, text: str) -> None:
        console.say(f"[{index + 1}/{len(self._results)}] {subject.title}: {text}".rstrip())
