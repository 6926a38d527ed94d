"""A batch script's #SBATCH lines, and an srun line with Pyxis's options."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence

from clusterkit.errors import InputError
from clusterkit.hosts.names import expand_list
from clusterkit.plans.formats.launch import Allocation, Launch, Shape, count
from clusterkit.plans.shell import ScriptError, require_known

_SHORT = {"N": "nodes", "n": "ntasks", "G": "gpus", "D": "chdir", "w": "nodelist"}
_SHORT_SWITCHES = "EhHIkKlOQsuvXZ"
_SWITCHES = re.compile(
    r"exclusive|exact|overlap|overcommit|oversubscribe|label|unbuffered|kill-on-bad-exit|no-[\w-]+|quiet|verbose|pty|whole"
    r"|preserve-env|contiguous|spread-job|use-min-nodes|requeue|parsable|hold|wait|immediate|propagate"
    r"|container-(mount-home|remap-root|entrypoint|writable|readonly)"
)


def batch_allocation(script: str) -> Allocation | None:
    """Read the #SBATCH lines. As for sbatch, those after the first command are comments."""
    given: dict[str, str] | None = None
    for number, line in enumerate(script.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            try:
                words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
                if "hetjob" in words:
                    raise InputError("a job of several parts cannot be read")
                given = (given or {}) | split_srun_options(words)[0]
                _allocation(given)
            except (InputError, ValueError) as error:
                raise ScriptError(number, str(error)) from None
    return None if given is None else _allocation(given)


def job_variables(allocation: Allocation) -> dict[str, str]:
    """Return those that Slurm would set, and that follow from the request."""
    nodes, each = allocation.nodes, allocation.ranks_per_node
    ranks = allocation.ranks or (nodes and each and nodes * each)
    counts = {
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), nodes),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), ranks),
        **dict.fromkeys(("SLURM_GPUS_PER_NODE", "SLURM_GPUS_ON_NODE"), allocation.gpus_per_node),
        "SLURM_NTASKS_PER_NODE": each,
    }
    return {name: str(number) for name, number in counts.items() if number}


def split_srun_options(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the leading options by their long names, and the command."""
    given, rest = {}, list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        require_known(word.partition("=")[0] if word.startswith("--") else word[:2])
        if word == "--":
            break
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            takes_next = not (has_value or _SWITCHES.fullmatch(name))
        else:
            letters = word[1:].lstrip(_SHORT_SWITCHES)
            name, value = _SHORT.get(letters[:1], letters[:1]), letters[1:].removeprefix("=")
            takes_next = letters.isalpha() and len(letters) == 1
        given[name.replace("_", "-")] = rest.pop(0) if takes_next and rest else value
    return given, rest


def read_srun(words: Sequence[str], exported: Mapping[str, str], job: Allocation) -> Launch:
    given, command = split_srun_options(words)
    if not command:
        raise InputError("the srun line names no program")
    if ":" in command or "multi-prog" in given:
        raise InputError("several programs in one srun line are not supported")
    launch = Launch(command, _shape(_allocation(given), job), _environment(given.get("export", "ALL"), exported))
    launch.cwd = given.get("container-workdir") or given.get("chdir")
    image = given.get("container-image", "")
    if re.search(r"^[/.]|\.sqsh$|\.sqfs$", image) or ("container-name" in given and not image):
        launch.notes.append("Enroot's own images and containers cannot be used, so give the image with --image")
    elif image:
        launch.image = re.sub(r"^(?:docker://)?(?:[^@#/]*@)?", "", require_known(image)).replace("#", "/")
    launch.mounts = [mount for mount in require_known(given.get("container-mounts", "")).split(",") if mount]
    if binding := [name for name in ("cpu-bind", "gpu-bind", "mem-bind") if given.get(name, "none") != "none"]:
        launch.notes.append(f"srun's --{', --'.join(binding)} is left out; `mpi_args` can bind the ranks")
    return launch


def _allocation(given: Mapping[str, str]) -> Allocation:
    def number(name: str) -> int | None:
        if name not in given:
            return None
        least, _, most = given[name].partition("-")
        return count(least if most == least else given[name], name)

    gpus = re.search(r"gpu(?::[\w.-]+?)?:(\d{1,3})\b", given.get("gres") or f"gpu:{given.get('gpus-per-node')}")
    listed = (
        len(expand_list(require_known(given["nodelist"]))) if "nodelist" in given and "nodes" not in given else None
    )
    each = number("ntasks-per-node") or number("tasks-per-node")
    nodes = number("nodes") or listed
    return Allocation(nodes, number("ntasks"), each, int(gpus[1]) if gpus else None, passes_all_variables=True)


def _shape(step: Allocation, job: Allocation) -> Shape:
    """Apply the step's counts over the job's."""
    each = step.ranks_per_node or job.ranks_per_node
    ranks = step.ranks or (None if step.ranks_per_node or (step.nodes and each) else job.ranks)
    nodes = step.nodes or (math.ceil(ranks / each) if ranks and each and step.ranks_per_node else job.nodes)
    if ranks and not nodes:
        if not each and ranks > 1:
            raise InputError(f"cannot tell on how many nodes the {ranks} ranks run; give --nodes or --ntasks-per-node")
        nodes = math.ceil(ranks / (each or 1))
    if ranks and nodes:
        return Shape(min(nodes, ranks), ranks)
    return Shape(nodes, (nodes or 1) * (each or 1))


def _environment(export: str, exported: Mapping[str, str]) -> dict[str, str]:
    env = dict(exported) if export.upper().split(",")[0] == "ALL" else {}
    for item in require_known(export).split(","):
        name, has_value, value = item.partition("=")
        env |= {name: value if has_value else exported[name]} if has_value or name in exported else {}
    return env
