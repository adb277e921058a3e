"""Reads the file of --env-file. A `$` in it means what it means to Docker Compose."""

import io
import logging
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.files import read_text
from n8n_vitals.settings.interpolation import InterpolationError, interpolate
from n8n_vitals.settings.variables import N8nVariables, VitalsVariables, is_given

log = logging.getLogger(__name__)

_SETTINGS = {
    name.upper() + suffix
    for name in (*N8nVariables.model_fields, *VitalsVariables.model_fields)
    for suffix in ("", "_FILE")
}
_LOOKS_LIKE_A_SETTING = re.compile(r"\b(?:VITALS|DB|QUEUE|EXECUTIONS|N8N_CONCURRENCY|N8N_REDIS)_[A-Z_]+")
_PASSWORD_LINE = re.compile(r"\bVITALS_PASSWORD(_FILE)?(?==)")
_UNSET = "uses a variable that neither an earlier line nor the environment sets"
_TO_KEEP_IT = "If the $ is part of the value, put the value in single quotes"


def read_env_file(path: Path, environment: Mapping[str, str] | None = None) -> dict[str, str]:
    """The file's variables. A line that cannot be read matters only if it holds a setting that is used."""
    environment = environment or {}
    lines = _Lines(environment)
    places: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(read_text(path, "--env-file"))):
        if found := _lost_setting(binding):
            raise SettingsError(
                f"{_place(binding, found.group(), path)} cannot be read: write NAME=value, "
                "and close every quote on and before that line"
            )
        if binding.key and binding.value is not None:
            lines.add(binding.key, _template(binding))
            places[binding.key] = _place(binding, binding.key, path)
        elif binding.key and binding.key.startswith("VITALS_"):
            # A name alone passes on the environment's value. Without one, it is a setting left empty.
            lines.values.setdefault(binding.key, "")

    for name, place in places.items():
        # The policy file can take a receiver's URL from a variable of any name.
        is_used = name in _SETTINGS or "://" in lines.values.get(name, "")
        if not is_used or is_given(environment, name):
            continue
        if name in lines.broken:
            raise SettingsError(f"{place} {lines.broken[name]}. {_TO_KEEP_IT}")
        # n8n gets the same gap from Compose. In ours it would cut a password short, or lose a receiver.
        if name in lines.with_gap and name.startswith("VITALS_"):
            raise SettingsError(f"{place} {_UNSET}. {_TO_KEEP_IT}")
        if name in lines.with_gap:
            log.warning("%s %s, so that part is empty, as in Compose. %s.", place, _UNSET, _TO_KEEP_IT)
    return lines.values


class _Lines:
    """The lines so far. A variable is looked up in the environment, and then in them."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.values: dict[str, str] = {}
        self.broken: dict[str, str] = {}
        """Why each has no value."""
        self.with_gap: set[str] = set()
        """A variable that is not set went into these."""

    def add(self, name: str, template: str) -> None:
        has_gap = False

        def note_gap() -> None:
            nonlocal has_gap
            has_gap = True

        def lookup(variable: str) -> str | None:
            if is_given(self._environment, variable):
                return self._environment[variable]
            if variable in self.broken:
                raise InterpolationError("uses a variable from a line that cannot be read")
            if variable in self.with_gap:
                note_gap()
            return self.values.get(variable, self._environment.get(variable))

        try:
            self.values[name] = interpolate(template, lookup, note_gap)
            self.broken.pop(name, None)
        except InterpolationError as reason:
            self.values.pop(name, None)
            self.broken[name] = str(reason)
        (self.with_gap.add if has_gap else self.with_gap.discard)(name)


def _lost_setting(binding: Binding) -> re.Match[str] | None:
    """One in a line that is not NAME=value, or the password inside another variable's value."""
    if binding.value is not None:
        return _PASSWORD_LINE.search(binding.value)
    text = binding.original.string
    if text.lstrip().startswith("#") or (binding.key or "").isidentifier():
        return None
    return _LOOKS_LIKE_A_SETTING.search(text)


def _template(binding: Binding) -> str:
    """The value, with `$$` for each $ that its quotes or a backslash keep."""
    text = binding.original.string
    quote = text.partition("=")[2].lstrip()[:1]
    if quote == '"':
        text = re.sub(r"\\.", lambda escape: "$$" if escape[0] == r"\$" else escape[0], text)
        binding = next(parse_stream(io.StringIO(text)))
    value = binding.value or ""
    return value.replace("$", "$$") if quote == "'" else value


def _place(binding: Binding, name: str, path: Path) -> str:
    text = binding.original.string
    return f"{name} on line {binding.original.line + text.count(chr(10), 0, text.find(name))} of {path}"
