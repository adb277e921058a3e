"""Reads the small text files that settings come from."""

import os
from pathlib import Path

from n8n_vitals.settings.errors import SettingsError

MAX_CHARACTERS = 1_000_000


def expand_home(path: Path | str, setting: str) -> Path:
    """`setting` is what the user should look at if the path makes no sense."""
    if "\0" in str(path):
        raise SettingsError(f"{setting}: the path has a NUL character in it")
    # Path.expanduser also raises for a plain `~` when the user has no home, as in many containers.
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111
    if str(expanded).startswith("~") and expanded.parts[0] != "~":
        raise SettingsError(
            f"{setting}: the path starts with the home folder of a user that does not exist. "
            "For your own, write ~/ with the slash"
        )
    return expanded


def read_text(path: Path, setting: str) -> str:
    """The file's text. `setting` is what the user should look at if it cannot be read."""
    try:
        with expand_home(path, setting).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise SettingsError(f"{setting}: cannot read the file that it names: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{setting}: {path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_CHARACTERS:
        raise SettingsError(f"{setting}: {path} is larger than 1 MB, too large for a settings file")
    return text
