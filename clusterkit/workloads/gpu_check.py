"""Our own check of each GPU (build/native/gpu-check): it passes by right results from all of them."""

from clusterkit.results.judge import Finding
from clusterkit.results.tools import gpu_check
from clusterkit.results.tools.base import ToolReport
from clusterkit.workloads.base import Reports
from clusterkit.workloads.tool import Tool


class GpuCheck(Tool):
    kind = "gpu-check"

    def report_env(self) -> dict[str, str]:
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # so that its numbers are nvidia-smi's

    def unexplained_exit(self, reports: Reports) -> Finding | None:
        errors = self.notes(reports)
        return Finding("unclassified", errors[0]) if errors else None

    def read(self, text: str) -> ToolReport:
        return gpu_check.read(text)
