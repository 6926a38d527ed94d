"""YAML and JSON with every scalar kept as it was written, so that `010`, `OFF` and `12.10` stay themselves."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from clusterkit.errors import InputError

MAX_VALUES = 1_000_000
MAX_DEPTH = 50
Path = Sequence[str | int]
_SLIPS = {
    r" *\t": "indent with spaces, not tabs",
    r" *(- )?([\w-]+:)?\xa0": "a no-break space, as web pages give, stands for a space",
    r"```": "remove the Markdown fence",
    r"\s*//": "a comment starts with #, not //",
}


class Blank(str):
    """Nothing after the colon: an empty variable, or a section that was left out."""


@dataclass
class Document:
    name: str
    text: str
    data: Any

    @classmethod
    def parse(cls, name: str, text: str) -> Document:
        problem = None
        if re.match(r"\s*\{\s*[\"}]", text):
            try:
                return cls(name, text.replace("\t", " "), json.loads(text, parse_int=str, parse_float=str))
            except json.JSONDecodeError as error:
                problem = InputError(f"{name}:{error.lineno}: bad JSON: {error.msg}")
            except RecursionError:
                raise InputError(f"{name}: nested deeper than the limit of {MAX_DEPTH}") from None
        try:
            return cls(name, text, _Builder(name, text).document())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            line, reason = _slip(text, line) or (line, str(error.problem))
            raise problem or InputError(f"{name}:{line + 1}: bad YAML: {reason}") from None
        except yaml.YAMLError as error:
            raise InputError(f"{name}: bad YAML: {str(error).splitlines()[0]}") from None

    def place(self, path: Path) -> str:
        """FILE:LINE of a value, or of the nearest thing around it."""
        node, line = self._tree, 0
        for step in path:
            if isinstance(node, yaml.MappingNode):
                found = [(key, value) for key, value in node.value if key.value == step]
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                found = [(item, item) for item in node.value[step : step + 1]]
            else:
                found = []
            if not found:
                break
            line, node = found[0][0].start_mark.line, found[0][1]
        return f"{self.name}:{line + 1}"

    def error(self, path: Path, message: str) -> InputError:
        return InputError(f"{self.place(path)}: {message}")

    @cached_property
    def _tree(self) -> Any:
        try:
            return yaml.compose(self.text, yaml.CBaseLoader)
        except yaml.YAMLError:  # the odd JSON that is not YAML
            return None


def _slip(text: str, stop: int) -> tuple[int, str] | None:
    """Return what pasting or typing left at the top, or where the parser stopped."""
    for line, written in enumerate(text.split("\n")):
        for pattern, advice in _SLIPS.items():
            if line in (0, stop - 1, stop) and re.match(pattern, written):
                return line, advice
    return None


class _Builder:
    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._events: Iterator[Any] = iter(yaml.parse(text, yaml.CBaseLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def document(self) -> Any:
        """Read the one document. Several come as a tuple."""
        found = [
            self._value(next(self._events), 0) for event in self._events if isinstance(event, yaml.DocumentStartEvent)
        ]
        found = [document for document in found if document]
        return found[0] if len(found) == 1 else tuple(found)

    def _value(self, event: Any, depth: int) -> Any:
        before = self._count
        self._count += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            plain = not event.style
            value = None if plain and event.value in ("~", "null") else event.value or (Blank() if plain else "")
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"*{event.anchor} names no finished anchor; quote a value that starts with *")
            value, size = self._anchors[event.anchor]
            self._count += size
        elif depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH}")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth)
        if self._count > MAX_VALUES:
            raise self._error(event, f"expands to more than the limit of {MAX_VALUES:,} values")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = (value, self._count - before)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            key = self._value(event, depth + 1)
            if not isinstance(key, str):
                raise self._error(event, "a key must be text; inside {...} and [...], quote a value that holds ${...}")
            if key in mapping:
                raise self._error(event, f"{key!r} is given twice")
            mapping[key] = self._value(next(self._events), depth + 1)
            if key == "<<" and not all(isinstance(base, dict) for base in _listed(mapping[key])):
                raise self._error(event, "<< merges mappings only")
        for base in _listed(mapping.pop("<<", [])):
            mapping = base | mapping
        return mapping

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._name}:{event.start_mark.line + 1}: {message}")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
