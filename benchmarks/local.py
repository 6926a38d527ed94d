from pathlib import Path

import msgspec

from benchmarks.common import BIN, CHECKOUT, CKIT, INVOKE, benchmark, figure, seconds, seconds_and_megabytes
from clusterkit.results import record

LOG = CHECKOUT / "tests/results/logs/h100-healthy.log"


@benchmark
def start_up():
    """short tasks, as multiples of an empty `invoke --list`"""
    Path("tasks.py").write_text("from invoke import task\n\n@task\ndef nothing(context): pass\n")
    empty = seconds(f"{BIN}/invoke --list", 21)
    figure("an empty invoke --list", empty, "s")
    for words in ("--list", "plan --plan ainic", f"explain {LOG}"):
        for name, program in (("invoke", INVOKE), ("ckit", CKIT)):
            figure(f"{name} {words.split()[0]}", seconds(f"{program} {words}", 21) / empty, "x", 2)


@benchmark
def large_input():
    """plan, explain and report on large input"""
    cases = "".join(
        f"      - {{name: c{n}, binary: all_reduce_perf, args: -b 8 -e {n + 8}M, env: {{X: '{n}'}}}}\n"
        for n in range(5000)
    )
    Path("plan.yaml").write_text(f"nodes: 2\nenv: {{NCCL_DEBUG: WARN}}\nsuites:\n  - name: s\n    cases:\n{cases}")
    figure("plan, 5,000 cases written out", seconds(f"{CKIT} plan --plan plan.yaml --json", 3), "s", 1)

    lines = LOG.read_text().splitlines(keepends=True)
    chatter = "".join(f"[1,3]<stdout>:{line}" for line in lines if "NCCL INFO" in line) * 1000
    with open("big.log", "w") as log:
        while log.tell() < 10**9:
            log.write(chatter)
        log.write("".join(lines))
    taken, megabytes = seconds_and_megabytes(f"{CKIT} explain big.log")
    figure("explain, a 1 GB debug log", taken, "s", 10)
    figure("its peak memory", megabytes, "MB", 200)

    run = record.load(CHECKOUT / "tests/results/records/format-1.json")
    model = next(case for case in run.cases if case.status == "pass")
    table = [msgspec.structs.replace(model.table[-1], size=8 << power) for power in range(30)]
    run.cases = [
        msgspec.structs.replace(model, name=f"c{n}", ranks=2 + n % 50, env={"X": str(n)}, table=table)
        for n in range(1000)
    ]
    record.save(run, Path())
    for kind in ("html", "junit", "csv", "md"):
        figure(
            f"report --format {kind}, 1,000 cases of 30 sizes",
            seconds(f"{CKIT} report --run . --format {kind} --out report"),
            "s",
            5,
        )
    figure("compare, the same", seconds(f"{CKIT} compare . ."), "s")
