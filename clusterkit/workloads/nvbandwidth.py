"""NVIDIA's nvbandwidth: it passes by a whole matrix from each test that it starts."""

from clusterkit.results.tools import nvbandwidth
from clusterkit.results.tools.base import ToolReport
from clusterkit.workloads.tool import Tool


class Nvbandwidth(Tool):
    kind = "nvbandwidth"

    def read(self, text: str) -> ToolReport:
        return nvbandwidth.read(text)
