"""A terminal on one node."""

import subprocess
import sys

from clusterkit.errors import InputError, suggestion
from clusterkit.plans.adjust import select
from clusterkit.remote.host import Host
from clusterkit.remote.quoting import quote
from clusterkit.run.placing import paths_on
from clusterkit.run.scratch import environment_script
from clusterkit.session.session import Session
from clusterkit.workloads import workload_of

_SHELL = "command -v bash >/dev/null && exec bash -i; exec sh -i"


def attach(session: Session, name: str, case: str | None) -> int:
    hosts = {host.name: host for host in session.cluster.hosts}
    if name not in hosts:
        raise InputError(f"{name} is not among the hosts; {suggestion(name, hosts)}")
    host = hosts[name]

    def prepare(host: Host) -> tuple[Host, str]:
        inner, setup = _with_case(session, host, case) if case else (_innermost(session, host), "")
        # In a file, since values may be secret and a command line is not.
        setup += f"export PS1={quote(f'{name} ')}'$PWD # '\n"
        script = f"file=$(mktemp) && printf %s {quote(setup)} >$file && echo $file"
        return inner, inner.run(script).checked("prepare the terminal").strip()

    inner, file = session.cluster.each(prepare, [host]).all()[name]
    wrapper = ["-it" if word == "-i" and sys.stdin.isatty() else word for word in inner.wrapper]
    return subprocess.call(host.link.terminal([*wrapper, "sh", "-c", f". {file}; rm -f {file}; {_SHELL}"]))


def _innermost(session: Session, host: Host) -> Host:
    if session.plan_if_given or session.options.no_container or session.cluster.hosts_are_containers:
        return session.command_target(host)
    if not session.surveys.containers(host):
        return host
    found = session.surveys.only_container(host)
    return host.inside(found.engine.enter(found.deployment))


def _with_case(session: Session, host: Host, name: str) -> tuple[Host, str]:
    case = session.readiness.at_site(select(session.plan, [], [name]).cases[0])
    session.builds.require()
    node = session.deployment.node(host, case.image)
    paths = paths_on(node, session.builds, case, "/tmp")
    folders = ":".join([*map(paths.fill, case.binary_dirs), *paths.programs])
    search = f'export PATH={quote(folders)}:"$PATH"\n' if folders else ""
    return node.host, node.exports + search + environment_script(workload_of(case).job(paths))
