"""Connections that outlive a command."""

import os
import signal
from pathlib import Path

import pytest

from clusterkit import start_up
from clusterkit.tasks import namespace
from tests.support.cli import wait_for

pytestmark = pytest.mark.waits
HERE = ("--hosts", "node01", "--ssh-config", "config")


def keepers_folder():
    return Path(os.environ["XDG_RUNTIME_DIR"], f"clusterkit-keepers-{os.getuid()}")


def keeper_ids():
    """Those of this test: they have its folder as theirs."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").samefile(".") and b"ssh.keeper" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
        except OSError:
            pass
    return found


def said(site, command="hostname", **options):
    return site.ask(command, **options)["node01"]["stdout"]


def test_several_commands_log_in_once_until_disconnect(site, ckit):
    before = site.logins("node01")
    assert [said(site) for _ in range(3)] == ["node01\n"] * 3
    assert site.logins("node01") == before + 1
    assert keepers_folder().stat().st_mode & 0o777 == 0o700
    assert "closed" in ckit("disconnect").out
    wait_for(lambda: not keeper_ids() and not site.lab.running("sshd: tester", ["node01"]), 10)
    said(site)
    assert site.logins("node01") == before + 2


def test_a_login_is_kept_whichever_hosts_come_with_it(site):
    first, second = site.ip["node01"], site.ip["node02"]
    site.ask(hosts=f"{first},{second}")
    before = site.logins("node01") + site.logins("node02")
    for hosts in (first, second):
        site.ask(hosts=hosts)
    assert site.logins("node01") + site.logins("node02") == before


def test_a_setting_or_a_folder_that_others_can_enter_means_no_keeper(site):
    said(site, env={"CLUSTERKIT_KEEP_CONNECTIONS": "0"})
    assert not keepers_folder().exists()
    keepers_folder().mkdir(mode=0o755)
    assert said(site) == "node01\n"
    assert not keeper_ids()
    keepers_folder().rmdir()


@pytest.mark.usefixtures("kept_or_not")
def test_nothing_of_one_command_reaches_the_next(site):
    look = "echo $PWD $(umask) $X $(ulimit -n); type f"
    fresh = said(site, f"{look}; :")
    said(site, "cd /tmp; umask 0; export X=1; ulimit -n 99; f() { :; }; nohup sleep 7101 >/dev/null 2>&1 &")
    wait_for(lambda: not site.lab.running("sleep 7101"), 5)
    assert said(site, f"{look}; :") == fresh


def test_an_edit_to_the_login_files_takes_effect_at_once(site):
    said(site)
    site.lab.as_user("node01", "touch .bashrc; cp .bashrc kept; sleep 0.1; echo export X=new >.bashrc")
    try:
        assert said(site, "echo $X") == "new\n"
    finally:
        site.lab.as_user("node01", "mv kept .bashrc")


def test_an_edit_to_the_ssh_config_or_the_known_hosts_takes_effect_at_once(site):
    said(site)
    site.config(f"Host node01\n HostName {site.ip['node02']}")
    assert said(site) == "node02\n"
    site.known.write_text("")
    assert "host key" in site.ask(status=2)["node01"]["error"]


@pytest.mark.usefixtures("kept_or_not")
def test_a_killed_command_leaves_no_job(site, ckit):
    command = ckit.start("exec", "sleep 7102", *HERE)
    wait_for(lambda: site.lab.running("^S.* sleep 7102"))
    command.kill()
    wait_for(lambda: not site.lab.running("sleep 7102"), 5)


def test_a_keeper_that_dies_leaves_no_job_and_the_next_command_works(site, ckit):
    command = ckit.start("exec", "sleep 7103", *HERE)
    wait_for(lambda: site.lab.running("^S.* sleep 7103"))
    os.kill(*keeper_ids(), signal.SIGKILL)
    assert ckit.finish(command).status == 2
    wait_for(lambda: not site.lab.running("sleep 7103"), 5)
    assert said(site) == "node01\n"


def test_a_frozen_keeper_is_replaced(site):
    said(site)
    (frozen,) = keeper_ids()
    os.kill(frozen, signal.SIGSTOP)
    try:
        assert said(site) == "node01\n"
    finally:
        os.kill(frozen, signal.SIGCONT)
    wait_for(lambda: frozen not in keeper_ids(), 10)


def test_a_connection_that_the_host_has_dropped_is_made_anew(site):
    session = said(site, "echo $SSH_CONNECTION").split()[1]
    site.lab.on("node01", f"kill $(ss -Htnp dport = :{session} | grep -o 'pid=[0-9]*' | cut -c5-)", check=False)
    assert said(site, "echo $SSH_CONNECTION").split()[1] != session


def test_a_keeper_that_was_started_early_and_not_needed_exits(ckit):
    ckit("exec", "true", "--hosts", "missing.txt", status=1)
    assert keepers_folder().exists()
    wait_for(lambda: not keeper_ids(), 10)


def test_a_keeper_is_started_early_for_just_the_tasks_that_use_hosts():
    assert {name for name, task in namespace.tasks.items() if "ssh_config" in task.shared} == start_up.TASKS_ON_HOSTS
    assert start_up.seems_to_need_ssh(["deploy", "--hosts", "gpu[1-4]"])
    assert not any(start_up.seems_to_need_ssh(["run", word]) for word in ("--dry", "--hosts=localhost", "slurm:main"))


def test_what_exec_starts_on_this_machine_has_every_core(site, ckit):
    proxy = f"sh -c 'nproc >{Path.cwd()}/cores; exit 1'"
    Path("config").write_text(f"Host far\n ProxyCommand {proxy}\n{Path('config').read_text()}")
    ckit("exec", "true", "--hosts", "node01,far", "--ssh-config", "config", status=2)
    here = ckit("exec", "nproc", "--hosts", "node01,localhost", "--ssh-config", "config", "--json").json["hosts"]
    assert here["localhost"]["stdout"] == Path("cores").read_text() == f"{len(os.sched_getaffinity(0))}\n"
