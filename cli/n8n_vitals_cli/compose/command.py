"""The Compose command for one project. Its `config` reads the files, and needs no container engine."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from n8n_vitals.settings import SettingsError
from n8n_vitals.settings.env_file import read_env_file

OVERRIDE_NAME = "compose.n8n-vitals.yml"
TIMEOUT_SECONDS = 60

Model = dict[str, Any]
Program = tuple[str, ...]


def find_program() -> Program | None:
    for program in (("docker", "compose"), ("docker-compose",)):
        if shutil.which(program[0]):
            command = [*program, "version", "--short"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode == 0 and not done.stdout.startswith("1."):
                return program
    return None


@dataclass(frozen=True, slots=True)
class Compose:
    folder: Path
    program: Program
    files: tuple[str, ...] = ()
    env_files: tuple[str, ...] = ()
    profiles: tuple[str, ...] = ()
    name: str | None = None
    directory: str | None = None
    """As for --project-directory."""
    text: str | None = None
    """Is read in place of the files, where Compose cannot read those as they stand."""

    @property
    def root(self) -> Path:
        """Where relative paths in the files start."""
        return (self.folder / (self.directory or Path(*self.files[:1]).parent)).resolve()

    def command(self, *more_files: str) -> list[str]:
        flags = {
            "--env-file": self.env_files,
            "--profile": self.profiles,
            "-p": (self.name,),
            "--project-directory": (str(self.root) if self.text else self.directory,),
            "-f": more_files if self.text else (*self.files, *more_files),
        }
        given = ((flag, value) for flag, values in flags.items() for value in values if value)
        return [*self.program, *(word for pair in given for word in pair)]

    def config(self, *arguments: str, override: str | None = None) -> subprocess.CompletedProcess[str]:
        documents = "\n---\n".join(filter(None, (self.text, override)))
        try:
            return subprocess.run(
                [*self.command(*["-"] * bool(documents)), "config", *arguments],
                cwd=self.folder,
                input=documents,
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
        if done.returncode and not self.env_files:
            with suppress(SettingsError):
                variables = read_env_file(self.folder / ".env", os.environ)
        return {name: value for name, value in variables.items() if name not in os.environ}
