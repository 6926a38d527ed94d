"""Against real sshds: each thing that Fabric alone gets wrong."""

import os
import pty
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.cli import BIN, require, wait_for

pytestmark = pytest.mark.waits


def keygen(*args):
    subprocess.run(["ssh-keygen", "-q", *map(str, args)], check=True, capture_output=True)


def new_key(name, kind="ed25519", passphrase=""):
    keygen("-t", kind, "-N", passphrase, "-f", name)
    return Path(name).absolute()


@pytest.fixture
def without_openssh(tmp_path):
    """An ssh that only resolves settings, so that a test proves paramiko's path and not the fallback."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ssh").write_text(
        f'#!/bin/sh\ncase " $* " in *" -G "*) exec {shutil.which("ssh")} "$@" ;; esac\nexit 255\n'
    )
    (tmp_path / "bin/ssh").chmod(0o755)
    return {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}


@pytest.fixture
def agent(tmp_path):
    socket = f"/tmp/clusterkit-test-agent-{os.getpid()}"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as process:
        wait_for(Path(socket).exists)
        yield socket
        process.terminate()


def add_to(agent, key):
    subprocess.run(["ssh-add", "-q", key], env=os.environ | {"SSH_AUTH_SOCK": agent}, check=True)


def test_include_match_and_odd_syntax_are_read_as_ssh_reads_them(site, without_openssh):
    Path("more").write_text(
        f"Host alias\n HostName {site.ip['node02']}\n Port 22 # note\n ForwardAgent Yes\n ConnectTimeout 1m\n"
    )
    site.config(
        f"Include {Path('more').absolute()}\nMatch final all\n IdentityFile ~/missing-%h\nHost *\n ProxyJump none"
    )
    assert site.ask(hosts="alias", env=without_openssh)["alias"]["stdout"] == "node02\n"


def test_hosts_that_differ_only_in_one_setting_each_get_their_own(site, without_openssh):
    site.config("Host node02\n Port 1\nHost node0* !node01\n User nobody")
    answers = site.ask(hosts="node[01-03]", status=2, env=without_openssh)
    assert [answer["stdout"] for answer in answers.values()] == ["node01\n", "", ""]
    assert "port 1" in answers["node02"]["error"]


@pytest.mark.parametrize("form", ["hashed", "stale above", "alias", "markers beside"])
def test_known_hosts_forms_that_ssh_accepts(site, form, without_openssh):
    other = " ".join(new_key("other").with_suffix(".pub").read_text().split()[:2])
    ip, right = site.ip["node01"], site.host_key
    lines = {
        "stale above": f"{ip} {other}\n{ip} {right}",
        "alias": f"nickname {right}",
        "markers beside": f"@cert-authority *.invalid {other}\n@revoked * {other}\n{ip} {right}",
    }
    site.known.write_text(lines.get(form, f"{ip} {right}") + "\n")
    if form == "hashed":
        keygen("-H", "-f", site.known)
    site.config("HostKeyAlias nickname" if form == "alias" else "")
    assert site.ask(env=without_openssh)["node01"]["exit"] == 0


@pytest.mark.parametrize("fault", ["changed", "revoked"])
def test_a_changed_or_revoked_key_is_always_refused(site, fault):
    other = new_key("other").with_suffix(".pub").read_text()
    site.known.write_text(f"* {other}" if fault == "changed" else f"* {site.host_key}\n@revoked * {site.host_key}\n")
    site.config("StrictHostKeyChecking no")
    assert fault in site.ask("hostname", "--accept-new", status=2)["node01"]["error"]


def test_unknown_keys_get_one_error_and_then_accept_new(site, ckit):
    site.known.write_text("# no newline")
    done = ckit("exec", "hostname", "--hosts", "node[01-03]", "--ssh-config", "config", status=2)
    assert done.out.count("--accept-new") == 1
    assert "node[01-03]" in done.out
    site.ask("hostname", "--accept-new", hosts="node[01-03]")
    assert subprocess.check_output(["ssh", "-F", "config", "-oBatchMode=yes", "node03", "hostname"]) == b"node03\n"


def test_unknown_keys_get_one_question_on_a_terminal(site):
    site.known.write_text("")
    ours, theirs = pty.openpty()
    argv = [BIN / "ckit", "exec", "hostname", "--hosts", "node[01-03]", "--ssh-config", "config"]
    with subprocess.Popen(argv, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE) as process:
        os.write(ours, b"y\n")
        assert process.wait(30) == 0
    assert os.read(ours, 9999).count(b"Trust them?") == 1
    assert len(site.known.read_text().splitlines()) == 3


def test_the_named_agent_key_comes_before_eight_others(site, agent, without_openssh):
    for number in range(8):
        add_to(agent, new_key(f"wrong{number}"))
    add_to(agent, site.key)
    shutil.copy(f"{site.key}.pub", "only-public.pub")
    site.config(f"IdentityAgent {agent}\nIdentityFile {Path('only-public').absolute()}", key=False)
    assert len(site.ask(hosts="node[01-03]", env=without_openssh)) == 3


def test_a_refused_login_says_so(site):
    site.config(f"IdentityFile {new_key('locked', passphrase='a long phrase')}", key=False)
    error = site.ask(status=2)["node01"]["error"]
    assert "Permission denied" in error
    assert "ssh-add" in error


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_user_certificates_in_files_and_in_the_agent(site, agent, kind, without_openssh):
    authority, key = new_key("ca"), new_key("user", kind)
    keygen("-s", authority, "-I", "test", "-n", site.lab.USER, f"{key}.pub")
    site.lab.on("node02", f"echo '{authority.with_suffix('.pub').read_text()}' >/etc/ssh/ca.pub")
    site.reconfigure("node02", "TrustedUserCAKeys /etc/ssh/ca.pub")
    add_to(agent, key)
    site.config(key=False)
    assert site.ask(hosts="node02", env={"SSH_AUTH_SOCK": agent})["node02"]["exit"] == 0
    elsewhere = Path(f"{key}-cert.pub").rename("elsewhere").absolute()
    site.config(f"IdentityFile {key}\nCertificateFile {elsewhere}", key=False)
    assert site.ask(hosts="node02", env=without_openssh)["node02"]["exit"] == 0


def test_a_site_that_trusts_only_a_host_authority(site):
    authority = new_key("ca")
    Path("host.pub").write_text(site.host_key)
    keygen("-s", authority, "-I", "test", "-h", "-n", site.ip["node02"], "host.pub")
    site.lab.on("node02", f"echo '{Path('host-cert.pub').read_text()}' >/etc/ssh/host-cert.pub")
    site.reconfigure("node02", "HostCertificate /etc/ssh/host-cert.pub")
    site.known.write_text(f"@cert-authority * {authority.with_suffix('.pub').read_text()}")
    answers = site.ask(hosts="node[01-02]", status=2)
    assert (answers["node02"]["stdout"], answers["node01"]["exit"]) == ("node02\n", None)


def test_forty_hosts_share_one_login_at_each_bastion_in_order(site, without_openssh):
    site.config(f"Host t*\n HostName {site.ip['node03']}\n ProxyJump node01,node02")
    before = site.logins("node01"), site.logins("node02")
    answers = site.ask("echo $SSH_CLIENT", hosts="t[1-40]", env=without_openssh)
    assert {answer["stdout"].split()[0] for answer in answers.values()} == {site.ip["node02"]}
    assert (site.logins("node01"), site.logins("node02")) == (before[0] + 1, before[1] + 1)


def test_a_proxy_command_runs_in_a_shell(site):
    site.config(f"Host node03\n ProxyCommand true && ssh -F {Path('config').absolute()} -W %h:%p node01")
    assert site.ask("echo $SSH_CLIENT", hosts="node03")["node03"]["stdout"].startswith(site.ip["node01"])


@pytest.mark.parametrize("way", ["paramiko", "openssh"])
def test_a_whole_chain_logs_in_once(site, ckit, way):
    before = site.logins("node02")
    where = ("--hosts", "node[01-02]", "--ssh-config", "config")
    ckit("deploy", "build", "run", "teardown", "--plan", "smoke", *where, env={"CLUSTERKIT_SSH": way})
    ckit("disconnect")
    wait_for(lambda: not site.lab.running("sshd: tester"), 10, "the end of the logins")
    assert site.logins("node02") == before + 1


@pytest.mark.parametrize("way", ["paramiko", "openssh"])
def test_large_output_is_whole_and_utf8_undamaged(site, way):
    answer = site.ask("yes € | head -c 8000000; yes | head -c 5000000 >&2", env={"CLUSTERKIT_SSH": way})["node01"]
    assert (answer["stdout"], len(answer["stderr"])) == ("€\n" * 2_000_000, 5_000_000)


def test_one_frozen_or_dead_host_does_not_hide_the_others(site):
    site.config("ConnectTimeout 2")
    site.lab.fault("freeze", "node02")
    site.lab.fault("down", "node03")
    try:
        started = time.monotonic()
        answers = site.ask(hosts="node[01-03]", status=2)
        assert time.monotonic() - started < 30
    finally:
        site.lab.heal()
    assert answers["node01"] == {"exit": 0, "stdout": "node01\n", "stderr": "", "error": None}
    assert "did not answer within 2 s" in answers["node02"]["error"]
    assert "refused" in answers["node03"]["error"]


def test_two_ordinary_users_with_tcsh_a_chatty_login_and_a_shared_home(site, ckit, tmp_path):
    require(shutil.which("tcsh"), "tcsh")
    shared = site.lab.layout.shared
    for user, uid, shell in (("ann", 4001, "tcsh"), ("bob", 4002, "bash")):
        (shared / user).mkdir()
        os.chown(shared / user, uid, uid)
        for name in (".tcshrc", ".bashrc"):
            (shared / user / name).write_text("echo welcome\n")
        for node in site.ip:
            site.lab.on(node, f"echo '{user}:*:{uid}:{uid}::{shared}/{user}:/usr/bin/{shell}' >>/etc/passwd")
    runs = [
        ckit.start("deploy", "build", "run", "--wait", "--out", user, "teardown", "--plan", "smoke", "--no-container",
                   "--hosts", f"{user}@node[01-03]", "--ssh-config", "config", env={"LOGNAME": user})
        for user in ("ann", "bob")
    ]  # fmt: skip
    for done in map(ckit.finish, runs):
        assert done.status == 0, done.err
        assert "copied to" not in done.err
        assert "welcome" not in done.out


def test_the_ssh_binary_takes_turns_at_a_stock_bastion(site):
    site.config(f"Host t*\n HostName {site.ip['node03']}\n ProxyJump node01")
    assert len(site.ask(hosts="t[1-40]", env={"CLUSTERKIT_SSH": "openssh"})) == 40


@pytest.mark.parametrize("way", ["paramiko", "openssh"])
def test_an_sshd_that_allows_one_session_gets_more_connections(site, ckit, way):
    site.reconfigure("node02", "MaxSessions 1")
    where = ("--hosts", "node[02-03]", "--ssh-config", "config")
    ckit("deploy", "build", "run", "teardown", "--plan", "smoke", *where, env={"CLUSTERKIT_SSH": way})


def test_a_refusal_by_pam_is_shown_and_not_tried_again(site, ckit):
    refusal = "Access denied by pam_slurm_adopt: you have no active jobs on this node"
    site.lab.write(
        "node02", "/etc/pam.d/sshd", f"account optional pam_echo.so {refusal}\naccount required pam_deny.so\n"
    )
    site.reconfigure("node02", "UsePAM yes")
    said = ckit("deploy", "--plan", "smoke", "--hosts", "node02", "--ssh-config", "config", status=2).err
    assert (refusal in said, "waiting" in said) == (True, False)


def test_a_key_whose_kind_the_config_does_not_allow_is_not_used(site):
    site.config("PubkeyAcceptedAlgorithms rsa-sha2-512")
    assert "Permission denied" in site.ask(status=2)["node01"]["error"]
