from pathlib import Path

import msgspec

from benchmarks.common import BIN, CHECKOUT, CKIT, INVOKE, benchmark, figure, seconds, seconds_and_megabytes, write_plan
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


@benchmark
def one_edit():
    """`deploy build run` after a one-line edit to a C project of 200 files, on this machine"""
    Path("src").mkdir()
    body = "".join(f"  for (int i = 0; i < {n}; i++) sum += sin(sum * i + x);\n" for n in range(30))
    for number in range(200):
        headers = "".join(f"#include <{name}.h>\n" for name in ("math", "stdio", "stdlib"))
        Path(f"src/f{number}.c").write_text(
            f"{headers}double f{number}(double x) {{\n  double sum = 0;\n{body}  return sum;\n}}\n"
        )
    Path("src/main.c").write_text("int main(void) { return 0; }\n")
    Path("src/Makefile").write_text("CFLAGS = -O2\napp: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -o $@ $^ -lm\n")
    for name, script in (("make -j", 'make -j"$JOBS"'), ("plain make", "make")):
        plan = write_plan([{"binary": "app"}], build={"x": {"source": "src", "script": f'{script}; cp app "$OUT"'}})
        chain = f"HOME=$PWD {CKIT} deploy build run {plan} --hosts localhost"
        figure(f"with an empty cache, by {name}", seconds(f"rm -rf .cache; {chain}"), "s")
        figure("after an edit", seconds(f'echo "int v$RANDOM$RANDOM;" >>src/f7.c; {chain}', 3), "s", 5)


@benchmark
def at_the_limits():
    """peak memory for plans at the stated limits"""
    matrix = {"env": {name: list(map(str, range(size))) for name, size in (("A", 200), ("B", 100))}}
    env = {f"VARIABLE_{number}": "x" * 18 for number in range(48)}
    plan = write_plan([{"binary": "true", "matrix": matrix}], env=env)
    for words in ("plan", "plan --json", "plan --to yaml", "run --dry", "run --hosts localhost --case '*A=0,B=0]'"):
        taken, megabytes = seconds_and_megabytes(f"{CKIT} {words} {plan}")
        figure(f"20,000 cases of 50 variables: {words[:14]}, {taken:.1f} s", megabytes, "MB", 500)
    plan = write_plan([{"binary": "true", "matrix": matrix}], env=env, nodes=2, allow_skip=True)
    taken, megabytes = seconds_and_megabytes(f"timeout -s INT 30 {CKIT} run --hosts localhost {plan}; :")
    figure("a run that records them all, for 30 s", megabytes, "MB", 500)
    plan = write_plan([{"binary": "true", "matrix": matrix}], env={f"V{number}": "1" for number in range(5000)})
    taken, megabytes = seconds_and_megabytes(f"{CKIT} plan {plan}", status=1)
    figure(f"with 5,000 variables: refused in {taken:.1f} s", megabytes, "MB", 500)
    Path("plan.yaml").write_text(f"suites: [{{name: s, cases: [{{binary: x, args: [{'word,' * 999_000}]}}]}}]")
    taken, megabytes = seconds_and_megabytes(f"{CKIT} plan --json --plan plan.yaml")
    figure(f"a file of a million values, {taken:.1f} s", megabytes, "MB", 500)
