"""Only their own packages choose by the name of a workload, launcher, GPU vendor or engine."""

import ast
from pathlib import Path

import clusterkit

ROOT = Path(clusterkit.__file__).parent
HOMES = {
    "workloads": {"perf", "gtest", "pytest", "nvbandwidth", "dcgm", "command"},
    "launchers": {"openmpi", "mpich", "Open MPI", "MPICH"},
    "facts/gpus": {"nvidia", "amd"},
    "deploy/engines": {"docker", "podman", "apptainer"},
}
# Other people's formats have their own words, and each engine asks for each vendor's devices in its own way.
ALLOWED = {"workloads": ("plans/formats", "plans/shell"), "facts/gpus": ("deploy/engines",)}


def test_no_other_code_compares_them():
    found = []
    for path in ROOT.rglob("*.py"):
        place = str(path.relative_to(ROOT))
        comparisons = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Compare)]
        words = {node.value for each in comparisons for node in ast.walk(each) if isinstance(node, ast.Constant)}
        for home, names in HOMES.items():
            if words & names and not place.startswith((home, *ALLOWED.get(home, ()))):
                found.append((place, words & names))
    assert found == []
