import os
import signal
import tempfile

import pytest
from hypothesis import settings

from clusterkit.remote.ssh import keepers
from tests.support.cli import Ckit
from tests.support.lab import RunningLab

settings.register_profile("seeded", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and the programs that we start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_surroundings(tmp_path, monkeypatch):
    """An empty folder, and none of the developer's hosts, lab, agent or caches."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("CLUSTERKIT_", "SLURM_", "SSH_", "RCCL_", "NCCL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLUSTERKIT_LAB", RunningLab.NAME)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with tempfile.TemporaryDirectory() as sockets:  # whose path must be short
        monkeypatch.setenv("XDG_RUNTIME_DIR", sockets)
        yield
        keepers.end_all()


@pytest.fixture(params=["1", pytest.param("0", marks=pytest.mark.exhaustive)], ids=["kept", "not kept"])
def kept_or_not(request, monkeypatch):
    """Runs a test with connections that outlive a command, and without."""
    monkeypatch.setenv("CLUSTERKIT_KEEP_CONNECTIONS", request.param)


@pytest.fixture
def golden():
    """Holds a text against a reviewed file. UPDATE_GOLDEN=1 writes the file anew."""

    def compare(path, text):
        if os.environ.get("UPDATE_GOLDEN"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        assert text == path.read_text()

    return compare


@pytest.fixture
def ckit():
    cli = Ckit()
    yield cli
    cli.end_all()


@pytest.fixture(scope="session")
def labs():
    lab = RunningLab()
    yield lab
    lab.down()


@pytest.fixture
def lab(labs):
    """Four nodes, kept from test to test."""
    yield labs.ensure(4)
    labs.heal()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that make a lab of their own go last, so that the usual one is started, and its images pulled, once."""

    def makes_its_own(item):
        definitions = item._fixtureinfo.name2fixturedefs
        uses_the_usual = "lab" in definitions and definitions["lab"][-1].func.__module__ == __name__
        return "labs" in definitions and not uses_the_usual

    items.sort(key=makes_its_own)
    for item in items:
        if not {"ckit", "labs", "host"} & set(item.fixturenames) and not any(item.iter_markers("heavy")):
            item.add_marker("pure")
