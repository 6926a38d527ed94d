"""The rules in causes.yaml."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
import yaml


class Cause(msgspec.Struct, forbid_unknown_fields=True):
    meaning: str
    advice: str
    signs: list[str | tuple[str, str]] = []
    weight: float = 2
    blame: Literal["reporter", "named"] = "reporter"
    fault: Literal["job", "hardware", "either"] = "job"
    finishes: bool = False
    leads_to: list[str] = []
    fatal: bool = False
    survivable: bool = False
    ends_the_job: bool = False
    lies_with_host: bool = False


@dataclass(frozen=True)
class Sign:
    cause: str
    text: str
    pattern: str = ""

    def match(self, line: str) -> re.Match[str] | None:
        return re.search(self.pattern, line) if self.text in line else None


@cache
def causes() -> dict[str, Cause]:
    rules = yaml.load(Path(__file__).with_name("causes.yaml").read_bytes(), yaml.CBaseLoader)
    return msgspec.convert(rules, dict[str, Cause], strict=False)


@cache
def signs() -> list[Sign]:
    return [
        Sign(name, *([sign] if isinstance(sign, str) else sign))
        for name, cause in causes().items()
        for sign in cause.signs
    ]
