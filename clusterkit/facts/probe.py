"""Run many probes in one round trip."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from clusterkit.remote.host import Host

Probes = Mapping[str, str]
LIMIT = 10  # seconds for one program
MISSING, WEDGED = 127, 137

# A process that is stuck in the driver ignores KILL, but `timeout` kills itself too, so the script goes on.
_PRELUDE = f"""PATH=$PATH:/usr/sbin:/sbin:/usr/local/cuda/bin:/usr/local/nvidia/bin:/opt/rocm/bin LC_ALL=C
export LC_ALL
have() {{ command -v "$1" >/dev/null; }}
show() {{ grep -sH . "$@"; :; }}
limited() {{
  have "$1" || return {MISSING}
  case " $wedged " in *" $1 "*) return {WEDGED} ;; esac
  timeout -s KILL {LIMIT} "$@"
  set -- "$1" $?
  [ "$2" != {WEDGED} ] || wedged="$wedged $1"
  return "$2"
}}
"""


@dataclass(frozen=True)
class Reading:
    status: int = MISSING
    text: str = ""

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def lines(self) -> list[str]:
        return self.text.splitlines() if self.ok else []

    @property
    def files(self) -> dict[str, str]:
        """What `show` printed: each path, and its last line."""
        return {found[1]: found[2].strip() for found in re.finditer(r"(?m)^(/\S*?/[^/:\s]*):(.*)", self.text)}

    @property
    def pairs(self) -> dict[str, str]:
        return dict(line.split("=", 1) for line in self.text.splitlines() if "=" in line)


class Facts(dict[str, Reading]):
    def __missing__(self, name: str) -> Reading:
        return Reading()


def script(probes: Probes) -> str:
    steps = (f"{{ {command}\n}} 2>&1; printf '\\n@@ {name} %s\\n' $?\n" for name, command in probes.items())
    return _PRELUDE + "".join(steps)


def parse(text: str) -> Facts:
    parts = re.split(r"\n@@ (\w+) (\d+)\n", text)
    readings = zip(parts[0::3], parts[1::3], parts[2::3], strict=False)
    return Facts({name: Reading(int(status), output.strip()) for output, name, status in readings})


def gather(host: Host, probes: Probes) -> Facts:
    return parse(host.run(script(probes), timeout=6 * LIMIT).stdout)
