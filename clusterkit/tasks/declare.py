"""How our tasks are declared: shared options, positional words that may be left out, and numbers that are checked."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

from invoke.parser.argument import Argument
from invoke.tasks import Task

from clusterkit.errors import InputError
from clusterkit.tasks import command_line
from clusterkit.tasks.options import EVERYWHERE, REPEATED, SHARED, SWITCHES, flag_of
lazy from clusterkit.tasks.chain import Step, run_chain

Dry = Literal["runs", "described"]


class ChainTask(Task[Any]):
    """A task whose first argument is the `Chain`."""

    shared: Sequence[str] = ()
    dry: Dry = "described"  # whether its body copes with --dry, or must not run at all
    words_are_optional = False  # then the name of a task is not taken as one of its positional words
    takes_remainder = False  # the words after `--`
    holds_hosts = False  # then a chain does not let go of them before it
    before_chain: Callable[..., None] | None = None  # refuses bad input before the chain's first task starts

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.body).parameters.items())[1:])

    @property
    def options(self) -> list[str]:
        return [*self.parameters, *self.shared]

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        typed = command_line.typed_after(self)
        # Invoke's positionals are all required, and would swallow --help. So only those that were typed are such.
        positional = list(self.positional)[: typed.bare_words]
        own = [self._argument(name, positional=name in positional) for name in self.options]
        return own + [owner._argument(name, positional=False) for name, owner in typed.borrowed.items()]

    def _argument(self, name: str, *, positional: bool) -> Argument:
        parameter = self.parameters.get(name)
        is_switch = parameter.default is False if parameter else name in SWITCHES
        is_repeated = parameter.default == () if parameter else name in REPEATED
        return Argument(
            names=[flag_of(name)],
            attr_name=name if "_" in name else None,
            kind=bool if is_switch else list if is_repeated else str,
            default=False if is_switch else None,
            help=self.help.get(name) if parameter else (SHARED | SWITCHES)[name],
            positional=positional,
        )

    def __call__(self, context: Any, *args: Any, **kwargs: Any) -> None:
        """Where Invoke's own executor runs us, each task is a chain of one."""
        run_chain([Step(self, kwargs)], context.config)


def task(
    shared: Sequence[str] = (),
    positional: Sequence[str] = (),
    name: str | None = None,
    dry: Dry = "described",
    **help: str,
) -> Callable[[Callable[..., None]], ChainTask]:
    def declare(body: Callable[..., None]) -> ChainTask:
        made = ChainTask(body, name=name, positional=positional, help=help, auto_shortflags=False)
        own = inspect.signature(body).parameters
        made.shared, made.dry = [name for name in (*EVERYWHERE, *shared) if name not in own], dry
        return made

    return declare


def remainder() -> list[str]:
    """Return the exact words after `--`. Invoke joins them, and so loses their quoting."""
    return sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []


def whole_number(text: str | None, flag: str, least: int = 1) -> int | None:
    if text is not None and not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) >= least):
        raise InputError(f"--{flag} must be a whole number from {least}, not {text!r}")
    return None if text is None else int(text)


def positive_number(text: str | None, flag: str) -> float | None:
    try:
        if text is None or 0 < float(text) < 1e9:
            return None if text is None else float(text)
    except ValueError:
        pass
    raise InputError(f"--{flag} must be a number above 0, not {text!r}")
