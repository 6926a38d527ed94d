"""Run a plan's cases over the hosts, and keep the record up to date."""

import itertools
import threading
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
from clusterkit.results import record
from clusterkit.results.record import CaseResult, Run
from clusterkit.run.capacity import lack_of_room, sized
from clusterkit.run.executor import CaseExecutor
from clusterkit.run.options import RunOptions
from clusterkit.secrets import mask
from clusterkit.workloads import with_debug, workload_of


def size_on(case: Case, nodes: Sequence[Node], *, rehearsal: bool = False) -> Case:
    """Size a case. `ranks_per_node: gpus` follows the fullest host, so that one which has lost a GPU fails."""
    most = max((node.gpu_count for node in nodes), default=0)
    slots = min((node.host.slots for node in nodes if node.host.slots), default=0)
    return sized(case, max(len(nodes), 1), min(most, slots or most), slots if rehearsal and slots else 1)


def with_slots_for(case: Case, nodes: Sequence[Node]) -> list[Node]:
    each = case.ranks_by_node()[0]
    return [node for node in nodes if (node.host.slots or each) >= each]


class CaseScheduler:
    def __init__(self, executor: CaseExecutor, run: Run, folder: Path, options: RunOptions) -> None:
        self._executor, self._run, self._folder, self._options = executor, run, folder, options
        self._changed = threading.Condition()
        self._taken: set[str] = set()
        self._alone = False  # whether the running case wants the network to itself
        self._calls: list[Background[None]] = []
        self._crash: BaseException | None = None

    def run(self, todo: Sequence[tuple[int, Case]]) -> None:
        """`todo` pairs each case with its place in the record."""
        with console.progress("starting") as self._show:
            try:
                for index, case in todo:
                    self._start(index, case)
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

    def _start(self, index: int, case: Case) -> None:
        options, executor = self._options, self._executor
        alone = options.serial or (workload_of(case).is_benchmark and not options.parallel)

        def fitted() -> tuple[Case, str | None]:
            found = size_on(case, executor.readiness.nodes(case.image), rehearsal=executor.plan.rehearsal)
            return found, executor.ended or lack_of_room(found, [host.slots for host in executor.cluster.live])

        def free_nodes(found: Case) -> list[Node]:
            fitting = with_slots_for(found, executor.readiness.nodes(case.image))
            return [node for node in fitting if node.name not in self._taken][: found.nodes]

        def can_decide() -> bool:
            found, problem = fitted()
            in_the_way = self._taken and (alone or self._alone)
            return bool(problem) or (not in_the_way and len(free_nodes(found)) == found.nodes)

        with self._changed:
            self._wait_until(can_decide)
            found, problem = fitted()
            if problem:
                self._pass_over(index, found, problem)
                return
            nodes = free_nodes(found)
            self._taken |= {node.name for node in nodes}
            self._alone = alone
            self._calls.append(Background(partial(self._work, index, found, nodes)))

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
        result = self._run.cases[index]
        # Hosts that were lost or busy are no reason to skip: those cases should have run.
        by_design = not (self._executor.cluster.dropped or self._run.unusable_hosts or self._executor.ended)
        result.status, result.summary = "skip" if by_design else "not-run", problem
        result.excused = by_design and (case.allow_skip or self._options.allow_skips)
        self._finish(index, result)

    def _work(self, index: int, case: Case, nodes: list[Node]) -> None:
        try:
            console.say(
                f"{self._count(index)} {case.title}: {counted(case.ranks, 'rank')} on {fold(n.name for n in nodes)}"
            )
            self._finish(index, self._attempts(index, case, nodes))
        except BaseException as error:
            self._crash = error
        finally:
            with self._changed:
                self._taken -= {node.name for node in nodes}
                self._changed.notify()

    def _attempts(self, index: int, case: Case, nodes: list[Node]) -> CaseResult:
        options, executor = self._options, self._executor
        stem = self._folder / "logs" / f"{index + 1:03}-{slug(case.name, 60)}"
        folders = (path for n in itertools.count(1) if not (path := Path(f"{stem}.{n}") if n > 1 else stem).exists())

        def attempt(*, debug: bool) -> CaseResult:
            changed = replace(with_debug(case) if debug else case, timeout=options.timeout or case.timeout)
            return executor.execute(changed, nodes, next(folders), self._folder)

        result = attempt(debug=options.debug)
        for _ in range(options.repeat - 1):
            if result.status == "pass":
                again = attempt(debug=options.debug)
                result = replace(result, repeats=[*result.repeats, again.table]) if again.status == "pass" else again
        intact = not any(node.name in executor.cluster.dropped for node in nodes) and not executor.interrupt.is_set()
        if options.rerun_failed and result.status in ("fail", "timeout") and intact:
            again = attempt(debug=True)
            result.flaky = again.status == "pass"
            result.notes.append(f"{'flaky: passed' if result.flaky else again.status} on a second try ({again.log})")
            if result.cause == "unclassified" and again.cause not in (None, "unclassified"):
                told = ("cause", "host", "summary", "evidence", "advice")
                result = replace(result, **{key: getattr(again, key) for key in told})
        result.excused |= result.status == "skip" and options.allow_skips
        return result

    def _finish(self, index: int, result: CaseResult) -> None:
        with self._changed:
            self._run.cases[index] = result
            self.save()
        detail = result.summary or result.speed_text()
        blame = f" [{', '.join(filter(None, (result.cause, result.host)))}]" if result.cause else ""
        console.say(f"{self._count(index)} {result.title}: {result.status.upper()}{blame} {detail}".rstrip())

    def _count(self, index: int) -> str:
        return f"[{index + 1}/{len(self._run.cases)}]"
