"""Hosts on which logins and sudo need a password."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import BIN

pytestmark = pytest.mark.waits
LOGIN, SUDO = "--prompt-for-login-password", "--prompt-for-sudo-password"


def typing(passwords, *words):
    """With no terminal, the prompts read stdin."""
    argv, typed = [BIN / "ckit", *words], "".join(f"{each}\n" for each in passwords)
    done = subprocess.run(argv, input=typed, capture_output=True, text=True, start_new_session=True)
    assert not any(each in done.stdout + done.stderr for each in passwords) and "Traceback" not in done.stderr
    return done.returncode, done.stderr + done.stdout


def test_from_passwords_to_a_passing_smoke(labs, ckit):
    labs.down()
    password = ckit("lab.up", "--nodes", "3", "--user", labs.USER, "--passwords", "--json").json["password"]

    def refusals():
        return sum(
            int(labs.on(node, "grep -c 'Failed password' /var/log/sshd.log", check=False)) for node in labs.addresses
        )

    assert LOGIN in ckit("exec", "true", status=2).out
    status, said = typing(["mistyped"], "exec", "true", LOGIN)
    assert (status, refusals()) == (2, 1) and "refused the login password, so no other host" in said
    assert typing([password], "copy-id", LOGIN)[1].endswith("node[01-03]: the key is installed\n")
    assert "there already" in ckit("copy-id").out

    assert SUDO in ckit("exec", "true", "--sudo", status=2).out
    status, said = typing(["mistyped"], "exec", "true", "--sudo", SUDO)
    assert status == 2 and "== node[01-03] (3 hosts)" in said and "refused the sudo password" in said
    labs.on("node02", f"echo '{labs.USER} ALL=(ALL) NOPASSWD: ALL' >>/etc/sudoers")
    Path("limits.conf").write_text("* - memlock unlimited\n")
    chain = ("put", "limits.conf", "/etc/trial.conf", "--sudo", "exec", "stat -c %U /etc/trial.conf; id -un", "--sudo")
    status, said = typing([password], *chain, SUDO)
    assert status == 0 and said.endswith("== node[01-03] (3 hosts)\nroot\nroot\n")
    ckit("deploy", "build", "run", "teardown", "--plan", "smoke", "--case", "all_reduce_perf")
    kept = subprocess.run(["grep", "-rlsF", password, ".", os.environ["XDG_RUNTIME_DIR"]], capture_output=True)
    assert kept.stdout == b""
