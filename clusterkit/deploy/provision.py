"""A plan's uploads and set-up steps. After any change to them they are done afresh, in an empty work folder."""

import json
import os
import secrets
import tarfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from clusterkit.deploy.engines import INSIDE
from clusterkit.deploy.image_steps import image_steps
from clusterkit.deploy.local_files import LocalFile, contents, names_in, read_files
from clusterkit.deploy.naming import digest
from clusterkit.errors import HostError, InputError
from clusterkit.facts import environment, mpi
from clusterkit.facts.probe import gather
from clusterkit.plans.model import Plan, Upload
from clusterkit.remote import files
from clusterkit.remote.host import TRANSFER_TIMEOUT, Host
from clusterkit.remote.quoting import exports, in_new_shell, join, quote
from clusterkit.scripts import script

_IMAGE_STEPS_DONE = f"{INSIDE}/image-steps"


@dataclass(frozen=True)
class WorkFolder:
    """Where one host keeps a deployment's files."""

    host: Host
    path: str
    home: str
    claimed_as: str
    uploads_list: str  # of the files outside it, which outlive it
    claims_script: str


class _Upload:
    def __init__(self, upload: Upload) -> None:
        self.to, self._source = upload.to, Path(upload.source).resolve()
        if self._source.is_dir():
            names = sorted(names_in(self._source))
            self.files = read_files(self._source, names)
            self._folders = ["", *(name for name in names if name not in self.files and (self._source / name).is_dir())]
        elif self._source.is_file():
            self.files, self._folders = {"": LocalFile.read(self._source)}, []
        else:
            raise InputError(f"{upload.source}: the plan uploads it, and it is no file or folder")

    def pack(self, tar: tarfile.TarFile) -> None:
        for name in self._folders:
            tar.add(self._source / name, str(PurePosixPath("item", name)), recursive=False)
        for name, file in self.files.items():
            file.add_to(tar, str(PurePosixPath("item", name)))

    def hashes(self, folder: WorkFolder) -> dict[str, str]:
        """Return each file's path on the host, with its hash."""
        top = target(self.to, folder.path, folder.home)
        return {str(PurePosixPath(top, name)): file.sha256 for name, file in self.files.items()}


def require_uploads(plan: Plan) -> None:
    for upload in plan.uploads:
        if not os.path.exists(upload.source):
            raise InputError(f"{upload.source}: the plan uploads it, and it does not exist")


def target(to: str, work: str, home: str) -> str:
    in_full = home + to[1:] if to == "~" or to.startswith("~/") else to.replace("${dir.work}", work)
    return os.path.normpath(PurePosixPath(work, in_full))


class Provision:
    """The plan's uploads, as they are now, and its set-up."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._uploads = plan, [_Upload(upload) for upload in plan.uploads]
        uploaded = [(upload.to, contents(upload.files)) for upload in self._uploads]
        self.stamp = digest(plan.setup_steps, plan.init, uploaded) if plan.setup_steps or uploaded else ""
        self.image_steps = image_steps(plan)
        self.upload_names = digest([(to, [name for name, *_ in listed]) for to, listed in uploaded])

    def why_stale(self, folder: WorkFolder) -> str:
        return self._call(folder, "why_stale", "look at the work folder").strip()

    @contextmanager
    def packed(self) -> Iterator[Callable[[WorkFolder, Callable[[bytes], None]], None]]:
        """Give the function that does the uploads and set-up on a host. The first call packs the uploads."""
        attempt, archives, packing = secrets.token_hex(4), list[files.Archive](), threading.Lock()

        def apply(folder: WorkFolder, show: Callable[[bytes], None]) -> None:
            with packing:
                for upload in self._uploads[len(archives) :]:
                    archives.append(stack.enter_context(files.packed(upload.pack)))
            self._upload(folder, archives, attempt)
            self._set_up(folder, show)

        with ExitStack() as stack:
            yield apply

    def _upload(self, folder: WorkFolder, archives: list[files.Archive], attempt: str) -> None:
        def pairs(hashes: dict[str, str]) -> list[str]:
            return [word for path, sha256 in hashes.items() for word in (sha256, path)]

        steps, outside = [], dict[str, str]()
        for upload in self._uploads:
            if not PurePosixPath(top := target(upload.to, folder.path, folder.home)).is_relative_to(folder.path):
                outside |= upload.hashes(folder)
                steps.append(join(["require_unused", top, *pairs(upload.hashes(folder))]))
        earlier = json.loads(folder.host.run(f"cat {quote(folder.uploads_list)}").stdout or "{}")
        steps.append(join(["begin", folder.claimed_as]))
        steps.append(join(["remove_uploaded", *pairs({path: earlier[path] for path in earlier.keys() - outside})]))
        listing = f'mkdir -p "${{earlier%/*}}" && printf %s {quote(json.dumps(outside))} >"$earlier"'
        steps.append(listing if outside else 'rm -f "$earlier"')
        self._call(folder, "\n".join(steps), "renew the work folder", attempt)
        for upload, archive in zip(self._uploads, archives, strict=True):
            files.put(folder.host, archive, target(upload.to, folder.path, folder.home))

    def _set_up(self, folder: WorkFolder, show: Callable[[bytes], None]) -> None:
        # One host at a time, since the folder may be shared.
        enter = f'export WORK={quote(folder.path)}; cd "$WORK" && exec 9>>"$WORK.lock" && flock 9 || exit'
        done = len(self.image_steps) if self.image_steps and self._has_image_steps(folder.host) else 0
        self._run_steps(folder.host, enter, list(enumerate(self._plan.setup_steps, 1))[done:], show)
        if self.stamp:
            paths = [path for upload in self._uploads for path in upload.hashes(folder)]
            self._call(folder, join(["finish", *paths]), "finish the set-up")

    def prepare_image(self, container: Host, variables: dict[str, str], show: Callable[[bytes], None]) -> bool:
        """Do the steps that all hosts can share. Returns False if the container's image has them already."""
        if self._has_image_steps(container):
            return False
        self._run_steps(container, f"{exports(variables)}cd /", list(enumerate(self.image_steps, 1)), show)
        container.run(f"echo {digest(self.image_steps)} >{_IMAGE_STEPS_DONE}").checked("finish the image")
        return True

    def _has_image_steps(self, host: Host) -> bool:
        return host.run(f"cat {_IMAGE_STEPS_DONE}").stdout.strip() == digest(self.image_steps)

    def _run_steps(self, host: Host, enter: str, steps: list[tuple[int, str]], show: Callable[[bytes], None]) -> None:
        for number, step in steps:
            text = f"{self._environment(host)}{enter}\n{in_new_shell(step)} 2>&1 9>&-"
            result = host.run_showing(text, show, kill_leftovers=True)
            if result.status:
                ending = "\n    ".join(result.stdout.strip().splitlines()[-8:] or [result.stderr.strip()])
                raise HostError(f"set-up step {number} exited {result.status}:\n    {ending}")

    def _call(self, folder: WorkFolder, steps: str, doing: str, attempt: str = "") -> str:
        inputs = {"work": folder.path, "stamp": self.stamp, "attempt": attempt, "earlier": folder.uploads_list}
        functions = folder.claims_script + script(Path(__file__).with_name("provision.sh"), **inputs)
        return folder.host.run(functions + steps, timeout=TRANSFER_TIMEOUT).checked(doing)

    def _environment(self, host: Host) -> str:
        """Return the exports of the plan's `init` and of MPI, as far as earlier steps have installed their files."""
        facts = gather(host, environment.probes(self._plan.init) | mpi.probes(self._plan.mpi))
        found = mpi.found_in(facts)
        return (environment.init_exports(facts) if facts["init"].ok else "") + (found.exports() if found else "")
