"""n8n-vitals as an operator runs it: the real command, an env file, and the least privilege that it ships."""

import json
import os
import subprocess
import sys
import urllib.error
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lab import install
from lab.n8n_process import opener
from lab.processes import Process
from lab.servers import MARKER, Postgres, Redis, Server

USER = "n8n_vitals"
REDIS_USER = "n8n-vitals"
PASSWORD = f"vitals-{MARKER}"
COMMAND = Path(sys.executable).with_name("n8n-vitals")


def grant_postgres(postgres: Postgres) -> None:
    postgres.psql((install.ROOT / "deploy" / "grants.sql").read_text(), f"-vpassword={PASSWORD}")


def grant_redis(redis: Redis) -> None:
    lines = (install.ROOT / "deploy" / "redis-acl.txt").read_text().splitlines()
    rules = next(line for line in lines if line.strip() and not line.startswith("#")).split()
    rules = [f">{PASSWORD}" if rule.startswith(">") else rule for rule in rules[2:]]
    with redis.client() as client:
        client.execute_command("ACL", "SETUSER", REDIS_USER, *rules)


class Vitals(Server):
    """`source` is a copy of the repository to run in place of the installed packages."""

    def __init__(
        self, settings: Mapping[str, str], *, port: int | None = None, source: Path | None = None
    ) -> None:
        super().__init__("vitals")
        self.port = port or self.port
        self.url = f"http://{self.host}:{self.port}"
        self.data_dir = self.folder / "data"
        self.env_file = self.folder / "worker.env"
        self.settings = dict(settings)
        self._env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        self.command = [str(COMMAND)]
        if source:
            packages = (str(source / name) for name in ("exporter", "dashboard", "cli"))
            self._env["PYTHONPATH"] = os.pathsep.join(packages)

    def fetch(self, path: str) -> tuple[int, str]:
        try:
            with opener.open(self.url + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def get(self, path: str) -> str:
        code, text = self.fetch(path)
        if code != 200:
            raise RuntimeError(f"{path} answered {code}: {text[:500]}")
        return text

    def status(self) -> Any:
        return json.loads(self.get("/api/v1/status"))

    def scale(self) -> Any:
        """None while the desired worker count is unknown."""
        code, text = self.fetch("/api/v1/scale")
        return json.loads(text) if code == 200 else None

    def run(self, arguments: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
        """Another n8n-vitals command, run to its end."""
        return subprocess.run(
            [COMMAND, *arguments], cwd=self.folder, env=self._env, capture_output=True, text=True, check=False
        )

    def export(self, output: Path) -> None:
        done = self.run(["export", "--data-dir", self.data_dir, "--output", output])
        if done.returncode:
            raise RuntimeError(f"n8n-vitals export failed: {done.stderr}")

    def _spawn(self) -> Process:
        self.env_file.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        places = ["--data-dir", str(self.data_dir), "--env-file", str(self.env_file)]
        command = [*self.command, "serve", "--listen", f"{self.host}:{self.port}", *places]
        return Process(command, self.log, env=self._env)
