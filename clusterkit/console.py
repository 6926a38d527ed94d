"""Messages and progress, all on stderr: stdout belongs to results."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.spinner import Spinner
lazy from rich.text import Text

from clusterkit.secrets import mask

_lock = threading.Lock()


def say(message: str) -> None:
    # A closed terminal must not stop the clean-up that is being reported.
    with _lock, suppress(OSError):
        sys.stderr.write(mask(message) + "\n")
        sys.stderr.flush()


def warn(message: str) -> None:
    say(f"warning: {message}")


def drop_output() -> None:
    """For when stdout's reader has gone, as under `| head`: Python would complain of it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def confirm(question: str) -> bool:
    """Ask on a terminal; anywhere else the answer is no."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    say(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextmanager
def progress(text: str) -> Iterator[Callable[[str], None]]:
    """Keep a live line on a terminal, and give the function that rewrites it. Elsewhere only `say` speaks."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    spinner = Spinner("dots", Text(text))
    with Live(spinner, console=Console(file=sys.stderr), transient=True, redirect_stdout=False):
        yield lambda update: spinner.update(text=Text(mask(update)))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size_text(size: float) -> str:
    """Return a byte count as nccl-tests' flags spell it."""
    for unit in ("", "K", "M"):
        if size < 1024:
            return f"{size:.4g}{unit}"
        size /= 1024
    return f"{size:.4g}G"
