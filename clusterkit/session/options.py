"""What holds for a whole chain of tasks."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

_NOT_RECORDED = ("accept_new", "container", "resume", "wait", "dry", "default_hosts", "login_password", "sudo_password")


@dataclass(frozen=True)
class Options:
    plan: str | None = None
    system: str | None = None
    hosts: str | None = None
    exclude: str | None = None
    ssh_config: str | None = None
    accept_new: bool = False
    image: str | None = None
    no_container: bool = False
    container: bool = False
    rehearse: bool = False
    arch: str | None = None
    quick: bool = False
    binary: str | None = None
    args: str | None = None
    nodes: str | None = None
    ranks_per_node: str | None = None
    env: Sequence[str] = ()  # each NAME=VALUE
    ref: Sequence[str] = ()  # each BUILD=REF
    resume: str | None = None
    wait: bool = False
    dry: bool = False
    default_hosts: str | None = None  # these two are Invoke's configuration, and give way to the environment
    default_ssh_config: str | None = None
    login_password: str | None = field(default=None, repr=False)
    sudo_password: str | None = field(default=None, repr=False)

    def recorded(self) -> dict[str, str | bool | list[str]]:
        """Those that say what a run was, so that it can be resumed or repeated."""
        return {name: value for name, value in asdict(self).items() if value and name not in _NOT_RECORDED}
