"""perftest's programs, such as ib_write_bw: a server and a client, which pass by a whole table for each rail."""

import dataclasses
import re
from pathlib import Path

from msgspec.structs import replace

from clusterkit.errors import InputError
from clusterkit.job import HostPaths, Job
from clusterkit.results import judge
from clusterkit.results.judge import Finding
from clusterkit.results.tools import perftest
from clusterkit.results.tools.base import ToolReport
from clusterkit.scripts import script
from clusterkit.workloads.base import Reports
from clusterkit.workloads.tool import Tool

# As perftest.sh prints them.
_RAIL = re.compile(r"(?m)^clusterkit: rail (\S+)$")
_FAILED_RAIL = re.compile(r"clusterkit: rail (\S+) failed")
_NO_RAIL = "clusterkit: no rail"


class Perftest(Tool):
    kind = "perftest"
    is_client_and_server = True

    def check(self) -> None:
        case = self.case
        if (case.nodes, case.ranks) != (2, 2) or case.doubles:
            raise InputError(f"{case.title}: perftest takes `nodes: 2` or `pairs`, and one rank on each")
        if any(arg.startswith(("-d", "--ib-dev")) for arg in case.args):
            raise InputError(
                f"{case.title}: perftest is run on each NIC; choose them by NCCL_IB_HCA in `env`, not by -d"
            )

    def job(self, paths: HostPaths) -> Job:
        inputs = {"server": paths.server, "rails": " ".join(paths.rails), "folder": paths.logs}
        runner = script(Path(__file__).with_name("perftest.sh"), **inputs).strip()
        return dataclasses.replace(super().job(paths), runner=runner)

    def read(self, text: str) -> ToolReport:
        whole = ToolReport()
        _, *parts = _RAIL.split(text)
        for rail, printed in zip(parts[::2], parts[1::2], strict=True):
            report = perftest.read(printed)
            whole.metrics += [replace(metric, device=rail) for metric in report.metrics]
            whole.failure = whole.failure or report.failure
            if report.gap:
                whole.lacks(f"{rail}: {report.gap.summary}", report.gap.evidence)
        if not parts:
            whole.lacks("no rail was tried")
        return whole

    def reported_failure(self, reports: Reports) -> Finding | None:
        if _NO_RAIL in reports.text:
            return Finding("no-tests", "the hosts have no active RDMA port")
        if rail := _FAILED_RAIL.search(reports.text):
            # It names no host: the end that reports a bad link is as often the sound one.
            found = judge.explain_failure(reports.outputs[0])
            why = "perftest gave up" if found.cause == "unclassified" else found.summary
            return Finding(found.cause, f"{rail[1]}: {why}", evidence=found.evidence)
        return super().reported_failure(reports)
