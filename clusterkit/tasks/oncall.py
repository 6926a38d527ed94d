"""hosts, copy-id, exec, shell, attach, put, get, collect, doctor, inspect, triage and disconnect."""

import shlex
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from clusterkit import console
from clusterkit.errors import InputError
from clusterkit.tasks.chain import Chain
from clusterkit.tasks.declare import positive_number, task, whole_number
from clusterkit.tasks.options import AD_HOC, ON_HOSTS, STAGE
lazy from clusterkit.hosts.names import fold, folded_lines
lazy from clusterkit.hosts.text import read_text
lazy from clusterkit.oncall import execute as commands
lazy from clusterkit.oncall import transfer
lazy from clusterkit.oncall.doctor import diagnosis_lines, examine
lazy from clusterkit.oncall.doctor_record import write_alone
lazy from clusterkit.oncall.prompt import Prompt
lazy from clusterkit.oncall.public_key import install_key, read_public_key
lazy from clusterkit.oncall.stdin import PipedInput
lazy from clusterkit.remote.fanout import Outcomes
lazy from clusterkit.remote.ssh.keepers import end_all
lazy from clusterkit.report.write import write_page
lazy from clusterkit.results import record
lazy from clusterkit.results.record import require_unused
lazy from clusterkit.secrets import mask
lazy from clusterkit.session.attach import attach as open_terminal
lazy from clusterkit.tasks.results import conclude

_TIMEOUT = "Seconds that a command may take (default 300)."
_SUDO = "Run as root. If sudo needs a password, give --prompt-for-sudo-password."
_INSPECT_HELP: dict[str, Any] = {
    "match": "Inspect the job whose command line matches this regular expression.",
    "job": "Inspect this Slurm job. Its nodes are the hosts, unless --hosts gives a way to them by ssh.",
    "sudo": _SUDO,
}


@task(("exclude",), name="hosts", dry="runs")
def list_hosts(chain: Chain) -> None:
    """List the chosen hosts, with their logins, groups and labels. Contacts none of them.

    Example: ckit hosts --hosts inventory.ini:gpu --exclude rack=r2
    """
    choice, chosen = chain.session.choice, set(chain.session.host_names())
    if choice.scheduler:
        raise InputError(f"the hosts of {choice.origin} are the scheduler's to name; `exec hostname` asks it")
    specs = [spec for spec in choice.specs if spec.name in chosen]
    if not specs:
        raise InputError("--exclude leaves no host")
    console.say(f"hosts: {fold(chosen)} ({len(specs)}, from {choice.origin})")
    described = [asdict(spec) | {"labels": dict(spec.labels)} for spec in specs]
    chain.show((spec.line for spec in specs), {"hosts": described})


@task(ON_HOSTS, name="copy-id", key="The public key's file (default: that of the first key which ssh would offer).")
def copy_id(chain: Chain, key: str | None = None) -> None:
    """Install your public key on every host, so that logins need no password.

    Example: ckit copy-id --hosts 'gpu[01-16]' --prompt-for-login-password
    """
    cluster = chain.session.cluster
    line = read_public_key(key, cluster.identity_files())
    outcomes = cluster.each(lambda host: install_key(host, line))
    _show_outcomes(chain, outcomes, outcomes.values)


@task(
    AD_HOC,
    positional=["command"],
    name="exec",
    dry="runs",
    command="A command for sh. More words follow --.",
    script="The command is the path of a local script to run.",
    stream="Print each line as it comes, after its host's name.",
    sudo=_SUDO,
    timeout=_TIMEOUT,
    at_once="Run on at most this many hosts at a time.",
    rolling="Go through the hosts in order, one at a time or --at-once, and stop at the first failure.",
)
def execute(
    chain: Chain,
    command: str | None = None,
    script: bool = False,
    stream: bool = False,
    sudo: bool = False,
    timeout: str | None = None,
    at_once: str | None = None,
    rolling: bool = False,
) -> None:
    """Run a command everywhere, and print each distinct answer once.

    Example: ckit exec 'nvidia-smi -L' --hosts 'gpu[01-16]'
    """
    session, words = chain.session, chain.remainder
    if script and command:
        text = commands.local_script(read_text(Path(command)), words)
    elif command or words:
        # One word alone is a whole command line, as it is for ssh.
        line = words[0] if not command and len(words) == 1 else f"{command or ''} {shlex.join(words)}".strip()
        text = commands.shell_command(line)
    else:
        raise InputError("give a command: exec 'uname -r'")
    if chain.dry:
        return chain.show(
            [f"# on {fold(session.host_names()) or 'the hosts'}{', by sudo' if sudo else ''}", mask(text)]
        )
    command_target, limit = (
        session.root_target if sudo else session.command_target,
        positive_number(timeout, "timeout"),
    )
    width = whole_number(at_once, "at-once")
    cluster = session.cluster
    answers = commands.execute(
        cluster,
        cluster.hosts,
        command_target,
        text,
        limit,
        stream=stream and not chain.json,
        stdin=PipedInput.if_any(),
        at_once=width,
        rolling=rolling,
    )
    failed = {name: answer for name, answer in answers.items() if not answer.ok}
    if failed or not stream or chain.json:
        chain.show(commands.grouped(failed if stream else answers), {"hosts": answers})
    return chain.fail() if failed else None


@task(AD_HOC, sudo=_SUDO, timeout=_TIMEOUT)
def shell(chain: Chain, sudo: bool = False, timeout: str | None = None) -> None:
    """Open a prompt over all hosts that keeps its connections.

    Example: ckit shell --hosts 'gpu[01-16]'
    """
    session = chain.session
    if not Prompt(
        session.cluster,
        session.root_target if sudo else session.command_target,
        positive_number(timeout, "timeout"),
    ).loop():
        chain.fail()


@task((*AD_HOC, "arch", "quick"), positional=["host"], host="The host.", case="Start with this case's environment.")
def attach(chain: Chain, host: str | None = None, case: str | None = None) -> None:
    """Open a terminal in a node's container, or on the node if it has none.

    Example: ckit attach node02 --plan smoke --case all_reduce_perf
    """
    if not host:
        raise InputError("give a host: attach HOST")
    if open_terminal(chain.session, host, case):
        chain.fail()


@task(
    AD_HOC,
    positional=["source", "destination"],
    source="A local file or folder.",
    destination="Where it goes on each host.",
    sudo=_SUDO,
)
def put(chain: Chain, source: str | None = None, destination: str | None = None, sudo: bool = False) -> None:
    """Copy a file or folder to every host.

    Example: ckit put topo.xml /tmp/ --hosts lab
    """
    if not (source and destination):
        raise InputError("give both ends: put SOURCE DESTINATION")
    target = chain.session.root_target if sudo else chain.session.command_target
    _show_outcomes(chain, transfer.put(chain.session.cluster, target, Path(source), destination), "copied")


@task(
    AD_HOC,
    positional=["source", "destination"],
    source="A file or folder on the hosts. Its last part may hold * and ?.",
    destination="A local folder, which gets a folder a host.",
    sudo=_SUDO,
)
def get(chain: Chain, source: str | None = None, destination: str | None = None, sudo: bool = False) -> None:
    """Copy a file or folder from every host.

    Example: ckit get /var/log/syslog logs --hosts lab
    """
    if not (source and destination):
        raise InputError("give both ends: get SOURCE DESTINATION")
    target = chain.session.root_target if sudo else chain.session.command_target
    outcomes = transfer.get(chain.session.cluster, target, source, Path(destination))
    _show_outcomes(chain, outcomes, f"copied to {destination}/HOST")


def _show_outcomes(chain: Chain, outcomes: Outcomes[Any], done: str | dict[str, str]) -> None:
    hosts = {name: {"error": None} for name in outcomes.values}
    errors = {name: {"error": str(error)} for name, error in outcomes.errors.items()}
    said = dict.fromkeys(outcomes.values, done) if isinstance(done, str) else done
    chain.show([folded_lines(said | outcomes.errors)], {"hosts": hosts | errors})
    if errors:
        chain.fail()


@task(AD_HOC, verbose="List the checks that passed too.", out="A folder for a record, a page and the host lists.")
def doctor(chain: Chain, verbose: bool = False, out: str | None = None) -> None:
    """Check every node, and compare it with the others. With a plan, from where its ranks will run.

    Example: ckit doctor --hosts 'gpu[01-16]' --plan nccl
    """
    session = chain.session
    if out:
        require_unused(out)
    found, facts = examine(session.cluster, session.command_target, session.plan_if_given)
    chain.show(diagnosis_lines(found, verbose=verbose), {"findings": found})
    if out:
        console.say(f"report: {write_page(*write_alone(found, facts, session.cluster.hosts, out))}")
    if any(each.level == "failed" for each in found):
        chain.fail()


@task(AD_HOC, **_INSPECT_HELP, seconds="How long to watch (default 3). Give more than a step of the job takes.")
def inspect(
    chain: Chain, match: str | None = None, job: str | None = None, seconds: str | None = None, sudo: bool = False
) -> None:
    """Look at a running job on every host, and name the rank that holds it up.

    Example: ckit inspect --match train.py --hosts 'gpu[01-16]'
    """
    found = chain.session.inspect(match, job, whole_number(seconds, "seconds"), sudo=sudo)
    chain.show(found.lines(), found.document())
    if not found.is_clear:
        chain.fail()


@task(
    AD_HOC, **_INSPECT_HELP, out="The archive to write.", run="The run to include (default: latest, if there is one)."
)
def collect(
    chain: Chain,
    out: str | None = None,
    run: str | None = None,
    match: str | None = None,
    job: str | None = None,
    sudo: bool = False,
) -> None:
    """Make one archive for a support ticket, with secrets masked.

    Example: ckit collect --hosts 'gpu[01-16]' --out ticket.tar.gz
    """
    session = chain.session
    folders = [record.find_run(run).parent] if run else record.past_runs()[-1:]
    archive = Path(out or f"clusterkit-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz")
    reports = {"inspect.txt": session.inspect(match, job, sudo=sudo).lines()} if match or job else {}
    found, facts = examine(session.cluster, session.command_target, session.plan_if_given)
    reports["doctor.txt"] = list(diagnosis_lines(found, verbose=True))
    transfer.collect(session.cluster, facts, reports, folders, archive)
    chain.show([str(archive)], {"archive": str(archive)})
    if len(facts) < len(session.cluster.hosts):
        console.say("error: some hosts did not answer; the archive's doctor.txt names them")
        chain.fail()


@task(
    STAGE,
    all_pairs="Test every link, in about one round a host.",
    timeout="Seconds that one test may take.",
    line_gbps="The rate of one link in Gb/s, where the hosts do not tell it.",
    uplink_gbps="What a rack's uplink should carry in Gb/s, where there are too few racks to compare.",
    by="The hosts' label that names their racks, or none (default: switch, leaf, block or rack, if they have one).",
    duration="Keep testing for this many seconds, to catch a fault that comes and goes.",
    out="The run's folder (default: a new one under ./runs).",
)
def triage(
    chain: Chain,
    all_pairs: bool = False,
    timeout: str | None = None,
    line_gbps: str | None = None,
    uplink_gbps: str | None = None,
    by: str | None = None,
    duration: str | None = None,
    out: str | None = None,
) -> None:
    """Find the slow, failing or hanging hosts, NICs, links and racks, with real collectives.

    Example: ckit triage --hosts 'gpu[001-128]'
    """
    with conclude(chain):
        chain.session.triage(
            all_pairs,
            whole_number(timeout, "timeout"),
            positive_number(line_gbps, "line-gbps"),
            out,
            uplink_gbps=positive_number(uplink_gbps, "uplink-gbps"),
            by=by,
            duration=whole_number(duration, "duration"),
        )


@task()
def disconnect(chain: Chain) -> None:
    """Close the connections that earlier commands have kept.

    Example: ckit disconnect
    """
    found, busy = end_all()
    lines = ["the kept connections are closed" if found else "no connections are kept"]
    chain.show(
        [*lines, *(["those that a live command uses close when it ends"] if busy else [])], {"closed": found > 0}
    )


execute.takes_remainder = True
