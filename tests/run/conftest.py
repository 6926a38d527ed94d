import pytest

from tests.support.cli import PROJECTS, write_plan

BUILDS = {
    "cpu-tests": {},
    "checks": {
        "source": str(PROJECTS / "checks"),
        "script": 'mpicxx -o "$OUT/unit_tests" unit_tests.cc -lgtest\nmpicc -shared -fPIC -o "$OUT/faults.so" faults.c',
    },
}


@pytest.fixture
def chain(lab):
    """The words that run these cases in the lab's containers."""

    def words(*cases, **settings):
        usual = {"container": "host", "build": BUILDS, "nodes": 2, "timeout": 60}
        return "deploy", "build", "run", "--out", "out", "--plan", write_plan(*cases, **usual | settings), "--json"

    return words
