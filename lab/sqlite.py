"""n8n as it runs out of the box: one process on a SQLite file."""

import hashlib
import json
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from lab import workflows
from lab.n8n_process import N8nProcess
from lab.schema import cached_dump


class SqliteN8n(N8nProcess):
    """Its file, at `database`, starts as `dump`."""

    def __init__(self, version: str, dump: str = "", settings: Mapping[str, str] | None = None) -> None:
        super().__init__(version, "main", settings)
        self.database = self.folder / ".n8n" / "database.sqlite"
        load(dump, self.database)

    def stop_and_dump(self) -> str:
        self.stop()
        with closing(sqlite3.connect(self.database)) as connection:
            return "\n".join(connection.iterdump())


def load(dump: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {dump}")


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
