"""git on the controller, and our cache of clones."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import platformdirs

from clusterkit.deploy.naming import digest
from clusterkit.errors import InputError
from clusterkit.secrets import holds_secret

_FETCH_TIMEOUT = 1800
_LOGIN_HELPER = (
    """!f() { printf 'username=%s\\npassword=%s\\n' "$CLUSTERKIT_GIT_USER" "$CLUSTERKIT_GIT_PASSWORD"; }; f"""
)


@dataclass(frozen=True)
class Clone:
    folder: Path
    login: Mapping[str, str]  # variables for git

    def git(self, *args: str, timeout: float = _FETCH_TIMEOUT) -> str:
        return git(self.folder, *args, timeout=timeout, variables=self.login)

    def succeeds(self, *args: str) -> bool:
        try:
            self.git(*args)
        except InputError:
            return False
        return True


@contextmanager
def cached_clone(location: str) -> Iterator[Clone]:
    """Give our clone of a repository, for one user of it at a time."""
    url, login = _without_login(location)
    cache = platformdirs.user_cache_path("clusterkit", ensure_exists=True) / "clones"
    cache.mkdir(mode=0o700, exist_ok=True)
    clone = Clone(cache / digest(url), login)
    clone.folder.mkdir(exist_ok=True)
    own = clone.folder / ".git"
    with clone.folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (own / "clusterkit").exists():
            shutil.rmtree(own, ignore_errors=True)
            clone.git("init", "-q")
            clone.git("remote", "add", "--", "origin", url)
            (own / "clusterkit").touch()
        for stale in own.glob("*.lock"):  # from a git that was killed
            stale.unlink()
        yield clone


def _without_login(location: str) -> tuple[str, dict[str, str]]:
    """Move a URL's token into variables, so that it is in no file and on no command line."""
    parts = urlsplit(location) if location.startswith(("http://", "https://")) else None
    if not parts or not (parts.password or holds_secret(location)) or parts.username is None:
        return location, {}
    server = parts.netloc.rpartition("@")[2]
    key, first = f"credential.{parts.scheme}://{server}.helper", int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    login = {"CLUSTERKIT_GIT_USER": unquote(parts.username), "CLUSTERKIT_GIT_PASSWORD": unquote(parts.password or "")}
    for number, helper in enumerate(("", _LOGIN_HELPER), first):  # the empty one drops any that would store it
        login |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": helper}
    return parts._replace(netloc=server).geturl(), login | {"GIT_CONFIG_COUNT": str(first + 2)}


def git(folder: Path, *args: str, timeout: float = _FETCH_TIMEOUT, variables: Mapping[str, str] = {}) -> str:
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **variables}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *args], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
    except FileNotFoundError:
        raise InputError("git is not installed on this machine") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"git {args[0]} gave no answer within {timeout:g} s") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        raise InputError(f"git {args[0]}: {next((x for x in lines if x.startswith('fatal')), ' '.join(lines))}")
    return os.fsdecode(done.stdout)
