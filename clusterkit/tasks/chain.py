"""Run the tasks of one command line as a chain: one set of options, one session, one exit status."""

import io
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
lazy import traceback

from invoke.config import Config
from invoke.exceptions import Exit, UnexpectedExit
from invoke.executor import Executor
from invoke.tasks import Task
lazy import msgspec

from clusterkit import console, start_up
from clusterkit.errors import ClusterError, ClusterkitError, InputError, Terminated
from clusterkit.secrets import mask
from clusterkit.tasks.declare import ChainTask, remainder
from clusterkit.tasks.defaults import with_defaults
from clusterkit.tasks.options import flag_of
lazy from clusterkit.remote.fanout import interrupted
lazy from clusterkit.session import Options, Session
lazy from clusterkit.tasks.detach import detach

INTERNAL_ERROR, INTERRUPTED = 70, 130


@dataclass(frozen=True)
class Step:
    task: ChainTask
    arguments: dict[str, Any]

    @property
    def own_arguments(self) -> dict[str, Any]:
        given = {name: value for name, value in self.arguments.items() if value not in (None, [])}
        return {name: value for name, value in given.items() if name not in self.task.shared}


class Chain:
    """What a task gets as its first argument."""

    def __init__(self, shared: dict[str, Any]) -> None:
        self.json = bool(shared.pop("json", False))
        self.dry = bool(shared.get("dry"))
        self._shared = shared
        self._session: Session | None = None
        self._document: Any = None
        self._has_record = False
        self._failed = False
        self._last_error = ""
        self.remainder: list[str] = []  # the words after `--`, while the task that they are for runs
        self.status = 0  # of the first error that stopped the chain

    @property
    def session(self) -> Session:
        self._session = self._session or Session(Options(**self._shared))
        return self._session

    def show(self, lines: Iterable[str], document: Any = None, is_record: bool = False) -> None:
        """Show a task's result: as text now, or with --json at the chain's end, where a run's record outranks the
        rest."""
        if self.json and document is not None:
            if is_record or not self._has_record:
                self._document, self._has_record = document, is_record
        elif self.json:
            console.say("\n".join(lines))
        else:
            print("\n".join(lines), flush=True)

    def fail(self) -> None:
        """Note a failure: the chain goes on, and ends with status 2."""
        self._failed = True

    def run(self, steps: Sequence[Step]) -> None:
        stopped = not self._attempt(lambda: self._check(steps))
        takers = [step for step in steps if step.task.takes_remainder]
        for index, step in enumerate(steps):
            self.remainder = remainder() if takers and step is takers[-1] else []
            if not stopped or step.task.name == "teardown":
                stopped |= not self._attempt(partial(self._perform, step, steps[index + 1 :]))
        if self._session:
            if self.session.lost_hosts:
                self.fail()
            self._attempt(self.session.close)
        self.status = self.status or (ClusterError.exit_status if self._failed else 0)
        if self.json:
            encoded = msgspec.json.encode({"ok": not self.status} if self._document is None else self._document)
            self._attempt(lambda: print(encoded.decode(), flush=True))

    def _check(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.task.before_chain:
                step.task.before_chain(self, **step.own_arguments)

    def _perform(self, step: Step, later: Sequence[Step]) -> None:
        if step.task.holds_hosts or self._session:
            self.session.keeps_hold = any(each.task.holds_hosts for each in later)
            self.session.builds_next = bool(later) and later[0].task.name == "build"
        if self.dry and step.task.dry == "described":
            given = " ".join(f"{name}={value!r}" for name, value in step.own_arguments.items() if value)
            self.show([mask(f"# would do: {step.task.name} {given} {' '.join(self.remainder)}".rstrip())])
        else:
            step.task.body(self, **step.own_arguments)

    def _attempt(self, work: Callable[[], object]) -> bool:
        try:
            work()
        except KeyboardInterrupt:
            interrupted.stop_started_calls()
            console.say("interrupted")
            self.status = INTERRUPTED
        except BrokenPipeError:
            console.drop_output()
            self.status = self.status or InputError.exit_status
        except (ClusterkitError, OSError, UnicodeError) as error:
            self._report(error)
        except (Exit, UnexpectedExit) as error:  # from someone's own task
            console.say(str(getattr(error, "message", error) or ""))
            self.status = self.status or (error.code if isinstance(error, Exit) else error.result.exited)
        except Exception as error:
            # Our own fault, but teardown must still run.
            console.say(traceback.format_exc())
            self.status = self.status or INTERNAL_ERROR
            self._report(error)
        else:
            return True
        return False

    def _report(self, error: Exception) -> None:
        message = str(error)
        if isinstance(error, OSError):
            message = f"{error.filename or 'on this machine'}: {error.strerror or error}"
        if message != self._last_error:  # a teardown can meet the same bad input as the task before it
            console.say(f"error: {message}")
        self._last_error = message
        self.status = self.status or getattr(error, "exit_status", InputError.exit_status)
        self._document = self._document or {"ok": False, "error": mask(message)}


def _with_options_returned(steps: Sequence[Step]) -> list[Step]:
    """Give each option that stood after another task to the task that has it."""
    returned = [Step(step.task, {k: v for k, v in step.arguments.items() if k in step.task.options}) for step in steps]
    for step in steps:
        for name, value in step.arguments.items():
            if value and name not in step.task.options:
                owner = next(other for other in returned if name in other.task.options)
                _set(owner.arguments, name, value)
    return returned


def _set(options: dict[str, Any], name: str, value: Any) -> None:
    if isinstance(value, list):
        options[name] = [*(options.get(name) or []), *value]
    elif (options.get(name) or value) != value:
        raise InputError(f"--{flag_of(name)} holds for the whole chain, and is given two different values")
    else:
        options[name] = value


def run_chain(steps: Sequence[Step], config: Config) -> None:
    start_up.prepare()  # `ckit` has done so already; `invoke` has not
    shared: dict[str, Any] = {"dry": True} if config.run.dry else {}
    try:
        steps = _with_options_returned(steps)
        for step in steps:
            for name in (name for name in step.task.shared if step.arguments.get(name)):
                _set(shared, name, step.arguments[name])
        shared = with_defaults(shared, {step.task.name for step in steps}, config)
    except InputError as error:
        raise Exit(f"error: {error}", error.exit_status) from None
    if shared.pop("detach", False) and not shared.get("dry"):
        detach()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
            signal.signal(number, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    chain = Chain(shared)
    chain.run(steps)
    if chain.status:
        raise Exit(code=chain.status)


def _terminate(*_: object) -> None:
    raise Terminated


class ChainExecutor(Executor):
    """Invoke gives a flag only to the task before it, drops a repeated task, and stops at the first failure."""

    def execute(self, *tasks: Any) -> dict[Task[Any], Any]:
        calls = self.normalize(tasks)
        if not any(isinstance(call.task, ChainTask) for call in calls):
            return super().execute(*tasks)

        def plain(given: Any) -> ChainTask:
            """Someone's own Invoke task, in its turn."""
            return ChainTask(lambda chain: Executor.execute(self, given), name=given.name)

        steps = [
            Step(call.task, call.kwargs) if isinstance(call.task, ChainTask) else Step(plain(given), {})
            for call, given in zip(calls, tasks, strict=True)
        ]
        run_chain(steps, self.config)
        return {}
