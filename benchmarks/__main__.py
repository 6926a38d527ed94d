import os
import sys
import tempfile

from benchmarks import (
    acceptance,
    controller,
    fan_out,
    fresh_nodes,
    gpu,
    jobs,
    local,
    on_call,
    scale,
    shortcuts,
    triage,
)
from benchmarks.common import LAB, registered
from clusterkit.lab import nodes
from clusterkit.remote.ssh import keepers

__all__ = [
    "acceptance",
    "controller",
    "fan_out",
    "fresh_nodes",
    "gpu",
    "jobs",
    "local",
    "on_call",
    "scale",
    "shortcuts",
    "triage",
]

if unknown := set(sys.argv[1:]) - registered.keys():
    sys.exit(f"unknown: {', '.join(unknown)}; choose from {', '.join(registered)}")
os.environ["CLUSTERKIT_LAB"] = LAB.name
try:
    for name in sys.argv[1:] or registered:
        with tempfile.TemporaryDirectory(prefix="bench") as folder:
            os.chdir(folder)
            os.environ.update(XDG_RUNTIME_DIR=folder, XDG_CACHE_HOME=f"{folder}/cache")
            print(f"\n{name}: {registered[name].__doc__}", flush=True)
            registered[name]()
            keepers.end_all()
finally:
    nodes.down(LAB)
