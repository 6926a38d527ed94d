"""GoogleTest programs, such as RCCL's unit tests."""

from fnmatch import fnmatch
from pathlib import Path

from clusterkit.results.judge import Finding
from clusterkit.results.unit_tests import Tally, read_gtest
from clusterkit.scripts import script
from clusterkit.workloads.base import Reports
from clusterkit.workloads.suite import Suite

_RCCL_UNIT_TESTS = "rccl-UnitTestsMPI"


class Gtest(Suite):
    kind = "gtest"

    def report_env(self) -> dict[str, str]:
        if self.case.program == _RCCL_UNIT_TESTS:  # or only rank 0 has output, and a report
            return {"RCCL_MPI_LOG_ALL_RANKS": "1", "RCCL_TEST_LOG_DIR": "${dir.logs}"}
        return {}

    def rank_script(self) -> str:
        return 'export GTEST_OUTPUT="json:$logs/gtest.$rank.json"\n'

    def collect_script(self) -> str:
        return script(Path(__file__).with_name("collect_rccl_logs.sh")) if self.case.program == _RCCL_UNIT_TESTS else ""

    def is_own_report(self, name: str) -> bool:
        return fnmatch(name, "gtest.*.json")

    def read_report(self, host_folder: Path, rank: int) -> Tally | None:
        return read_gtest(host_folder / f"gtest.{rank}.json")

    def unexplained_exit(self, reports: Reports) -> Finding | None:
        # gtest exits 1 for a failed test, and some programs let only rank 0 write its report.
        reported = self.tallies(reports)
        silent = [rank for rank in reports.ranks if rank.status == 1 and rank.number not in reported]
        if not (silent and reported):
            return None
        return Finding("test-failed", f"rank {silent[0].number} on {silent[0].host} exited 1, and wrote no report")

    def export_check(self) -> str:
        return r"""grep -q "PASSED  ] [1-9]" "$log" && ! grep -q "  FAILED  ]" "$log" """.strip()
