"""Parse a script, as it is saved or as it is pasted from a terminal."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from clusterkit.errors import InputError

_BASH = Language(tree_sitter_bash.language())
_PROMPT = re.compile(r"(?m)^[ \t]*(?:\++|\$)[ \t]+")  # a terminal's, or that of `set -x`
_OFTEN_MISREAD = re.compile(rb"\$(?P<name>[A-Za-z_]\w*|[0-9])|\\ |(?<=[^\s;&|(])\\\n(?=[^\s;&|)])")
_MOST_RESPELLINGS = 20
_CONTINUATION = re.compile(r"\\[ \t]+\n")


class ScriptError(InputError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def parse(script: str) -> Node:
    cleaned = _CONTINUATION.sub("\\\\\n", _PROMPT.sub("", script.replace("\N{NO-BREAK SPACE}", " ") + "\n"))
    source = cleaned.encode(errors="replace")
    root = Parser(_BASH).parse(source).root_node
    for _ in range(_MOST_RESPELLINGS):
        if (respelled := _respelled(source, root)) == source:
            break
        source, root = respelled, Parser(_BASH).parse(respelled).root_node
    node = root
    while node.has_error and (inner := next((child for child in node.children if child.has_error), None)):
        node = inner
    if root.has_error:
        problem = f"{node.type} is missing" if node.is_missing else f"cannot read {text(node).strip()[:40]!r} as shell"
        raise ScriptError(line_of(node), f"{problem}; is a quote, bracket or block not closed?")
    return root


def _respelled(source: bytes, root: Node) -> bytes:
    """Spell otherwise what the parser has misread: $b in `$a/$b-c`, and an escaped blank or newline inside a word."""

    def respell(found: re.Match[bytes]) -> bytes:
        node = root.descendant_for_byte_range(found.start(), found.start() + 1) or root
        if found["name"]:
            is_missed = node.type == "$" and text(node.parent or root).strip() != found[0].decode()
            return b"${%b}" % found["name"] if is_missed else found[0]
        is_taken_for_a_gap = node.children and node.type not in ("string", "heredoc_body")
        return found[0] if not is_taken_for_a_gap else b"' '" if found[0] == b"\\ " else b'"\\\n"'

    return _OFTEN_MISREAD.sub(respell, source)


def text(node: Node) -> str:
    return (node.text or b"").decode()


def between(node: Node, start: int, end: int) -> str:
    """Return the part of a node's text between two places in the script."""
    return (node.text or b"")[start - node.start_byte : end - node.start_byte].decode()


def line_of(node: Node) -> int:
    return node.start_point[0] + 1
