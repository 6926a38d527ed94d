"""What every container engine does, and the little that they share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from clusterkit.deploy.naming import owner
from clusterkit.facts.probe import Facts
from clusterkit.plans.model import HOST_IMAGE, Container
from clusterkit.remote.host import Host
from clusterkit.scripts import script
from clusterkit.secrets import holds_secret

INSIDE = "/var/lib/clusterkit"
SCRIPTS = Path(__file__).parent


@dataclass(frozen=True)
class ContainerSpec:
    """The container that a deployment wants."""

    deployment: str
    image: str
    settings: Container = field(default_factory=Container)
    stamp: str = ""  # what it is made for, by which `run` knows a stale one
    prepared: str = ""  # the name of the image with the first set-up steps done, which is used where it is
    gpus: Literal["required", "if possible", "no"] = "if possible"
    pull_token: str = ""  # if set, pull afresh: once for all hosts that share their images
    ends_with_job: bool = False  # its Slurm allocation lasts only as long as we do


@dataclass(frozen=True)
class Started:
    outcome: str  # created, replaced or unchanged
    image_id: str = ""


@dataclass(frozen=True)
class Engine(ABC):
    """One host's container engine."""

    command: tuple[str, ...]
    facts: Facts
    keeps_running: ClassVar[bool] = True  # whether a container is a process with files of its own

    @abstractmethod
    def describe_start(self, spec: ContainerSpec) -> str:
        """Return, for --dry, the commands that make this container on a host that has neither it nor its image."""

    @abstractmethod
    def start(self, host: Host, spec: ContainerSpec, show: Callable[[bytes], None]) -> Started | None:
        """Make the container. None if the host has to get the image first; `show` gets the output of any pull."""

    @abstractmethod
    def enter(self, deployment: str) -> list[str]:
        """Return the words that run a command inside."""

    @abstractmethod
    def list_script(self) -> str:
        """Return the script that prints the name, image and state of each container of ours, with tabs between."""

    @abstractmethod
    def remove_script(self, deployment: str) -> str: ...

    def lend_providers(self, container: Host) -> None:
        """Make the container use the host's RDMA provider libraries, where the engine can."""
        return

    def end_with_us(self, container: Host) -> None:
        """Make the container end when the controller is gone."""
        return

    def other_ids(self, host: Host, image_id: str) -> set[str]:
        """Return the digests by which other engines may know this image."""
        return set()

    def why_stopped(self) -> str:
        """Return what may have ended a container on this host, as the end of a message."""
        return ""

    @property
    def name(self) -> str:
        return self.command[-1]

    @property
    def owner(self) -> str:
        return owner(self.facts["system"].pairs.get("user", ""))

    @property
    def is_root(self) -> bool:
        return "root" in self.facts["devices"].pairs

    def container(self, deployment: str) -> str:
        return f"clusterkit-{self.owner}-{deployment}"

    def has(self, device: str) -> bool:
        return device in self.facts["devices"].lines

    def gpu_variables(self) -> dict[str, str]:
        """Return the variables that keep ranks to the GPUs that Slurm granted."""
        return {name: value for name, value in self.facts["granted_gpus"].pairs.items() if value and name != "global"}

    def with_gpu_variables(self, words: list[str]) -> list[str]:
        variables = [f"{name}={value}" for name, value in self.gpu_variables().items()]
        return [*words, "env", *variables] if variables else words

    def mounts(self, spec: ContainerSpec) -> list[str]:
        """List the plan's mounts, after those of ours whose places it leaves free."""
        home = self.facts["system"].pairs.get("home", "~")
        written = [re.sub(r"^~(?=[/:]|$)", lambda _: home, mount) for mount in spec.settings.mounts]
        own = [mount if ":" in mount else f"{mount}:{mount}" for mount in written]
        usual = [f"{file}:{file}:ro" for file in self.facts["nccl_files"].lines]
        if spec.image == HOST_IMAGE:
            hosts_own = [f"{folder}:{folder}:ro" for folder in ("/usr", "/opt", *self.facts["links_into_usr"].lines)]
            usual = hosts_own + [mount for mount in usual if not mount.startswith(("/usr/", "/opt/"))]
        taken = {mount.split(":")[1] for mount in own}
        return [mount for mount in usual if mount.split(":")[1] not in taken] + own


def home_store(facts: Facts) -> str:
    return f"{facts['system'].pairs.get('home', '~')}/.cache/clusterkit"


def shared_functions() -> str:
    return script(SCRIPTS / "functions.sh")


def split_secrets(options: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Take the variables with secret values out of an engine's options, since anyone can read a command line."""
    plain: list[str] = []
    secret = {}
    for word in options:
        after_flag = plain[-1:] in (["-e"], ["--env"])
        name, _, value = word.removeprefix("--env=").partition("=")
        if (after_flag or word.startswith("--env=")) and name.isidentifier() and holds_secret(value):
            secret[name] = value
            plain = plain[:-1] if after_flag else plain
        else:
            plain.append(word)
    return plain, secret
