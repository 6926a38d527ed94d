"""What the few commands do whose effect on a script can be known."""

import posixpath
import re
from collections.abc import Sequence

from clusterkit.errors import InputError
from clusterkit.plans.shell import conditions
from clusterkit.plans.shell.arithmetic import calculate
from clusterkit.plans.shell.scope import ARGUMENTS, ASSIGNMENT, Scope, is_known, unknown

# A script runs these for their effect, and not to ask something, so they are taken to succeed.
_ACTIONS = re.compile(
    r":|true|cd|pushd|echo|printf|clear|date|sleep|set|shift|source|\.|module|ml|ulimit|mkdir|touch|chmod|cp|rm|ln|tee"
    r"|make|cmake|apt|apt-get|pip3?|service|ldconfig|mpirun|mpiexec|srun"
)
_LONGEST_COUNT = 20_000


def apply(words: Sequence[str], scope: Scope, line: int) -> bool | None:
    """Change the scope as the command would, and return whether it succeeds, if that is known."""
    match words:
        case ["cd" | "pushd", folder]:
            is_plain = folder != "-"
            scope.folder = posixpath.join(scope.folder, folder) if is_plain else unknown(f"the folder of line {line}")
        case ["cd" | "pushd" | "popd", *_]:
            scope.folder = unknown(f"the folder of line {line}")
        case ["shift", *count] if all(re.fullmatch(r"[0-9]{1,6}", each) for each in count):
            scope.set(ARGUMENTS, *scope.items(ARGUMENTS)[int(count[0]) if count else 1 :])
        case ["set", "--", *arguments]:
            scope.set(ARGUMENTS, *arguments)
        case ["set", *flags] if "allexport" in flags or any(re.fullmatch(r"-[a-z]*a[a-z]*", flag) for flag in flags):
            raise InputError("`set -a` cannot be read; write `export` before the variables")
        case ["read" | "mapfile" | "readarray", *names] | ["printf", "-v", *names]:
            for name in filter(str.isidentifier, names):
                scope.set(name, unknown(f"${name}, which line {line} reads"))
        case ["getopts", _, name] if not scope.items(ARGUMENTS):
            return False
        case ["let", *expressions]:
            for expression in expressions:
                calculate(expression, scope)
        case ["test", *operands]:
            return conditions.holds(operands, with_patterns=False)
        case ["false"]:
            return False
    return True if _ACTIONS.fullmatch(posixpath.basename(words[0])) else None


def declare(keyword: str, flags: str, word: str, scope: Scope, line: int) -> None:
    """Apply export, unset, local or their like to one name, or NAME=VALUE."""
    assignment = ASSIGNMENT.fullmatch(word)
    name = assignment[1] if assignment else word
    if not is_known(name):
        raise InputError(f"cannot work out which variables `{keyword}` is given")
    if assignment:
        scope.set(name, assignment[2])
    if "i" in flags:
        scope.set(name, calculate(scope.get(name), scope) if scope.items(name) else "0")
    if keyword == "unset":
        array, has_index, _ = name.partition("[")
        scope.set(array, *([unknown(f"${array}, which line {line} changes")] if has_index else []))
    if keyword == "unset" or (keyword == "export" and "n" in flags):
        scope.exported.discard(name)
    elif keyword == "export" or "x" in flags:
        scope.exported.add(name)


def output(words: Sequence[str]) -> str | None:
    """Return what the command prints, if that is known."""
    match words:
        case ["echo", *said] if not any(word.startswith("-") for word in said[:1]):
            return " ".join(said)
        case ["which", program] | ["command", "-v", program] if program.startswith(("mpi", "srun")):
            return program
        case ["basename", path] if is_known(path):
            return posixpath.basename(path.rstrip("/"))
        case ["seq", *ends] if 0 < len(ends) < 4 and all(re.fullmatch(r"[0-9]{1,9}", end) for end in ends):
            first, step = int(ends[0]) if ends[1:] else 1, int(ends[1]) if ends[2:] else 1
            numbers = range(first, int(ends[-1]) + 1, step or 1)
            return "\n".join(map(str, numbers)) if step and len(numbers) <= _LONGEST_COUNT else None
    return None
