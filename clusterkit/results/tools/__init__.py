"""The output of other benchmarks and diagnostics. Each is a file."""

from clusterkit.results.tools import dcgm, gpu_check, nvbandwidth, perftest
from clusterkit.results.tools.base import ToolReport

_READERS = [(tool.SIGN, tool.read) for tool in (dcgm, gpu_check, nvbandwidth, perftest)]


def read_any(text: str) -> list[ToolReport]:
    """Return a report for each tool whose output is in the text."""
    return [read(text) for sign, read in _READERS if sign.search(text)]
