"""What a tool's output says."""

import math
from dataclasses import dataclass, field

from clusterkit.results.judge import Finding
from clusterkit.results.metrics import Metric


@dataclass
class ToolReport:
    metrics: list[Metric] = field(default_factory=list)
    failure: Finding | None = None  # that the tool reports, or its figures show
    gap: Finding | None = None  # what is missing for a pass; an error in the log may say why
    notes: list[str] = field(default_factory=list)

    def add(self, metric: Metric) -> None:
        if math.isfinite(metric.value) and metric.value > 0:
            self.metrics.append(metric)
        else:
            self.failure = self.failure or Finding("impossible-results", f"no measurement gives {metric}")

    def lacks(self, summary: str, evidence: list[str] | None = None) -> None:
        self.gap = self.gap or Finding("incomplete-results", summary, evidence=evidence or [])
