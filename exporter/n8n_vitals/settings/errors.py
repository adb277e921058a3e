"""The one way in which settings are refused."""

from pydantic_core import ErrorDetails


class SettingsError(Exception):
    """One line that names the setting and what is wrong with it. It never holds a secret."""


class NothingToWatchError(SettingsError):
    """No setting names an n8n."""


_EXPECTATIONS = {
    "int_parsing": "must be a whole number",
    "int_parsing_size": "is far too large",
    "int_from_float": "must be a whole number",
    "int_type": "must be a whole number",
    "float_parsing": "must be a number, without a unit",
    "float_type": "must be a number, without quotes or a unit",
    "finite_number": "must be a finite number",
    "string_type": "must be text in quotes",
    "list_type": "must be a list",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "string_too_short": "must not be empty; leave the key out",
    "too_short": "must not be empty; leave the key out",
    "missing": "is missing",
    "extra_forbidden": "is not a known key",
}


def expectation(error: ErrorDetails) -> str:
    """Words for a validation error that follow the setting's name. They leave out the value."""
    reworded = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return _EXPECTATIONS.get(error["type"], reworded)
