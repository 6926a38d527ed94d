"""Sources, fetched on the controller: nodes need neither the internet nor git credentials."""

import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from clusterkit import console
from clusterkit.build.fetch_content import declared
from clusterkit.build.git import Clone, cached_clone, git
from clusterkit.build.recipe import BuildTask
from clusterkit.deploy.local_files import LocalFile, contents, names_in, read_files, without_our_output
from clusterkit.deploy.naming import digest
from clusterkit.errors import InputError
from clusterkit.remote import files

_FETCHED = ".clusterkit-fetched"
_LOOKUP_TIMEOUT = 20
_RELEASE = re.compile(r"(?:v|[a-z]+-)?(\d+(?:[.-]\d+)*)")
_COMPILED = (b"\x7fELF", b"!<ar")  # how objects, programs and libraries begin
_LONG_AGO = 946_684_800  # before any node's clock


@dataclass
class Source:
    location: str
    commit: str  # for the record
    identity: str  # of the contents
    subdir: str | None
    subdir_is_optional: bool
    working_files: dict[str, LocalFile] = field(default_factory=dict)  # of a folder that is taken as it is
    fetches: Sequence[str] = ()

    @contextmanager
    def archive(self) -> Iterator[files.Archive]:
        with ExitStack() as stack:
            folder, found = Path(self.location), dict(self.working_files)
            if not found:
                folder, found = self._check_out(stack.enter_context(cached_clone(self.location)))
            for name in self.fetches:
                found |= _dependency(folder, name, stack)

            def pack(tar: tarfile.TarFile) -> None:
                for name, modified in _times(found, keep_order=bool(self.working_files)).items():
                    found[name].add_to(tar, name, modified)

            yield stack.enter_context(files.packed(pack))

    def _check_out(self, clone: Clone) -> tuple[Path, dict[str, LocalFile]]:
        """Only this commit and, in a large repository, only this folder of it."""
        if not clone.succeeds("rev-parse", "--verify", f"refs/fetched/{self.commit}"):
            console.say(f"fetching {self.location} at {self.commit[:12]}")
            fetch = ["fetch", "-q", "--no-tags", *(["--filter=blob:none"] if self.subdir else [])]
            if not clone.succeeds(*fetch, "--depth=1", "origin", self.commit):
                _fetch_history(clone, fetch)
            clone.git("update-ref", f"refs/fetched/{self.commit}", self.commit)
        subdir = self.subdir if self.subdir and clone.git("ls-tree", self.commit, "--", self.subdir) else None
        if self.subdir and not subdir and not self.subdir_is_optional:
            raise InputError(f"{self.location} has no folder {self.subdir}")
        clone.git("sparse-checkout", *(["set", "--cone", subdir] if subdir else ["disable"]))
        clone.git("checkout", "-qf", "--detach", self.commit)
        clone.git("clean", "-qffdx")  # an earlier commit's submodules
        if (clone.folder / ".gitmodules").exists():
            clone.git("submodule", "sync", "-q", "--recursive")
            clone.git("submodule", "update", "-q", "--force", "--init", "--recursive", "--depth=1", "--", subdir or ".")
        folder = clone.folder / (subdir or "")
        return folder, read_files(
            folder, filter(None, git(folder, "ls-files", "-z", "--recurse-submodules").split("\0"))
        )


def _times(found: dict[str, LocalFile], *, keep_order: bool) -> dict[str, int]:
    """Give each file a time that makes make redo whatever the folder holds of an earlier build.

    Compiled files are older than all else. The others keep their order, unless it is the chance order of a checkout.
    """

    def is_compiled(path: Path) -> bool:
        if path.is_symlink():
            return False
        with path.open("rb") as file:
            return file.read(4) in _COMPILED

    modified = {name: file.path.lstat().st_mtime_ns if keep_order else 0 for name, file in found.items()}
    places = {time: place for place, time in enumerate(sorted(set(modified.values())), 1)}
    return {name: _LONG_AGO + (0 if is_compiled(file.path) else places[modified[name]]) for name, file in found.items()}


def _dependency(tree: Path, name: str, stack: ExitStack) -> dict[str, LocalFile]:
    """Fetch what the tree's CMakeLists.txt would download under this name, and return its files."""
    cmake = tree / "CMakeLists.txt"
    if not (cmake.is_file() and (found := declared(cmake.read_text(errors="replace"), name))):
        return {}
    location, ref = found
    try:
        source = Source(location, _commit(location, ref, refresh=False), "", None, subdir_is_optional=True)
        _, fetched = source._check_out(stack.enter_context(cached_clone(location)))
    except InputError as error:
        console.warn(f"could not fetch {name} here, so the node that compiles will try: {error}")
        return {}
    return {f"{_FETCHED}/{name}/{path}": file for path, file in fetched.items()}


def locate(task: BuildTask, *, refresh: bool) -> Source:
    """Find what the source is now. Without `refresh`, a ref on another machine is where it was last seen."""
    recipe = task.recipe
    location, is_local = recipe.source, recipe.source.startswith("/")
    if is_local and not os.path.isdir(location):
        raise InputError(f"build {task.name}: its source {location} is not a folder")
    if is_local and not recipe.ref and not os.path.isfile(f"{location}/HEAD"):
        return _working_tree(task)
    commit = _commit(location, recipe.ref or "HEAD", refresh=refresh or location.startswith(("/", "file://")))
    return Source(
        location, commit, digest(commit, recipe.subdir), recipe.subdir, task.subdir_is_optional, fetches=recipe.fetches
    )


def _working_tree(task: BuildTask) -> Source:
    tree = Path(task.recipe.source)
    if task.recipe.subdir and ((tree / task.recipe.subdir).is_dir() or not task.subdir_is_optional):
        tree /= task.recipe.subdir
    names, commit = list[str](), "no commit"
    if tree.is_dir() and any((folder / ".git").exists() for folder in (tree, *tree.parents)):
        with suppress(InputError):
            names, has_new_files = _git_files(tree)
            edited = has_new_files or git(tree, "status", "--porcelain", "--untracked-files=no", ".")
            commit = git(tree, "rev-parse", "HEAD").strip() + ("+edits" if edited else "") if names else commit
    names = names or [name for name in names_in(tree) if not {".git", "__pycache__"} & set(name.split("/"))]
    found = read_files(tree, names)
    if not found:
        raise InputError(f"build {task.name}: its source {tree} holds no files")
    return Source(str(tree), commit, digest(contents(found)), None, True, found, task.recipe.fetches)


def _git_files(tree: Path) -> tuple[list[str], bool]:
    """Return what git tracks or would add, in submodules too, and whether it would add any."""

    def listed(*options: str) -> list[str]:
        return [name.rstrip("/") for name in git(tree, "ls-files", "-z", *options).split("\0") if name]

    new = list(without_our_output(tree, listed("--others", "--exclude-standard")))
    names = listed("--cached") + new
    nested = [name for name in names if (tree / name / ".git").exists()]
    return names + [f"{name}/{inner}" for name in nested for inner in _git_files(tree / name)[0]], bool(new)


def _commit(location: str, ref: str, *, refresh: bool) -> str:
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    with cached_clone(location) as clone:
        memory = clone.folder / ".git" / f"clusterkit-{digest(ref)}"
        known = memory.read_text() if memory.exists() else ""
        if known and (not refresh or (len(ref) > 6 and known.startswith(ref))):  # even a tag can move, but no commit
            return known
        try:
            listing = clone.git("ls-remote", "origin", "HEAD", "refs/heads/*", "refs/tags/*", timeout=_LOOKUP_TIMEOUT)
        except InputError as error:
            if not known:
                raise
            console.warn(f"{error}; using {ref} as it was last seen, {known[:12]}")
            return known
        refs = {name: commit for commit, name in map(str.split, listing.splitlines())}
        name = f"refs/tags/{latest_release(refs, location)}" if ref == "latest" else ref
        # An annotated tag is listed twice; ^{} marks its commit.
        names = (f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"refs/heads/{name}", f"{name}^{{}}", name)
        commit = next((refs[each] for each in names if each in refs), None) or _abbreviated(clone, location, ref)
        memory.write_text(commit)
        return commit


def commits_between(task: BuildTask, good: str, bad: str) -> list[tuple[str, str]]:
    """List the commits from one ref to the other, each with its subject. A merge stands for its branch."""
    location, subdir = task.recipe.source, task.recipe.subdir
    if location.startswith("/") and not os.path.isdir(location):
        raise InputError(f"build {task.name}: its source {location} is not a folder")
    # Refs such as main~20 count back from one that the repository lists.
    ends = [re.split(r"(?=[~^])", ref, maxsplit=1) for ref in (good, bad)]
    ends = [[_commit(location, name, refresh=True), *steps] for name, *steps in ends]
    with cached_clone(location) as clone:
        _fetch_history(clone, ["fetch", "-q", *(["--filter=blob:none"] if subdir else [])])

        def log(*arguments: str) -> list[tuple[str, str]]:
            lines = clone.git("log", "--reverse", "--format=%H %s", *arguments).splitlines()
            return [(commit, subject) for commit, _, subject in (line.partition(" ") for line in lines)]

        first, last = ("".join(end) for end in ends)
        if not clone.succeeds("merge-base", "--is-ancestor", first, last):
            raise InputError(f"{good} is no ancestor of {bad} in {location}")
        paths = [subdir] if subdir and clone.git("ls-tree", last, "--", subdir) else []
        if not (later := log("--first-parent", "--ancestry-path", f"{first}..{last}", "--", *paths)):
            raise InputError(f"no commit changes the source between {good} and {bad}")
        return log("-1", first) + later


def latest_release(refs: dict[str, str], location: str) -> str:
    """Return the highest tag by version order that is only a version: no rc, no beta."""
    tags = (_RELEASE.fullmatch(name.removeprefix("refs/tags/")) for name in refs if name.startswith("refs/tags/"))
    versions = {tag[0]: [int(part) for part in re.split(r"[.-]", tag[1])] for tag in tags if tag and "." in tag[1]}
    # nccl4py-0.1 and the like are another product's releases.
    plain = [tag for tag in versions if re.match(r"v?\d", tag)] or list(versions)
    if not plain:
        raise InputError(f"{location} has no release tag, so it has no latest")
    return max(plain, key=lambda tag: versions[tag])


def _abbreviated(clone: Clone, location: str, ref: str) -> str:
    if re.fullmatch(r"[0-9a-f]{7,39}", ref):
        _fetch_history(clone, ["fetch", "-q", "--filter=blob:none"])
        with suppress(InputError):
            return clone.git("rev-parse", "--verify", f"{ref}^{{commit}}").strip()
    raise InputError(f"{location} has no tag, branch or commit {ref!r}")


def _fetch_history(clone: Clone, fetch: list[str]) -> None:
    deepen = ["--unshallow"] if (clone.folder / ".git" / "shallow").exists() else []
    clone.git(*fetch, *deepen, "--force", "--tags", "origin")
