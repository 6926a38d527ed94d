"""A secret stays secret."""

import base64
import http.server
import json
import shlex
import subprocess
import tarfile
import threading
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit import secrets
from clusterkit.plans.load import load_plan
from tests.support.cli import commit, git, sh, write_files, write_plan

ENV = {"ARG_TOKEN": "hush-arg", "SETUP_TOKEN": "hush-header", "DB_PASSWORD": "hush'hush-tail", "MPI_SECRET": "hush-mpi"}
LIST_PROCESSES = "cat /proc/[0-9]*/cmdline | tr '\\0' ' ' >{}"


def written():
    found = {str(path): path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}
    with tarfile.open("ticket.tar.gz") as archive:
        return found | {member.name: archive.extractfile(member).read() for member in archive}


def test_no_file_or_output_holds_a_secret_wherever_it_was_expanded(ckit):
    write_files({"src/a": ""})
    printing = 'echo "$HDR $DB_PASSWORD $0" | tee ${dir.logs}/own.log ${dir.logs}/own.json; exit 1'
    case = {
        "name": "c",
        "binary": "sh",
        "args": ["-c", printing, "${ARG_TOKEN}"],
        "matrix": {"env": {"K": ["${ARG_TOKEN}"]}},
    }
    build = {
        "source": "src",
        "script": 'printf hu; sleep 0.1; echo "${1#hu}"; touch "$OUT/a"',
        "flags": ["${ARG_TOKEN}"],
    }
    env = {"HDR": "Bearer ${SETUP_TOKEN}", "DB_PASSWORD": "${DB_PASSWORD}"}
    plan = write_plan(
        case, env=env, mpi_args="-x M=${MPI_SECRET}", build={"x": build}, lifecycle={"start": "printf $ARG_TOKEN"}
    )
    here, outputs = ("--plan", plan, "--hosts", "localhost"), {}
    for words in (
        "deploy build run",
        "build run --dry",
        "plan --origins",
        "plan --json",
        "plan --to yaml",
        "report --format junit",
        "explain latest",
        "collect --out ticket.tar.gz",
        "export --to sh",
    ):
        done = ckit(*words.split(), *here, env=ENV, status=None)
        outputs[words] = (done.out + done.err).encode()
    assert b"Bearer *** *** ***" in written()[next(name for name in written() if name.endswith("own.log"))]
    assert [name for name, data in (written() | outputs).items() if b"hush" in data] == []


def test_no_command_line_of_ours_holds_a_secret(lab, ckit):
    write_files({"src/a": ""})
    seen = lab.layout.shared / "command-lines"
    look = LIST_PROCESSES.format(f">{seen}")
    build = {"source": "src", "script": f'{look}; touch "$OUT/a"', "flags": ["${ARG_TOKEN}"]}
    case = sh("c", f'{look}; [ "$M$FROM_ENGINE" = "$EXPECTED" ]', env={"EXPECTED": "${MPI_SECRET}${ARG_TOKEN}"})
    container = {"image": "host", "mounts": [str(seen.parent)], "options": ["-e", "FROM_ENGINE=${ARG_TOKEN}"]}
    settings = {"nodes": 2, "mpi_args": "-x M=${MPI_SECRET}", "setup": [f"X_TOKEN=hush-literal; {look}"]}
    plan = ("--plan", write_plan(case, build={"x": build}, container=container, **settings), "--exclude", "node[03-04]")
    ckit("deploy", "build", "run", *plan, env=ENV)
    started_by = lab.as_user("node01", "podman inspect -f '{{.Config.CreateCommand}}' $(podman ps -q)")
    ckit("teardown", *plan, env=ENV)
    assert ("mpirun" in seen.read_text(), "hush" in seen.read_text() + started_by) == (True, False)


def test_a_written_plan_and_an_export_take_their_secrets_from_the_environment(ckit, monkeypatch):
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    plan = write_plan(sh("c", 'echo "$HDR"', env={"HDR": "Bearer ${DB_PASSWORD}"}))
    Path("again.yaml").write_text(ckit("plan", "--plan", plan, "--to", "yaml").out)
    assert load_plan("again.yaml").cases == load_plan(plan).cases
    script = ckit("export", "--to", "sh", "--plan", plan, "--hosts", "localhost").out
    run = partial(subprocess.run, ["sh"], input=script, capture_output=True, text=True)
    assert "HDR: set it first" in run().stderr
    monkeypatch.setenv("HDR", "given")
    assert "given\n" in run().stdout


def test_a_git_token_is_used_and_kept_nowhere(ckit):
    class Private(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == "Basic " + base64.b64encode(b"ci:hush-git").decode():
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    write_files({"src/a": "", "home/.gitconfig": "[credential]\nhelper = store\n"})
    commit("src")
    git("src", "update-server-info")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Private) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = f"http://ci:${{GIT_TOKEN}}@127.0.0.1:{server.server_port}/src/.git"
        plan = write_plan(sh("c", ":"), build={"x": {"source": source, "script": 'cp a "$OUT"'}})
        ckit("build", "run", "--plan", plan, "--hosts", "localhost", env={"GIT_TOKEN": "hush-git", "no_proxy": "*"})
        server.shutdown()
    assert [path for path in Path().rglob("*") if path.is_file() and b"hush-git" in path.read_bytes()] == []


@given(st.text(st.sampled_from("'\"\\$ &<%é"), max_size=4))
def test_a_secret_is_masked_however_it_is_quoted(middle):
    value = f"hush{middle}quiet"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(secrets, "_names", {})
        patch.setattr(secrets, "_spellings", [])
        secrets.remember({"A_PASSWORD": value})
        for text in (value, shlex.quote(shlex.quote(f"X={value}")), json.dumps(value), repr(value)):
            assert "quiet" not in secrets.mask(text)


def test_masking_leaves_reports_and_binary_files_readable():
    assert json.loads(secrets.mask_bytes(b'["TOKEN=", "TOKEN=abc"]', "a.json")) == ["TOKEN=", "TOKEN=***"]
    secrets.remember({"A_TOKEN": "hush-binary"})
    assert secrets.mask_bytes(b"\0KEY=1 hush-binary") == b"\0KEY=1 ***********"
