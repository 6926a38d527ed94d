"""The result of one check of a node."""

from dataclasses import dataclass

from clusterkit.facts.probe import MISSING, WEDGED, Facts
from clusterkit.results.level import Level


@dataclass(frozen=True)
class Check:
    name: str
    level: Level
    evidence: str = ""
    fix: str = ""


def judged(name: str, problem: object, fix: str, level: Level = "failed") -> Check:
    """Return ok if `problem` is empty. Else it is what is wrong, as text or a list of texts."""
    text = "; ".join(problem) if isinstance(problem, list) else str(problem)
    return Check(name, level, text, fix) if problem else Check(name, "ok")


def unread(name: str, facts: Facts, probe: str) -> Check:
    reading = facts[probe]
    why = {MISSING: "its tool is not installed", WEDGED: "its tool does not answer"}.get(reading.status)
    return Check(name, "could-not-check", why or next(iter(reading.text.splitlines()), "there is nothing to read"))


def not_read(name: str, why: str) -> Check:
    return Check(name, "could-not-check", why)


def narrow_links(files: dict[str, str], *measures: str) -> list[str] | None:
    """List the PCIe links in sysfs that are under their most, or return None if none could be read."""
    endings = tuple(f"current_link_{measure}" for measure in measures)
    links = {path: (now, files.get(path.replace("current_", "max_"))) for path, now in files.items()}
    read = {path: (now, most) for path, (now, most) in links.items() if path.endswith(endings) and most}
    narrow = [f"{path.split('/')[4]}: {now} of {most}" for path, (now, most) in read.items() if now != most]
    return narrow if read else None
