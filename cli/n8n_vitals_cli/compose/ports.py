"""Finds a port for each dashboard that nothing else on this machine has, or will have once it starts."""

import re
import socket
from contextlib import suppress
from pathlib import Path

from n8n_vitals.settings import SettingsError
from n8n_vitals_cli.compose.command import OVERRIDE_NAME
from n8n_vitals_cli.compose.engine import Engine
from n8n_vitals_cli.compose.network import CONTAINER_PORT
from n8n_vitals_cli.compose.platforms import load_file
from n8n_vitals_cli.compose.project import Project


class Ports:
    def __init__(self, project: Project, engine: Engine | None, wanted: int | None) -> None:
        self._wanted = wanted
        folder = project.compose.folder.resolve()
        self._earlier = _ports_in(folder / OVERRIDE_NAME)
        self._has_engine = engine is not None
        containers = engine.containers(project.name) if engine and self._earlier else []
        self._running = {container.service for container in containers if container.is_running}
        # Another project's dashboard may be stopped, or not yet started.
        others = {file.parent for files in (engine.projects.values() if engine else ()) for file in files}
        with suppress(OSError):
            others.update(folder.parent.iterdir())
        files = (other / OVERRIDE_NAME for other in others if other.resolve() != folder)
        self._taken = project.published_ports() | {port for it in files for port in _ports_in(it).values()}

    def choose(self, service: str) -> int:
        """A service keeps the port that it had, unless another is asked for or something else has it."""
        earlier = self._earlier.get(service)
        first = self._wanted or earlier or CONTAINER_PORT
        for port in range(first, 65536):
            is_ours = port == earlier and service in self._running
            # Without an engine to ask, whatever listens on our earlier port is taken to be us.
            may_be_ours = port == earlier and not self._has_engine
            if is_ours or (port not in self._taken and (may_be_ours or _is_free(port))):
                self._taken.add(port)
                return port
        raise SettingsError(f"No port from {first} up is free. Give a lower one with --port")


def _ports_in(path: Path) -> dict[str, int]:
    """Of a file that init wrote, by service."""
    ports = {}
    for name, keys in (load_file(path) or {}).get("services", {}).items():
        # On another's network nothing is published, and PORT says where it listens.
        published = re.search(rf"([0-9]+):{CONTAINER_PORT}\b(?!:)", str(keys.get("ports")))
        if found := published or re.search(r"'PORT': '([0-9]+)'", str(keys.get("environment"))):
            ports[name] = int(found[1])
    return ports


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except PermissionError:
        return True  # The engine may use a low port, though this user may not.
    except OSError:
        return False
    return True
