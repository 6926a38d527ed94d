import tempfile
from pathlib import Path

import pytest

from tests.support.cli import sh, wait_for


class Gate:
    """Keeps a run alive until the test lets it go on."""

    def __init__(self, lab):
        self.folder = Path(tempfile.mkdtemp(dir=lab.layout.shared))
        self.folder.chmod(0o777)
        self.case = sh("gate", f"touch {self.folder}/reached; until [ -e {self.folder}/open ]; do sleep 0.1; done")

    def reached(self):
        wait_for((self.folder / "reached").exists, 60, "the gate")

    def open(self):
        (self.folder / "open").touch()


@pytest.fixture
def gate(lab):
    return Gate(lab)
