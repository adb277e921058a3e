"""Reads the file of --env-file, which may have been written for Compose, for n8n's own reader or for us."""

import io
import logging
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.files import MAX_CHARACTERS, read_text
from n8n_vitals.settings.variables import N8nVariables, VitalsVariables

log = logging.getLogger(__name__)

_SETTINGS = {
    name.upper() + suffix
    for name in (*N8nVariables.model_fields, *VitalsVariables.model_fields)
    for suffix in ("", "_FILE")
}
_LOOKS_LIKE_A_SETTING = re.compile(r"\b(?:VITALS|DB|QUEUE|EXECUTIONS|N8N_CONCURRENCY|N8N_REDIS)_[A-Z_]+")
_ONLY_FOR_LINKS = "N8N_EDITOR_BASE_URL"
_BARE_VARIABLE = re.compile(r"\$([A-Za-z]\w*)", re.ASCII)
_ESCAPED_DOLLAR = re.compile(r"[$\\]\$")
_TO_KEEP_IT = "If the $ is part of the value, put the value in single quotes"


class _Unresolved(Exception):
    """Says why, and never quotes the value: what looks like a variable may be part of a password."""


def read_env_file(path: Path, environment: Mapping[str, str] | None = None) -> dict[str, str]:
    """The file's variables. A line that cannot be read matters only if it holds a setting.

    A variable in a value is looked up as Compose does it: in `environment`, then in the lines before.
    """
    environment = environment or {}
    variables: dict[str, str] = {}
    problems: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(read_text(path, "--env-file"))):
        text, name = binding.original.string, binding.key
        if (
            binding.error
            and not text.lstrip().startswith("#")
            and (found := _LOOKS_LIKE_A_SETTING.search(text))
        ):
            raise SettingsError(
                f"{_place(binding, found.group(), path)} cannot be read: write NAME=value, "
                "and close every quote on and before that line"
            )
        if not name or binding.value is None:
            continue
        problems.pop(name, None)
        if "$" not in binding.value or re.match(r"(\s*#.*\n)*[^=]*=\s*'", text):
            variables[name] = binding.value
            continue
        try:
            variables[name], is_ambiguous = _expanded(binding.value, variables, environment)
        except _Unresolved as reason:
            variables.pop(name, None)
            problems[name] = f"{_place(binding, name, path)} {reason}. {_TO_KEEP_IT}"
        else:
            if is_ambiguous and name in _SETTINGS and name not in environment:
                log.warning(
                    "%s has a $ that is taken as written, although Compose would replace it. %s.",
                    _place(binding, name, path),
                    _TO_KEEP_IT,
                )
    for name, problem in problems.items():
        if name == _ONLY_FOR_LINKS:
            log.warning("%s. Until then there are no links into n8n's editor.", problem)
        elif name in _SETTINGS and name not in environment:
            raise SettingsError(problem)
    return variables


def _place(binding: Binding, name: str, path: Path) -> str:
    text = binding.original.string
    return f"{name} on line {binding.original.line + text.count(chr(10), 0, text.find(name))} of {path}"


def _expanded(value: str, earlier: Mapping[str, str], environment: Mapping[str, str]) -> tuple[str, bool]:
    """The value, and whether a $ was left in it that means something to Compose.

    Generated passwords are full of $, and n8n's own reader and `docker run --env-file` take it as written.
    So `$word` stays unless it is defined or has the capitals of a variable's name.
    """

    def lookup(name: str) -> str | None:
        return environment.get(name, earlier.get(name))

    def braced(bare: re.Match[str]) -> str:
        is_variable = lookup(bare[1]) is not None or re.fullmatch(r"[A-Z][A-Z0-9_]+", bare[1])
        return f"${{{bare[1]}}}" if is_variable else bare[0]

    if _ESCAPED_DOLLAR.search(value):
        if "${" in value:
            raise _Unresolved("has both a variable and an escaped $, which only Compose can read")
        return value, True
    # `${NAME:?message}` is a plain reference here, since an undefined variable is refused anyway.
    text = re.sub(r"\$\{(\w+):?\?[^{}]*\}", r"${\1}", _BARE_VARIABLE.sub(braced, value))
    result, is_ambiguous = "", False
    for atom in parse_variables(text):
        if not isinstance(atom, Variable):
            piece = atom.resolve({})
            if "${" in piece:
                raise _Unresolved("has a form of ${...} other than ${NAME} and ${NAME:-default}")
            is_ambiguous = is_ambiguous or bool(re.search(r"\$[A-Za-z_]", piece))
        elif not atom.name.isidentifier() or "$" in (atom.default or ""):
            raise _Unresolved("has a form of ${...} other than ${NAME} and ${NAME:-default}")
        elif (defined := lookup(atom.name)) is None and atom.default is None:
            raise _Unresolved("uses a variable that neither an earlier line nor the environment defines")
        else:
            piece = defined or atom.default or ""
        result += piece
        if len(result) > MAX_CHARACTERS // 10:
            raise _Unresolved("is longer than 100 kB once its variables are filled in")
    return result, is_ambiguous
