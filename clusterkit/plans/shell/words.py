"""Expand words as bash does: quotes, variables, arrays, arithmetic and braces."""

import codecs
import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from fnmatch import fnmatchcase

from tree_sitter import Node

from clusterkit.errors import InputError
from clusterkit.plans.shell.arithmetic import calculate
from clusterkit.plans.shell.scope import ARGUMENTS, Scope, is_known, unknown, without_unset
from clusterkit.plans.shell.syntax import between, text

# While a word is put together, these stand for what is not plain text in it. No UTF-8 file can hold them.
_OPEN, _COMMA, _CLOSE, _BREAK, _QUOTED = "\ud800\ud801\ud802\ud803\ud804"
_AS_MARKS = str.maketrans("{,}", _OPEN + _COMMA + _CLOSE)
_AS_TEXT = str.maketrans(_OPEN + _COMMA + _CLOSE + _BREAK, "{,} ", _QUOTED)
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion", "process_substitution")
_PARAMETER = re.compile(r"\$\{([#!]?)(\w+|[@*#?$!])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|\^\^|,,|:|)(.*)\}", re.DOTALL)
_MOST_WORDS = 20_000
_LONGEST_TRIMMED = 1000


class Expander(ABC):
    scope: Scope

    @abstractmethod
    def output_of(self, substitution: Node) -> str: ...

    def words(self, nodes: Sequence[Node]) -> list[str]:
        """Return the words that these become. The parser sometimes cuts one in two, so those that touch are joined."""
        templates: list[str] = []
        for index, node in enumerate(nodes):
            touches = index and nodes[index - 1].end_byte == node.start_byte
            templates.append((templates.pop() if touches else "") + self._template(node, splits=True))
        fields = (field for template in templates for each in _with_braces(template) for field in each.split(_BREAK))
        return [field.translate(_AS_TEXT) for field in fields if field]

    def value(self, node: Node) -> str:
        """Return the one word that an assignment or a test makes of it."""
        return self._template(node, splits=False).translate(_AS_TEXT)

    def pattern(self, node: Node) -> str:
        """Return it as a pattern, in which what was quoted matches only itself."""
        if node.type == "concatenation":
            return "".join(map(self.pattern, node.children))
        if node.type in ("extglob_pattern", "regex") and re.search(r"""["'$\\]""", text(node)):
            return unknown(text(node))
        return glob.escape(self.value(node)) if node.type.endswith("string") else self.value(node)

    def with_expansions(self, node: Node, start: int, end: int) -> str:
        """Return a part of the node's text with only its expansions and quotes worked out."""
        made = ""
        for child in (child for child in node.children if start <= child.start_byte and child.end_byte <= end):
            is_one_word = child.type in _EXPANSIONS or child.type.endswith("string") or not child.children
            inner = self.value(child) if is_one_word else self.with_expansions(child, child.start_byte, child.end_byte)
            made, start = made + between(node, start, child.start_byte) + inner, child.end_byte
        return made + between(node, start, end)

    def arithmetic(self, node: Node) -> str:
        """Work out what stands between the node's brackets."""
        inside = self.with_expansions(node, node.children[0].end_byte, node.children[-1].start_byte)
        return calculate(inside, self.scope) if is_known(inside) else inside

    def _template(self, node: Node, *, splits: bool) -> str:
        written = text(node)
        match node.type:
            case "concatenation" | "command_name":
                return "".join(self._template(child, splits=splits) for child in node.children)
            case "raw_string":
                return _QUOTED + written[1:-1]
            case "ansi_c_string":
                return _QUOTED + codecs.decode(written[2:-1].encode("raw_unicode_escape"), "unicode_escape", "replace")
            case "string":
                return self._double_quoted(node)
            case kind if kind in _EXPANSIONS:
                value = self._expansion(node)
                if splits and kind == "expansion" and re.search(r"""["'].*\s.*["']""", written):
                    return unknown(written)  # only a part of it would be split
                return re.sub(r"(\0[^\0]*\0)|[ \t\n]+", lambda part: part[1] or _BREAK, value) if splits else value
        starts_word = node.parent is None or node.parent.type != "concatenation" or node.prev_sibling is None
        if starts_word and written.startswith("~/"):
            return self.scope.get("HOME") + written[1:]
        return re.sub(r"(?s)\\(.)|[{,}]", lambda part: (part[1] or part[0].translate(_AS_MARKS)).strip("\n"), written)

    def _double_quoted(self, node: Node) -> str:
        def literal(start: int, end: int) -> str:
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", between(node, start, end))

        made, start = "", node.start_byte + 1
        for child in (child for child in node.children if child.type in _EXPANSIONS):
            blanks = len(text(child)) - len(text(child).lstrip())  # the parser counts them to the expansion
            made, start = made + literal(start, child.start_byte + blanks) + self._expansion(child), child.end_byte
        made += literal(start, node.end_byte - 1)
        is_empty_list = not made and re.fullmatch(r'"\$(@|\{@\}|\{\w+\[@\]\})"', text(node))
        return "" if is_empty_list else _QUOTED + made.replace(_BREAK, _BREAK + _QUOTED)

    def _expansion(self, node: Node) -> str:
        written = text(node).strip()
        if node.type == "arithmetic_expansion":
            return self.arithmetic(node)
        if node.type.endswith("substitution"):
            return self.output_of(node)
        parts = _PARAMETER.fullmatch(written if node.type == "expansion" else f"${{{written[1:]}}}")
        if not parts or parts[1] == "!" or (parts[5] and not parts[4]):
            return unknown(written)
        prefix, name, index, operator, operand = parts.groups()
        items = self._items(name, index)
        if prefix:
            is_list = (index or name) in ("@", "*")
            return str(len(items) if is_list else len("".join(items))) if is_known("".join(items)) else unknown(written)
        value = (_BREAK if (index or name) == "@" else " ").join(items)
        if not (items or index or name in "@*"):
            value = self.scope.get(name)
        if not operator:
            return value

        def argument() -> str:
            return self.with_expansions(node, node.end_byte - 1 - len(operand.encode()), node.end_byte - 1)

        if operator[-1] not in "-=+?":
            is_plain = is_known(value) and len(items) == 1 and len(value) < _LONGEST_TRIMMED
            edited = _edited(value, operator, argument()) if is_plain else None
            return unknown(written) if edited is None else edited
        if not is_known(without_unset(value)):
            return value
        is_set = bool(without_unset(value) if ":" in operator else items)
        if operator[-1] == "+":
            return argument() if is_set else ""
        if is_set or operator[-1] == "?":
            return value
        if operator[-1] == "=":
            self.scope.set(name, argument())
        return argument()

    def _items(self, name: str, index: str | None) -> tuple[str, ...]:
        if name == "#":
            arguments = self.scope.items(ARGUMENTS)
            return (str(len(arguments)) if is_known("".join(arguments)) else unknown("the number of arguments"),)
        items = self.scope.items(ARGUMENTS if name == "*" else name)
        if (index or name) in ("@", "*"):
            return items
        position = calculate(index.replace("$", ""), self.scope) if index else "0"
        if not (is_known(position) and is_known("".join(items[:-1]) if position == "0" else "".join(items))):
            return (unknown(f"${{{name}[{index or 0}]}}"),)
        return items[int(position) :][:1]


def _edited(value: str, operator: str, argument: str) -> str | None:
    """Trim, replace or change case, as in ${name%.sh}."""
    if operator in ("^^", ",,"):
        return None if argument else value.upper() if operator == "^^" else value.lower()
    if not is_known(argument) or operator == ":":
        return None
    if operator[0] == "/":
        old, _, new = argument.partition("/")
        return None if re.search(r"^[#%]|^$|[*?\[]", old) else value.replace(old, new, -1 if operator == "//" else 1)
    lengths = range(len(value), -1, -1) if len(operator) == 2 else range(len(value) + 1)
    if operator[0] == "#":
        return next((value[length:] for length in lengths if fnmatchcase(value[:length], argument)), value)
    starts = (len(value) - length for length in lengths)
    return next((value[:start] for start in starts if fnmatchcase(value[start:], argument)), value)


def _with_braces(template: str) -> list[str]:
    done: list[str] = []
    waiting = [template]
    while waiting:
        word = waiting.pop()
        if not (braces := _BRACES.search(word)):
            done.append(word)
            continue
        choices = braces[1].split(_COMMA) if _COMMA in braces[1] else _counted(braces[1])
        waiting += [word[: braces.start()] + choice + word[braces.end() :] for choice in reversed(choices)]
        if len(done) + len(waiting) > _MOST_WORDS:
            raise InputError(f"braces make more than the limit of {_MOST_WORDS:,} words")
    return done


def _counted(inside: str) -> list[str]:
    """Expand {1..4}. Braces around anything else are plain text."""
    if not (ends := re.fullmatch(r"([0-9]{1,4})\.\.([0-9]{1,4})(?:\.\.([1-9][0-9]{0,3}))?", inside)):
        return [unknown(f"{{{inside}}}") if ".." in inside else f"{{{inside}}}"]
    first, last, step = int(ends[1]), int(ends[2]), int(ends[3] or 1)
    width = max(len(ends[1]), len(ends[2])) if re.search(r"\b0[0-9]", inside) else 1
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    return [f"{number:0{width}}" for number in numbers]
