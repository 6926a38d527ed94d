"""Pasted mpirun lines as cases."""

import math
import os
import re
import shlex
from collections import ChainMap
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path, PurePosixPath

from clusterkit import console
from clusterkit.errors import InputError
from clusterkit.hosts.hostfile import parse_hosts
from clusterkit.hosts.text import read_text
from clusterkit.plans.limits import SizeLimit
from clusterkit.plans.model import USUAL_GPUS, Case, default_kind
from clusterkit.plans.mpi_options import MpiOption, is_ours, split_options
from clusterkit.plans.shell_words import ASSIGNMENT, UNKNOWN, commands

LAUNCHERS = {"mpirun", "mpiexec", "orterun", "prterun", "mpirun.openmpi", "mpiexec.openmpi"}
RANK_SHELL_NAME = "rank"  # $0 of the shell that our own lines put before the program
_HOST_LISTS = ("H", "host", "hosts")
_HOST_FILES = ("hostfile", "machinefile", "f")


def holds_mpirun(text: str) -> bool:
    return bool(
        re.search(r"(?m)^[ \t]*(\$ |sudo |time |exec |\w+=\S* )*(\S*/)?(mpirun|mpiexec|orterun|prterun)\b", text)
    )


def read_mpirun_lines(text: str, source: str, inherited: Mapping[str, str], nodes: int | None = None) -> list[Case]:
    """`inherited` is the environment that the lines were written to run in."""
    assigned: dict[str, str] = {}
    variables = ChainMap(assigned, dict(inherited), {"LD_LIBRARY_PATH": "", "LD_PRELOAD": ""})
    cases, limit = [], SizeLimit()
    for line, words in commands(text, variables, source):
        start = next((index for index, word in enumerate(words) if PurePosixPath(word).name in LAUNCHERS), None)
        if start is None or words[0] in ("echo", "printf", "which", "command", "type"):
            continue
        leading = {found[1]: found[2] for found in map(ASSIGNMENT.fullmatch, words[:start]) if found}
        # The ranks beside mpirun would inherit these.
        env = {name: value for name, value in assigned.items() if re.match(r"(NCCL|RCCL|HSA|UCX|FI|OMPI)_", name)}
        try:
            case, replaced = _case(words[start + 1 :], env | leading, variables.new_child(leading), nodes)
            limit.admit(case)
        except InputError as error:
            raise InputError(f"{source}:{line}: {error}") from None
        if replaced:
            console.say(f"note: {source}:{line}: clusterkit launches the ranks itself, and replaces {replaced}")
        cases.append(case)
    return cases


def _case(words: list[str], env: dict[str, str], variables: Mapping[str, str], nodes: int | None) -> tuple[Case, str]:
    options, command = split_options(words)
    if not command:
        raise InputError("the mpirun line names no program")
    if ":" in command:
        raise InputError("several programs in one mpirun line (with ':') are not supported")
    kept: list[str] = []
    replaced, cwd = [], None
    for option in options:
        if option.name == "x":
            name, has_value, value = option.value.partition("=")
            if has_value or variables.get(name):
                env[name] = value if has_value else variables[name]
        elif option.name in ("env", "genv"):
            env[option.words[1]] = option.value
        elif option.name in ("wdir", "wd"):
            cwd = option.value
        elif is_ours(option) or re.fullmatch(r"ppr:\d+:node", option.value):
            replaced.append(option)
        else:
            kept += option.words
    unset: list[str] = []
    if command[:2] == ["sh", "-c"] and command[3:4] == [RANK_SHELL_NAME] and command[4:]:
        for step in _steps(command[2]):
            if step[0] == "cd":
                cwd = step[1]
            elif step[0] == "unset":
                unset = step[1:]
            elif step[0] == "export" and step[1].startswith("LD_PRELOAD="):
                env["LD_PRELOAD"] = step[1].partition("=")[2]
            elif step[0] == "export" and step[1].startswith("LD_LIBRARY_PATH="):
                folders = step[1].partition("=")[2].partition("${")[0]
                env["LD_LIBRARY_PATH"] = ":".join(filter(None, (folders, env.get("LD_LIBRARY_PATH"))))
        command = command[4:]
    for word in (*command, *kept, *env.values()):
        _require_known(word)
    all_nodes, nodes, ranks = _shape(options, nodes)
    case = Case(
        suite="mpirun",
        name=PurePosixPath(command[0]).name,
        binary=command[0],
        args=command[1:],
        kind=default_kind(command[0]),
        nodes=nodes,
        ranks=ranks,
        all_nodes=all_nodes,
        env=env,
        mpi_args=kept,
        cwd=cwd,
        unset=unset,
    )
    told = (option for option in replaced if option.is_mca or option.name in _HOST_LISTS + _HOST_FILES)
    return case, ", ".join(" ".join(option.words).replace(UNKNOWN, "") for option in told)


def _steps(script: str) -> list[list[str]]:
    """Split a rank's set-up into commands of at least two words."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";")
    lexer.whitespace_split = True
    try:
        groups = [list(words) for is_end, words in groupby(lexer, ";".__eq__) if not is_end]
    except ValueError as error:
        raise InputError(f"the rank's shell command cannot be read: {error}") from None
    return [words for words in groups if len(words) > 1]


def _require_known(word: str) -> None:
    if UNKNOWN in word:
        raise InputError(f"cannot work out {word.split(UNKNOWN)[1]}; export it, or write its value")


def _shape(options: list[MpiOption], nodes: int | None) -> tuple[bool, int, int]:
    """Whether the case takes all hosts; its nodes; its ranks."""
    given = {option.name: option.value for option in options}

    def number(*names: str) -> int | None:
        text = next((given[name] for name in names if name in given), None)
        if text is not None and not re.fullmatch(r"[1-9][0-9]{0,5}", text):
            _require_known(text)
            raise InputError(f"{text!r} is not a number of ranks")
        return int(text) if text else None

    by_node = re.match(r"ppr:([1-9]\d{0,5}):node", given.get("map-by", ""))
    per_node = number("N", "npernode", "ppn") or (int(by_node[1]) if by_node else None)
    if nodes and per_node and UNKNOWN in given.get("np", ""):
        return False, nodes, nodes * per_node
    ranks = number("np", "n", "c")
    slots = _slots(given)
    if ranks and per_node:
        return False, math.ceil(ranks / per_node), ranks
    if slots:
        ranks = ranks or (per_node * len(slots) if per_node else sum(slots))
        filled = len(slots) if given.get("map-by") == "node" else math.ceil(ranks / max(slots))
        return False, min(len(slots), filled, ranks), ranks
    elsewhere = any(name in given for name in _HOST_LISTS + _HOST_FILES)
    if per_node:
        return elsewhere and not nodes, nodes or 1, per_node * (nodes or 1)
    if not ranks:
        raise InputError("the mpirun line gives no number of ranks (-np)")
    if elsewhere and not nodes:
        console.say(f"note: the line's hosts cannot be read here, so {USUAL_GPUS} ranks a node are assumed")
        nodes = math.ceil(ranks / USUAL_GPUS)
    return False, min(nodes or 1, ranks), ranks


def _slots(given: dict[str, str]) -> list[int]:
    """Return the slots of each host that the line names, where those can be read."""
    text = next((given[name] for name in _HOST_LISTS if name in given), "")
    path = next((given[name] for name in _HOST_FILES if name in given), "")
    if UNKNOWN not in path and os.path.isfile(path):
        return [host.slots or USUAL_GPUS for host in parse_hosts(read_text(Path(path)), path)]
    return [host.slots or 1 for host in parse_hosts(text, "-H")] if text and UNKNOWN not in text else []
