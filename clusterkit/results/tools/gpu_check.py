"""The output of our own GPU check: for each GPU, its rates and its wrong values."""

import re

from clusterkit.results.judge import Finding
from clusterkit.results.metrics import Metric, number
from clusterkit.results.tools.base import ToolReport

SIGN = re.compile(r"clusterkit's GPU check, on (\d+) GPU")
_TESTS = ("matmul", "memory", "host-to-gpu", "gpu-to-host")
_RESULT = re.compile(r"\b(GPU \d+) ([\w-]+): (\S+) (\S+), (\d+) wrong")
_ERROR = re.compile(r"\bGPU \d+ failed: .*")


def read(text: str) -> ToolReport:
    report, wrong = ToolReport(), []
    for gpu, test, rate, unit, count in _RESULT.findall(text):
        report.add(Metric(test, number(rate), unit, device=gpu, is_uniform=True))
        wrong += [f"{gpu} gave {count} wrong values in {test}"] if count.strip("0") else []
    if wrong:
        report.failure = Finding("gpu-miscalculates", wrong[0], evidence=wrong[1:8])
    report.notes = _ERROR.findall(text)
    announced = SIGN.search(text)
    gpus = min(int(announced[1]), 1024) if announced else 0
    measured = {metric.title for metric in report.metrics}
    expected = (f"{test} of GPU {gpu}" for gpu in range(gpus) for test in _TESTS)
    if missing := next((title for title in expected if title not in measured), None if gpus else "any GPU"):
        report.lacks(f"there is no result for {missing}", report.notes)
    return report
