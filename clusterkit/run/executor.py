"""Start one case on some of a deployment's nodes, and return its result."""

import secrets
import threading
from collections.abc import Sequence
from pathlib import Path

from clusterkit.build.builds import Builds
from clusterkit.deploy.deployment import Deployment
from clusterkit.deploy.hold import Busy
from clusterkit.deploy.node import Node
from clusterkit.errors import ClusterError
from clusterkit.facts import gpus, rdma
from clusterkit.facts.probe import script
from clusterkit.hosts.names import folded_lines
from clusterkit.plans.model import Case
from clusterkit.remote.fanout import fan_out
from clusterkit.remote.quoting import join
from clusterkit.results.causes import causes
from clusterkit.results.judge import Finding
from clusterkit.results.record import CaseResult
from clusterkit.run.case_result import fill_result
from clusterkit.run.evidence import LOG, CaseHost, Evidence
from clusterkit.run.launch import Launch
from clusterkit.run.outage import Outages
from clusterkit.run.placing import Placer
from clusterkit.run.readiness import Readiness
from clusterkit.secrets import mask, masked

_STATE_PROBES = gpus.STATE_PROBES | rdma.PROBES
_MOST_STARTS = 3
_SIGNS_OF_AN_ENDING = (None, "unclassified", "node-lost", "wrong-placement", "incomplete-results")


def blank_result(case: Case) -> CaseResult:
    return CaseResult(
        suite=case.suite,
        name=case.name,
        variant_of=case.variant_of,
        refs=case.refs,
        kind=case.kind,
        binary=mask(case.binary),
        args=list(map(mask, case.args)),
        env=masked(case.env),
        image=masked(case.image),
        ranks=case.ranks,
    )


def _not_run(case: Case, nodes: Sequence[Node], why: str) -> CaseResult:
    result = blank_result(case)
    result.hosts, result.summary = [node.name for node in nodes], why
    return result


class CaseExecutor:
    def __init__(self, deployment: Deployment, builds: Builds, readiness: Readiness) -> None:
        self.deployment, self.builds, self.readiness = deployment, builds, readiness
        self.plan, self.cluster = deployment.plan, deployment.cluster
        self._placer = Placer(deployment, builds, readiness)
        self.interrupt = threading.Event()
        self._outages = Outages(self.cluster, deployment.hold, self.interrupt)
        self.running: dict[str, Launch] = {}
        self.ended: str | None = None  # why no more cases can start

    def check(self, cases: Sequence[Case]) -> None:
        """Refuse now what no case could survive."""
        self.readiness.require(cases)
        self.deployment.require_current()
        self.builds.require()

    def execute(self, case: Case, nodes: Sequence[Node], folder: Path, run_folder: Path) -> CaseResult:
        """Run a sized case. Its logs go to `folder`, which is inside `run_folder`.

        If the controller is cut off meanwhile, the case is started again when the hosts are back.
        """
        case = self.readiness.at_site(case)
        if finding := self.readiness.certain_failure(case, nodes):
            result = _not_run(case, nodes, "")
            result.fail(finding)
            return result
        outages: list[str] = []
        while True:
            start = self._outages.now()
            if problem := self._why_not_ours(nodes):
                return _not_run(case, nodes, problem)
            launch = Launch(self._placer.place(case, nodes), folder, self.interrupt)
            result = self._launch(launch, case, folder, run_folder)
            result.notes += [f"started again, since {outage}" for outage in outages]
            lost = launch.observed.lost
            if result.status != "pass" and self._job_has_ended(result):
                return result
            if result.status == "pass" or not (outage := self._outages.since(start, lost)):
                self.cluster.drop(lost)
                problem = None if lost else self._why_not_ours(nodes)
                return _not_run(case, nodes, problem) if problem else result
            outages.append(outage)
            if self._outages.gave_up:
                self.ended = f"{outage}; go on with `run --resume` when they can be reached"
                return _not_run(case, nodes, self.ended)
            launch.collect_from_lost_hosts()
            folder.rename(f"{folder}.cut-off.{secrets.token_hex(2)}")
            if len(outages) == _MOST_STARTS:
                return _not_run(case, nodes, f"{outage}, each of {_MOST_STARTS} times")

    def _launch(self, launch: Launch, case: Case, folder: Path, run_folder: Path) -> CaseResult:
        nodes, launcher = launch.placed.nodes, launch.placed.launcher
        result = _not_run(case, nodes, "")
        self.running[str(folder)] = launch
        try:
            observed = launch.run()
        finally:
            del self.running[str(folder)]
        if observed.status != 0 and not (observed.interrupted or observed.absent):
            self._keep_state([node for node in nodes if node.name not in observed.lost], observed.clocks, folder)
        addresses = zip(nodes, launcher.placement.addresses, strict=True)
        hosts = [CaseHost(node.name, node.hostname, address, node.facts) for node, address in addresses]
        fill_result(result, Evidence(launch.placed.workload.case, hosts, observed, folder), launcher)
        result.log = str(folder.relative_to(run_folder) / LOG)
        result.command = mask(join(launcher.command_for(observed.binary)))
        result.notes = list(map(mask, result.notes))
        self._account_for_builds(result)
        return result

    def _job_has_ended(self, result: CaseResult) -> bool:
        """Ask the scheduler. A failure that its ending explains is no result, and the case can be resumed."""
        try:
            reason = self.cluster.scheduler and self.cluster.scheduler.end_reason()
        except ClusterError:  # it is out of reach too
            return False
        if reason:
            self.ended = reason
            if result.cause in _SIGNS_OF_AN_ENDING or causes()[result.cause or ""].weight < 2:
                result.fail(Finding("job-ended", reason), "not-run")
        return bool(reason)

    def _why_not_ours(self, nodes: Sequence[Node]) -> str | None:
        """Take again each hold that was lost. A host that someone else has had meanwhile is dropped."""
        hold = self.deployment.hold
        errors = fan_out([node.bare for node in nodes if hold.is_lost(node.bare)], hold.take).errors
        self.cluster.drop({name: error for name, error in errors.items() if isinstance(error, Busy)})
        dropped = self.cluster.dropped
        return folded_lines({node.name: dropped[node.name] for node in nodes if node.name in dropped}) or None

    def _account_for_builds(self, result: CaseResult) -> None:
        if result.rows and result.device == "gpu" and self.builds.has_debug_library:
            result.notes.append("the library is a debug build, which is slower")
        if result.status == "pass" and self.builds.only_funcs and not result.validated:
            result.fail(Finding("incomplete-results", "a --quick library needs validation, and the table shows none"))

    def _keep_state(self, nodes: Sequence[Node], clocks: dict[str, float], folder: Path) -> None:
        """Keep each host's kernel log for the case's own time, and its GPUs and NICs now."""

        def keep(node: Node) -> None:
            since = clocks.get(node.name, float("inf")) - 1
            kernel = node.bare.run(f"dmesg | awk -F'[][]' '$2 + 0 >= {since}' | tail -n 2000", timeout=15)
            state = node.bare.run(script(_STATE_PROBES), timeout=30).stdout
            (folder / node.name).mkdir(exist_ok=True)
            (folder / node.name / "kernel.log").write_text(mask(kernel.stdout or kernel.stderr), "utf-8")
            (folder / node.name / "devices.txt").write_text(mask(state), "utf-8")

        fan_out([node for node in nodes if node.name in clocks], keep)
