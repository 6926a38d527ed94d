import signal
from pathlib import Path

import pytest

from clusterkit.deploy.engines import ENGINES, ContainerSpec
from clusterkit.facts.probe import Facts
from tests.support.cli import sh, wait_for, with_standins, write_plan

PAIR = ("--hosts", "lab", "--exclude", "node[03-04]")


def test_a_second_deploy_changes_nothing_and_a_changed_setting_replaces(lab, ckit):
    Path("data").mkdir()
    Path("data/a b").write_text("one")
    settings = {"uploads": [{"source": "data", "to": "in"}], "setup": ["cat 'in/a b' >>seen"]}
    case = sh("c", "cat ${dir.work}/seen; cat /proc/1/comm")
    plan = ("--plan", write_plan(case, container="host", **settings), *PAIR)
    ckit("teardown", *plan)
    assert "is not running; run deploy" in ckit("run", *plan, status=1).err
    assert "created, uploads and set-up done" in ckit("deploy", *plan).err
    assert ckit("deploy", *plan).err.endswith("unchanged\n")
    Path("data/a b").write_text("two")
    ckit("deploy", "run", "--out", "out", *plan)
    assert Path("out/logs/001-c/output.log").read_text() == "twopodman-init\n"
    write_plan(case, container={"image": "host", "mounts": ["/var/log:/logs:ro"]}, **settings)
    assert "other settings; run deploy" in ckit("run", *plan, status=1).err
    assert "replaced" in ckit("deploy", *plan).err
    assert "clusterkit-root-tester-trial" in ckit("status", *PAIR).out
    ckit("teardown", *plan)
    assert "clusterkit-root-tester-trial" not in ckit("status", *PAIR).out


def test_with_no_temporary_folder_the_host_image_fails_and_leaves_the_home_alone(lab):
    script = ENGINES["podman"](("false",), Facts()).start_script(ContainerSpec("p", "host"))
    after = f"cd $(mktemp -d); (export TMPDIR=/nothing\n{script}\n); echo $? $(stat -c %a .) $(ls)"
    assert lab.on("node01", after) == "1 700"


def test_teardown_removes_only_its_own_users_containers(lab, ckit):
    for user in ("ann", "bob"):
        ckit("deploy", "--plan", "smoke", *PAIR, env={"LOGNAME": user})
    ckit("teardown", *PAIR, env={"LOGNAME": "ann"})
    names = lab.as_user("node01", "podman ps --format '{{.Names}}'").split()
    assert ("clusterkit-bob-tester-smoke" in names, "clusterkit-ann-tester-smoke" in names) == (True, False)
    ckit("teardown", *PAIR, env={"LOGNAME": "bob"})


def test_deploy_waits_for_a_host_that_is_starting(lab, ckit):
    lab.fault("down", "node02")
    deploying = ckit.start("deploy", "--plan", "smoke", *PAIR)
    assert any("waiting up to" in line for line in deploying.stderr)
    lab.heal()
    assert ckit.finish(deploying).status == 0


def test_the_chain_goes_on_without_a_dead_host_and_fails(lab, ckit):
    lab.fault("down", "node01")
    done = ckit(
        "deploy", "--timeout", "0", "build", "run", "--case", "all_reduce_perf", "--plan", "smoke", "--json", status=2
    )
    assert (done.cases["all_reduce_perf"]["hosts"], list(done.json["unusable_hosts"])) == (
        ["node02", "node03", "node04"],
        ["node01"],
    )


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ({"container": {"image": "host", "engine": "docker"}}, 1, "no usable container engine (docker)"),
        ({"container": "localhost/nothing:1"}, 2, "could not start a container from localhost/nothing:1"),
        ({"gpu": "amd"}, 1, "--rehearse"),
        ({"setup": ["echo because; exit 4"]}, 2, "set-up step 1 exited 4:\n    because"),
        ({"uploads": [{"source": "nothing", "to": "x"}]}, 1, "nothing: the plan uploads it"),
    ],
)
def test_what_cannot_be_deployed_is_named(lab, ckit, settings, status, message):
    assert message in ckit("deploy", "--plan", write_plan(sh("c", ":"), **settings), *PAIR, status=status).err


AZURE = with_standins(AZURE_SUBSCRIPTION="s", AZURE_RESOURCE_GROUP="g; x", AZURE_VMSS="v")
CALLS = [f"vmss {verb} --subscription s --resource-group g; x --name v" for verb in ("start", "deallocate")]


def test_machines_are_stopped_when_no_host_ever_answers(ckit):
    plan = write_plan(sh("c", ":"), extends="azure-vmss")
    ckit(
        "deploy", "--timeout", "1", "run", "teardown", "--plan", plan, "--hosts", "127.0.0.1:1999", env=AZURE, status=2
    )
    assert Path("az-calls").read_text().splitlines() == CALLS


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_machines_are_stopped_after_an_interrupt(ckit, number):
    plan = write_plan(sh("c", "touch started; sleep 60"), extends="azure-vmss")
    chain = ckit.start("deploy", "run", "teardown", "--plan", plan, "--hosts", "localhost", env=AZURE)
    wait_for(Path("started").exists)
    chain.send_signal(number)
    assert ckit.finish(chain).status == 130
    assert Path("az-calls").read_text().splitlines() == CALLS


def test_a_failed_stop_is_loud_and_a_dry_run_starts_nothing(ckit):
    chain = (
        "deploy",
        "run",
        "teardown",
        "--plan",
        write_plan(sh("c", ":"), extends="azure-vmss"),
        "--hosts",
        "localhost",
    )
    assert "az vmss deallocate" in ckit(*chain, "--dry", env=AZURE).out
    assert not Path("az-calls").exists()
    assert "COSTING MONEY" in ckit(*chain, env=AZURE | {"STANDIN_AZ_FAILS": "deallocate"}, status=2).err
