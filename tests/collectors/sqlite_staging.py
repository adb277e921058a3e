"""Writes rows to a SQLite file as n8n writes them. It takes the same calls as `staging.Database`."""

import json
import re
import sqlite3
import time
from datetime import UTC, datetime
from functools import cache

from lab import sqlite
from tests.collectors.staging import Database

_NOW = "strftime('%Y-%m-%d %H:%M:%f', 'now'{})"
_FROM_POSTGRESQL = {
    r"= ANY \(%s\)": "IN (SELECT value FROM json_each(?))",
    r"%s": "?",
    r"now\(\) ([-+]) interval '(.*?)'": _NOW.format(r", '\1\2'"),
    r"now\(\)": _NOW.format(""),
}


@cache
def _template(version):
    connection = sqlite3.connect(":memory:")
    connection.executescript(sqlite.migrated_dump(version))
    return connection.serialize()


def stamp(at):
    return datetime.fromtimestamp(round(at, 3), UTC).isoformat(" ", "milliseconds").removesuffix("+00:00")


class SqliteDatabase(Database):
    def __init__(self, folder, version):
        self.path = folder / "database.sqlite"
        self.path.write_bytes(_template(version))
        self.major = int(version[0])
        self._workflows = set()
        # Not APSW's SQLite: two copies in one process do not see each other's locks, so tests of locking
        # write from another process.
        self.connection = sqlite3.connect(self.path, isolation_level=None)
        self.connection.execute("PRAGMA synchronous = OFF")

    def env(self):
        return {"VITALS_SQLITE_PATH": str(self.path)}

    def execute(self, statement, parameters=()):
        for pattern, replacement in _FROM_POSTGRESQL.items():
            statement = re.sub(pattern, replacement, statement)
        if not parameters and ";" in statement:
            return self.connection.executescript(statement)
        return self.connection.execute(
            statement, [json.dumps(p) if isinstance(p, list) else p for p in parameters]
        )

    def add(
        self,
        workflow="w",
        status="success",
        count=1,
        *,
        mode="webhook",
        ago=0.0,
        wait=0.2,
        run=2.0,
        every=0.0,
    ):
        if workflow not in self._workflows:
            self.workflow(workflow)
        is_open, now = status in ("new", "running"), round(time.time() - 0.001, 3)
        run, wait = 0 if is_open else run, 0 if status == "new" else wait
        rows = [
            (
                stamp(at - run - wait),
                None if status == "new" else stamp(at - run),
                None if is_open else stamp(at),
            )
            for at in (now - ago - i * every for i in reversed(range(count)))
        ]
        found = self.execute(
            """INSERT INTO execution_entity ("workflowId", status, mode, finished,
                                             "createdAt", "startedAt", "stoppedAt")
               SELECT ?, ?, ?, false, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
                      json_extract(value, '$[2]')
               FROM json_each(?) RETURNING id""",
            [workflow, status, mode, rows],
        )
        return sorted(row[0] for row in found)

    def _started(self, ids):
        found = self.execute('SELECT id, "startedAt" FROM execution_entity WHERE id = ANY (%s)', [ids])
        return [(i, datetime.fromisoformat(f"{started}Z")) for i, started in found]

    def count(self, workflow, name, runs, *, root=True):
        self._count_in_place(workflow, name, runs, root)
