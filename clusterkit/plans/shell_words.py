"""Just enough of the shell's grammar to find commands in pasted text. Nothing is ever executed."""

import math
import re
from collections.abc import Iterator, MutableMapping

from clusterkit.errors import InputError

UNKNOWN = "\0"  # brackets what only a shell could work out, inside a word
_DOLLAR = r"\$\(\([^\n]*?\)\)|\$\((?:[^()\n]|\([^()\n]*\))*\)|\$\{[^{}\n]*\}|\$\w+|`[^`\n]*`"
_TOKEN = re.compile(
    rf"""(?P<space>[^\S\n]+|\\[ \t]*\n)
    |(?P<redirect>(?<![^\s])\d?[<>]+&?|&>+|[<>]+&?)|(?P<end>[\n;|&()])
    |(?P<comment>(?<![^\s;])\#[^\n]*)
    |'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"
    |\\(?P<escaped>.)|(?P<dollar>{_DOLLAR})|(?P<plain>[^\s'"\\$`;|&()<>]+|[$\\])|(?P<unclosed>.)""",
    re.VERBOSE | re.DOTALL,
)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def commands(text: str, variables: MutableMapping[str, str], source: str) -> Iterator[tuple[int, list[str]]]:
    """Each simple command's line and words. Plain assignments go into `variables` instead."""
    words: list[str] = []
    word: str | None = None
    redirecting, start = False, 0
    for token in _TOKEN.finditer(text + "\n"):
        kind = token.lastgroup or ""
        if kind == "unclosed":
            line = text.count("\n", 0, token.start()) + 1
            raise InputError(f"{source}:{line}: {token[0]} is never closed")
        if not words and word is None:
            start = token.start()
        if kind in ("single", "escaped", "plain"):
            word = (word or "") + token[kind]
        elif kind == "double":
            inside = rf"\\([$`\"\\\n])|({_DOLLAR})"
            word = (word or "") + re.sub(
                inside, lambda part: _value(part[2], variables) if part[2] else part[1].strip("\n"), token[kind]
            )
        elif kind == "dollar":
            value = _value(token[0], variables)
            first, *others = [value] if UNKNOWN in value or ASSIGNMENT.match(word or "") else value.split() or [""]
            *finished, word = [(word or "") + first, *others]
            words += finished
            word = word or None
        else:
            if word is not None:
                words += [] if redirecting else [word]
                word, redirecting = None, False
            redirecting = redirecting or kind == "redirect"
            if kind == "end" and words:
                assignments = [ASSIGNMENT.fullmatch(each) for each in words[words[0] == "export" :]]
                if all(assignments):
                    variables.update((found[1], found[2]) for found in assignments if found)
                else:
                    yield text.count("\n", 0, start) + 1, words
                words = []


def _value(reference: str, variables: MutableMapping[str, str]) -> str:
    if reference.startswith("$(("):
        factors = [variables.get(name := factor.strip(" ${}"), name) for factor in reference[3:-2].split("*")]
        if all(re.fullmatch(r"[0-9]{1,6}", factor) for factor in factors):
            return str(math.prod(map(int, factors)))
    elif named := re.fullmatch(r"\$\{?(\w+)(?::?-(.*?))?\}?", reference):
        value = variables.get(named[1], named[2])
        if value is not None:
            return value
    return f"{UNKNOWN}{reference}{UNKNOWN}"
