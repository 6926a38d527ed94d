"""What holds for a whole chain of tasks."""

from dataclasses import asdict, dataclass

_NOT_RECORDED = ("accept_new", "container", "resume", "wait", "dry")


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
    resume: str | None = None
    wait: bool = False
    dry: bool = False

    def recorded(self) -> dict[str, str | bool]:
        """Those that say what a run was, so that it can be resumed or repeated."""
        return {name: value for name, value in asdict(self).items() if value and name not in _NOT_RECORDED}
