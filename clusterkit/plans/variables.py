"""`${VAR}` and its relatives, from the controller's environment."""

import os
import re
from collections.abc import Mapping

from clusterkit import secrets
from clusterkit.errors import InputError

_NAME = r"[A-Za-z_]\w*"
_KEPT = re.compile(r"(build|dir|site|matrix)\.[\w-]+")
_MAX_NESTING = 10


def expand(text: str, depth: int = 0) -> str:
    """Expand by the native rule: only the braced forms, an unset variable is an error, and `$${` is a literal `${`."""
    if "${" not in text:
        return text
    if depth > _MAX_NESTING:
        raise InputError(f"defaults nested deeper than the limit of {_MAX_NESTING}")
    done = []
    while (start := text.find("${")) >= 0:
        if text[:start].endswith("$"):
            done.append(text[:start] + "{")
            text = text[start + 2 :]
            continue
        end = _closing_brace(text, start)
        done += [text[:start], _value(text[start + 2 : end], depth)]
        text = text[end + 1 :]
    return "".join(done) + text


def is_left_out(value: object) -> bool:
    """Whether this is `${NAME?}` with NAME unset or empty, which leaves its key out."""
    found = re.fullmatch(rf"\$\{{({_NAME})\?\}}", value) if isinstance(value, str) and "?" in value else None
    return bool(found and not os.environ.get(found[1]))


def used_in(text: str) -> list[str]:
    """List the variables that are set and that this text takes values from."""
    return [name for name in re.findall(rf"(?<!\$)\$\{{({_NAME})[:?}}]", text) if os.environ.get(name)]


def escape(text: str) -> str:
    return re.sub(rf"\$\{{(?!{_KEPT.pattern}\}})", "$${", text)


def _closing_brace(text: str, start: int) -> int:
    depth = 0
    for brace in re.finditer(r"[{}]", text[start:]):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return start + brace.start()
    raise InputError(f"{text!r} has a ${{ with no closing brace; write $${{ for a literal one")


def _value(inside: str, depth: int) -> str:
    if _KEPT.fullmatch(inside):
        return f"${{{inside}}}"
    parts = re.fullmatch(rf"({_NAME})(?::([-?])(.*)|\?)?", inside, re.DOTALL)
    if not parts:
        raise InputError(f"${{{inside}}} is not ${{NAME}}, ${{NAME?}}, ${{NAME:-default}} or ${{NAME:?message}}")
    name, operator, rest = parts.groups()
    value = os.environ.get(name)
    if not value and operator == "-":
        value = expand(rest, depth + 1)
    if value or (value is not None and operator != "?"):
        secrets.remember({name: value}, shortest=4)
        return value
    hint = rest or f"export it, or write ${{{name}:-default}}, or $${{{name}}} for the text itself"
    raise InputError(f"{name} is not set: {hint}")


def expand_leniently(text: str, env: Mapping[str, str]) -> str:
    """AMD's rule: `$VAR` too, and an unset variable stays as text."""
    pattern = re.compile(rf"\$\{{({_NAME}):-([^{{}}]*)\}}|\$\{{({_NAME})\}}|\$({_NAME})")

    def value(found: re.Match[str]) -> str:
        return env.get(found[1], found[2]) if found[1] else env.get(found[3] or found[4], found[0])

    for _ in range(_MAX_NESTING):
        if "$" not in text or text == (text := pattern.sub(value, text)):
            break
    return text
