"""Figures as a person reads them: two or three significant digits, and a unit."""

from collections.abc import Callable

_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")


def number(value: float) -> str:
    """`0.031`, `2.5`, `48` or `12,400`. Only zero reads as `0`."""
    if abs(value) >= 10:
        return f"{value:,.0f}"
    if 0 < abs(value) < 0.001:
        return f"{value:.9f}".rstrip("0") if abs(value) >= 1e-9 else "almost 0"
    return f"{value:.2g}"


def counted(value: float, singular: str, plural: str | None = None) -> str:
    text = number(value)
    return f"{text} {singular if text == '1' else plural or singular + 's'}"


def duration(seconds: float) -> str:
    if 0 < abs(seconds) < 0.995:
        return f"{number(seconds * 1000)} ms"
    if abs(seconds) < 120:
        return f"{number(seconds)} s"
    if abs(seconds) < 2 * 3600:
        return f"{number(seconds / 60)} min"
    if abs(seconds) < 2 * 86400:
        return f"{number(seconds / 3600)} h"
    return f"{number(seconds / 86400)} days"


def size(count_bytes: float) -> str:
    for unit in _BYTE_UNITS:
        if abs(count_bytes) < 999.5 or unit == _BYTE_UNITS[-1]:
            break
        count_bytes /= 1000
    return f"{number(count_bytes)} {unit}"


def percent(ratio: float) -> str:
    """Neither `0%` nor `100%` comes from rounding."""
    if 0 < ratio < 0.005:
        return "<1%"
    if 0.995 <= ratio < 1:
        return ">99%"
    return f"{ratio * 100:,.0f}%"


def rate(per_second: float) -> str:
    """In the shortest period that gives a readable figure."""
    if per_second == 0 or per_second >= 0.1:
        return f"{number(per_second)}/s"
    if per_second * 60 >= 0.1:
        return f"{number(per_second * 60)}/min"
    return f"{number(per_second * 3600)}/h"


def quantity(value: float, unit: str) -> str:
    """In one of the report's units."""
    if unit == "bytes_per_day":
        return f"{size(value)} a day"
    writers: dict[str, Callable[[float], str]] = {
        "seconds": duration,
        "ratio": percent,
        "bytes": size,
        "per_second": rate,
    }
    return writers.get(unit, number)(value)
