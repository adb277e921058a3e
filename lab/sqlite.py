"""n8n as it runs out of the box: one process on a SQLite file."""

import hashlib
import json
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from lab import workflows
from lab.downstream import Downstream
from lab.n8n_process import N8nProcess
from lab.processes import machine
from lab.schema import cached_dump
from lab.traffic import Traffic
from lab.vitals import Vitals

FILE = Path(".n8n", "database.sqlite")
"""Within n8n's user folder."""


class SqliteN8n(N8nProcess):
    """Its file, at `database`, starts as `dump`."""

    def __init__(self, version: str, dump: str = "", settings: Mapping[str, str] | None = None) -> None:
        super().__init__(version, "main", settings)
        self.database = self.folder / FILE
        load(dump, self.database)

    def stop_and_dump(self) -> str:
        self.stop()
        with closing(sqlite3.connect(self.database)) as connection:
            return "\n".join(connection.iterdump())


def load(dump: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {dump}")


def execute(path: Path, statement: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
    with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def migrated_dump(version: str) -> str:
    """SQL for the file as it is after n8n's first start."""

    def migrate() -> str:
        with SqliteN8n(version) as n8n:
            return n8n.stop_and_dump()

    return cached_dump(f"{version}-sqlite", migrate)


def furnished_dump(version: str) -> str:
    """SQL for a file with an owner and the lab's workflows."""

    def furnish() -> str:
        with SqliteN8n(version, migrated_dump(version)) as n8n:
            workflows.create_workflows(n8n.url, version)
            return n8n.stop_and_dump()

    digest = hashlib.sha256(json.dumps(workflows.WORKFLOWS).encode()).hexdigest()[:12]
    return cached_dump(f"{version}-sqlite-workflows-{digest}", furnish)


class SqliteLab:
    """The lab's workflows, services and callers around one n8n on SQLite, which is not yet started."""

    def __init__(self, version: str, settings: Mapping[str, str] | None = None) -> None:
        self._version, self._settings = version, dict(settings or {})

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(machine())
            self.downstream = stack.enter_context(Downstream(seed=1))
            proxy = {"HTTP_PROXY": f"http://127.0.0.1:{self.downstream.port}", "NO_PROXY": "127.0.0.1"}
            self.n8n = SqliteN8n(self._version, furnished_dump(self._version), proxy | self._settings)
            stack.callback(self.n8n.close)
            self.traffic = Traffic(seed=1)
            self.traffic.port = self.downstream.n8n_port = self.n8n.port
            stack.callback(self.traffic.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def vitals(self, settings: Mapping[str, str] | None = None) -> Vitals:
        """An n8n-vitals with no setting at all, whose home folder has n8n's `.n8n`. It is not yet started."""
        vitals = Vitals(settings or {})
        (vitals.folder / ".n8n").symlink_to(self.n8n.database.parent)
        return vitals
