"""Mask secrets: the values of variables with secret names, and text that has a secret's shape."""

import html
import json
import re
import shlex
import urllib.parse
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

MASK = "***"
_NAME = (
    r"(?:[A-Z0-9]+_)*(?:(?:SECRET|(?:PG)?PASSWORD|PASSWD|PASSPHRASE)(?:_[A-Z0-9]+)*|(?<=_)(?:PASS|PWD|PAT)"
    r"|TOKEN|CREDENTIALS?|APIKEY|(?:API|ACCESS|PRIVATE|ACCOUNT|AUTH|LICENSE|STORAGE)_KEY(?:_ID)?)"
)
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
# Text without one of these is not searched for assignments, which is slow.
_HINTS = re.compile(r"secret|passw|passphrase|(?:_pass|_pwd|_pat|token|credentials?|key|key_id)=")
_ASSIGNMENT = re.compile(rf"""(?<!\w)({_NAME}=)(?:'[^'\n]*'|"[^"\n]*"|[^\s'"\\]+)""", re.IGNORECASE)
_ASSIGNMENT_IN_MARKUP = re.compile(rf"""(?<!\w)({_NAME}=)[^\s'"\\<>&]+""", re.IGNORECASE)
_TOKEN_PREFIXES = ("ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "hf_", "nvapi-", "AKIA")
_TOKEN = re.compile(rf"()(?:{'|'.join(_TOKEN_PREFIXES)})[A-Za-z0-9_-]{{16,}}")
# Each by the text that it needs. Its first group stays.
_SHAPES = {
    "://": re.compile(r"""(://[^/\s:@"]{1,200}:(?!\$\{)|https?://(?=[\w-]{20,}@))[^/\s@"]{1,500}(?=@)"""),
    "Bearer ": re.compile(r"(Bearer )[\w.~+/=-]{8,}"),
    "PRIVATE KEY": re.compile(r"()-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*-----END [A-Z ]*PRIVATE KEY-----"),
    **dict.fromkeys(_TOKEN_PREFIXES, _TOKEN),
}
_NOT_SECRET = {"true", "false", "none", "null", "unset"}
_LONGEST_LINE = 1 << 20

_names: dict[str, str] = {}  # of the variables, by their secret values
_spellings: list[str] = []  # longest first


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(name))


def remember(env: Mapping[str, str], shortest: int = 6) -> None:
    """Mask these variables' secret values from now on, wherever they turn up. A short one may be ordinary text."""
    for name, value in env.items():
        if len(value) >= shortest and is_secret_name(name) and value not in _names and value.lower() not in _NOT_SECRET:
            _names[value] = name
            _spellings[:] = sorted({*_spellings, *_spellings_of(value)}, key=len, reverse=True)


def _spellings_of(value: str) -> set[str]:
    """Return the value as it looks in shell commands, URLs, JSON and markup, and the words that it splits into."""
    words = value.split() if "PRIVATE KEY" not in value else [line for line in value.splitlines() if "-" not in line]
    with suppress(ValueError):
        words += shlex.split(value) if "\n" not in value else []
    found = {value, *(word for word in words if len(word) >= 4)}
    for _ in range(3):  # a command inside a command is quoted again
        found |= {each.replace("'", "'\"'\"'") for each in found}
    escaped = (json.dumps(value)[1:-1], repr(value)[1:-1], html.escape(value), html.escape(value, quote=False))
    return found | {*escaped, urllib.parse.quote(value, safe="", errors="surrogateescape")}


def mask(text: str, assignment: re.Pattern[str] = _ASSIGNMENT) -> str:
    text = _without_secret_values(text)
    return assignment.sub(rf"\1{MASK}", text) if "=" in text and _HINTS.search(text.lower()) else text


def holds_secret(text: str) -> bool:
    """Tell whether a secret's value is in the text. A script's `TOKEN=$(cat file)` is none."""
    return _without_secret_values(text) != text


def _without_secret_values(text: str) -> str:
    for spelling in tuple(_spellings):
        text = text.replace(spelling, MASK)
    for needle, shape in _SHAPES.items():
        if needle in text:
            text = shape.sub(rf"\1{MASK}", text)
    return text


def with_references(text: str) -> str:
    """Put `${NAME}` in the place of each variable's secret value."""
    for value in sorted(_names, key=len, reverse=True):
        text = text.replace(value, f"${{{_names[value]}}}")
    return text


def masked(data: Any) -> Any:
    """Plain data, with secrets masked at any depth."""
    if isinstance(data, dict):
        return {key: MASK if is_secret_name(key) else masked(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [masked(item) for item in data]
    return mask(data) if isinstance(data, str) else data


def mask_bytes(data: bytes, name: str = "") -> bytes:
    """Mask a piece of the file of this name. Binary files, JSON and XML stay readable."""
    if b"\0" in data:
        for spelling in (each.encode(errors="surrogateescape") for each in tuple(_spellings)):
            data = data.replace(spelling, b"*" * len(spelling))
        return data
    assignment = _ASSIGNMENT_IN_MARKUP if name.endswith((".json", ".xml", ".html")) else _ASSIGNMENT
    return mask(data.decode(errors="surrogateescape"), assignment).encode(errors="surrogateescape")


class MaskedFile:
    """Writes whole lines with their secrets masked, so that none is missed for coming in two pieces."""

    def __init__(self, file: BinaryIO, name: str = "", show: Callable[[bytes], object] | None = None) -> None:
        """`show` gets the lines as they were."""
        self._file, self._name, self._show, self._rest = file, name, show, b""

    def write(self, chunk: bytes) -> None:
        lines, newline, self._rest = (self._rest + chunk).rpartition(b"\n")
        self._put(lines + newline)
        if len(self._rest) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        rest, self._rest = self._rest, b""
        self._put(rest)

    def _put(self, lines: bytes) -> None:
        if lines and self._show:
            self._show(lines)
        self._file.write(mask_bytes(lines, self._name))
