"""What the container engine knows of the projects that it runs. These questions change nothing."""

import json
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from n8n_vitals.settings import SettingsError
from n8n_vitals_cli.compose.command import TIMEOUT_SECONDS, Program


@dataclass(frozen=True, slots=True)
class Container:
    service: str
    image: str
    created: str
    """As text that sorts by time."""
    is_running: bool
    files: tuple[Path, ...]
    env_files: tuple[Path, ...]
    directory: Path

    @property
    def may_be_n8n(self) -> bool:
        return "n8n" in f"{self.service} {self.image}"


@dataclass(frozen=True, slots=True)
class Engine:
    program: Program
    projects: dict[str, tuple[Path, ...]]
    """The files of each Compose project that has containers, running or not."""

    def containers(self, project: str) -> list[Container]:
        lines = _ask(*self.program, "-p", project, "ps", "--all", "--no-trunc", "--format", "json") or ""
        listed = (json.loads(line) for line in lines.splitlines() if line.startswith("{"))
        return [
            Container(
                entry["Service"],
                entry.get("Image", ""),
                entry.get("CreatedAt", ""),
                entry["State"] in ("running", "restarting"),
                _paths(_label(labels, "project.config_files")),
                _paths(_label(labels, "project.environment_file")),
                Path(_label(labels, "project.working_dir")),
            )
            for entry in listed
            if _label(labels := entry.get("Labels", ""), "oneoff") != "True"
        ]

    def stacks_with(self, services: Collection[str]) -> list[str]:
        """The Swarm stacks that have all of these. Swarm calls a service STACK_SERVICE."""
        if self.program[0] != "docker":
            return []
        names = set((_ask("docker", "service", "ls", "--format", "{{.Name}}") or "").split())
        stacks = {name.removesuffix(f"_{service}") for name in names for service in services}
        return sorted(stack for stack in stacks if all(f"{stack}_{it}" in names for it in services))


def find_engine(program: Program) -> Engine | None:
    """None if none answers, as for a user who may not use its socket."""
    if (answer := _ask(*program, "ls", "--all", "--format", "json")) is None:
        return None
    return Engine(program, {it["Name"]: _paths(it["ConfigFiles"]) for it in json.loads(answer) or ()})


def _ask(*command: str) -> str | None:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.CalledProcessError:
        return None
    except subprocess.TimeoutExpired:
        # An engine is there, so a guess at what it runs could well be wrong.
        raise SettingsError(f"`{' '.join(command)}` did not answer within {TIMEOUT_SECONDS} s") from None
    return done.stdout


def _label(labels: str, name: str) -> str:
    """Compose joins the labels with commas, and so it does the paths within one."""
    found = re.search(rf"(?:^|,)com\.docker\.compose\.{name}=(.*?)(?=,[^/,=][^,=]*=|$)", labels)
    return found[1] if found else ""


def _paths(text: str) -> tuple[Path, ...]:
    return tuple(Path(path) for path in text.split(",") if path)
