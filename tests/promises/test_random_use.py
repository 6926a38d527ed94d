"""Two users edit, deploy, build, run, interrupt, resume, prune and tear down at random, on the same hosts.

Every case that gets a verdict must have printed and ended as it does on a fresh cluster, for the files as they were
when its run began. RANDOM_USE_SECONDS and RANDOM_USE_SEED make a longer or another run.
"""

import itertools
import json
import os
import random
import re
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.support.cli import BIN, sh, wait_for, write_files, write_plan

SECONDS, SEED = int(os.environ.get("RANDOM_USE_SECONDS", 0)), int(os.environ.get("RANDOM_USE_SEED", 1))
STEPS = 25
# Other tests run on this machine meanwhile, so the fresh cluster gets a lock of its own.
OWN_LOCK = 'touch lock /tmp/clusterkit.lock && mount --bind lock /tmp/clusterkit.lock && exec "$@"'
ALONE = ("unshare", "--mount", "sh", "-c", OWN_LOCK, "sh", BIN / "ckit")
HOSTS = ({"node01", "node02"}, {"node03", "node04"}, {"node02", "node03"})
NOT_READY = r"(?i)run `?(deploy|build)|has changed since"
IN_USE = r"held by|in use by|another chain"
MAIN = '#include <stdio.h>\n#include "value.h"\n#include <deployed.h>\nint main() { printf("%d %d\\n", VALUE, DEPLOYED); }\n'
PART = '#include <stdio.h>\n__attribute__((constructor)) static void part(void) { printf("part "); }\n'


@dataclass(frozen=True)
class Project:
    """All that a user can edit."""

    header: int = 0
    has_part: bool = True
    upload_name: str = "a"
    shared_upload: int = 0  # both users upload it to one path
    set_up: int = 0
    fails_on: str = "never"

    def edited(self, chance):
        choices = {
            "header": range(3),
            "has_part": (True, False),
            "upload_name": "abc",
            "shared_upload": range(3),
            "set_up": range(3),
            "fails_on": ("never", "part", "1", "b"),
        }
        name = chance.choice(list(choices))
        return replace(self, **{name: chance.choice([each for each in choices[name] if each != getattr(self, name)])})

    def write(self, folder, gates, container):
        for name in ("src", "in"):
            shutil.rmtree(folder / name, ignore_errors=True)
        texts = {
            "src/Makefile": "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -o $@ $^\n",
            "src/main.c": MAIN,
            "src/value.h": f"#define VALUE {self.header}\n",
            f"in/{self.upload_name}": "",
            "common/deployed.h": f"#define DEPLOYED {self.shared_upload}\n",
        }
        write_files(texts | ({"src/part.c": PART} if self.has_part else {}), folder)
        report = 'seen=$(echo $(app=${build.x}/app; $app; cd ${dir.work}; ls in made*; cat ~/common/*)); echo "$seen"'
        check = f'{report}; case " $seen " in *" {self.fails_on} "*) exit 1; esac'
        gate = f"[ ! -e {gates}/closed ] || touch {gates}/reached; while [ -e {gates}/closed ]; do sleep 0.1; done"
        write_plan(
            sh("before", check),
            sh("gate", gate),
            sh("after", check),
            path=folder / "plan.yaml",
            uploads=[{"source": "in", "to": "in"}, {"source": "common", "to": "~/common"}],
            setup=[f"touch made{self.set_up}"],
            build={"x": {"source": "src", "script": 'CPATH=~/common make -s; cp app "$OUT"'}},
            lifecycle={"stop": f"touch {folder}/stopped"},
            nodes="all",
            **{"container": {"image": "host", "mounts": [str(gates)]}} if container else {},
        )


@dataclass
class Started:
    project: Project
    hosts: set
    folder: Path
    process: object = None


class User:
    def __init__(self, name, lab):
        self.folder, self.project = Path(name).absolute(), Project()
        self.env = {"LOGNAME": name, "XDG_CACHE_HOME": str(Path(f"{name}-cache").absolute())}
        self.gates = Path(tempfile.mkdtemp(dir=lab.layout.shared))
        self.gates.chmod(0o777)
        self.live = self.interrupted = None


class World:
    def __init__(self, lab, ckit, seed, container):
        self.lab, self.ckit, self.chance, self.container = lab, ckit, random.Random(seed), container
        self.users = [User(name, lab) for name in ("ann", "bob")]
        self.history, self.counts, self.fresh, self.numbers = [], Counter(), {}, itertools.count()
        for user in self.users:
            user.project.write(user.folder, user.gates, container)

    def step(self):
        user, hosts = self.chance.choice(self.users), self.chance.choices(HOSTS, (4, 2, 1))[0]
        moves = ["edit"] * 4 + ["deploy", "build", "deploy build", "build --prune", "deploy build --prune", "teardown"]
        moves += ["finish", "finish", "interrupt", "interrupt"] if user.live else ["start"] * 3 + ["run"] * 2
        moves += [] if user.live else ["deploy build run", "deploy run", "build run", "deploy build run teardown"]
        moves += ["resume", "deploy build resume"] * 3 if user.interrupted and not user.live else []
        move = self.chance.choice(moves)
        self.history.append(f"{user.folder.name}: {move} on {sorted(hosts)}")
        self.counts[move] += 1
        if move in ("edit", "start", "finish", "interrupt"):
            getattr(self, move)(user, hosts)
        elif move.endswith("resume"):
            self.resume(user, move.split()[:-1])
        else:
            self.command(user, hosts, move.split())

    def edit(self, user, _):
        user.project = user.project.edited(self.chance)
        user.project.write(user.folder, user.gates, self.container)

    def words(self, hosts, words, out):
        at = words.index("run") + 1 if "run" in words else None
        words = [*words[:at], "--out", out, *words[at:]] if at else words
        return [*words, "--plan", "plan.yaml", "--exclude", ",".join(sorted(self.lab.addresses.keys() - hosts))]

    def command(self, user, hosts, words):
        run = Started(user.project, hosts, user.folder / f"out{next(self.numbers)}")
        (user.folder / "stopped").unlink(missing_ok=True)
        done = self.ckit(*self.words(hosts, words, run.folder), env=user.env, cwd=user.folder, status=None)
        if "teardown" in words:
            assert (user.folder / "stopped").exists() != self.anyone_runs(), done.err
        self.check(run, done, is_whole_chain=words[:2] == ["deploy", "build"], has_run="run" in words)

    def start(self, user, hosts):
        run = Started(user.project, hosts, user.folder / f"out{next(self.numbers)}")
        (user.gates / "reached").unlink(missing_ok=True)
        (user.gates / "closed").touch()
        run.process = self.ckit.start(
            *self.words(hosts, ["deploy", "build", "run"], run.folder), env=user.env, cwd=user.folder
        )
        wait_for(lambda: (user.gates / "reached").exists() or run.process.poll() is not None, 120)
        if run.process.poll() is None:
            user.live = run
        else:
            (user.gates / "closed").unlink()
            self.check(run, self.ckit.finish(run.process), is_whole_chain=True)

    def finish(self, user, _):
        run, user.live = user.live, None
        (user.gates / "closed").unlink()
        assert self.judged(run, self.ckit.finish(run.process)) == 3

    def interrupt(self, user, _):
        run, user.live = user.live, None
        run.process.send_signal(self.chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
        assert self.judged(run, self.ckit.finish(run.process)) == 1
        (user.gates / "closed").unlink()
        user.interrupted = run

    def resume(self, user, before):
        run = user.interrupted
        done = self.ckit(*before, "run", "--resume", run.folder, env=user.env, cwd=user.folder, status=None)
        if self.judged(run, done) == 3:
            user.interrupted = None
        else:
            self.require_reason(done, may_be_unready=not before or user.project != run.project)

    def anyone_runs(self):
        return any(user.live for user in self.users)

    def check(self, run, done, is_whole_chain, has_run=True):
        if has_run and run.folder.exists():
            assert self.judged(run, done) == 3 or re.search(IN_USE, done.err), done.err
        elif has_run or done.status:
            self.require_reason(done, may_be_unready=not is_whole_chain)

    def require_reason(self, done, may_be_unready):
        is_busy = self.anyone_runs() and re.search(IN_USE, done.err)
        assert done.status and (is_busy or (may_be_unready and re.search(NOT_READY, done.err))), done.err
        self.counts["refused"] += 1

    def judged(self, run, done):
        """Hold each case that has a verdict against a fresh cluster's, and count them."""
        found, expected = outcomes(run.folder), self.on_fresh_cluster(run.project)
        assert found == {name: expected[name] for name in found}, done.err
        if done.status == 0:
            assert [status for status, _ in found.values()] == ["pass"] * 3
        self.counts.update(f"verdict {status}" for status, _ in found.values())
        return len(found)

    def on_fresh_cluster(self, project):
        if project not in self.fresh:
            folder = Path(tempfile.mkdtemp(dir=".")).absolute()
            project.write(folder, folder, container=False)
            words = ("deploy", "build", "run", "--out", "out", "--plan", "plan.yaml", "--hosts", "localhost")
            self.ckit(*words, env={"HOME": tempfile.mkdtemp(dir=Path.cwd())}, cwd=folder, status=None, program=ALONE)
            self.fresh[project] = outcomes(folder / "out")
        return self.fresh[project]


def outcomes(folder):
    """Each judged case's status, and the line that all its ranks printed."""
    cases = [case for case in json.loads((folder / "run.json").read_text())["cases"] if case["status"] != "not-run"]
    assert not any(case["host"] for case in cases)
    return {
        case["name"]: (case["status"], set(re.findall(r".*DEPLOYED.*", (folder / case["log"]).read_text())))
        for case in cases
    }


@pytest.mark.heavy
@pytest.mark.timeout(SECONDS + 600)
@pytest.mark.parametrize(
    "container", [pytest.param(False, marks=pytest.mark.exhaustive), True], ids=["shared home", "containers"]
)
def test_every_verdict_is_a_fresh_clusters(lab, ckit, container):
    with nullcontext() if container else lab.shared_home():
        world, deadline = World(lab, ckit, SEED + container, container), time.monotonic() + SECONDS
        try:
            while len(world.history) < STEPS or time.monotonic() < deadline:
                world.step()
            for user in world.users:
                if user.live:
                    world.finish(user, None)
        finally:
            print("\n".join(world.history[-40:]), f"\n{len(world.history)} steps: {dict(world.counts)}")
            ckit.end_all()
        for user in world.users:
            ckit("teardown", env=user.env)
    assert world.counts["verdict pass"] + world.counts["verdict fail"] > 5
