"""A Compose project, as `docker compose config` reads it."""

import json
import re
from dataclasses import dataclass

from n8n_vitals_cli.compose.command import Compose, Model
from n8n_vitals_cli.compose.dockerfile import built_image
from n8n_vitals_cli.compose.platforms import Platform

SERVICE = "n8n-vitals"


@dataclass(frozen=True, slots=True)
class Project:
    compose: Compose
    model: Model
    written: dict[str, Model]
    """The services as they are written, with `${NAME}` and `env_file` still in them."""
    variables: dict[str, str]
    undefined: tuple[str, ...]
    """Variables that the files use and that have no value."""
    platform: Platform = "compose"
    sign: str | None = None
    """What showed the platform, in words, if it was not given."""
    is_seen: bool = False
    """Whether the engine has containers that were started from these files."""
    has_usual_files: bool = True
    """Whether they are those that Compose reads when none is named."""
    stack: str | None = None
    """Its name in a Swarm, where that is known."""

    @property
    def name(self) -> str:
        return str(self.model["name"])

    @property
    def services(self) -> dict[str, Model]:
        return self.model.get("services") or {}

    @property
    def networks(self) -> dict[str, Model]:
        return self.model.get("networks") or {}

    @property
    def has_our_password(self) -> bool:
        """Elsewhere the variable might not arrive, and the dashboard would have no password."""
        return self.platform == "compose" and bool(self.variables.get("VITALS_PASSWORD"))

    def environment(self, service: str) -> dict[str, str]:
        return built_image(self.services[service]).environment() | environment_of(self.services[service])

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
            aliases += [f"{self.stack}_{name}"] * bool(self.stack)
            names = (name, service.get("container_name"), service.get("hostname"), *aliases)
            if host.removeprefix("tasks.") in names:
                return name
        return None

    def published_ports(self) -> set[int]:
        ports = (port for service in self.services.values() for port in service.get("ports") or ())
        spans = (re.findall(r"[0-9]+", str(port.get("published", ""))) for port in ports)
        return {port for span in spans if span for port in range(int(span[0]), int(span[-1]) + 1)}


def environment_of(service: Model) -> dict[str, str]:
    return {name: value for name, value in (service.get("environment") or {}).items() if value is not None}


def read_project(compose: Compose) -> Project:
    model, warnings = compose.resolve()
    # Some releases of Compose cannot print a file whose numbers are variables without filling them in.
    written = json.loads(compose.config("--no-interpolate", "--format", "json").stdout or "{}")
    undefined = re.findall(r'The \\?"(\w+)\\?" variable is not set', warnings)
    return Project(
        compose, model, written.get("services") or {}, compose.variables(), tuple(sorted(set(undefined)))
    )
