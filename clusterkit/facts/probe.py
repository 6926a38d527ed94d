"""Run many probes in one round trip."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from clusterkit import scripts
from clusterkit.remote.host import Host
from clusterkit.remote.quoting import quote

Probes = Mapping[str, str]
MISSING, WEDGED = 127, 137
_LIMIT, _SLOW_LIMIT = 10, 60  # seconds for one program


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


def probes_in(module: str, name: str) -> dict[str, str]:
    """Read a shell file beside a module, in which each function `probe_NAME` is a probe that stands alone."""
    text = scripts.script(Path(module).with_name(name))
    return {
        found[1]: f"{found[0]}\nprobe_{found[1]}" for found in re.finditer(r"(?ms)^probe_(\w+)\(\) \{$.*?^\}$", text)
    }


def in_turn(probes: Probes) -> str:
    """Return shell that runs one probe after another. It may be a probe itself."""
    return "".join(f"{{ {command}\n}} 2>&1; printf '\\n@@ {name} %s\\n' $?\n" for name, command in probes.items())


def script(probes: Probes) -> str:
    return scripts.script(Path(__file__).with_name("prelude.sh"), limit=_LIMIT, slow_limit=_SLOW_LIMIT) + in_turn(
        probes
    )


def parse(text: str) -> Facts:
    parts = re.split(r"\n@@ (\w+) (\d+)\n", text)
    readings = zip(parts[0::3], parts[1::3], parts[2::3], strict=False)
    return Facts({name: Reading(int(status), output.strip()) for output, name, status in readings})


def gather(host: Host, probes: Probes) -> Facts:
    return parse(host.run(script(probes), timeout=15 * _SLOW_LIMIT).stdout)


def gather_side_by_side(host: Host, probes: Probes, limit: int, **own_limits: int) -> Facts:
    """Run all at once, with no file on the host. A status is 0, or WEDGED if the probe outlasted its limit in seconds.

    The probes are the stages of one pipeline: each keeps its output until it has passed on that of those before it.
    A program that is stuck in the kernel cannot be killed, so a `cat` that can stands between it and its stage.
    """

    def stage(name: str, command: str) -> str:
        piped = f"{{ {command}\n}} 2>&1 | cat"
        limited = f"timeout -s KILL {own_limits.get(name, limit)} sh -c {quote(piped)}"
        report = f"""printf '%s\\n\\n@@ {name} %s\\n' "$said" $status"""
        return f"{{ said=$({limited} </dev/null); status=$?; cat; {report}; }}"

    pipeline = " | ".join(stage(name, command) for name, command in probes.items())
    return parse(host.run(script({}) + pipeline, timeout=limit + _SLOW_LIMIT).stdout)
