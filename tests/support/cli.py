"""Run the installed command as a user does."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

BIN = Path(sys.executable).parent
TESTS = Path(__file__).parents[1]
PROJECTS, STANDINS = TESTS / "projects", TESTS / "standins"
TOOLS = Path("/opt/clusterkit-tools")
DATA = TESTS.parents[1] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="other people's files, in ../shared/data, are absent")


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def cases(self):
        return {case["name"]: case for case in self.json["cases"]}


class Ckit:
    def __init__(self):
        self._started = []

    def __call__(self, *args, status=0, stdin="", env=None, program=(BIN / "ckit",), cwd=None):
        argv = [*program, *map(str, args)]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd)
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, (
            f"exit {done.returncode}\n{done.stderr}\n{done.stdout[-3000:]}"
        )
        return Done(done.returncode, done.stdout, done.stderr)

    def start(self, *args, env=None, cwd=None):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        self._started.append(
            subprocess.Popen([BIN / "ckit", *map(str, args)], text=True, env=os.environ | (env or {}), cwd=cwd, **pipes)
        )
        return self._started[-1]

    @staticmethod
    def finish(process):
        out, err = process.communicate(timeout=120)
        assert "Traceback" not in err, err
        return Done(process.returncode, out, err)

    def end_all(self):
        for process in self._started:
            process.kill()
            process.communicate()


def write_plan(*cases, path="plan.yaml", **settings):
    Path(path).write_text(
        yaml.safe_dump({"name": "trial", **settings, "suites": [{"name": "s", "cases": list(cases)}]})
    )
    return path


def write_files(texts, folder="."):
    for name, text in texts.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def sh(name, script, **settings):
    """A case that runs a script on every rank."""
    return {"name": name, "binary": "sh", "args": ["-c", script], **settings}


def wait_for(condition, seconds=30, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up on {what} after {seconds} s"
        time.sleep(0.1)
    return value


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *args], text=True, stderr=subprocess.STDOUT).strip()


def commit(folder, tag=None):
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "change", "--allow-empty")
    if tag:
        git(folder, "tag", "-a", tag, "-m", tag)
    return git(folder, "rev-parse", "HEAD")


def with_standins(**variables):
    """The environment in which this machine seems to have the GPUs that the variables describe."""
    return {"PATH": f"{STANDINS}:{os.environ['PATH']}", **variables}
