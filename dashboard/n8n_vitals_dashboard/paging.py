"""Long lists, a page at a time. `parts.pager` draws the links."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from flask import abort, request

T = TypeVar("T")

PAGE_ROWS = 50


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    rows: Sequence[T]
    skipped: int
    total: int
    number: int
    last_number: int
    parameter: str


def page_of(rows: Sequence[T], parameter: str = "page", size: int = PAGE_ROWS) -> Page[T]:
    """The page that the request asks for. A number past the end gives the last page."""
    asked = request.args.get(parameter, "1")
    if not (asked.isdecimal() and len(asked) <= 6 and int(asked) >= 1):
        abort(400, f"{parameter} should be a whole number from 1.")
    last_number = max(1, math.ceil(len(rows) / size))
    number = min(int(asked), last_number)
    skipped = (number - 1) * size
    return Page(rows[skipped : skipped + size], skipped, len(rows), number, last_number, parameter)
