"""Whether a node's Python has PyTorch."""

import re
from typing import Literal

from clusterkit.remote.host import Host
from clusterkit.remote.quoting import join

# Importing it would take seconds.
_SHOW_VERSION = """import importlib.util, pathlib
print(pathlib.Path(importlib.util.find_spec("torch").origin).with_name("version.py").read_text())"""


def pytorch_build(host: Host, exports: str, python: str) -> Literal["cpu", "gpu"] | None:
    shown = host.run(exports + join([python, "-c", _SHOW_VERSION]))
    if shown.status:
        return None
    return "gpu" if re.search(r"""(?m)^(?:cuda|hip)\b.*= *['"]""", shown.stdout) else "cpu"
