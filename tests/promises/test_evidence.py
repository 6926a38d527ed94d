"""A pass needs evidence for all that was asked."""

import json
import re
from pathlib import Path

import pytest

from clusterkit.errors import InputError
from clusterkit.plans.load import load_plan
from clusterkit.plans.model import Expect
from clusterkit.results.compare import compare
from clusterkit.results.explain import KnownFacts, explain
from clusterkit.results.record import BuildRecord, Run
from clusterkit.results.table import Half
from tests.results.samples import FOOTER, header, healthy, row
from tests.results.test_compare import case, verdict
from tests.run.test_judging import TABLE, case_of, judged
from tests.support.cli import DATA, needs_data, sh, wait_for, write_plan

HERE = ("--hosts", "localhost", "--plan", "plan.yaml")


def test_a_resumed_run_owes_its_untested_host(lab, ckit):
    plan = write_plan(sh("all", ":", nodes="all"), sh("one", ":"))
    lab.fault("down", "node03")
    assert "FAILED: trial: 2 pass, but node03 not tested" in ckit("run", "--plan", plan, "--out", "out", status=2).out
    for words in (("explain", "out"), ("run", "--resume", "out"), ("run", "--resume", "out", "--exclude", "node03")):
        ckit(*words, status=2)
    lab.heal()
    done = ckit("run", "--resume", "out", "--json")
    assert (len(done.cases["all"]["hosts"]), done.cases["one"]["log"]) == (4, "logs/002-one/output.log")


def test_a_resumed_run_keeps_its_options_and_its_baseline(ckit):
    write_plan(sh("gone", ":"))
    ckit("run", *HERE)
    write_plan(sh("c", 'echo "$NCCL_DEBUG_SUBSYS" >>ran; [ -e go ] || sleep 60'), sh("slow", "sleep 60"))
    running = ckit.start(
        "run", *HERE, "--repeat", "3", "--timeout", "2", "--debug", "--rerun-failed", "--baseline", "latest"
    )
    wait_for(Path("ran").exists)
    running.terminate()
    ckit.finish(running)
    Path("go").touch()
    done = ckit("run", "--resume", "latest", "--json", status=2)
    assert [line[:4] for line in Path("ran").read_text().splitlines()] == ["INIT"] * 4
    assert "timeout on a second try" in done.cases["slow"]["notes"][0]
    assert done.json["baseline"]["cases"][0]["title"] == "s/gone"


def test_a_run_is_not_resumed_with_other_uploads(ckit):
    Path("note").write_text("one")
    write_plan(sh("c", ":"), uploads=[{"source": "note", "to": "note"}])
    ckit("deploy", "run", *HERE)
    Path("note").write_text("two")
    assert "an upload has changed" in ckit("deploy", "run", "--resume", "latest", status=1).err


def test_expect_merges_by_key():
    outer = {"min_busbw": 9999, "min_busbw_at": {"1G": 5, "1M": 1}, "pattern": "x"}
    inner = {"forbid": "WARN", "min_busbw_at": {"1M": 2}, "pattern": None, "min_busbw": "${UNSET_FLOOR?}"}
    (merged,) = load_plan(write_plan(sh("c", ":", expect=inner), expect=outer)).cases
    assert merged.expect == Expect(min_busbw=9999, min_busbw_at={"1G": 5, "1M": 2}, forbid="WARN")


@pytest.mark.parametrize("lines", ["min_busbw:", "forbid: ''", "min:\n    algbw:"])
def test_a_blank_expectation_is_an_error(lines):
    Path("plan.yaml").write_text(f"expect:\n  {lines}\nsuites: [{{name: s, cases: [{{binary: x}}]}}]\n")
    with pytest.raises(InputError, match=r"plan.yaml:[23]: expect: \w+ has no value"):
        load_plan("plan.yaml")


def test_a_floor_that_is_no_number_is_never_met():
    assert judged(case_of(expect=Expect(min={"algbw": float("nan")})), TABLE).status == "fail"


def test_forbidden_text_is_found_in_any_file_and_before_masking(ckit):
    scripts = {"json": "echo BAD >${dir.logs}/a.json", "log": "echo TOKEN=BAD", "file": "echo TOKEN=BAD >${dir.logs}/a"}
    write_plan(*(sh(*pair) for pair in scripts.items()), expect={"forbid": "BAD"})
    assert {each["cause"] for each in ckit("run", *HERE, "--json", status=2).json["cases"]} == {"missed-expectation"}


def explained(text, **facts):
    Path("log").write_text(text)
    return [each.cause for each in explain("log", KnownFacts(**facts)) if each.status != "pass"]


@pytest.mark.parametrize(("column", "figure"), [(6, "nan"), (5, "inf"), (7, "N/A"), (8, "-nan"), (11, "-3.00"), (5, "0"), (7, "9000"), (11, "1500")])  # fmt: skip
def test_a_figure_that_no_measurement_gives_fails(column, figure):
    def changed(line):
        cells = line.split()
        cells[column] = figure
        return " ".join(cells) + "\n"

    last = TABLE.splitlines()[5] + "\n"
    assert judged(case_of(), TABLE.replace(last, changed(last))).cause == "impossible-results"
    assert explained(healthy().replace(row(4096), changed(row(4096)))) == ["impossible-results"]


def test_a_rate_far_above_the_nics_fails():
    table = header(last=1024).replace("1024", "1048576") + row(1 << 20).replace("3.00", "300.00") + FOOTER
    assert (explained(table, nics=8, nic_gbps=400), explained(table, nics=2, nic_gbps=100)) == (
        [],
        ["impossible-results"],
    )


FAILURES = [
    "./all_reduce_perf: error while loading shared libraries: libnccl.so.2: cannot open shared object file",
    "[rank0]:[E304 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4)",
    "[rank1]: RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "slurmstepd: error: *** JOB 12 ON node01 CANCELLED AT 2026-03-04T09:20:15 DUE TO TIME LIMIT ***",
    "./job.sh: line 9: 4100 Killed      python train.py",
    "There are not enough slots available in the system",
    "./app: symbol lookup error: ./app: undefined symbol: ncclCommSplit",
    header() + "node02:7:9 [0] net.cc:1 NCCL WARN Call to ibv_reg_mr failed",
]


@pytest.mark.parametrize("failure", FAILURES, ids=lambda text: text[:30])
def test_a_fatal_error_anywhere_outweighs_a_good_table(failure):
    assert explained(f"{healthy()}{failure}\n")
    assert explained(f"{failure}\n{healthy()}")


def test_an_error_that_a_whole_table_follows_may_have_been_overcome():
    waiting = "ssh: connect to host node02 port 22: Connection refused\n"
    warning = "node02:7:9 [0] net.cc:1 NCCL WARN Call to ibv_reg_dmabuf_mr failed with error Invalid argument\n"
    assert explained(waiting + healthy().replace(row(1024), warning + row(1024))) == []


@needs_data
def test_others_failed_jobs_outweigh_a_good_table_in_either_order():
    for expected in sorted(DATA.glob("*logs/*.expected.json")):
        text = expected.with_name(expected.name.replace(".expected.json", ".log")).read_text(errors="replace")
        if json.loads(expected.read_text()).get("status") == "fail":
            assert explained(f"{healthy()}{text}"), expected.name
            assert explained(f"{text}\n{healthy()}"), expected.name


@pytest.mark.parametrize("ending", [FOOTER + row(4096) + FOOTER, row(4096) + FOOTER * 2, row(4096) + FOOTER])
def test_the_mixed_rows_of_two_jobs_are_not_one_table(ending):
    assert explained(row(1024) * 2 + row(2048) * 2 + row(4096) + ending) == ["ranks-run-alone"]


def slowed(out_of_place, in_place):
    result = case()
    for each in result.table:
        each.halves = [
            Half(half.time_us * by, 1, 1, 0) for half, by in zip(each.halves, (out_of_place, in_place), strict=True)
        ]
    return result


@pytest.mark.parametrize("by", [(1.8, 5), (1, 2), (1.15, 1.15)])
def test_a_regression_cannot_pass_for_noise(by):
    assert verdict(case(), slowed(*by)) == ("slower", True)
    assert verdict(slowed(1, 0.5), slowed(by[0], by[1] / 2)) == ("slower", True)


def test_one_good_repeat_does_not_hide_the_slow_ones():
    assert verdict(case(), case(repeats=[slowed(2, 2).table] * 4)) == ("slower", True)


def test_a_new_failure_and_another_shape_are_not_the_same():
    assert verdict(case(status="not-run"), case(status="fail")) == ("broken", True)
    assert verdict(case(status="fail"), case(status="fail")) == ("same", False)
    assert verdict(case(ranks=4, hosts=["a", "b"]), case(ranks=2, hosts=["a"])) == ("not comparable", True)


def test_a_case_that_was_not_selected_is_no_regression(ckit):
    write_plan(sh("a", ":"), sh("b", ":"))
    ckit("run", *HERE)
    assert re.search("s/b +not selected", ckit("run", *HERE, "--case", "a", "--baseline", "latest").out)


def test_uncommitted_edits_are_listed_as_changes():
    def run(key, commit):
        return Run(cases=[], builds=[BuildRecord(name="x", key=key, source="s", commit="a" * 40 + commit)])

    assert compare(run("1", ""), run("2", "+edits")).changes == [f"x commit: {'a' * 12} -> {'a' * 12}+edits"]
    assert "other edits" in compare(run("2", "+edits"), run("3", "+edits")).changes[0]


def test_a_plan_that_inheritance_makes_huge_is_refused():
    matrix = {"env": {name: list(map(str, range(size))) for name, size in (("A", 200), ("B", 100))}}
    with pytest.raises(InputError, match="limit of 1,000,000 variables and arguments"):
        load_plan(write_plan({"binary": "x", "matrix": matrix}, env={f"V{number}": "1" for number in range(5000)}))


def test_a_program_that_only_some_hosts_lack_is_no_allowed_skip():
    statuses = [judged(case_of(allow_skip=True), absent=dict.fromkeys(hosts, "none")).status for hosts in ("ab", "b")]
    assert statuses == ["skip", "fail"]
