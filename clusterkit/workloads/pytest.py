"""pytest suites."""

from pathlib import Path

from clusterkit.job import HostPaths
from clusterkit.results.judge import Finding
from clusterkit.results.unit_tests import Tally, read_junit
from clusterkit.scripts import script
from clusterkit.workloads.base import Program, Reports
from clusterkit.workloads.suite import Suite

_NO_TESTS_COLLECTED = 5  # pytest's exit status


class Pytest(Suite):
    kind = "pytest"

    @property
    def _is_module(self) -> bool:
        return self.case.binary == "pytest"

    def program(self, paths: HostPaths) -> Program:
        case = self.case
        if not self._is_module:
            return super().program(paths)
        install = ""
        if case.requirements:
            venv = Path(__file__).with_name("pytest_venv.sh")
            install = script(venv, work=paths.places["dir.work"], requirements=paths.fill(case.requirements))
        if case.python:
            return Program(paths.fill(case.python), [], install)
        return Program("python3", ["venv/bin"], install)

    def arguments(self) -> list[str]:
        module = ["-m", "pytest"] if self._is_module else []
        return [*module, "-v", "-p", "no:cacheprovider", *self.case.args]

    def report_args(self) -> list[str]:
        return ["--junitxml=${dir.logs}/pytest.xml"]

    def is_own_report(self, name: str) -> bool:
        return name == "pytest.xml"

    def read_report(self, host_folder: Path, rank: int) -> Tally | None:
        return read_junit(host_folder / "pytest.xml")

    def reported_failure(self, reports: Reports) -> Finding | None:
        return Finding("no-tests") if reports.status == _NO_TESTS_COLLECTED else super().reported_failure(reports)

    def export_check(self) -> str:
        return 'grep -Eq "[1-9][0-9]* passed" "$log"'
