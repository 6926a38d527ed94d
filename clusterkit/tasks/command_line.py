"""Look over the command line before Invoke parses it, which gives an option only to the task just before it."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

from invoke.exceptions import ParseError
from invoke.program import Program

from clusterkit.errors import suggestion
from clusterkit.tasks.options import SHARED, flag_of
lazy from clusterkit.tasks import namespace
lazy from clusterkit.tasks.declare import ChainTask


@dataclass
class _Call:
    task: ChainTask | None  # None before the first task, and for someone's own
    flags: list[str] = field(default_factory=list)
    bare_words: int = 0

    def takes(self, word: str) -> bool:
        """Tell whether the word is one of its own, and not the next task."""
        if not self.task or self.bare_words == len(list(self.task.positional)):
            return False
        return not (self.task.words_are_optional and word in namespace.task_names and not os.path.exists(word))


@dataclass(frozen=True)
class Typed:
    bare_words: int = 0
    borrowed: dict[str, ChainTask] = field(default_factory=dict)  # other tasks' options, each with its task


def typed_after(task: ChainTask) -> Typed:
    words = list(takewhile(lambda word: word not in ("--", "--help", "-h"), sys.argv[1:]))
    if not any(word.rpartition(".")[2] == task.name for word in words):
        return Typed()
    calls = list(_calls(words, task))
    bare_words = max((call.bare_words for call in calls if call.task == task), default=0)
    wants_help = sys.argv[len(words) + 1 :][:1] in (["--help"], ["-h"]) or "--complete" in words
    return Typed(bare_words, {} if wants_help else _borrowed(task, calls))


def _borrowed(task: ChainTask, calls: list[_Call]) -> dict[str, ChainTask]:
    chain = list(dict.fromkeys(call.task for call in calls if call.task))
    leading = {flag for call in takewhile(lambda call: not call.task, calls) for flag in call.flags}
    if flag := min(leading & SHARED.keys(), default=None):
        raise ParseError(f"error: put --{flag_of(flag)} after a task's name")
    borrowed = {}
    for name in (name for call in calls if call.task == task for name in call.flags):
        if name in task.options or name in _core_options():
            continue
        owners = [other for other in chain if name in other.options]
        if not owners:
            raise ParseError(f"error: {_unknown(name, chain)}")
        sharing = [owner for owner in owners if name in owner.shared]
        if len(owners) > 1 and sharing != owners:
            names = " and ".join(owner.name for owner in owners)
            raise ParseError(f"error: {names} each have --{flag_of(name)}; put it right after the one that you mean")
        borrowed[name] = owners[0]
    return borrowed


def with_leading_options_moved(words: list[str]) -> list[str]:
    """Put our options that stand before the first task after it."""
    own_words = takewhile(lambda word: word != "--", words)
    first = next(
        (index for index, word in enumerate(own_words) if _task_named(word) and not _is_value(words, index)), 0
    )
    is_ours = not _core_options().issuperset(next(_calls(words[:first])).flags)
    return [words[first], *words[:first], *words[first + 1 :]] if is_ours else words


def _is_value(words: list[str], index: int) -> bool:
    return index > 0 and words[index - 1].removeprefix("--").replace("-", "_") in SHARED


def _calls(words: list[str], asking: ChainTask | None = None) -> Iterator[_Call]:
    def task_of(word: str) -> ChainTask | None:
        """Know the task that asks by its name too: it may be in someone's own collection."""
        return asking if asking and word.rpartition(".")[2] == asking.name else _task_named(word)

    named = filter(None, map(task_of, words))
    valued = {*SHARED, *(name for task in named for name, each in task.parameters.items() if each.default is not False)}
    call, rest = _Call(None), iter(words)
    for word in rest:
        if word.startswith("--"):
            name, has_value, _ = word[2:].partition("=")
            call.flags.append(name.replace("-", "_"))
            if call.flags[-1] in valued and not has_value:
                next(rest, None)
        elif word.startswith("-") and word != "-":
            continue
        elif call.takes(word):
            call.bare_words += 1
        else:
            yield call
            call = _Call(task_of(word))
    yield call


def _unknown(name: str, chain: list[ChainTask]) -> str:
    flag, tasks = f"--{flag_of(name)}", " ".join(task.name for task in chain)
    if others := [task.name for task in _our_tasks() if name in task.options]:
        return f"{flag} is no option of `{tasks}`; it goes with {', '.join(others)}"
    known = {f"--{flag_of(option)}" for task in chain for option in (*task.options, *_core_options())}
    return f"`{tasks}` has no option {flag}; {suggestion(flag, known)}"


def _task_named(word: str) -> ChainTask | None:
    task = namespace[word] if word in namespace.task_names else None
    return task if isinstance(task, ChainTask) else None


def _our_tasks() -> list[ChainTask]:
    return list(filter(None, map(_task_named, namespace.task_names)))


@cache
def _core_options() -> set[str]:
    program = Program()
    return {name.replace("-", "_") for each in (*program.core_args(), *program.task_args()) for name in each.names}
