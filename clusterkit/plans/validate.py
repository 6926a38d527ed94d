"""Check a document against a type, and say in the author's terms where it is wrong."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect

from clusterkit.errors import suggestion
from clusterkit.plans.document import Document, Path

_WORDS = {
    "`object`": "a mapping",
    "`array`": "a list",
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`null`": "nothing",
    "Invalid enum value": "unknown value",
    "Object missing required field": "missing key",
    "Expected": "expected",
}


def validate[Shape](
    document: Document, data: Any, shape: type[Shape], hook: Callable[[type, Any], Any] | None = None
) -> Shape:
    try:
        return msgspec.convert(data, shape, strict=False, dec_hook=hook)
    except msgspec.ValidationError as error:
        path, message = _locate(data, inspect.type_info(shape), (), error, hook)
        raise document.error(path, message) from None


def _locate(data: Any, shape: Any, path: Path, error: Exception, hook: Any) -> tuple[Path, str]:
    """msgspec's own path hides the keys of mappings, so look again for the innermost value that is wrong."""
    message, _, where = str(error).partition(" - at ")
    for field, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", where):
        shape = _narrow(shape, data)
        step: str | int
        if field:
            step, shape = field, next(each.type for each in shape.fields if each.encode_name == field)
        elif index == "...":
            step, shape = (
                next((key for key in data if not _fits(data[key], shape.value_type, hook)), ""),
                shape.value_type,
            )
            step = step or next(iter(data))
        else:
            step, shape = int(index), shape.item_type
        path, data = (*path, step), data[step]
    shape = _narrow(shape, data)
    if unknown := re.search(r"unknown field `(.*)`", message, re.DOTALL):
        known = [each.encode_name for each in shape.fields]
        return (*path, unknown[1]), f"unknown key {unknown[1]!r}; {suggestion(unknown[1], known)}"
    name = next((step for step in reversed(path) if isinstance(step, str)), "plan")
    if "`key`" in where:
        key = next((key for key in data if not re.search(shape.key_type.pattern, key)), "")
        return (*path, key), f"{name}: {key!r} cannot be a name here"
    if isinstance(shape, inspect.LiteralType):
        return path, f"{name}: unknown value {data!r}; {suggestion(str(data), map(str, shape.values))}"
    message = re.sub(r"`(\w+(?: \| \w+)+)`", lambda union: "`" + "` or `".join(union[1].split(" | ")) + "`", message)
    for term, word in ({" or `null`": ""} | _WORDS).items():
        message = message.replace(term, word)
    return path, f"{name}: {message.replace('got text', f'got {data!r}')}"


def _narrow(shape: Any, data: Any) -> Any:
    """Return the member of a union that this data was meant as."""
    if not isinstance(shape, inspect.UnionType):
        return shape
    meant: Any = inspect.ListType if isinstance(data, list) else inspect.LiteralType
    meant = (inspect.StructType, inspect.DictType) if isinstance(data, dict) else meant
    return next((member for member in shape.types if isinstance(member, meant)), shape)


def _fits(data: Any, shape: Any, hook: Any) -> bool:
    shape = _narrow(shape, data)
    if isinstance(shape, inspect.StructType):
        try:
            msgspec.convert(data, shape.cls, strict=False, dec_hook=hook)
        except msgspec.ValidationError:
            return False
        return True
    if isinstance(shape, inspect.LiteralType):
        return data in shape.values
    return isinstance(data, dict | list) == isinstance(shape, inspect.DictType | inspect.ListType)
