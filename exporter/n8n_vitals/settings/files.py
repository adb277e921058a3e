"""Reads the small text files that settings come from."""

import io
import re
from pathlib import Path

from dotenv.parser import parse_stream

from n8n_vitals.settings.errors import SettingsError

MAX_CHARACTERS = 1_000_000

_MATTERS_TO_US = re.compile(r"\b(?:VITALS|DB|QUEUE|EXECUTIONS|N8N_CONCURRENCY|N8N_REDIS)_[A-Z_]+")


def read_text(path: Path, setting: str) -> str:
    """The file's text. `setting` is what the user should look at if it cannot be read."""
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise SettingsError(f"{setting}: cannot read the file that it names: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{setting}: {path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_CHARACTERS:
        raise SettingsError(f"{setting}: {path} is larger than 1 MB, too large for a settings file")
    return text


def read_env_file(path: Path) -> dict[str, str]:
    """The file's variables. A broken line matters only if it holds a setting.

    `$` stays as it is, since passwords have it, except where a whole value is `${NAME}` of an earlier line.
    """
    variables: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(read_text(path, "--env-file"))):
        text = binding.original.string
        if binding.error and not text.lstrip().startswith("#") and (name := _MATTERS_TO_US.search(text)):
            line = binding.original.line + text.count("\n", 0, name.start())
            raise SettingsError(
                f"{name.group()} on line {line} of {path} cannot be read: write NAME=value, "
                "and close every quote on and before that line"
            )
        if binding.key and binding.value is not None:
            reference = re.fullmatch(r"\$\{(\w+)\}", binding.value)
            refers = reference and reference[1] in variables and f"'{binding.value}'" not in text
            variables[binding.key] = variables[binding.value[2:-1]] if refers else binding.value
    return variables
