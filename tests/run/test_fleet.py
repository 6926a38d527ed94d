"""Cases that cover the hosts, and cases that repeat."""

import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.plans.model import Case
from clusterkit.run import groups
from tests.support.cli import sh, wait_for, write_plan

RATE = {"metrics": {"rate": r"rate (\S+)"}, "expect": {"min_of_median": 0.9}}


def unless_on(node, otherwise, usual=":"):
    return f"if [ $(hostname) = {node} ]; then {otherwise}; else {usual}; fi"


def outcomes(done):
    return {case["name"]: (case["status"], case["host"]) for case in done.json["cases"]}


def run(ckit, *cases, words=(), status=2):
    return ckit("run", "--plan", write_plan(*cases), "--out", "out", "--json", *words, status=status)


@given(st.integers(2, 70), st.integers(1, 9), st.booleans())
def test_groups_are_of_one_size_and_cover_every_host(count, size, doubles):
    hosts = [f"h{number}" for number in range(count)]
    case = Case(suite="s", name="c", binary="b", nodes=2 if doubles else min(size, count), doubles=doubles)
    sizes = list(groups.sizes(case, count))
    assert sizes == ([*(2**n for n in range(1, 7) if 2**n < count), count] if doubles else [case.nodes])
    for size in sizes:
        whole = groups.whole_groups(hosts, size)
        made = [*whole, *filter(None, [groups.last_group(hosts, size, whole[0])])]
        assert {len(set(group)) for group in made} == {size}
        assert {host for group in made for host in group} == set(hosts)


def test_a_healthy_fleet_passes_in_every_shape(lab, ckit):
    shapes = {"each": "each", "pairs": "pairs", "threes": "groups of 3", "sweep": "doubling"}
    cases = [sh(name, "echo rate 10", nodes=nodes, **RATE) for name, nodes in shapes.items()]
    done = run(ckit, *cases, status=0)
    assert list(outcomes(done)) == [
        *(f"each[node0{number}]" for number in range(1, 5)),
        *("pairs[node[01-02]]", "pairs[node[03-04]]", "threes[node[01-03]]", "threes[node[02-04]]"),
        *("sweep[node[01-02]]", "sweep[node[03-04]]", "sweep[node[01-04]]"),
    ]
    assert (done.json["verdict"], done.json["bad_hosts"]) == ("pass", [])
    assert Path("out/good-hosts").read_text().split() == list(lab.addresses)
    again = ckit("run", "--plan", "plan.yaml", "--case", "pairs", "--baseline", "out")
    assert "pairs, slowest of 2 x 2" in again.out and "no regression" in again.out


def test_groups_run_at_the_same_time(lab, ckit):
    meet = f"cd {lab.layout.shared}; touch met.$(hostname); until [ $(ls met.* | wc -l) = 4 ]; do sleep 0.05; done"
    run(ckit, sh("meet", meet, nodes="each", timeout=20), status=0)
    lab.on("node01", f"rm {lab.layout.shared}/met.*")


def test_the_slow_host_of_a_pair_is_named_and_left_out_of_larger_groups(lab, ckit):
    slow = unless_on("node02", "echo rate 8", "echo rate 10")
    done = run(ckit, sh("a", slow, nodes="doubling", **RATE), sh("b", ":", nodes="pairs"))
    assert outcomes(done) == {
        "a[node[01-02]]": ("fail", "node02"),
        "a[node[03-04]]": ("pass", None),
        "a[node[01,03-04]]": ("pass", None),
        "b[node[01,03]]": ("pass", None),
        "b[node[03-04]]": ("pass", None),
    }
    assert done.json["cases"][0]["summary"] == "rate 8 is not 90% as good as the median, 10"
    assert done.json["bad_hosts"] == ["node02"]
    assert Path("out/good-hosts").read_text().split() == ["node01", "node03", "node04"]
    assert Path("out/slurm-exclude").read_text() == "node02\n"


def test_a_host_is_blamed_only_if_another_passes(lab, ckit):
    cases = [sh("one", unless_on("node03", "exit 1"), nodes="each"), sh("all", "exit 1", nodes="each")]
    done = run(ckit, *cases, sh("no figure", ":", nodes="each", expect={"min_of_median": 0.9}))
    assert done.json["bad_hosts"] == ["node03"]
    assert [case["status"] for case in done.json["cases"]].count("fail") == 9
    assert Path("out/good-hosts").read_text() == ""


@pytest.mark.waits
def test_a_soak_shows_when_a_host_began_to_fail(lab, ckit):
    late = unless_on("node04", "echo >>/tmp/rounds; [ $(wc -l </tmp/rounds) -lt 3 ]")
    try:
        done = run(ckit, sh("soak", f"set -e; {late}; echo rate 10; sleep 0.2", nodes="each", duration=4, **RATE))
    finally:
        lab.on("node04", "rm -f /tmp/rounds")
    *healthy, bad = done.json["cases"]
    assert done.json["bad_hosts"] == ["node04"]
    assert [sample["passed"] for sample in bad["samples"][:3]] == [True, True, False]
    assert bad["summary"].startswith(f"failed {len(bad['samples']) - 2} of {len(bad['samples'])}, first after ")
    assert all(case["samples"][-1]["at"] > 2 and case["samples"][0]["metrics"][0]["value"] == 10 for case in healthy)


def test_repeat_counts_failures_and_holds_each_figure_against_the_others(ckit):
    def third(name, then):
        return sh(
            name,
            f"echo >>{Path(name).absolute()}; [ $(wc -l <{Path(name).absolute()}) != 3 ] || {then}; echo rate 10",
            **RATE,
        )

    done = run(
        ckit, third("fails", "exit 1"), third("slow", "echo rate 5"), words=("--hosts", "localhost", "--repeat", 6)
    )
    assert [case["summary"].partition(":")[0] for case in done.json["cases"]] == ["failed 1 of 6"] * 2
    assert done.cases["slow"]["log"] == "logs/002-slow.3/output.log"


@pytest.mark.waits
def test_an_interrupted_case_is_owed_whole_and_resumed(lab, ckit):
    gate = lab.layout.shared / "fleet-gate"
    wait = unless_on("node01", f"until [ -e {gate} ]; do sleep 0.1017; done")
    plan = write_plan(sh("first", ":", nodes="pairs"), sh("second", wait, nodes="each"))
    chain = ckit.start("run", "--plan", plan, "--out", "out", "--json")
    wait_for(lambda: lab.running("^S.* sleep 0.1017"))
    chain.send_signal(signal.SIGINT)
    assert [case["status"] for case in ckit.finish(chain).json["cases"]] == ["pass", "pass", "not-run"]
    assert Path("out/good-hosts").read_text() == ""
    gate.touch()
    try:
        assert len(ckit("run", "--resume", "out", "--json").json["cases"]) == 6
    finally:
        gate.unlink()
    assert len(Path("out/good-hosts").read_text().split()) == 4


@pytest.mark.waits
def test_a_host_that_was_away_is_covered_when_the_run_is_resumed(lab, ckit):
    lab.fault("down", "node04")
    assert len(run(ckit, sh("c", ":", nodes="each")).json["cases"]) == 3
    lab.heal()
    assert list(outcomes(ckit("run", "--resume", "out", "--json"))) == [f"c[node0{number}]" for number in range(1, 5)]


def test_a_host_that_joins_a_resumed_run_is_not_called_good(lab, ckit):
    run(ckit, sh("c", ":", nodes="each"), words=("--exclude", "node[03-04]"), status=0)
    ckit("run", "--resume", "out", "--exclude", "node04")
    assert Path("out/good-hosts").read_text().split() == ["node01", "node02"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nodes": "groups of two"}, "'groups of N', got 'groups of two'"),
        ({"nodes": "pairs", "ranks": 3}, "would not test 2 hosts alike"),
        ({"metrics": {"rate": r"rate \d+"}}, "needs one group"),
        ({"metrics": {"rate": "("}}, "is not a regular expression"),
        ({"expect": {"min_of_median": 90}}, "min_of_median"),
    ],
)
def test_a_mistake_is_named(ckit, settings, message):
    assert message in ckit("plan", "--plan", write_plan(sh("c", ":", **settings)), status=1).err


def test_the_settings_are_written_back_and_not_exported(ckit):
    plan = write_plan(sh("c", "true", matrix={"nodes": ["each", "groups of 4", "doubling"]}, duration=5, **RATE))
    Path("again.yaml").write_text(ckit("plan", "--plan", plan, "--to", "yaml").out)
    first, second = (ckit("plan", "--plan", each, "--json").json["cases"] for each in (plan, "again.yaml"))
    assert first == second and first[1]["name"] == "c[nodes=groups of 4]"
    assert "min_of_median" in Path("again.yaml").read_text() and r"rate (\S+)" in Path("again.yaml").read_text()
    assert "once, on one group" in ckit("export", "--plan", plan, "--to", "sh", status=1).err


def test_cases_are_placed_within_racks_and_across_them(lab, ckit):
    Path("racks").write_text("node01 rack=a\nnode[02-04] rack=b")
    hosts = ("--hosts", "racks", "--ssh-config", lab.layout.ssh_config)
    cases = [
        sh("in", ":", nodes=2, within="rack"),
        sh("out", ":", nodes=2, across="rack"),
        sh("big", ":", nodes=4, within="rack"),
        sh("pairs", ":", nodes="pairs", within="rack"),
        sh("far", ":", nodes="pairs", across="rack"),
    ]
    done = run(ckit, *cases, words=hosts)
    assert [(case["status"], "".join(host[-1] for host in case["hosts"])) for case in done.json["cases"]] == [
        *(("pass", "23"), ("pass", "14"), ("skip", "")),  # side by side
        *(("pass", "23"), ("pass", "34"), ("skip", "1")),
        *(("pass", "13"), ("pass", "24")),
    ]
    assert done.json["cases"][-1]["untested"] == ["the way between groups, since its hosts have one rack"]
    assert (
        "no host has the label 'row'"
        in ckit("run", "--plan", write_plan(sh("c", ":", within="row")), *hosts, status=1).err
    )
