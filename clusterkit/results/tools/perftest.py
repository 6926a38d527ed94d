"""The tables of perftest's programs, such as ib_write_bw and ib_write_lat."""

import math
import re
from collections.abc import Sequence

from clusterkit.results.metrics import Metric, number
from clusterkit.results.tools.base import ToolReport

_BANNER = r"(?m)^ +(?:RDMA_Write|RDMA_Read|Send|Atomic)[\w ]* (?:BW|Latency) Test *$"
SIGN = re.compile(rf"{_BANNER}|#bytes\s+#iterations")
_TABLE = re.compile(r"(?ms)^ *(#bytes[^\n]*)\n(.*?)(^ *-{20,}|\Z)")
_COLUMN = re.compile(r"#\w+|(?:BW )?\w+\[[^\]]+\]")
_FAILURE = re.compile(r"(?m)^ *((?:Couldn't|Failed|Unable to|Completion with error).*)")
# Its MB is a MiB, as later releases write.
_GIGABITS = {"BW average[Gb/sec]": 1, "BW average[MB/sec]": 2**23 / 1e9, "BW average[MiB/sec]": 2**23 / 1e9}
_LATENCIES = ("t_typical[usec]", "t_avg[usec]")


def read(text: str) -> ToolReport:
    report = ToolReport()
    if failures := _FAILURE.findall(text):
        report.lacks("perftest gave up", failures[:3])
    before, *runs = re.split(_BANNER, text)
    for printed in [before, *runs] if not runs or "#bytes" in before else runs:
        device = found[1] if (found := re.search(r"Device\s*: (\S+)", printed)) else ""
        for heading, lines, end in _TABLE.findall(printed) or [("", "", "")]:
            columns = _COLUMN.findall(heading)
            cells = [line.split() for line in lines.splitlines() if re.match(r"\s*\d+\s+\d", line)]
            rows = [dict(zip(columns, map(number, row), strict=False)) for row in cells]
            if end and (metric := _summed_up(rows, device)):
                report.add(metric)
            else:
                report.lacks(f"perftest printed no whole table{f' for {device}' if device else ''}")
    return report


def _summed_up(rows: Sequence[dict[str, float]], device: str) -> Metric | None:
    """Return the best rate, or the time of the smallest size."""
    for column, factor in _GIGABITS.items():
        if rows and all(column in row for row in rows):
            best = max((row[column] for row in rows), key=lambda rate: (math.isnan(rate), rate))  # NaN must show
            return Metric("bandwidth", best * factor, "Gb/s", device=device)
    times = [rows[0][column] for column in _LATENCIES if rows and column in rows[0]]
    return Metric("latency", times[0], "us", higher_is_better=False, device=device) if times else None
