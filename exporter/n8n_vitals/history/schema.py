"""The SQLite file: its tables, its format version, and how it is opened."""

import sqlite3
from contextlib import closing
from enum import IntEnum
from pathlib import Path

from n8n_vitals.history import usuals
from n8n_vitals.history.points import SERIES
from n8n_vitals.history.run_log import tables as run_log
from n8n_vitals.private_files import keep_database_private

FILE_NAME = "history.sqlite3"
FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"n8nV")

TICK, FINE, COARSE = 0, 15, 300
"""The steps of `points`, in seconds."""


class Keep(IntEnum):
    """Why a row is kept, which decides for how long."""

    RECENT = 0
    DAY = 1
    """The first tick in five minutes."""
    ONSET = 2
    """Near an incident's start."""
    SPARSE = 3
    """The first tick in half an hour."""
    PEAK = 4
    """An incident at its worst."""


GRADED_TABLES = ("reports", "samples", "totals", "runs")

_TABLES = """
CREATE TABLE state (name TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE documents (
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL
);
CREATE TABLE reports (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, keep INTEGER NOT NULL,
    deployment INTEGER NOT NULL, workflows INTEGER NOT NULL, fresh TEXT NOT NULL, data BLOB NOT NULL
);
CREATE TABLE samples (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, keep INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE TABLE totals (id INTEGER PRIMARY KEY, at REAL NOT NULL, keep INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, keep INTEGER NOT NULL,
    workflow_id TEXT NOT NULL, data BLOB NOT NULL
);
CREATE INDEX runs_by_workflow ON runs (workflow_id, at, keep);
CREATE TABLE points (step INTEGER NOT NULL, at REAL NOT NULL, PRIMARY KEY (step, at)) WITHOUT ROWID;
CREATE TABLE incidents (id TEXT PRIMARY KEY, started_at REAL NOT NULL, ended_at REAL, data BLOB NOT NULL);
CREATE INDEX incidents_by_time ON incidents (started_at, ended_at);
CREATE TABLE changes (at REAL NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL, workflow_id TEXT);
CREATE INDEX changes_by_time ON changes (at);
"""
"""As in format 1. A new file is made in that format and then migrated, so that all files are alike."""

_MIGRATIONS = {
    2: """
CREATE {temporary} TABLE workflow_changes (
    document INTEGER NOT NULL, report INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (document, report)
);
CREATE {temporary} TABLE deleted_workflows (id TEXT PRIMARY KEY, name TEXT NOT NULL, at REAL NOT NULL);
REPLACE INTO deleted_workflows
    SELECT workflow_id, substr(text, 2, length(text) - length('“” was deleted')), at FROM changes
    WHERE workflow_id IS NOT NULL AND text LIKE '“%” was deleted' ORDER BY at;
""",
    3: """
CREATE {temporary} TABLE outbox (
    receiver TEXT NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (receiver, key)
);
CREATE {temporary} TABLE silences (
    id TEXT PRIMARY KEY, finding TEXT NOT NULL, subject TEXT, reason TEXT NOT NULL,
    created_at REAL NOT NULL, until REAL NOT NULL
);
""",
}
"""By the format that each leads to. For a file that is only read, they make temporary tables."""


class NewerFormatError(Exception):
    pass


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Raises `NewerFormatError` or `sqlite3.Error` unless the file is empty or a history that we know."""
    db = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    try:
        ours = db.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
        if not ours and db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is another program's database")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise NewerFormatError(f"it has format {version}, and this version reads up to {FORMAT_VERSION}")
        if version:
            db.executescript(f"PRAGMA temp_store = MEMORY; {_migrations_after(version, temporary='TEMP')}")
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'failures'").fetchone():
                db.executescript(run_log.EMPTY_TABLES)
            if unknown := "".join(f", NULL AS {name}" for name in _missing_series(db)):
                db.execute(f"CREATE TEMP VIEW points AS SELECT *{unknown} FROM main.points")
    except BaseException:
        db.close()
        raise
    return db


def open_for_writing(path: Path, *, check: bool = True) -> sqlite3.Connection:
    """A file that is damaged or newer is refused before anything could change it."""
    if path.exists():
        with closing(open_for_reading(path)) as db:
            if check and db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise sqlite3.DatabaseError("it fails SQLite's integrity check")
    keep_database_private(path)
    return _prepared(str(path))


def open_beside_writer(path: Path) -> sqlite3.Connection:
    """For one short change, whichever process writes the ticks. It neither creates nor migrates the file."""
    db = sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True)
    try:
        stamps = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if stamps != (APPLICATION_ID, FORMAT_VERSION):
            raise sqlite3.DatabaseError("the history there belongs to another release of n8n-vitals")
    except BaseException:
        db.close()
        raise
    return db


def open_in_memory() -> sqlite3.Connection:
    return _prepared(":memory:")


def open_temporary() -> sqlite3.Connection:
    """In memory while it is small, and beyond that in a file that SQLite removes."""
    return _prepared("")


def _migrations_after(version: int, temporary: str = "") -> str:
    return "".join(sql.format(temporary=temporary) for to, sql in _MIGRATIONS.items() if to > version)


def _missing_series(db: sqlite3.Connection) -> list[str]:
    present = {column[1] for column in db.execute("PRAGMA table_info(points)")}
    return [name for name in SERIES if name not in present]


def _prepared(name: str) -> sqlite3.Connection:
    db = sqlite3.connect(name, check_same_thread=False)
    try:
        # With a write-ahead log, a killed process loses at most the tick that it was writing.
        db.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA journal_size_limit = 4000000; PRAGMA temp_store = MEMORY;"
        )
        if db.execute("PRAGMA user_version").fetchone()[0] == 0:
            indexes = "".join(
                f"CREATE INDEX {table}_by_time ON {table} (at);"
                f"CREATE INDEX {table}_by_keep ON {table} (keep, at);"
                for table in GRADED_TABLES
            )
            stamps = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 1;"
            db.executescript(f"BEGIN; {_TABLES} {indexes} {stamps} COMMIT;")
        if migrations := _migrations_after(db.execute("PRAGMA user_version").fetchone()[0]):
            db.executescript(f"BEGIN; {migrations} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
        columns = "".join(f"ALTER TABLE points ADD COLUMN {name} REAL;" for name in _missing_series(db))
        db.executescript(f"BEGIN; {columns} {run_log.TABLES} {usuals.TABLE} COMMIT;")
    except BaseException:
        db.close()
        raise
    return db


def used_bytes(db: sqlite3.Connection) -> int:
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
