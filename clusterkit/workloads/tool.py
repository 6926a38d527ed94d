"""What the workloads share whose output `explain` reads too."""

from abc import ABC, abstractmethod

from clusterkit.errors import InputError
from clusterkit.results.judge import Finding
from clusterkit.results.metrics import Metric
from clusterkit.results.tools.base import ToolReport
from clusterkit.workloads.base import Reports, Workload


class Tool(Workload, ABC):
    uses_collectives = False

    @abstractmethod
    def read(self, text: str) -> ToolReport: ...

    def metrics(self, reports: Reports) -> list[Metric]:
        return self._report(reports).metrics + super().metrics(reports)

    def notes(self, reports: Reports) -> list[str]:
        return self._report(reports).notes

    def reported_failure(self, reports: Reports) -> Finding | None:
        return self._report(reports).failure

    def lack_of_evidence(self, reports: Reports) -> Finding | None:
        return self._report(reports).gap

    def export_check(self) -> str:
        raise InputError(f"{self.case.title}: an export cannot read {self.kind}'s output; give it `kind: command`")

    def _report(self, reports: Reports) -> ToolReport:
        return self.read(reports.text)
