"""`dcgmi diag`: it passes by a whole table with no failure."""

from clusterkit.results.tools import dcgm
from clusterkit.results.tools.base import ToolReport
from clusterkit.workloads.tool import Tool


class Dcgm(Tool):
    kind = "dcgm"

    def arguments(self) -> list[str]:
        return self.case.args or ["diag", "-r", "2"]

    def read(self, text: str) -> ToolReport:
        return dcgm.read(text)
