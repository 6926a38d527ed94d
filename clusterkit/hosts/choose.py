"""What `--hosts` means, and where hosts come from without it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from clusterkit.errors import InputError
from clusterkit.hosts.host_lists import read_host_list
from clusterkit.hosts.hostfile import HostSpec, parse_hosts
from clusterkit.hosts.selection import needs_a_list, require_among, selected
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


def choose_hosts(given: str | None, plan_name: str | None = None, default: str | None = None) -> HostChoice:
    """Interpret --hosts. `default` is what Invoke's configuration gives."""
    if given and needs_a_list(given):
        return _picked(choose_hosts(None, plan_name, default), given)
    if given := given or os.environ.get("CLUSTERKIT_HOSTS"):
        return _interpret(given)
    if "SLURM_JOB_ID" in os.environ:
        job = os.environ["SLURM_JOB_ID"]
        return HostChoice(f"Slurm job {job}", scheduler="slurm", job=job)
    if plan_name and os.path.isfile(HOSTFILES / plan_name):
        return _from_file(HOSTFILES / plan_name)
    if default:
        return _interpret(default)
    if os.path.isfile(HOSTFILES / "default"):
        return _from_file(HOSTFILES / "default")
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
    listed, has_colon, picks = given.partition(":")
    if has_colon and not picks.isdecimal() and not os.path.exists(given) and (listed == "lab" or _hostfile(listed)):
        return _picked(_interpret(listed), picks)
    if path := _hostfile(given):
        return _from_file(path)
    return HostChoice("the command line", parse_hosts(given, "--hosts"))


def _picked(choice: HostChoice, picks: str) -> HostChoice:
    if choice.scheduler:
        raise InputError(
            f"--hosts {picks} picks from a list, and these hosts are a scheduler's; --exclude takes labels"
        )
    if not (names := selected(picks, choice.specs, "--hosts")):
        raise InputError("--hosts: after the colon, give a group, a label or a range")
    return replace(choice, origin=f"{picks} in {choice.origin}", specs=[s for s in choice.specs if s.name in names])


def excluded(given: str | None, specs: Sequence[HostSpec]) -> set[str]:
    """Return the hosts that --exclude names. A name that is mistyped would leave its host in, so it is an error."""
    if not (path := _hostfile(given) if given and not needs_a_list(given) else None):
        return selected(given or "", specs, "--exclude")
    if not re.search(r"(?m)^\s*[^#\s]", read_text(path)):
        return set()
    names, hosts = {spec.name for spec in read_host_list(path)}, [spec.name for spec in specs]
    # A site's list of bad hosts may name more than these.
    short_names = {_short(host) for host in hosts}
    like_ours = {name for name in names if _short(name) in short_names}
    require_among(like_ours if names.intersection(hosts) else names, hosts, "--exclude")
    return names


def _short(name: str) -> str:
    """Return what two spellings of one host have in common."""
    return name if name[0].isdecimal() else re.sub(r"(?<!\d)0+", "", name.lower().partition(".")[0])


def _hostfile(given: str) -> Path | None:
    for path in (Path(os.path.expanduser(given)), HOSTFILES / given):
        if os.path.exists(path) and not path.is_dir():
            return path
    if "/" in given or given.endswith((".txt", ".hosts", ".hostfile", ".ini", ".yaml", ".yml", ".json", ".conf")):
        raise InputError(f"{given}: no such hostfile")
    return None


def _from_file(path: Path) -> HostChoice:
    return HostChoice(str(path), read_host_list(path))
