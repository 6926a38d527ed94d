"""What `--hosts` means, and where hosts come from without it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from clusterkit.errors import InputError, suggestion
from clusterkit.hosts.hostfile import HostSpec, parse_hosts
from clusterkit.hosts.names import fold
from clusterkit.hosts.text import read_text
from clusterkit.lab.layout import Lab

HOSTFILES = Path("hostfiles")


@dataclass(frozen=True)
class HostChoice:
    origin: str
    specs: list[HostSpec] = field(default_factory=list)
    ssh_config: Path | None = None
    scheduler: str = ""  # "slurm" or "k8s", which then supplies the hosts
    place: str = ""  # its partition or namespace
    options: dict[str, str] = field(default_factory=dict)
    job: str | None = None  # a Slurm job that is running already


def choose_hosts(given: str | None, plan_name: str | None = None) -> HostChoice:
    if given := given or os.environ.get("CLUSTERKIT_HOSTS"):
        return _interpret(given)
    if "SLURM_JOB_ID" in os.environ:
        job = os.environ["SLURM_JOB_ID"]
        return HostChoice(f"Slurm job {job}", scheduler="slurm", job=job)
    for name in (plan_name, "default"):
        if name and os.path.isfile(HOSTFILES / name):
            return _from_file(HOSTFILES / name)
    if Lab.current().hostfile.exists():
        return _interpret("lab")
    raise InputError(
        "no hosts: give --hosts FILE, --hosts 'gpu[01-16]' or --hosts localhost, write hostfiles/default, "
        "or start a local cluster with lab.up"
    )


def _interpret(given: str) -> HostChoice:
    if given == "lab":
        lab = Lab.current()
        if not lab.hostfile.exists():
            raise InputError("no lab is running; start one with lab.up")
        return HostChoice(
            "the lab",
            _from_file(lab.labelled_hostfile if lab.labelled_hostfile.exists() else lab.hostfile).specs,
            lab.ssh_config,
        )
    if scheduled := re.fullmatch(r"(slurm|k8s):(.*)", given):
        # Only a comma before KEY= separates options: node lists hold commas too.
        place, *options = re.split(r",(?=\w+=)", scheduled[2])
        pairs = dict(option.split("=", 1) for option in options)
        return HostChoice(given, scheduler=scheduled[1], place=place, options=pairs)
    if path := _hostfile(given):
        return _from_file(path)
    return HostChoice("the command line", parse_hosts(given, "--hosts"))


def excluded(given: str | None, hosts: Sequence[str]) -> set[str]:
    """Return the hosts that --exclude names. A name that is mistyped would leave its host in, so it is an error."""
    path = _hostfile(given) if given else None
    text = read_text(path) if path else given or ""
    if not re.search(r"(?m)^\s*[^#\s]", text):
        return set()
    names = {spec.name for spec in parse_hosts(text, str(path or "--exclude"))}
    unknown = names.difference(hosts)
    if path and unknown != names:  # a site's list of bad hosts may name more than these
        short_names = {_short(host) for host in hosts}
        unknown = {name for name in unknown if _short(name) in short_names}
    if unknown:
        hint = suggestion(min(unknown), hosts) if len(hosts) < 10 else f"they are {fold(hosts)}"
        raise InputError(f"--exclude names {fold(unknown)}, which the hosts lack; {hint}")
    return names


def _short(name: str) -> str:
    """Return what two spellings of one host have in common."""
    return name if name[0].isdecimal() else re.sub(r"(?<!\d)0+", "", name.lower().partition(".")[0])


def _hostfile(given: str) -> Path | None:
    for path in (Path(os.path.expanduser(given)), HOSTFILES / given):
        if os.path.exists(path) and not path.is_dir():
            return path
    if "/" in given or given.endswith((".txt", ".hosts", ".hostfile")):
        raise InputError(f"{given}: no such hostfile")
    return None


def _from_file(path: Path) -> HostChoice:
    return HostChoice(str(path), parse_hosts(read_text(path), str(path)))
