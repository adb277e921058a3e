"""Reads a TOML file into a model, and says in one line what is wrong with it."""

import difflib
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationError
from pydantic_core import ErrorDetails

from n8n_vitals.settings.errors import SettingsError, expectation
from n8n_vitals.settings.files import read_text


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, hide_input_in_errors=True)


T = TypeVar("T", bound=Table)


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError('must be the name of an environment variable, without a $, such as "SHOP_URLS"')
    return name


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
VariableName = Annotated[Name, AfterValidator(_variable)]


def suggestion(word: str, known: list[str]) -> str:
    return "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(word, known, 1))


def read_toml(
    path: Path,
    setting: str,
    model: type[T],
    tables: Mapping[str, type[Table]],
    own_hint: Callable[[ErrorDetails], str] = lambda error: "",
) -> T:
    """`tables` has the model of each top-level key that holds tables."""
    try:
        return model.model_validate(tomllib.loads(read_text(path, setting)))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{setting}: {path} is not valid TOML: {error}") from None
    except RecursionError:
        raise SettingsError(f"{setting}: {path} is nested too deeply") from None
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the more useful of the two.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    except ValueError:
        raise SettingsError(f"{setting}: {path} has a number with far too many digits") from None

    place = [first["loc"][0], *(part for part in first["loc"][1:] if part != "[key]")]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    hint = own_hint(first)
    if first["type"] == "list_type" and len(place) == 1:
        hint = f"; start each entry with [[{key}]]"
    elif first["type"] == "extra_forbidden" and not hint:
        known = list((tables[str(place[0])] if len(place) > 1 else model).model_fields)
        hint = suggestion(str(place[-1]), known) or f"; the keys here are {', '.join(known)}"
    raise SettingsError(f"{setting}: in {path}, {key} {expectation(first)}{hint}")
