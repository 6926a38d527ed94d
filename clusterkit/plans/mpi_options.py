"""mpirun's options: how many words each takes, and which two are the same one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from clusterkit.errors import InputError

_MCA = {"mca", "gmca", "omca", "prtemca", "pmixmca"}
_ONE_VALUE = set(
    "np n c N npernode npersocket ppn H host hosts hostfile machinefile default-hostfile f x bind-to map-by rank-by "
    "prefix wdir wd path timeout output output-filename rankfile rf cpu-set cpu-list cpus-per-proc cpus-per-rank "
    "display tune am stdin launch-agent personality runtime-options tmpdir slot-list xterm "
    "launcher launcher-exec bootstrap iface membind genvlist envlist configfile app prepend-pattern".split()
)
_TWO_VALUES = _MCA | {"env", "genv"}


@dataclass(frozen=True)
class MpiOption:
    words: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.words[0].lstrip("-")

    @property
    def is_mca(self) -> bool:
        return self.name in _MCA

    @property
    def key(self) -> str:
        """Equal for two options that mpirun would refuse together."""
        if self.is_mca:
            return self.words[1]
        return f"-x {self.value.partition('=')[0]}" if self.name == "x" else f"-{self.name}"

    @property
    def value(self) -> str:
        return self.words[-1]


def mca(key: str, value: object, flag: str = "--mca") -> MpiOption:
    return MpiOption((flag, key, str(value)))


def split_options(words: Sequence[str]) -> tuple[list[MpiOption], list[str]]:
    """Return the leading options, and the words from the first that is none."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        if rest[0].partition("=")[0].lstrip("-") in _ONE_VALUE:
            rest[:1] = rest[0].split("=", 1)
        name = rest[0].lstrip("-")
        is_one_assignment = name in ("env", "genv") and "=" in "".join(rest[1:2])
        length = 2 if name in _ONE_VALUE or is_one_assignment else 3 if name in _TWO_VALUES else 1
        if len(rest) < length:
            raise InputError(f"mpirun's {rest[0]} lacks a value")
        options.append(MpiOption(tuple(rest[:length])))
        del rest[:length]
    return options, rest


def parse_options(words: Sequence[str]) -> list[MpiOption]:
    """Read a plan's mpi_args. A word after a flag that we do not know is that flag's value."""
    options, rest = split_options(words)
    while rest:
        if not options or len(options[-1].words) > 1:
            raise InputError(f"mpi_args: {rest[0]!r} belongs to no option")
        options[-1] = MpiOption((*options[-1].words, rest[0]))
        more, rest = split_options(rest[1:])
        options += more
    return options


def merge_options(*layers: Iterable[MpiOption]) -> list[MpiOption]:
    """Each option once, since a repeated --mca key is fatal. Later layers win."""
    return list({option.key: option for layer in layers for option in layer}.values())


def is_ours(option: MpiOption) -> bool:
    """Whether it says where ranks go or how daemons start, which clusterkit decides."""
    placement = {"np", "n", "c", "N", "npernode", "ppn", "H", "host", "hosts", "hostfile", "machinefile", "f"}
    launch = {"allow-run-as-root", "default-hostfile"}
    return option.name in placement | launch or (
        option.is_mca and option.key.startswith(("plm", "orte_rsh", "orte_keep_fqdn"))
    )
