"""Ask NCCL's RAS, which runs in every job since NCCL 2.24, and read its report."""

import re
from dataclasses import dataclass
from pathlib import Path

from clusterkit.inspection.processes import Process
from clusterkit.scripts import script

_USUAL_ADDRESS = "localhost:28028"
_START = "NCCL version"


@dataclass(frozen=True)
class Outlier:
    rank: int  # in its communicator
    pid: int  # in its container
    how: str


def probe(process: Process, seconds: int) -> str:
    """Return shell that asks once, and later again if ranks differ: in a healthy job they do so for a moment."""
    host, _, port = process.env.get("NCCL_RAS_ADDR", _USUAL_ADDRESS).rpartition(":")
    ask = script(Path(__file__).with_name("ras.sh"), pid=process.pid, host=host.strip("[]"), port=port)
    again = f'case $first in *MISMATCH*) sleep {seconds}; ask "$@" ;; esac'
    return f'{ask}first=$(ask "$@"); printf "%s\\n" "$first"; {again}'


def reports(text: str) -> list[str]:
    return [(_START + report).removesuffix("OK\n").strip() for report in text.split(_START)[1:]]


def outliers(report: str) -> list[Outlier]:
    """List the ranks that gave no data, have failed, or have launched fewer collectives than another."""
    found = []
    for heading, lines in re.findall(
        r"(?m)^  (Missing communicator data.*|Communicator ranks .*)\n((?:  (?:Rank|\d).*\n?)*)", report
    ):
        collective = re.search(r"different (\w+) operation counts", heading)
        most = max(map(int, re.findall(r"up to operation (\d+)", lines)), default=0)
        launched = 0
        for line in lines.splitlines():
            if count := re.search(r"up to operation (\d+)|not launched", line):
                launched = int(count[1] or 0)  # it holds for the lines that follow too
            if not (rank := re.match(r"  Rank (\d+) (?:has status (\w+) )?.*process (\d+)", line)):
                continue
            if collective and launched < most:
                how = f"has launched {launched} of the others' {most} {collective[1]} operations"
            elif heading.startswith("Missing"):
                how = "does not answer NCCL's RAS"
            elif rank[2] and rank[2] != "RUNNING":
                how = f"has status {rank[2]} in NCCL"
            else:
                continue
            found.append(Outlier(int(rank[1]), int(rank[3]), how))
    return found
