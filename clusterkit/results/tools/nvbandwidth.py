"""nvbandwidth's text: for each test, matrices with a column for each GPU."""

import re
from collections.abc import Iterator

from clusterkit.results.metrics import Metric, number
from clusterkit.results.tools.base import ToolReport

SIGN = re.compile(r"nvbandwidth Version|GPU\(column\)")
_TEST = re.compile(r"(?m)^ *Running (\w+)\. *$")
_MATRIX = re.compile(
    r"(?m)^(?P<title>.*\(column\).*\((?P<unit>[\w/]+)\)) *\n"
    r"(?P<columns>[\d ]+)\n(?P<rows>(?: *\d.*\n)+)\s*SUM (?P<name>\w+)"
)


def read(text: str) -> ToolReport:
    report = ToolReport()
    _, *parts = _TEST.split(text)
    for test, printed in zip(parts[::2], parts[1::2], strict=True):
        matrices = list(_MATRIX.finditer(printed))
        if len(matrices) < printed.count("(column)") or not (matrices or printed.lstrip().startswith("Waived")):
            report.lacks(f"{test} has no whole result", printed.strip().splitlines()[-3:])
        for matrix in matrices:
            try:
                for metric in _cells(matrix):
                    report.add(metric)
            except ValueError:
                report.lacks(f"a row of {test} lacks a figure")
    if not report.metrics:
        report.lacks("nvbandwidth measured nothing")
    return report


def _cells(matrix: re.Match[str]) -> Iterator[Metric]:
    between_gpus, unit = "GPU(row)" in matrix["title"], matrix["unit"]
    for row, *cells in map(str.split, matrix["rows"].splitlines()):
        for column, cell in zip(matrix["columns"].split(), cells, strict=True):
            if cell != "N/A" and not (between_gpus and row == column):
                device = f"GPU {row} with GPU {column}" if between_gpus else f"GPU {column}"
                yield Metric(matrix["name"], number(cell), unit, higher_is_better=unit.endswith("/s"), device=device)
