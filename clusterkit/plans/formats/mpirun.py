"""An mpirun line, Open MPI's or MPICH's."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from clusterkit.errors import InputError
from clusterkit.hosts.hostfile import parse_hosts
from clusterkit.hosts.text import read_text
from clusterkit.plans.formats.launch import Allocation, Launch, Shape, count
from clusterkit.plans.model import USUAL_GPUS
from clusterkit.plans.mpi_options import MpiOption, is_ours, split_options
from clusterkit.plans.shell import is_known, require_known, shown
from clusterkit.plans.sweep import Sweep

LIBRARY_VARIABLE = re.compile(r"(NCCL|RCCL|HSA|UCX|FI|OMPI)_")
_HOST_LISTS = ("H", "host", "hosts")
_HOST_FILES = ("hostfile", "machinefile", "f")
_RANK_FILES = ("rankfile", "rf")
_ALSO_REPLACED = (*_RANK_FILES, "pernode", "launcher", "launcher-exec", "bootstrap", "genvall", "envall", "prefix")
_SWITCHES = re.compile(
    r"allow-run-as-root|(no)?oversubscribe|pernode|by\w+|(tag|timestamp|merge-stderr|display|report|use)-.*|g?env(all|none)"
    r"|v|verbose|q|quiet|d|l|prepend-rank|print-rank-map|nolocal|noprefix|bind-to-\w+"
)


def read_mpirun(
    words: Sequence[str], exported: Mapping[str, str], inherited: Mapping[str, str], allocation: Allocation
) -> Launch:
    """Read the words after mpirun. `exported` is what the script has set, over the `inherited` environment."""
    options, command = split_options(words)
    _require_one_program(options, command)
    notes: list[str] = []
    shape = _shape({option.name: option.value for option in options}, command, allocation, notes)
    # Open MPI passes on only what -x names, but the ranks beside mpirun inherit it all, and that is what is meant.
    is_mpich = any(option.name in ("genv", "env", "genvall", "ppn", "hosts", "f") for option in options)
    passes_all = shape.nodes == 1 or allocation.passes_all_variables or is_mpich
    env = {name: value for name, value in exported.items() if passes_all or LIBRARY_VARIABLE.match(name)}
    launch, replaced = Launch(command, shape, env, notes=notes), []
    for option in options:
        if option.name in ("x", "env", "genv"):
            name, has_value, value = "=".join(option.words[1:]).partition("=")
            value = value if has_value else exported.get(require_known(name), inherited.get(name, ""))
            env |= {require_known(name): require_known(value)} if has_value or value else {}
        elif option.name in ("wdir", "wd"):
            launch.cwd = option.value
        elif is_ours(option) or option.name in _ALSO_REPLACED or re.fullmatch(r"ppr:\d+:node", option.value):
            is_told = option.is_mca or option.name in (*_HOST_LISTS, *_HOST_FILES, *_RANK_FILES, "prefix")
            replaced += [shown(" ".join(option.words))] if is_told else []
        else:
            launch.mpi_args += map(require_known, option.words)
    if replaced:
        notes.append(f"clusterkit launches the ranks itself, and replaces {', '.join(replaced)}")
    if kept_back := sorted(exported.keys() - env.keys() - {"PATH"}):
        notes.append(f"mpirun would not pass {', '.join(kept_back)} to other hosts, so no rank gets it; -x would")
    return launch


def _require_one_program(options: Sequence[MpiOption], command: Sequence[str]) -> None:
    for option in options:
        require_known(option.words[0])
    if not command:
        raise InputError("the mpirun line names no program")
    if ":" in command:
        raise InputError("several programs in one mpirun line (with ':') are not supported")
    if require_known(command[0]).startswith(("\N{EN DASH}", "\N{EM DASH}")):
        raise InputError(f"{command[0]!r} begins with a dash that is no hyphen")
    last = options[-1] if options else None
    if last and len(last.words) == 1 and not _SWITCHES.fullmatch(last.name) and not re.search("/|_perf", command[0]):
        raise InputError(f"cannot tell whether {command[0]!r} is the program or the value of {last.words[0]}")


def _shape(given: Mapping[str, str], command: Sequence[str], allocation: Allocation, notes: list[str]) -> Shape:
    def number(*names: str) -> int | None:
        return next((count(given[name], "ranks") for name in names if name in given), None)

    by_node = re.match(r"ppr:([1-9]\d{0,5}):node", require_known(given.get("map-by", "")))
    per_node = number("N", "npernode", "ppn") or (int(by_node[1]) if by_node else 1 if "pernode" in given else None)
    if allocation.nodes and per_node and not is_known(given.get("np", "")):
        return Shape(allocation.nodes, allocation.nodes * per_node)
    ranks = number("np", "n", "c")
    if ranks and per_node:
        return Shape(math.ceil(ranks / per_node), ranks)
    names_hosts = any(name in given for name in (*_HOST_LISTS, *_HOST_FILES))
    slots = _slots(given)
    if not slots and allocation.nodes:
        shared = math.ceil((allocation.ranks or ranks or 0) / allocation.nodes)
        slots = [allocation.ranks_per_node or shared] * allocation.nodes
    if per_node:
        elsewhere = names_hosts or allocation.passes_all_variables
        return Shape(len(slots), per_node * len(slots)) if slots else Shape(None if elsewhere else 1, per_node)
    by_socket = given.get("map-by", "").startswith("ppr:") or "npersocket" in given
    if not ranks and (by_socket or not (any(slots) or allocation.ranks_per_node)):
        raise InputError("the mpirun line gives no number of ranks (-np)")
    if slots:
        ranks = ranks or sum(slots)
        is_spread = given.get("map-by", "").startswith("node") or "bynode" in given or given.keys() & _RANK_FILES
        return Shape(min(len(slots), ranks, len(slots) if is_spread else math.ceil(ranks / max(slots))), ranks)
    if each := allocation.ranks_per_node:
        return Shape(math.ceil(ranks / each), ranks) if ranks else Shape(None, each)
    assert ranks
    if given.keys() & _RANK_FILES or (allocation.passes_all_variables and not names_hosts):
        raise InputError(f"cannot tell on how many nodes the {ranks} ranks run; give the ranks a node with -N")
    if not names_hosts:
        return Shape(1, ranks)
    notes.append(f"the line's hosts cannot be read here, so {USUAL_GPUS} GPUs a node are assumed; -N would say")
    return Shape(min(math.ceil(ranks * Sweep.from_args(command[1:]).gpus_per_rank / USUAL_GPUS), ranks), ranks)


def _slots(given: Mapping[str, str]) -> list[int]:
    """Return the slots of each host that the line names, where those can be read."""
    text = next((given[name] for name in _HOST_LISTS if name in given), "")
    path = next((given[name] for name in _HOST_FILES if name in given), "")
    if is_known(path) and os.path.isfile(path):
        return [host.slots or USUAL_GPUS for host in parse_hosts(read_text(Path(path)), path)]
    return [host.slots or 1 for host in parse_hosts(text, "-H")] if text and is_known(text) else []
