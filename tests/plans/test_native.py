import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clusterkit.errors import InputError
from clusterkit.plans.adjust import select
from clusterkit.plans.load import SHIPPED, load_plan
from clusterkit.plans.schema import json_schema
from clusterkit.plans.write import to_yaml
from tests.support.cli import TESTS

ONE_CASE = "\nsuites: [{name: s, cases: [{name: c, binary: b}]}]"
same_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def load(text, system=None, origins=None, path="plan.yaml"):
    Path(path).write_text(text)
    return load_plan(path, system, origins)


def test_the_innermost_setting_wins_and_env_merges_by_name():
    origins = {}
    (case,) = load(
        """nodes: 2
ranks_per_node: 8
env: {A: top, B: top, C: top}
systems: {ib: {env: {D: ib}, timeout: 5}}
suites:
  - name: s
    env: {B: suite}
    args: -x 1
    cases:
      - {name: c, binary: all_reduce_perf, args: "-b '1 K'", env: {C: null}}
  - {name: off, enabled: false, cases: [{binary: b}]}
""",
        origins=origins,
    ).cases
    assert (case.kind, case.ranks, case.timeout, case.args) == ("perf", 16, 5, ["-b", "1 K"])
    assert (case.env, case.unset) == ({"A": "top", "B": "suite", "D": "ib"}, ["C"])
    assert (origins["s/c"]["env.B"], origins["s/c"]["timeout"]) == ("plan.yaml:7", "plan.yaml:4")


@pytest.mark.parametrize(
    "value", ["mlx5_0:1", "OFF", "TRUE", "010", "12.10", "1:30", "1e3", "0x10", "=a,b", "NULL", ""]
)
def test_yaml_guesses_nothing(value):
    assert load(f"env:\n  X: {value}{ONE_CASE}").cases[0].env == {"X": value}


def test_json_keeps_numbers_as_written_and_may_hold_tabs():
    plan = load('{\n\t"env": {"X": 12.10}, "suites": [{"name": "\\ud83d\\ude00", "cases": [{"binary": "b"}]}]}')
    assert (plan.cases[0].env, plan.cases[0].suite) == ({"X": "12.10"}, "😀")


def test_variables_have_defaults_and_an_escape(monkeypatch):
    monkeypatch.setenv("SET", "yes")
    env = load("env:\n  A: ${UNSET:-${SET:-no}/x}\n  B: $${SET} $SET\nnodes: ${N:-3}" + ONE_CASE).cases[0]
    assert (env.env, env.nodes) == ({"A": "yes/x", "B": "${SET} $SET"}, 3)


def test_a_matrix_multiplies_and_names_its_cases():
    plan = load("""matrix: {image: [i, j]}
suites:
  - name: s
    cases:
      - {name: "c${matrix.nodes}", binary: b, matrix: {nodes: [1, 2], env: {X: [a, null]}}}""")
    assert [case.name for case in plan.cases[:3]] == ["c1[image=i,X=a]", "c1[image=i,X=unset]", "c2[image=i,X=a]"]
    assert (len(plan.cases), plan.images, plan.cases[1].env) == (8, ["i", "j"], {})


def test_a_child_changes_only_what_it_names():
    Path("sub").mkdir()
    Path("sub/base.yaml").write_text(
        "build: {x: {source: src, script: make}}\ncontainer: {image: i, privileged: true}" + ONE_CASE
    )
    plan = load("extends: sub/base\nbuild: {x: {ref: v1}}\ncontainer: j\nsuites: [{name: s, timeout: 9}]")
    assert (plan.builds["x"].source, plan.builds["x"].ref) == (str(Path("sub/src").absolute()), "v1")
    assert (plan.cases[0].timeout, plan.images, plan.container.privileged) == (9, ["j"], True)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "name: x\nsuites:\n  - name: s\n    cases:\n      - {binary: b, timout: 3}",
            "plan.yaml:5: unknown key 'timout'; did you mean 'timeout'",
        ),
        ("build:\n  nccl: {}\n  rccl: {reff: x}" + ONE_CASE, "plan.yaml:3: unknown key 'reff'"),
        ("build: {ncl: {}}" + ONE_CASE, "did you mean 'nccl'"),
        ("name: x\nnodes: two" + ONE_CASE, "plan.yaml:2: nodes: expected a number"),
        ("timeout: soon" + ONE_CASE, "timeout: expected a whole number, got 'soon'"),
        ("kind: pref" + ONE_CASE, "did you mean 'perf'"),
        ("env: {A: ok, 'B C': x}" + ONE_CASE, "'B C' cannot be a name"),
        ("env:\n  A: ok\n  B: [x]" + ONE_CASE, "plan.yaml:3: B: expected text"),
        ("env:\n  A: ${NOT_SET}" + ONE_CASE, "plan.yaml:2: NOT_SET is not set"),
        ("env:\n  A: ${build.nccl}" + ONE_CASE, "unknown path"),
        ("name: a\nname: b", "plan.yaml:2: 'name' is given twice"),
        ("suites:\n\t- name: s", "plan.yaml:2: bad YAML: indent with spaces"),
        ('{"suites": [\n{"name": "s"', "plan.yaml:2: bad JSON"),
        ('args: "\'open"' + ONE_CASE, "no closing quotation"),
        ("mpi_args: --mca pml" + ONE_CASE, "lacks a value"),
        ("expect: {pattern: '('}" + ONE_CASE, "not a regular expression"),
        ("extends: plan.yaml", "circle"),
        ("systems: {a: {}, b: {}}" + ONE_CASE, "choose one with --system: a, b"),
        ("suites: [{name: s, cases: [{name: c}]}]", "has no binary"),
        ("", "not a plan"),
        (BOMB, "limit of 1,000,000"),
        ("a: " + "[" * 100_000, "nest"),
        ("matrix: {env: {" + ", ".join(f"V{n}: [a, b]" for n in range(40)) + "}}" + ONE_CASE, "limit of 20,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_plan_is_refused_with_its_place_and_cause(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_globs_select_and_exclude():
    plan = load_plan("ainic")
    assert len(select(plan, ["B*:-B1?.*"], []).cases) == 17
    assert len(select(plan, [], ["-*alltoall*"]).cases) == 27
    with pytest.raises(InputError, match="selects nothing"):
        select(plan, ["b*"], [])


def test_the_published_schema_is_current_and_fits_the_shipped_plans():
    assert json.loads((TESTS.parent / "docs/plan.schema.json").read_text()) == json_schema()
    for path in SHIPPED.glob("*.yaml"):
        plan = yaml.safe_load(path.read_text())
        jsonschema.validate(plan, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"timout": 3}, json_schema())


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)


@same_folder
@given(name=TEXT.filter(bool), value=TEXT, args=st.lists(TEXT, max_size=3))
def test_any_text_survives_being_written_as_yaml(name, value, args):
    plan = load(ONE_CASE)
    plan.cases[0].name, plan.cases[0].env, plan.cases[0].args = name, {"X": value}, args
    assert load(to_yaml(plan)).cases == plan.cases


KEYS = "suites cases name binary env nodes matrix build expect counters systems args extends container min_busbw_at x"
TREES = st.recursive(
    st.sampled_from(["1", "x", "", "${", "all", None, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
)


@same_folder
@given(st.dictionaries(st.sampled_from(KEYS.split()), TREES, max_size=2))
def test_any_tree_is_a_plan_or_a_clear_error(tree):
    try:
        assert load(json.dumps({"suites": [{"name": "s", "cases": [{"binary": "b"}]}]} | tree)).cases
    except InputError as error:
        assert "plan.yaml" in str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"env:\n\tX: 1{ONE_CASE}", ":2: bad YAML: indent with spaces"),
        (f"name: n\nnodes:\xa02{ONE_CASE}", ":2: bad YAML: a no-break space"),
        (f"```yaml{ONE_CASE}\n```", ":1: bad YAML: remove the Markdown fence"),
        ('// mine\n{\n"suites": []\n}', ":1: bad YAML: a comment starts with #"),
    ],
)
def test_a_slip_of_pasting_is_named(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_plan_with_accents_prints_in_an_ascii_locale(ckit):
    Path("plan.yaml").write_text(f"env: {{WHO: Zoë}}{ONE_CASE}", "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Zoë" in ckit("plan", "--plan", "plan.yaml", "--to", "yaml", env=ascii_only).out
