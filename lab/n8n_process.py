"""One real n8n process (main, worker or webhook), kept on loopback and away from the internet."""

import os
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from typing import Literal

from lab import install
from lab.processes import Process, free_port
from lab.servers import MARKER, Server

Role = Literal["main", "worker", "webhook"]

_COMMANDS: dict[Role, str] = {"main": "start", "worker": "worker", "webhook": "webhook"}
_SWITCHED_OFF = (
    "N8N_COMMUNITY_PACKAGES_ENABLED",
    "N8N_DIAGNOSTICS_ENABLED",
    "N8N_DYNAMIC_BANNERS_ENABLED",
    "N8N_LICENSE_AUTO_RENEW_ENABLED",
    "N8N_SECURE_COOKIE",
    "N8N_TEMPLATES_ENABLED",
    "N8N_VERIFIED_PACKAGES_ENABLED",
    "N8N_VERSION_NOTIFICATIONS_ENABLED",
    "N8N_VERSION_NOTIFICATIONS_WHATS_NEW_ENABLED",
)

# Loopback needs no proxy, whatever the environment says.
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def without_internet(version: str) -> dict[str, str]:
    """The settings that keep n8n from calling its makers' services."""
    modules = {"N8N_DISABLED_MODULES": "community-packages,mcp-registry,instance-ai"}
    return dict.fromkeys(_SWITCHED_OFF, "false") | ({} if version.startswith("1.") else modules)


class N8nProcess(Server):
    """`settings` are n8n's environment variables. They and `arguments` apply from the next start."""

    def __init__(self, version: str, role: Role, settings: Mapping[str, str] | None = None) -> None:
        super().__init__(f"n8n-{role}")
        self.version = version
        self.role = role
        self.url = f"http://{self.host}:{self.port}"
        self.settings = dict(settings or {})
        self.arguments: list[str] = []
        self._fixed = {
            **without_internet(version),
            "N8N_ENCRYPTION_KEY": f"key-{MARKER}",
            "N8N_LISTEN_ADDRESS": self.host,
            "N8N_WORKER_SERVER_ADDRESS": self.host,
            "N8N_PORT": str(self.port),
            "QUEUE_HEALTH_CHECK_ACTIVE": "true",
            "QUEUE_HEALTH_CHECK_PORT": str(self.port),
            "N8N_RUNNERS_BROKER_PORT": str(free_port()),
            "N8N_USER_FOLDER": str(self.folder),
        }
        self._log_offset = 0

    def _spawn(self) -> Process:
        node = install.node()
        self._log_offset = self.log.stat().st_size if self.log.exists() else 0
        env = {
            "PATH": f"{node.parent}{os.pathsep}{os.defpath}",
            "HOME": str(self.folder),
            "NODE_COMPILE_CACHE": str(install.HOME / "node-compile-cache"),
            **self._fixed,
            **self.settings,
        }
        # After a kill n8n would find this file, and sleep ten seconds to slow down a crash loop.
        (self.folder / ".n8n" / "crash.journal").unlink(missing_ok=True)
        command = [str(node), str(install.n8n(self.version)), _COMMANDS[self.role], *self.arguments]
        return Process(command, self.log, env=env)

    def _ready(self) -> bool:
        # On 1.x readiness turns green before routes and workflows are in place; the log knows better.
        last_words = {
            "main": b"Editor is now",
            "worker": b"worker is now ready",
            "webhook": b"Webhook listener",
        }
        if last_words[self.role] not in self.log.read_bytes()[self._log_offset :]:
            return False
        try:
            opener.open(f"{self.url}/healthz/readiness", timeout=5).close()
        except (OSError, HTTPException):
            return False
        return True
