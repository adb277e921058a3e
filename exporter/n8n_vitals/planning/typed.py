"""Numbers and sizes as people type them. One that could mean two things is refused, never guessed."""

import re
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, TypeAdapter, ValidationInfo

BY_HAND = "by_hand"
"""The validation context of a form. Only in a flag is `1.500` surely a decimal, and `500` surely bytes."""

_BYTE_SIZE = TypeAdapter(ByteSize)
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([, _'’\u00a0\u202f])[0-9]{3}(\1[0-9]{3})*(\.[0-9]+)?")
_UNCLEAR = re.compile(r"([1-9][0-9]{0,2})([.,])([0-9]{3})")


def _unclear(match: re.Match[str]) -> ValueError:
    return ValueError(
        f"could mean two things: write {match[1]}{match[3]} or {float(f'{match[1]}.{match[3]}'):g}"
    )


def _ungrouped(text: str) -> str:
    grouped = _GROUPED.fullmatch(text)
    return text.replace(grouped[1], "") if grouped else text


def _count(value: object) -> object:
    if not isinstance(value, str):
        return value
    if (match := _UNCLEAR.fullmatch(value.strip())) and match[2] == ".":
        raise _unclear(match)
    return _ungrouped(value.strip())


def _number(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, str):
        return value
    match = _UNCLEAR.fullmatch(value.strip())
    if match and (info.context == BY_HAND if match[2] == "." else match[3] != "000"):
        raise _unclear(match)
    return _ungrouped(value.strip())


def _share(value: object) -> object:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*([0-9]+(\.[0-9]+)?) ?%\s*", value)):
        return float(match[1]) / 100
    return value


def _size(value: object, info: ValidationInfo) -> int:
    text = str(value).strip()
    if text.isdecimal() and info.context == BY_HAND:
        raise ValueError(f"needs a unit, as in {text}kB, {text}MB or {text}GB")
    try:
        # pydantic reads the first size in a text and ignores the rest, so `1,5GB` would be one byte.
        float(text.removesuffix("B").removesuffix("b").removesuffix("i").rstrip("kKmMgGtTpP"))
        # Kubernetes writes `512Mi` and Docker `2g`.
        return int(_BYTE_SIZE.validate_python(text + "B" if text[-1] in "ikKmMgGtTpP" else text))
    except ValueError:
        raise ValueError("should be a size such as 200kB, 1.5GB or 512Mi") from None


Count = Annotated[int, BeforeValidator(_count)]
Number = Annotated[float, BeforeValidator(_number)]
Share = Annotated[float, BeforeValidator(_share)]
Size = Annotated[int, BeforeValidator(_size)]
