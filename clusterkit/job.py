"""A case as a value that can be started. The launch, the recorded command, --dry and the exports all render it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from shlex import quote

from clusterkit.plans.model import PLACEHOLDER, RANK_SHELL_NAME
from clusterkit.scripts import script

DEFAULT_TIMEOUT = 1800
USUAL_PYTHON = "python3"
_RAISE_MEMLOCK = 'ulimit -l unlimited 2>/dev/null || ulimit -l "$(ulimit -Hl)"'


@dataclass(frozen=True)
class HostPaths:
    """Where things are on one host."""

    places: Mapping[str, str] = field(default_factory=dict)  # by placeholder
    programs: Sequence[str] = ()
    libraries: Sequence[str] = ()
    built_libraries: Sequence[str] = ()  # those of `libraries` that the plan's builds filled
    mpi_libraries: Sequence[str] = ()  # where MPI is outside the system's folders
    inherits_preload: bool = False  # whether the image or the plan's init sets LD_PRELOAD
    server: str = "SERVER"  # for a client and a server: the first host's address,
    rails: Sequence[str] = ("DEVICE:1",)  # and the RDMA ports to try

    @property
    def logs(self) -> str:
        return self.places["dir.logs"]

    def fill(self, text: str) -> str:
        return PLACEHOLDER.sub(lambda found: self.places.get(found[1], found[0]), text)


@dataclass(frozen=True)
class Job:
    """What each rank on one host runs, and how many ranks every host has."""

    argv: Sequence[str]
    slots: Sequence[int]
    paths: HostPaths
    env: Mapping[str, str] = field(default_factory=dict)
    unset: Sequence[str] = ()
    cwd: str | None = None
    launcher: str = "mpi"
    python: str = USUAL_PYTHON
    mpi_args: Sequence[str] = ()
    timeout: int = DEFAULT_TIMEOUT
    is_benchmark: bool = False  # then MPI only introduces the ranks to each other
    runner: str = ""  # shell that runs the program, "$@", in its own way, and exits
    # These only send reports to the folder that a launch collects, so a pasted command does without them.
    report_env: Mapping[str, str] = field(default_factory=dict)
    report_args: Sequence[str] = ()

    @property
    def ranks(self) -> int:
        return sum(self.slots)

    @property
    def nodes(self) -> int:
        return len(self.slots)

    def with_program(self, path: str) -> Job:
        return replace(self, argv=[path, *self.argv[1:]])

    @property
    def forwarded_env(self) -> dict[str, str]:
        """The variables that are set before `setup`. A preload may need the library path, so `setup` sets that."""
        return {name: value for name, value in self.env.items() if name != "LD_PRELOAD"}

    def setup(self) -> list[str]:
        """List the shell commands that each rank runs before its program."""
        paths, steps = self.paths, [_RAISE_MEMLOCK]
        if any(paths.logs in text for text in (*self.argv, *self.env.values())):
            steps.append(f"mkdir -p {quote(paths.logs)}")
        if self.cwd:
            steps.append(f"cd {quote(self.cwd)} || exit")
        if unset := [name for name in self.unset if name not in self.env]:
            steps.append(f"unset {' '.join(unset)}")
        plan_has_path = "LD_LIBRARY_PATH" in (*self.env, *self.unset)
        # The built library must win over any other.
        if libraries := [*paths.libraries, *(() if plan_has_path else paths.mpi_libraries)]:
            folders = quote(":".join(libraries))
            steps.append(f'export LD_LIBRARY_PATH={folders}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
        if "LD_PRELOAD" in self.env:
            steps.append(f"export LD_PRELOAD={quote(self.env['LD_PRELOAD'])}")
        elif paths.inherits_preload and paths.built_libraries:
            drop = script(Path(__file__).with_name("drop_preloads.sh"), built=":".join(paths.built_libraries))
            steps.append(drop.strip())
        return [*steps, self.runner] if self.runner else steps

    def rank_words(self) -> list[str]:
        """Return the words that follow a launcher's own: a shell that runs `setup` and becomes the program."""
        return ["sh", "-c", "; ".join([*self.setup(), 'exec "$@"']), RANK_SHELL_NAME, *self.argv]
