"""Other n8n-vitals to ask: the file of `n8n-vitals overview`, and the URL of `n8n-vitals mcp`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator
from pydantic_core import ErrorDetails

from n8n_vitals.settings import load_name
from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.files import expand_home, read_text
from n8n_vitals.settings.targets import web_url
from n8n_vitals.settings.toml_file import Name, Table, VariableName, read_toml
from n8n_vitals.settings.variables import VitalsVariables

MAX_DEPLOYMENTS = 500
"""Each has a thread and may hold a socket, and a process may often have only 1,024 files open."""


@dataclass(frozen=True, slots=True)
class Remote:
    name: str
    url: str
    link: str
    """Where people open it."""
    username: str = "admin"
    password: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Overview:
    deployments: tuple[Remote, ...]
    interval_seconds: float
    notify_after_seconds: float
    name: str = ""
    notify_urls: str = field(default="", repr=False)
    heartbeat_url: str = field(default="", repr=False)


class _Deployment(Table):
    name: str = Field(max_length=60)
    url: str
    link: Name | None = None
    username: Name = "admin"
    password_env: VariableName | None = None
    password_file: Name | None = None

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        sources = self.model_fields_set & {"password_env", "password_file"}
        if len(sources) > 1 or ("username" in self.model_fields_set and not sources):
            raise ValueError("needs exactly one of password_env and password_file")
        return self


class _File(Table):
    deployment: list[_Deployment] = []
    interval_seconds: float = Field(15, ge=0.1, le=60)
    notify_after_seconds: float = Field(120, ge=0)


def load_overview(path: Path, environment: Mapping[str, str]) -> Overview:
    file = read_toml(path, "FILE", _File, {"deployment": _Deployment}, _hint)
    if not file.deployment:
        raise SettingsError(f"{path} needs a [[deployment]] with a name and a url for each n8n-vitals")
    if len(file.deployment) > MAX_DEPLOYMENTS:
        raise SettingsError(f"{path} has more than {MAX_DEPLOYMENTS} deployments; use Prometheus for so many")
    remotes: dict[str, Remote] = {}
    for number, entry in enumerate(file.deployment, 1):
        place, name = f"In {path}, deployment[{number}]", " ".join(entry.name.split())
        if not name:
            raise SettingsError(f"{place}.name must not be empty")
        if name.casefold() in remotes:
            raise SettingsError(f"{place}.name is {name}, as an earlier one is; give each its own")
        url = _base_url(entry.url, f"{place}.url", "password_env or password_file")
        link = web_url(entry.link, f"{place}.link") if entry.link else url
        password = _password(entry, place, path.parent, environment)
        remotes[name.casefold()] = Remote(name, url, link, entry.username, password)
    vitals = VitalsVariables.read(environment)
    if vitals.vitals_heartbeat_url:
        web_url(vitals.vitals_heartbeat_url.partition("?")[0], "VITALS_HEARTBEAT_URL")
    return Overview(
        tuple(remotes.values()),
        file.interval_seconds,
        file.notify_after_seconds,
        load_name(environment),
        vitals.vitals_notify_urls,
        vitals.vitals_heartbeat_url,
    )


def load_remote(url: str, environment: Mapping[str, str]) -> Remote:
    """It signs in with the same variables that give the other end its login."""
    vitals, url = VitalsVariables.read(environment), _base_url(url, "--url", "VITALS_PASSWORD")
    return Remote("n8n-vitals", url, url, vitals.vitals_username, vitals.vitals_password)


def _base_url(text: str, setting: str, password_setting: str) -> str:
    url = web_url(text.strip(), setting, keep_credentials=True)
    if "@" in urlsplit(url).netloc:
        raise SettingsError(f"{setting} must not hold a login; give the password in {password_setting}")
    return url.partition("/api/v1")[0]


def _password(entry: _Deployment, place: str, folder: Path, environment: Mapping[str, str]) -> str:
    """Read as the deployment reads VITALS_PASSWORD. A relative file lies beside the overview's file."""
    if entry.password_env:
        # Its value is not quoted, since people put the password itself there.
        setting, text = f"{place}.password_env", environment.get(entry.password_env, "")
    elif entry.password_file:
        setting = f"{place}.password_file"
        text = read_text(folder / expand_home(entry.password_file, setting), setting)
    else:
        return ""
    if not (password := VitalsVariables.read({"VITALS_PASSWORD": text}).vitals_password):
        raise SettingsError(f"{setting} gives no password: what it names is empty or not set")
    return password


def _hint(error: ErrorDetails) -> str:
    key = error["loc"][-1]
    if key == "password":
        return "; keep the password out of this file, and name its place in password_env or password_file"
    is_misplaced = len(error["loc"]) > 1 and key in _File.model_fields
    return "; put it above the first [[deployment]]" if is_misplaced else ""
