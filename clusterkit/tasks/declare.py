"""How our tasks are declared: shared options, positional words that may be left out, and numbers that are checked."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

from invoke.parser.argument import Argument
from invoke.tasks import Task

from clusterkit.errors import InputError
lazy from clusterkit.tasks import namespace
lazy from clusterkit.tasks.chain import Step, run_chain

SHARED = {
    "plan": "A plan's name or path, or an mpirun line.",
    "system": "Which of the plan's systems to use.",
    "hosts": "A hostfile, a range such as gpu[01-16], localhost, lab, slurm:PARTITION or k8s:NAMESPACE.",
    "exclude": "Hosts to leave out: a range, a file, or a name in ./hostfiles.",
    "ssh_config": "An ssh config file, as for ssh -F.",
    "image": "Use this image in place of the plan's.",
    "arch": "GPU targets, such as 80,90 or gfx950, in place of those detected.",
    "binary": "Run this one program, in place of a plan's cases.",
    "args": "The arguments of --binary.",
    "nodes": "How many hosts --binary runs on (default: all).",
    "ranks_per_node": "How many ranks of --binary a host runs (default: one a GPU).",
    "resume": "Run what is left of this run.",
}
SWITCHES = {
    "accept_new": "Trust host keys that are not known yet.",
    "no_container": "Use the bare hosts.",
    "container": "Work inside your one deployed container; --plan chooses among several.",
    "rehearse": "Run the plan's perf cases on the CPU benchmark.",
    "quick": "Build only the NCCL kernels that the plan's cases use.",
    "wait": "Wait for hosts that another run holds.",
    "detach": "Go on in the background; `runs --follow` shows the output.",
    "json": "Print one JSON document.",
    "dry": "Print what would be done, and change nothing.",
}
EVERYWHERE = ("plan", "system", "hosts", "rehearse", "json", "dry")
ON_HOSTS = ("exclude", "ssh_config", "accept_new", "image", "no_container")
STAGE = (*ON_HOSTS, "arch", "quick", "wait", "detach")
AD_HOC = (*ON_HOSTS, "container")
Dry = Literal["runs", "described"]


class ChainTask(Task[Any]):
    """A task whose first argument is the `Chain`."""

    shared: Sequence[str] = ()
    dry: Dry = "described"  # whether its body copes with --dry, or must not run at all
    words_are_optional = False  # then the name of a task is not taken as one of its positional words
    takes_remainder = False  # the words after `--`
    holds_hosts = False  # then a chain does not let go of them before it
    before_chain: Callable[..., None] | None = None  # refuses bad input before the chain's first task starts

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        parameters = list(inspect.signature(self.body).parameters.values())[1:]
        valued = {_flag(name) for name in (*SHARED, *(p.name for p in parameters if p.default is not False))}
        # Invoke's positionals are all required, and would swallow --help. So only those that were typed are such.
        typed = list(self.positional)[: _bare_words(self.name, valued, may_be_none=self.words_are_optional)]
        own = [
            Argument(
                names=[_flag(p.name)],
                attr_name=p.name if "_" in p.name else None,
                kind=bool if p.default is False else list if p.default == () else str,
                default=False if p.default is False else None,
                help=self.help.get(p.name),
                positional=p.name in typed,
            )
            for p in parameters
        ]
        shared = [
            Argument(
                names=[_flag(name)],
                attr_name=name if "_" in name else None,
                kind=bool if name in SWITCHES else str,
                default=False if name in SWITCHES else None,
                help=(SHARED | SWITCHES)[name],
            )
            for name in self.shared
        ]
        return own + shared

    def __call__(self, context: Any, *args: Any, **kwargs: Any) -> None:
        """Where Invoke's own executor runs us, each task is a chain of one."""
        run_chain([Step(self, kwargs)], dry=bool(context.config.run.dry))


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


def _flag(name: str) -> str:
    return name.replace("_", "-")


def _bare_words(task_name: str, valued: set[str], *, may_be_none: bool) -> int:
    """Count the words that follow the task's name and belong to no flag, up to `--` or --help."""
    tasks = namespace.task_names if may_be_none else {}
    count, seen, words = 0, False, iter(sys.argv[1:])
    for word in words:
        if word in ("--", "--help", "-h") or (seen and word in tasks and not os.path.exists(word)):
            break
        if word.startswith("--") and word[2:] in valued:
            next(words, None)
        elif seen and (word == "-" or not word.startswith("-")):
            count += 1
        seen = seen or word == task_name
    return count
