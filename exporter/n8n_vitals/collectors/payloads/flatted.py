"""Reads the `flatted` format of execution_data.data.

It is one JSON array with the root at index 0. Inside its objects and arrays every string is the decimal
index of another element. References are followed only on request, so cycles and depth cost nothing.
"""

import json
import math
from collections.abc import Iterator
from itertools import islice
from sys import intern
from typing import Any


class UndecodableError(ValueError):
    pass


class Value:
    """A place in a JSON document. Whatever is absent or of another type reads as empty."""

    __slots__ = ("_raw", "_table")

    def __init__(self, raw: Any, table: list[Any] | None = None) -> None:
        self._raw = raw
        self._table = table

    def __getitem__(self, key: str | int) -> "Value":
        raw = self._raw
        if isinstance(key, str):
            return self._follow(raw[key]) if isinstance(raw, dict) and key in raw else _ABSENT
        return self._follow(raw[key]) if isinstance(raw, list) and 0 <= key < len(raw) else _ABSENT

    def __bool__(self) -> bool:
        return bool(self._raw)

    def __len__(self) -> int:
        return len(self._raw) if isinstance(self._raw, list) else 0

    @property
    def is_object(self) -> bool:
        return isinstance(self._raw, dict)

    @property
    def has_parts(self) -> bool:
        return isinstance(self._raw, (dict, list))

    @property
    def text(self) -> str:
        return self._raw if isinstance(self._raw, str) else ""

    @property
    def number(self) -> float | None:
        raw = self._raw
        if type(raw) is float:
            return raw if math.isfinite(raw) and abs(raw) < 2**53 else None
        return float(raw) if type(raw) is int and abs(raw) < 2**53 else None

    def canonical(self) -> bytes:
        """The same for equal parts of plain JSON, whatever the order of their keys."""
        try:
            return json.dumps(self._raw, sort_keys=True).encode()
        except RecursionError:
            return b""

    def in_a_list(self) -> "Value":
        """For a part of plain JSON."""
        return Value([self._raw])

    def elements(self, limit: int) -> Iterator["Value"]:
        return map(self._follow, islice(self._raw, limit) if isinstance(self._raw, list) else ())

    def members(self, limit: int) -> Iterator[tuple[str, "Value"]]:
        if isinstance(self._raw, dict):
            for key, raw in islice(self._raw.items(), limit):
                yield key, self._follow(raw)

    def _follow(self, raw: Any) -> "Value":
        table = self._table
        if table is not None and isinstance(raw, str):
            if len(raw) < 10 and raw.isdecimal() and (index := int(raw)) < len(table):
                return Value(table[index], table)
            return _ABSENT
        return Value(raw, table)


_ABSENT = Value(None)


def parse_json(text: str) -> Value:
    return Value(_loads(text))


def parse_flatted(text: str) -> Value:
    table = _loads(text)
    if not isinstance(table, list) or not table or not isinstance(table[0], dict):
        raise UndecodableError
    return Value(table[0], table)


def label(text: str) -> str:
    """A name fit to keep: bounded, and without the lone surrogates that JSON allows and UTF-8 does not.

    It is interned, since every trace of a workflow repeats the same few."""
    return intern(text[:128].encode(errors="replace").decode())


def _loads(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise UndecodableError from None
