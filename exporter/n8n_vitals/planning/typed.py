"""Numbers and sizes as people type them. One that could mean two things is refused, never guessed."""

import re
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, TypeAdapter, ValidationInfo

BY_HAND = "by_hand"
"""The validation context of a form. Only in a flag is `1.500` surely a decimal, and `500` surely bytes."""

_BYTE_SIZE = TypeAdapter(ByteSize)
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([, _'’\u00a0\u202f])[0-9]{3}(\1[0-9]{3})*(\.[0-9]+)?")
_UNCLEAR = re.compile(r"([1-9][0-9]{0,2})([.,])([0-9]{3})")
_DECIMAL_COMMA = re.compile(r"[0-9]*,[0-9]+")
_SIZE = re.compile(r"(.*?[0-9])\s*((?:[kmgtp]i?)?b?)", re.IGNORECASE)


class UnclearError(ValueError):
    def __init__(self, problem: str, *spellings: str) -> None:
        super().__init__(problem)
        self.spellings = spellings
        """One for each thing that may have been meant."""


def _two_things(match: re.Match[str], unit: str = "") -> UnclearError:
    fraction = f"{match[1]}.{match[3]}".rstrip("0").rstrip(".")
    # With a fourth digit it can no longer be taken for thousands.
    fraction += "0" * bool(_UNCLEAR.fullmatch(fraction))
    return UnclearError("could mean two things", f"{match[1]}{match[3]}{unit}", f"{fraction}{unit}")


def _plain(text: str) -> str:
    """Without separators of thousands, and with a decimal point."""
    if grouped := _GROUPED.fullmatch(text):
        return text.replace(grouped[1], "")
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def _count(value: object) -> object:
    if not isinstance(value, str):
        return value
    if (match := _UNCLEAR.fullmatch(value.strip())) and match[2] == ".":
        raise _two_things(match)
    return _plain(value.strip())


def _number(value: object, info: ValidationInfo) -> object:
    return _decimal(value.strip(), info) if isinstance(value, str) else value


def _decimal(text: str, info: ValidationInfo, unit: str = "") -> str:
    match = _UNCLEAR.fullmatch(text)
    if match and (info.context == BY_HAND if match[2] == "." else match[3] != "000"):
        raise _two_things(match, unit)
    return _plain(text)


def _factor(value: object) -> object:
    """Nobody means thousands here."""
    return value.strip().strip("x× ").replace(",", ".") if isinstance(value, str) else value


def _share(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip().replace(",", ".")
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s?(%?)", text)
    if match and match[2]:
        return float(match[1]) / 100
    if match and float(match[1]) > 1:
        raise UnclearError("needs a percent sign", f"{text}%")
    return text


def _size(value: object, info: ValidationInfo) -> int:
    match = _SIZE.fullmatch(str(value).strip())
    if match is None:
        raise ValueError
    figure, unit = _decimal(match[1], info, match[2]), match[2]
    # pydantic reads the first size in a text and ignores the rest.
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", figure):
        raise ValueError
    if not unit and (info.context == BY_HAND or not figure.isdecimal()):
        raise UnclearError("needs a unit", *(f"{match[1]}{unit}" for unit in ("kB", "MB", "GB")))
    # Kubernetes writes `512Mi` and Docker `2g`.
    return int(_BYTE_SIZE.validate_python(f"{figure}{unit.upper().removesuffix('B')}B"))


Count = Annotated[int, BeforeValidator(_count)]
Number = Annotated[float, BeforeValidator(_number)]
Factor = Annotated[float, BeforeValidator(_factor)]
Share = Annotated[float, BeforeValidator(_share)]
Size = Annotated[int, BeforeValidator(_size)]
