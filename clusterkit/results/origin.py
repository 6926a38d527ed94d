"""Who printed a line, and when, from the prefixes that launchers and libraries put before it."""

import re
from dataclasses import dataclass

HOST = r"[\w.-]{1,255}"
_HOSTS = [
    rf"(?<![\w.-])({HOST})(?::\d+:\d+ \[|: Test \w+ | pid \d+: Test)",  # NCCL and its tests
    rf"\[({HOST}):\d+(?::\d+)?\]",  # Open MPI and UCX; PyTorch's places in its source are taken out first
    rf"^(?:\s*|\w{{3}} +\d+ [\d:]+ |\d{{4}}-\S+ )({HOST}) kernel:",
    rf"srun: error: ({HOST}): task",
    r"\bpid=\d+, ip=([\d.]+)\)",  # Ray
    rf"^\[pod/({HOST})/",  # kubectl logs --prefix
    r"^((?=[a-z][\w.-]*\d|\d+\.\d)[\w.-]+)(?<!\.py)(?<!\.sh): ",  # pdsh and DeepSpeed
]
_HOST = re.compile("|".join(_HOSTS))
_NOT_HOSTS = re.compile(r"\[[\w./-]+\.(?:c|cc|cpp|cu|h|py):\d+\]|^(?:python|c10|mlx)[\d._]*: ")
_RANK = re.compile(r"\[rank ?(\d{1,7})\]|\(\w*Worker\w* rank=(\d{1,7})|^\S*\s*\[Rank (\d{1,7})\]")
_DATE = re.compile(r"(?:\b[EWIF](\d\d?)(\d\d)|\b(?:\d{4}-)?(\d\d)-(\d\d))[ T_](\d\d):(\d\d):(\d\d)")


@dataclass(frozen=True)
class Origin:
    host: str | None = None
    rank: int | None = None


def host_of(line: str) -> str | None:
    found = _HOST.search(_NOT_HOSTS.sub("", line))
    return next(filter(None, found.groups())) if found else None


def origin_of(line: str, usual: Origin) -> Origin:
    """`usual` is what the file's name tells."""
    rank = _RANK.search(line)
    return Origin(usual.host or host_of(line), int(next(filter(None, rank.groups()))) if rank else usual.rank)


def time_of(line: str) -> tuple[int, ...] | None:
    """Return the month, day, hour, minute and second."""
    date = _DATE.search(line)
    return tuple(int(part) for part in date.groups() if part) if date else None
