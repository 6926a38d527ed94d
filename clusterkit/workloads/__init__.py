"""What a case runs, and what counts as its pass. Each kind is a file."""

from clusterkit.plans.model import Case
from clusterkit.workloads.base import Program, Rank, Reports, Workload, with_debug
from clusterkit.workloads.command import Command
from clusterkit.workloads.dcgm import Dcgm
from clusterkit.workloads.gpu_check import GpuCheck
from clusterkit.workloads.gtest import Gtest
from clusterkit.workloads.nccl_tests import NcclTests
from clusterkit.workloads.nvbandwidth import Nvbandwidth
from clusterkit.workloads.perftest import Perftest
from clusterkit.workloads.pytest import Pytest

__all__ = ["Program", "Rank", "Reports", "Workload", "with_debug"]

WORKLOADS: dict[str, type[Workload]] = {
    each.kind: each for each in (NcclTests, Gtest, Pytest, GpuCheck, Perftest, Nvbandwidth, Dcgm, Command)
}


def workload_of(case: Case) -> Workload:
    return WORKLOADS[case.kind](case)
