"""A Compose project, as `docker compose config` reads it. That command needs no container engine."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from n8n_vitals.settings import SettingsError
from n8n_vitals.settings.env_file import read_env_file

OVERRIDE_NAME = "compose.n8n-vitals.yml"
TIMEOUT_SECONDS = 60

# In the order in which Compose looks for them.
MAIN_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
OVERRIDE_FILES = (
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
)

Model = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Compose:
    """The Compose command for one project."""

    folder: Path
    program: tuple[str, ...]
    files: tuple[str, ...]
    flags: tuple[str, ...]

    @property
    def root(self) -> Path:
        """Where relative paths in the files start."""
        return (self.folder / self.files[0]).parent.resolve()

    def command(self, *more_files: str) -> list[str]:
        files = (word for file in (*self.files, *more_files) for word in ("-f", file))
        return [*self.program, *self.flags, *files]

    def config(self, *arguments: str, override: str | None = None) -> subprocess.CompletedProcess[str]:
        command = [*self.command(*["-"] * bool(override)), "config", *arguments]
        try:
            return subprocess.run(
                command,
                cwd=self.folder,
                input=override or "",
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise SettingsError(f"Compose did not read the project within {TIMEOUT_SECONDS} s") from None

    def resolve(self, override: str | None = None) -> tuple[Model, str]:
        """The project with every variable filled in, and Compose's warnings."""
        done = self.config("--format", "json", override=override)
        if done.returncode:
            reason = " ".join(line for line in done.stderr.splitlines() if "level=warning" not in line)
            raise SettingsError(f"Compose cannot read the project in {self.folder}: {reason}")
        # Its output is a Compose file again, in which a dollar sign is written twice.
        return json.loads(done.stdout.replace("$$", "$")), done.stderr

    def variables(self) -> dict[str, str]:
        """What `${NAME}` stands for, apart from the shell's own."""
        # Compose prints them only with a project that it can read, so it is given an empty one.
        done = self.config("--environment", override="services: {}")
        pairs = (line.partition("=") for line in done.stdout.splitlines())
        variables = {name: value for name, _, value in pairs}
        # Compose 2.26 does not have that flag yet.
        if done.returncode and "--env-file" not in self.flags:
            with suppress(SettingsError):
                variables = read_env_file(self.folder / ".env", os.environ)
        return {name: value for name, value in variables.items() if name not in os.environ}


@dataclass(frozen=True, slots=True)
class Project:
    compose: Compose
    services: dict[str, Model]
    networks: dict[str, Model]
    written: dict[str, Model]
    """The services as they are written, with `${NAME}` and `env_file` still in them."""
    variables: dict[str, str]
    undefined: tuple[str, ...]
    """Variables that the files use and that have no value."""

    def environment(self, service: str) -> dict[str, str]:
        return environment_of(self.services[service])

    def written_environment(self, service: str) -> dict[str, str]:
        """A variable that is only named, and so passed through, is given as `${NAME}`."""
        entries = self.written.get(service, {}).get("environment") or {}
        if isinstance(entries, list):
            parts = (entry.partition("=") for entry in entries)
            entries = {name: text if is_set else None for name, is_set, text in parts}
        return {
            name: f"${{{name}}}" if text is None else text if isinstance(text, str) else json.dumps(text)
            for name, text in entries.items()
        }

    def service_at(self, host: str, caller: str) -> str | None:
        """The service that answers to a host name, as seen from another service."""
        links = (link.partition(":") for link in self.services[caller].get("links") or ())
        if linked := next((name for name, _, alias in links if alias == host), None):
            return str(linked)
        for name, service in self.services.items():
            networks = (service.get("networks") or {}).values()
            aliases = [alias for network in networks for alias in (network or {}).get("aliases", ())]
            if host in (name, service.get("container_name"), service.get("hostname"), *aliases):
                return name
        return None

    def published_ports(self) -> set[int]:
        ports = (port for service in self.services.values() for port in service.get("ports") or ())
        spans = (re.findall(r"[0-9]+", str(port.get("published", ""))) for port in ports)
        return {port for span in spans if span for port in range(int(span[0]), int(span[-1]) + 1)}


def environment_of(service: Model) -> dict[str, str]:
    return {name: value for name, value in (service.get("environment") or {}).items() if value is not None}


def read_project(folder: Path, files: Sequence[str], flags: Sequence[str]) -> Project:
    if not folder.is_dir():
        raise SettingsError(f"{folder} is not a folder; give the folder that holds your Compose file")
    compose = Compose(folder, _program(), (), tuple(flags))
    compose = replace(compose, files=tuple(files) or _default_files(folder, compose.variables() | os.environ))
    model, warnings = compose.resolve()
    # Some releases of Compose cannot print a file whose numbers are variables without filling them in.
    written = json.loads(compose.config("--no-interpolate", "--format", "json").stdout or "{}")
    return Project(
        compose,
        model.get("services") or {},
        model.get("networks") or {},
        written.get("services") or {},
        compose.variables(),
        tuple(dict.fromkeys(re.findall(r'The \\?"(\w+)\\?" variable is not set', warnings))),
    )


def _program() -> tuple[str, ...]:
    for program in (("docker", "compose"), ("docker-compose",)):
        if shutil.which(program[0]):
            command = [*program, "version", "--short"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode == 0 and not done.stdout.startswith("1."):
                return program
    raise SettingsError(
        "init reads the project with Docker Compose 2 or later, and neither `docker compose` nor "
        "`docker-compose` runs it here. Install Compose, or run init on the machine that runs n8n"
    )


def _default_files(folder: Path, variables: Mapping[str, str]) -> tuple[str, ...]:
    """Naming any file turns off Compose's own search, so the files that it would find must be named too."""
    if listed := variables.get("COMPOSE_FILE"):
        files = listed.split(variables.get("COMPOSE_PATH_SEPARATOR") or os.pathsep)
        return tuple(file for file in files if Path(file).name != OVERRIDE_NAME)
    main, override = (
        [name for name in names if (folder / name).is_file()][:1] for names in (MAIN_FILES, OVERRIDE_FILES)
    )
    if not main:
        raise SettingsError(
            f"There is no compose.yaml or docker-compose.yml in {folder}. Give the folder of your Compose "
            "project, or name its file with --file"
        )
    return (*main, *override)
