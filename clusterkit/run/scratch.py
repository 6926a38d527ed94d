"""A case's folder on each host, and the scripts that fill it, run in it and empty it. Pure."""

import re
from pathlib import Path

from clusterkit.facts import rdma
from clusterkit.job import Job
from clusterkit.plans.model import Case
from clusterkit.remote.quoting import exports, quote
from clusterkit.run import libraries
from clusterkit.scripts import script
from clusterkit.workloads import Program, Rank

NOT_FOUND = 127
KEPT_LINES = 20  # of each rank
_HERE = Path(__file__).parent


def prepare_script(job: Job, program: Program, rank_script: str) -> str:
    name = program.name
    is_absolute = name.startswith("/")
    return script(
        _HERE / "prepare_case.sh",
        [name] if is_absolute else [f"{folder}/{name}" for folder in program.folders],
        name=name,
        search_path=job.env.get("PATH", ""),
        absent=f"there is no program {name}"
        + ("" if is_absolute else f" in {', '.join([*program.folders, 'the PATH'])}"),
        cwd=job.cwd or ".",
        scratch=job.paths.logs,
        rank_script=rank_script,
        install=program.install,
        builds=":".join(folder for name, folder in job.paths.places.items() if name.startswith("build.")),
    )


def environment_script(job: Job) -> str:
    """Set the variables here and not by mpirun's -x: they arrive byte for byte, and stay off command lines."""
    return exports({**job.report_env, **job.forwarded_env}) + "".join(f"{step}\n" for step in job.setup())


def rank_script(job: Job, rank_variable: str, before: str) -> str:
    setup = before + environment_script(job)
    number = f"${rank_variable}" if rank_variable else "0"
    arguments = [*job.argv[1:], *job.report_args]
    return f"rank={number}\n" + script(_HERE / "rank.sh", arguments, logs=job.paths.logs, setup=setup)


def counters_script(case: Case, *, has_rdma: bool) -> str:
    wanted = [rdma.COUNTERS] if has_rdma else []
    if case.reads_counters or case.duration or (case.expect and case.expect.counters):
        wanted.append(rdma.NET_COUNTERS)
    return "; ".join(wanted) or ":"


def finish_script(job: Job, hostname: str, counters: str, collect: str) -> str:
    scratch, pattern = job.paths.logs, ""
    debug_file = job.env.get("NCCL_DEBUG_FILE", "")
    if debug_file and not debug_file.startswith((scratch, "/dev/")):
        pattern = "*".join(map(quote, debug_file.replace("%h", hostname.partition(".")[0]).split("%p")))
    more = [counters, libraries.list_script(job.paths.built_libraries, f"{scratch}/.run"), collect]
    return script(_HERE / "finish_case.sh", scratch=scratch, more="\n".join(more), debug_files=pattern)


def parse_ranks(host: str, text: str) -> list[Rank]:
    found = re.findall(r"(?m)^rank (\d+) (\d*)$", text)
    return [Rank(int(number), host, int(status) if status else None) for number, status in found]


def tails_script(files: str) -> str:
    """Print the end of each rank's output. `files` is a shell pattern."""
    return f'for file in {files}; do printf "\\035%s\\n" "$file"; tail -c 8192 "$file"; done'


def parse_tails(printed: bytes) -> dict[int, list[bytes]]:
    """Return each rank's last lines, those of stderr last."""
    found: dict[int, list[bytes]] = {}
    parts = [part.partition(b"\n") for part in printed.replace(b"\0", b"").split(b"\x1d")]
    for name, _, text in sorted(parts, key=lambda part: part[0].endswith(b"err")):
        if rank := re.search(rb"/rank\.(\d+)/[^/]*$", name):
            found.setdefault(int(rank[1]), []).extend(text.splitlines()[-KEPT_LINES:])
    return found
