"""n8n's database, of either kind, filled with the rows of `estate_rows`, and with runs that go on."""

import random
import shutil
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from lab import sqlite, vitals
from lab.bench import estate_rows
from lab.bench.background import meanwhile
from lab.bench.estate_rows import Row, Staged, stamp
from lab.bench.figures import cpu_seconds
from lab.processes import scratch_folder
from lab.schema import load_n8n_schema
from lab.servers import Postgres

DATA_TABLES = 100
DATA_TABLE_ROWS = 1600
"""Of 1 kB each, for 20,000 workflows. That is three quarters of what n8n allows."""
PER_SECOND = 20


class Estate(ABC):
    name: str
    settings: dict[str, str]

    def __init__(self, connection: Any, workflows: int) -> None:
        self.workflows = workflows
        self._sql = connection
        self._random = random.Random(1)
        rows = estate_rows.all_rows(workflows, time.time())
        while batch := list(islice(rows, 20_000)):
            self._insert(batch)
        for n in range(DATA_TABLES):
            table = f"data_table_user_d{n}"
            self._sql.execute(f"CREATE TABLE {table} (id integer PRIMARY KEY, text text)")
            self._insert([("data_table", {"id": f"d{n}", "name": f"Table {n}", "projectId": "p0"})])
            count = DATA_TABLE_ROWS * workflows // 20_000
            self._insert((table, {"id": id, "text": "x" * 1000}) for id in range(count))
        [[self._last_id]] = self._sql.execute("SELECT max(id) FROM execution_entity").fetchall()

    @abstractmethod
    def _copy(self, table: str, columns: str, rows: list[tuple[object, ...]]) -> None: ...

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[object]: ...

    def _insert(self, rows: Iterable[Row]) -> None:
        by_shape = defaultdict(list)
        for table, values in rows:
            by_shape[table, tuple(values)].append(tuple(values.values()))
        for (table, columns), its_rows in by_shape.items():
            self._copy(table, ", ".join(f'"{column}"' for column in columns), its_rows)

    def step(self, runs: int) -> None:
        """Webhooks are called. A run that is not saved leaves only its count and its time."""
        now, rows = time.time() - 0.3, list[Row]()
        places = self._random.choices(range(0, self.workflows, len(estate_rows.KINDS)), k=runs)
        called = [Staged(place + self._random.randrange(6), now) for place in places]
        for workflow in called:
            rows += estate_rows.insight(workflow, now)
            if workflow.is_saved:
                self._last_id += 1
                rows += estate_rows.execution(self._last_id, workflow, now)
        with self._transaction():
            self._insert(rows)
            for workflow in called:
                self._sql.execute(
                    f"""UPDATE workflow_statistics
                        SET count = count + 1, "rootCount" = "rootCount" + 1,
                            "latestEvent" = '{stamp(now + 0.3)}'
                        WHERE "workflowId" = '{workflow.id}' AND name = 'production_success'"""
                )

    @contextmanager
    def traffic(self) -> Iterator[None]:
        def feed(stopped: threading.Event) -> None:
            while not stopped.wait(1):
                self.step(PER_SECOND)

        with meanwhile(feed):
            yield


class OnPostgres(Estate):
    name = "PostgreSQL"

    def __init__(self, postgres: Postgres, connection: Any, workflows: int) -> None:
        self._postgres = postgres
        self.settings = postgres.env() | {"VITALS_POSTGRES_URL": postgres.url(vitals.USER, vitals.PASSWORD)}
        # Foreign keys go unchecked, so the order of the tables does not matter.
        connection.execute("SET session_replication_role = replica; SET timezone = 'UTC'")
        super().__init__(connection, workflows)
        connection.execute("VACUUM ANALYZE")

    def server_cpu_seconds(self) -> float:
        """Of the sessions of n8n-vitals."""
        query = "SELECT pid FROM pg_stat_activity WHERE usename = %s"
        return cpu_seconds(*(pid for (pid,) in self._postgres.execute(query, [vitals.USER])))

    def _copy(self, table: str, columns: str, rows: list[tuple[object, ...]]) -> None:
        with self._sql.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        if table == "execution_entity":
            self._sql.execute("SELECT setval('execution_entity_id_seq', %s)", [rows[-1][0]])

    def _transaction(self) -> AbstractContextManager[object]:
        return self._sql.transaction()  # type: ignore[no-any-return]


class OnSqlite(Estate):
    """Without WAL, where a read holds up every write and so gets the least time."""

    name = "SQLite"

    def __init__(self, path: Path, connection: sqlite3.Connection, workflows: int) -> None:
        self.settings = {"VITALS_SQLITE_PATH": str(path)}
        connection.execute("PRAGMA synchronous = OFF")
        with connection:
            super().__init__(connection, workflows)

    def _copy(self, table: str, columns: str, rows: list[tuple[object, ...]]) -> None:
        marks = ", ".join("?" * len(rows[0]))
        self._sql.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows)

    def _transaction(self) -> AbstractContextManager[object]:
        return self._sql  # type: ignore[no-any-return]


DATABASES = (OnPostgres.name, OnSqlite.name)


@contextmanager
def estate_on(database: str, workflows: int) -> Iterator[Estate]:
    """With the tables of n8n 2.x, which has the most to read."""
    version = "2.40.7"
    if database == OnSqlite.name:
        path = scratch_folder("estate") / "database.sqlite"
        sqlite.load(sqlite.migrated_dump(version), path)
        try:
            with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as file:
                yield OnSqlite(path, file, workflows)
        finally:
            shutil.rmtree(path.parent)
        return
    with Postgres(settings={"max_wal_size": "4GB"}) as postgres, postgres.connect() as connection:
        load_n8n_schema(postgres, version)
        vitals.grant_postgres(postgres)
        yield OnPostgres(postgres, connection, workflows)
