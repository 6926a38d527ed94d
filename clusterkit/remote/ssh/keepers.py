"""Find, start and end the keepers: the processes that log in for us, and outlive a command (see keeper.py)."""

import fcntl
import hashlib
import json
import os
import secrets
import socket
import stat
import subprocess
import sys
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

from clusterkit import __version__
from clusterkit.remote.ssh.frames import FrameReader, Kind, frame

WIDTHS = (1, 2, 4, 8)
_HOSTS_FOR_ONE = 48  # with fewer, another process costs more than it gains
_ANSWER_TIMEOUT = 2.0
_CHANGES_NO_LOGIN = {"_", "OLDPWD", "SHLVL", "CLUSTERKIT_HOSTS"}
_started_early: dict[str, socket.socket] = {}  # by what each has inherited


def are_wanted() -> bool:
    return os.environ.get("CLUSTERKIT_KEEP_CONNECTIONS") != "0" and os.environ.get("CLUSTERKIT_SSH") != "openssh"


def start_early() -> None:
    """Let the first keeper do its imports while this process does its own. It exits with us if it is not used."""
    with suppress(OSError):
        inherited = _inherited()
        if are_wanted() and not any(_private_folder().glob(f"{inherited}-*")):
            _started_early[inherited] = _new_process()


class Keepers:
    """One command's keepers. Raises OSError if there can be none."""

    def __init__(self, ssh_config: Path | None, hosts: int) -> None:
        self.token = secrets.token_hex(8)
        self.deaths = 0  # of pipes, by a keeper's own end
        self._sessions = ExitStack()
        folder, inherited = _private_folder(), _inherited()
        key = f"{inherited}-{_digest(ssh_config)}"
        needed = max(min(hosts // _HOSTS_FOR_ONE, len(os.sched_getaffinity(0))), 1)
        with open(folder / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # A host must come to the same keeper each time, so wider ones that are running go first.
            width = max(each for each in WIDTHS if each <= needed or any(folder.glob(f"{key}.{each}.*")))
            self._paths = [str(folder / f"{key}.{width}.{index}") for index in range(width)]
            if missing := [path for path in self._paths if not self._greet(path, is_new=False)]:
                process = _started_early.pop(inherited) if inherited in _started_early else _new_process()
                _hand_over(process, missing, ssh_config, width)
                for path in missing:
                    self._greet(path, is_new=True)

    def connect(self, host: str) -> socket.socket:
        return _connect(self._paths[zlib.crc32(host.encode()) % len(self._paths)])

    def close(self) -> None:
        self._sessions.close()

    def _greet(self, path: str, *, is_new: bool) -> bool:
        with suppress(OSError):
            sock = self._sessions.enter_context(_connect(path, _ANSWER_TIMEOUT))
            sock.sendall(frame(Kind.HELLO, self.token.encode()))
            return is_new or FrameReader(sock).next() is not None
        return False


def end_all() -> tuple[int, int]:
    """End this user's keepers. Return how many there were, and how many of them stay until a live command ends."""
    answers = []
    for path in _private_folder().glob("*.*.*"):
        with suppress(OSError), _connect(str(path), _ANSWER_TIMEOUT) as sock:
            sock.sendall(frame(Kind.QUIT))
            answers.append(FrameReader(sock).next() is not None)  # one that is free just exits
        path.unlink(missing_ok=True)
    return len(answers), sum(answers)


def _connect(path: str, timeout: float | None = None) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(path)
    except OSError:
        sock.close()
        raise
    return sock


def _new_process() -> socket.socket:
    """Start a process that waits to be told, on the socket that is returned, which keepers it is to become."""
    # Not by -m, which would import from the current folder. The shell leaves it to init, so no zombie is ours.
    program = "import sys; sys.path[0] = sys.argv[1]; from clusterkit.remote.ssh.keeper import main; main()"
    ours, theirs = socket.socketpair()
    with theirs:
        words = [sys.executable, "-c", program, str(Path(__file__).parents[3]), str(theirs.fileno())]
        quiet = subprocess.DEVNULL
        argv = ["sh", "-c", '"$@" &', "sh", *words]
        subprocess.run(
            argv, stdin=quiet, stdout=quiet, stderr=quiet, pass_fds=[theirs.fileno()], start_new_session=True
        )
    return ours


def _hand_over(process: socket.socket, paths: list[str], ssh_config: Path | None, width: int) -> None:
    """Listen here and pass the sockets on, so that we need not wait for the keepers to start."""
    with process, ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in paths]
        for listener, path in zip(listeners, paths, strict=True):
            Path(path).unlink(missing_ok=True)
            listener.bind(path)
            listener.listen(4096)
        settings = json.dumps([str(ssh_config or ""), width]).encode()
        socket.send_fds(process, [settings], [listener.fileno() for listener in listeners])


def _private_folder() -> Path:
    folder = Path(os.environ.get("XDG_RUNTIME_DIR") or "/tmp", f"clusterkit-keepers-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(0, "it is not private", str(folder))
    return folder


def _inherited() -> str:
    """Return a digest of all that a keeper inherits: a ProxyCommand or `Match exec` may depend on any of it."""
    variables = sorted(item for item in os.environ.items() if item[0] not in _CHANGES_NO_LOGIN)
    sources = (file for folder in Path(__file__).parents[:2] for file in os.scandir(folder) if file.is_file())
    code = [__version__, __file__, sys.executable, *(file.stat().st_mtime_ns for file in sources)]
    return _digest([variables, code, os.getcwd(), os.stat(".").st_ino, os.readlink("/proc/self/ns/net")])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
