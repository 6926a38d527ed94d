"""What `test`, `[` and `[[` would answer."""

import operator
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from clusterkit.plans.shell.scope import is_known, without_unset

type Answer = bool | None  # None if it cannot be known

_NUMERIC = {
    "-eq": operator.eq,
    "-ne": operator.ne,
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
}


def negated(answer: Answer) -> Answer:
    return None if answer is None else not answer


def any_of(answers: Iterable[Answer]) -> Answer:
    given = set(answers)
    return True if True in given else None if None in given else False


def matches(word: str, pattern: str) -> Answer:
    word, pattern = without_unset(word), without_unset(pattern)
    if pattern == "*":
        return True
    is_plain = is_known(word + pattern) and not re.search(r"[?*+@!]\(|\[[:^]", pattern)
    return fnmatchcase(word, pattern) if is_plain else None


def holds(words: Sequence[str], *, with_patterns: bool) -> Answer:
    """Answer for the words between the brackets."""

    def parts(separators: tuple[str, str]) -> list[Answer]:
        index = next(index for index, word in enumerate(words) if word in separators)
        return [holds(part, with_patterns=with_patterns) for part in (words[:index], words[index + 1 :])]

    if "(" in words:
        return None
    if len(words) > 3 and {"||", "-o"}.intersection(words):
        return any_of(parts(("||", "-o")))
    if len(words) > 3 and {"&&", "-a"}.intersection(words):
        return negated(any_of(map(negated, parts(("&&", "-a")))))
    match [without_unset(word) for word in words]:
        case []:
            return False
        case [word] | ["-n", word]:
            return bool(word) if is_known(word) else None
        case ["-z", word]:
            return not word if is_known(word) else None
        case [left, "=" | "==" | "!=" as symbol, right]:
            is_equal = matches(left, right) if with_patterns else left == right if is_known(left + right) else None
            return negated(is_equal) if symbol == "!=" else is_equal
        case [left, symbol, right] if symbol in _NUMERIC:
            are_numbers = all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", side) for side in (left, right))
            return bool(_NUMERIC[symbol](int(left), int(right))) if are_numbers else None
        case ["!", *rest]:
            return negated(holds(rest, with_patterns=with_patterns))
    return None
