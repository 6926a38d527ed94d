import random
from pathlib import Path

import msgspec
import pytest

from clusterkit.errors import InputError
from clusterkit.results import record
from clusterkit.results.compare import compare, rankings
from clusterkit.results.record import CaseResult, Run
from clusterkit.results.table import Half, Row


def case(name="c", slowdown=lambda size: 1, noise=0.0, seed=0, **fields):
    jitter = random.Random(seed)

    def half(size):
        time = (20 + size / 1e5) * slowdown(size) * jitter.gauss(1, noise)
        return Half(time, size / time / 1e3, size / time / 1e3, 0)

    table = [Row(size := 1 << power, 0, "float", "sum", -1, [half(size), half(size)]) for power in range(10, 31)]
    given = {"status": "pass", "device": "gpu", "table": table, "peak_busbw": table[-1].busbw} | fields
    return CaseResult(suite="s", name=name, **given)


def verdict(before, after):
    comparison = compare(Run(cases=[before]), Run(cases=[after] if after else []))
    return comparison.cases[0].verdict, comparison.regressed


def test_only_a_loss_is_a_regression():
    assert verdict(case(), case(slowdown=lambda size: 1.2 if size > 1e8 else 1)) == ("slower", True)
    assert verdict(case(), case(slowdown=lambda size: 3 if size == 1 << 22 else 1)) == ("slower", True)
    assert verdict(case(), case(slowdown=lambda size: 0.5)) == ("faster", False)
    assert verdict(case(), None) == ("missing", True)
    assert verdict(case(), case(status="not-run")) == ("missing", True)
    assert verdict(case(), case(status="fail")) == ("broken", True)


def test_noise_is_no_regression():
    assert not any(verdict(case(noise=0.02, seed=n), case(noise=0.02, seed=-n))[1] for n in range(200))


def test_with_repeats_and_a_threshold_three_per_cent_shows_and_noise_does_not():
    def repeated(seed, slowdown):
        first, *others = (case(slowdown=lambda size: slowdown, noise=0.005, seed=5 * seed + n) for n in range(5))
        first.repeats = [other.table for other in others]
        return Run(cases=[first])

    for seed in range(20):
        before, same, slower = repeated(seed, 1), repeated(seed + 100, 1), repeated(seed + 200, 1.03)
        assert [compare(before, after, 2).regressed for after in (same, slower)] == [False, True]
        assert not compare(before, slower).regressed


def test_repeats_widen_the_margin_of_a_noisy_case():
    noisy = case(repeats=[case(slowdown=lambda size: 1.3).table] * 2)
    assert verdict(noisy, case(slowdown=lambda size: 1.2)) == ("same", False)


def test_a_cpu_run_is_never_set_against_a_gpu_run():
    with pytest.raises(InputError, match="a GPU run cannot be compared with a CPU run"):
        verdict(case(), case(device="cpu"))


def test_what_changed_is_listed():
    before = Run(cases=[case(env={"A": "1"})], hosts={"n1": {"driver": "1"}, "n2": {}})
    after = Run(cases=[case(env={"A": "2"})], hosts={"n1": {"driver": "2"}})
    assert compare(before, after).changes == ["hosts gone: n2", "n1: driver: 1 -> 2", "A: 1 -> 2"]


def test_cases_are_ranked_by_the_variables_that_differ():
    cases = [case("a", lambda size: 2, env={"X": "1", "Y": "1"}), case("b", env={"X": "1"}), case("other", args=["-b"])]
    ((names, ranked),) = rankings(Run(cases=cases))
    assert (names, [each.name for each in ranked]) == (["Y"], ["b", "a"])


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("records").glob("*.json")), ids=lambda path: path.name)
def test_stored_records_open_whole(path, ckit):
    """These files never change: every later release must read all that they hold."""

    def holds(now, then):
        if isinstance(then, dict):
            return all(holds(now[key], value) for key, value in then.items())
        return all(holds(*pair) for pair in zip(now, then, strict=True)) if isinstance(then, list) else now == then

    stored = msgspec.json.decode(path.read_bytes())
    if isinstance(verdict := stored.get("verdict"), dict):
        stored |= {"verdict": "pass" if verdict["passed"] else "fail", "reasons": verdict["reasons"]}
    assert holds(msgspec.json.decode(msgspec.json.encode(record.load(path))), stored)
    assert "<h1" in ckit("report", "--run", path).out


def test_a_newer_or_broken_record_is_refused():
    for text, message in (('{"format": 2, "cases": []}', "newer clusterkit"), ('{"format": 1', "not a run record")):
        Path("run.json").write_text(text)
        with pytest.raises(InputError, match=message):
            record.load(Path("run.json"))
