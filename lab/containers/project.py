"""A Compose project that runs on the engine, and is removed at the end."""

import base64
import json
import re
import secrets
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any

from lab.containers.engine import BASE_IMAGES, Engine
from lab.n8n_process import opener
from lab.processes import wait_for

TIMEOUT_SECONDS = 900
_STOPPING, _GRACE = ("stop", "restart", "down", "up"), ("--timeout=60",)


@dataclass(frozen=True, slots=True)
class ComposeProject:
    engine: Engine
    folder: Path
    name: str

    def run(self, *command: str | Path) -> str:
        """As a user would in the project's folder. Returns its output, and raises if it fails."""
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.engine.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return done.stdout

    def compose(self, *arguments: str) -> str:
        # Podman 4.3 kills a container at once unless the request names a timeout. Docker sends SIGTERM.
        words = (word for argument in arguments for word in (argument, *_GRACE * (argument in _STOPPING)))
        return self.run(*self.engine.compose, *words)

    def up(self, *services: str, flags: tuple[str, ...] = ()) -> None:
        """Starts these services, or all. `flags` go before `up`, as `-f` does."""
        self.engine.provide([*BASE_IMAGES, *self._images(flags, services)])
        self.compose(*flags, "up", "--detach", *services)

    def containers(self, service: str | None = None) -> list[Any]:
        """Running or not, as `docker inspect` describes them."""
        labels = [f"project={self.name}", *[f"service={service}"] * bool(service)]
        filters = (f"--filter=label=com.docker.compose.{label}" for label in labels)
        ids = self.engine.run("ps", "--all", "--quiet", *filters).split()
        return list(json.loads(self.engine.run("container", "inspect", *ids))) if ids else []

    def container(self, service: str) -> Any:
        (container,) = self.containers(service)
        return container

    def url(self, service: str, port: int) -> str:
        """Where that port of the service is published."""
        published = self.container(service)["NetworkSettings"]["Ports"][f"{port}/tcp"]
        return f"http://127.0.0.1:{published[0]['HostPort']}"

    def wait_until_healthy(self, service: str) -> None:
        def healthy() -> bool:
            return {found["State"]["Health"]["Status"] for found in self.containers(service)} == {"healthy"}

        wait_for(healthy, f"{service} to be healthy", TIMEOUT_SECONDS / 3, every=1)

    def logs(self, service: str | None = None) -> str:
        return "".join(
            f"--- {found['Name']}: {found['State']['Status']}\n{self.engine.logs(found['Id'])}"
            for found in self.containers(service)
        )

    def _images(self, flags: tuple[str, ...], services: tuple[str, ...]) -> list[str]:
        model = json.loads(self.compose(*flags, "config", "--format=json", *services))
        return [service["image"] for service in model["services"].values() if "build" not in service]


@contextmanager
def compose_project(engine: Engine, folder: Path, name: str | None = None) -> Iterator[ComposeProject]:
    """Without a `name`, the project gets a new one in its .env. Nothing is started yet."""
    if name is None:
        name = new_name()
        with (folder / ".env").open("a") as file:
            file.write(f"\nCOMPOSE_PROJECT_NAME={name}\n")
    with engine.sweeping(name):
        yield ComposeProject(engine, folder, name)


def new_name() -> str:
    """One that no project of the engine's user has, since all that goes by this name will be removed."""
    return f"lab{secrets.token_hex(4)}"


def printed_command(output: str) -> str:
    """The command that `n8n-vitals init` gives for starting n8n-vitals."""
    return str(re.findall(r"^  (.*\bcompose\b.* up .*)$", output, re.MULTILINE)[0])


def fetch(url: str, password: str | None = None, body: object = None) -> str | None:
    """None while nothing answers there, or for an error. A `body` is posted as JSON."""
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    if password:
        request.add_header(
            "Authorization", f"Basic {base64.b64encode(f'admin:{password}'.encode()).decode()}"
        )
    try:
        with opener.open(request, timeout=60) as answer:
            return str(answer.read().decode(errors="replace"))
    except (OSError, HTTPException):
        return None
