"""What nccl-tests' flags ask for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_LONG_FLAGS = {
    "minbytes": "b",
    "maxbytes": "e",
    "stepbytes": "i",
    "stepfactor": "f",
    "nthreads": "t",
    "ngpus": "g",
    "run_cycles": "N",
    "check": "c",
    "datatype": "d",
    "op": "o",
    "root": "r",
}
_MEBIBYTE = 1 << 20


def flags_of(args: Sequence[str]) -> dict[str, str]:
    """Each flag's last value, by its short name. Every flag takes one."""
    flags, words = {}, iter(args)
    for word in words:
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            flags[_LONG_FLAGS.get(name, name)] = value if has_value else next(words, "")
        elif word.startswith("-"):
            flags[word[1:2]] = word[2:] or next(words, "")
    return flags


def parse_size(text: str) -> int | None:
    size = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*([KMG]?)(?:i?B)?", text, re.IGNORECASE)
    return int(float(size[1]) * 1024 ** " KMG".index(size[2].upper() or " ")) if size else None


@dataclass(frozen=True)
class Sweep:
    first: int = 32 * _MEBIBYTE
    last: int = 32 * _MEBIBYTE
    step: int = _MEBIBYTE
    factor: int = 1
    gpus_per_rank: int = 1
    cycles: int = 1

    @classmethod
    def from_args(cls, args: Sequence[str]) -> Sweep:
        flags = flags_of(args)

        def number(flag: str, default: int) -> int:
            value = parse_size(flags.get(flag, ""))
            return default if value is None else value

        return cls(
            first=number("b", cls.first),
            last=number("e", cls.last),
            step=number("i", cls.step),
            factor=number("f", 1),
            gpus_per_rank=max(number("t", 1) * number("g", 1), 1),
            cycles=max(number("N", 1), 1),
        )

    def sizes(self, limit: int | None = None) -> int:
        """How many sizes there are, up to a lowered limit if there is one."""
        last = min(self.last, limit or self.last)
        if self.first > last:
            return 0
        if self.factor <= 1:
            return (last - self.first) // self.step + 1 if self.step else 1
        count, size = 0, max(self.first, 1)
        while size <= last:
            count, size = count + 1, size * self.factor
        return count
