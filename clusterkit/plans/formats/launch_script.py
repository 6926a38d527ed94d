"""A launch script, or pasted lines, as a plan. It is read rightly or refused at a line, and nothing in it is run."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import groupby

from clusterkit import console
from clusterkit.errors import InputError
from clusterkit.plans.formats.launch import Allocation, Launch, Shape
from clusterkit.plans.formats.mpirun import LIBRARY_VARIABLE, read_mpirun
from clusterkit.plans.formats.srun import batch_allocation, job_variables, read_srun, split_srun_options
from clusterkit.plans.limits import SizeLimit
from clusterkit.plans.model import RANK_SHELL_NAME, Case, Container, Plan, default_kind
from clusterkit.plans.mpi_options import split_options
from clusterkit.plans.shell import ASSIGNMENT, Command, ScriptError, commands, is_known, require_known, shown

_MPIRUN = re.compile(r"(?:mpirun|mpiexec|orterun|prterun)(?:\.\w+)?")
_STARTS_ANOTHER = re.compile(
    r"sudo|time|timeout|nohup|env|exec|nice|stdbuf|taskset|numactl|runuser|salloc|ssh|docker|podman|singularity|apptainer"
)
_HELPERS = re.compile(
    r"hostname|true|echo|date|sleep|ls|cat|mkdir|rm|env|printenv|lscpu|ibv?_?\w+|(nvidia|rocm|amd)-smi"
)
_SETS_UP_SOFTWARE = re.compile(r"source|\.|module|ml|conda|spack")
_TEST = re.compile(r"\w_perf(?:_mpi)?(?![\w.-])")
_HIDDEN_LAUNCH = re.compile(r"\b(?:mpirun|mpiexec|srun|torchrun)\s")
_MATTERS = re.compile(r"LD_|CUDA_|HIP_|ROCR_")
_SEARCH_PATHS = {"PATH": "", "LD_LIBRARY_PATH": "", "LD_PRELOAD": ""}


def read_launch_script(
    script: str, source: str, name: str, inherited: Mapping[str, str], allocation: Allocation | None = None
) -> Plan:
    """Read it as it would run with no arguments, in the `inherited` environment."""
    try:
        launches = _launches(script, source, inherited, allocation)
        limit, cases = SizeLimit(), []
        for line, launch in launches:
            cases.append(_at(line, limit, launch))
    except ScriptError as error:
        raise InputError(f"{source}:{error.line}: {error}") from None
    for note in dict.fromkeys(f"note: {source}:{line}: {note}" for line, launch in launches for note in launch.notes):
        console.say(note)
    if not cases:
        raise InputError(f"{source}: with no arguments and this environment, it reaches no mpirun or srun line")
    mounts = list(dict.fromkeys(mount for _, launch in launches for mount in launch.mounts))
    image = next((case.image for case in cases if case.image), None)
    return Plan(name=name, cases=cases, container=Container(image=image, mounts=mounts) if image or mounts else None)


def _launches(
    script: str, source: str, inherited: Mapping[str, str], allocation: Allocation | None
) -> list[tuple[int, Launch]]:
    job = batch_allocation(script) or allocation or Allocation()
    # This machine's PATH, and its own Slurm job, say nothing of the hosts'.
    outside = {name: value for name, value in inherited.items() if not name.startswith("SLURM_")}
    outside = _SEARCH_PATHS | outside | {"PATH": ""} | job_variables(job)
    found = commands(script, outside)
    has_test = any(_TEST.search(" ".join(command.words)) for command in found if _launcher_at(command) is not None)
    launches, notes = [], []
    for command in found:
        start = _launcher_at(command)
        try:
            if start is None:
                _refuse_hidden_launch(command)
                if _SETS_UP_SOFTWARE.fullmatch(command.words[0]):
                    said = shown(" ".join(command.words))
                    notes.append(f"{command.line}: `{said}` is not read; if the ranks need it, make it a plan's `init`")
            elif has_test and _is_helper(command.words[start:]):
                notes.append(f"{command.line}: this line runs no test, and is left out")
            else:
                launches.append((command.line, _read(command, start, outside, job)))
        except InputError as error:
            raise ScriptError(command.line, str(error)) from None
    for note in dict.fromkeys(notes):
        console.say(f"note: {source}:{note}")
    return launches


def _launcher_at(command: Command) -> int | None:
    """Return the place of mpirun or srun among the words, or of a test that is started alone."""
    names = [posixpath.basename(word) for word in command.words]
    looked_at = names if _STARTS_ANOTHER.fullmatch(names[0]) or names[0] == "srun" else names[:1]
    for is_wanted in (_MPIRUN.fullmatch, "srun".__eq__, lambda name: default_kind(name) == "perf" and " " not in name):
        if (start := next((index for index, name in enumerate(looked_at) if is_wanted(name)), None)) is not None:
            return start
    return None


def _refuse_hidden_launch(command: Command) -> None:
    """Refuse a line that may start a test in a way that we cannot follow, since the test would be dropped."""
    name, said = posixpath.basename(command.words[0]), " ".join(command.words)
    if name == "torchrun":
        raise InputError("a torchrun line is not read; write a plan with `launcher: torchrun`")
    if not is_known(name) and (_TEST.search(said) or re.search(r" -(np|N|x) ", said)):
        require_known(name)
    passed_on = command.stdin + (said if _STARTS_ANOTHER.fullmatch(name) or name in ("eval", "su", "sbatch") else "")
    if _HIDDEN_LAUNCH.search(passed_on) and (_TEST.search(passed_on) or name != "cat"):
        require_known(said if name == "eval" else "")
        raise InputError(f"cannot follow the launch that `{name}` is given; put its lines in a file of their own")


def _is_helper(words: Sequence[str]) -> bool:
    if _TEST.search(" ".join(words)):
        return False
    _, command = (split_srun_options if words[0].endswith("srun") else split_options)(words[1:])
    program = posixpath.basename(command[0]) if command else ""
    return bool(_HELPERS.fullmatch(program) or (program in ("sh", "bash") and command[1:2] == ["-c"]))


def _read(command: Command, start: int, inherited: Mapping[str, str], job: Allocation) -> Launch:
    if command.depends_on:
        raise InputError(f"cannot tell whether this line runs, or how often: that depends on line {command.depends_on}")
    before, (name, *words) = command.words[:start], command.words[start:]
    exported = {**command.env, **{found[1]: found[2] for found in map(ASSIGNMENT.fullmatch, before) if found}}
    if name.endswith("srun"):
        launch = read_srun(words, exported, job)
    elif _MPIRUN.fullmatch(posixpath.basename(name)):
        launch = read_mpirun(words, exported, inherited, job)
    else:
        launch = Launch([name, *words], Shape(1, 1), exported)
    if containers := {"docker", "podman", "singularity", "apptainer"}.intersection(before):
        launch.notes.append(f"the {min(containers)} command is not read, so give the image with --image")
    launch.env["PATH"] = launch.env.get("PATH") or exported.get("PATH", "")
    _unwrap(launch)
    folder = posixpath.join(command.folder, launch.cwd) if launch.cwd else command.folder
    needs_folder = launch.cwd or any(
        word.startswith(("./", "../")) or re.match(r"[\w-]+/", word) for word in launch.command
    )
    launch.cwd = require_known(folder) or None if needs_folder or is_known(folder) else None
    return launch


def _unwrap(launch: Launch) -> None:
    """Look through `env` or a shell that stands before the test, so that its table is judged."""
    words = launch.command
    if words[0] == "env":
        assignments = [found for found in map(ASSIGNMENT.fullmatch, words[1:]) if found]
        if all(map(ASSIGNMENT.fullmatch, words[1 : len(assignments) + 1])) and words[len(assignments) + 1 :]:
            launch.env |= {found[1]: found[2] for found in assignments}
            words = launch.command = words[len(assignments) + 1 :]
    if words[:2] == ["sh", "-c"] and words[3:4] == [RANK_SHELL_NAME] and words[4:]:
        _read_our_own_set_up(launch, words[2])
        launch.command = words[4:]
    elif posixpath.basename(words[0]) in ("sh", "bash") and len(words) == 3 and _TEST.search(require_known(words[2])):
        *earlier, last = commands(words[2], _SEARCH_PATHS | launch.env) or [Command(1, words, {})]
        programs = {each.words[0] for each in earlier} - {"cd", "ulimit", "set"}
        is_plain = all(map(_HELPERS.fullmatch, programs)) and not last.depends_on
        if is_plain and default_kind(last.words[0]) == "perf" and is_known("".join([*last.words, *last.env.values()])):
            launch.command, launch.cwd = list(last.words), posixpath.join(launch.cwd or "", last.folder) or None
            launch.env |= last.env
    if default_kind(launch.command[0]) != "perf" and _TEST.search(" ".join(launch.command)):
        launch.notes.append(f"`{shown(launch.command[0])}` stands before the test, so only the exit status is judged")


def _read_our_own_set_up(launch: Launch, script: str) -> None:
    """Read back the shell that a recorded command puts before the program."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";")
    lexer.whitespace_split = True
    try:
        steps = [list(words) for is_end, words in groupby(lexer, ";".__eq__) if not is_end]
    except ValueError as error:
        raise InputError(f"the rank's shell command cannot be read: {error}") from None
    for step in steps:
        match step:
            case ["cd", folder, *_]:
                launch.cwd = folder
            case ["unset", *names]:
                launch.unset = names
            case ["export", word] if word.startswith("LD_PRELOAD="):
                launch.env["LD_PRELOAD"] = word.partition("=")[2]
            case ["export", word] if word.startswith("LD_LIBRARY_PATH="):
                folders = word.partition("=")[2].partition("${")[0]
                launch.env["LD_LIBRARY_PATH"] = f"{folders}:{launch.env.get('LD_LIBRARY_PATH', '')}"


def _at(line: int, limit: SizeLimit, launch: Launch) -> Case:
    try:
        return limit.admit(_case(launch))
    except InputError as error:
        raise ScriptError(line, str(error)) from None


def _case(launch: Launch) -> Case:
    binary, *args = map(require_known, launch.command)
    env = dict(launch.env)
    folders = [folder for folder in env.pop("PATH").split(":") if folder and is_known(folder)]
    if "LD_LIBRARY_PATH" in env:  # an empty item would mean the current folder
        env["LD_LIBRARY_PATH"] = env["LD_LIBRARY_PATH"].strip(":")
    for name in [name for name, value in env.items() if not is_known(value)]:
        if LIBRARY_VARIABLE.match(name) or _MATTERS.match(name):
            require_known(env[name])
        del env[name]
        launch.notes.append(f"cannot work out {name}, so the ranks do not get it")
    return Case(
        suite="mpirun",
        name=posixpath.basename(binary),
        binary=binary,
        args=args,
        kind=default_kind(binary),
        nodes=launch.shape.nodes or 1,
        ranks=launch.shape.ranks,
        all_nodes=not launch.shape.nodes,
        env=env,
        mpi_args=launch.mpi_args,
        unset=launch.unset,
        image=launch.image,
        binary_dirs=[] if "/" in binary else folders,
        cwd=launch.cwd,
    )
