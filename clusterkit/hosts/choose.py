"""What `--hosts` means, and where hosts come from without it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from clusterkit.errors import InputError
from clusterkit.hosts.hostfile import HostSpec, parse_hosts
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


def choose_hosts(given: str | None, plan_name: str | None = None) -> HostChoice:
    if given := given or os.environ.get("CLUSTERKIT_HOSTS"):
        return _interpret(given)
    if "SLURM_JOB_ID" in os.environ:
        return HostChoice(f"Slurm job {os.environ['SLURM_JOB_ID']}", scheduler="slurm")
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
        return HostChoice("the lab", _from_file(lab.hostfile).specs, lab.ssh_config)
    if scheduled := re.fullmatch(r"(slurm|k8s):(.*)", given):
        # Only a comma before KEY= separates options: node lists hold commas too.
        place, *options = re.split(r",(?=\w+=)", scheduled[2])
        pairs = dict(option.split("=", 1) for option in options)
        return HostChoice(given, scheduler=scheduled[1], place=place, options=pairs)
    for path in (Path(os.path.expanduser(given)), HOSTFILES / given):
        if os.path.exists(path) and not path.is_dir():
            return _from_file(path)
    if "/" in given or given.endswith((".txt", ".hosts", ".hostfile")):
        raise InputError(f"{given}: no such hostfile")
    return HostChoice("the command line", parse_hosts(given, "--hosts"))


def _from_file(path: Path) -> HostChoice:
    return HostChoice(str(path), parse_hosts(read_text(path), str(path)))
