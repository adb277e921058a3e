"""Fills in the variables of one value, by the rule of Docker Compose."""

import re
from collections.abc import Callable

MAX_CHARACTERS = 100_000
MAX_DEPTH = 20

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_DOLLAR = re.compile(rf"\$(\$|\{{|{_NAME})")
_IN_BRACES = re.compile(rf"({_NAME})(?:(:?)([-+?])(.*))?")


class InterpolationError(Exception):
    """Says why, and never quotes the value: what looks like a variable may be part of a password."""


def interpolate(
    text: str, lookup: Callable[[str], str | None], on_unset: Callable[[], None], depth: int = 0
) -> str:
    """A variable that is not set and has no default becomes empty, and `on_unset` is called."""
    result, position = "", 0
    while dollar := _DOLLAR.search(text, position):
        result += text[position : dollar.start()]
        position = _after_braces(text, dollar.end()) if dollar[1] == "{" else dollar.end()
        expression = text[dollar.end() : position - 1] if dollar[1] == "{" else dollar[1]
        result += "$" if dollar[1] == "$" else _value(expression, lookup, on_unset, depth)
        if len(result) > MAX_CHARACTERS:
            raise InterpolationError("is longer than 100 kB once its variables are filled in")
    return result + text[position:]


def _after_braces(text: str, start: int) -> int:
    depth = 1
    for position in range(start, len(text)):
        depth += (text[position] == "{") - (text[position] == "}")
        if not depth:
            return position + 1
    raise InterpolationError("has a ${ that is not closed")


def _value(
    expression: str, lookup: Callable[[str], str | None], on_unset: Callable[[], None], depth: int
) -> str:
    if not (parts := _IN_BRACES.fullmatch(expression)) or depth > MAX_DEPTH:
        raise InterpolationError("has a form of ${...} that cannot be read")
    name, colon, operator, argument = parts.groups()
    value = lookup(name)
    is_set = bool(value) if colon else value is not None
    if operator == ("+" if is_set else "-"):
        return interpolate(argument, lookup, on_unset, depth + 1)
    if not is_set and operator == "?":
        raise InterpolationError("requires a variable that has no value")
    if not is_set and not operator:
        on_unset()
    return value or ""
