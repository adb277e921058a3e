"""A read-only connection to n8n's SQLite file, which must never be in n8n's way.

Without WAL, which is 1.x's default, n8n cannot commit while anyone reads, and it gives up after a second.
So each statement is a transaction of its own, and is interrupted well before that.

APSW brings a current SQLite along. The system's is often too old for `octet_length`, the only way to learn
a payload's size without reading it.
"""

import json
import threading
import time
from collections import namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import apsw

from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.sqlite.file import SqliteFile
from n8n_vitals.settings import SqliteTarget

BLOCKING_READ_SECONDS = 0.4
WAL_READ_SECONDS = 2.5
"""With WAL a read blocks no write. It only keeps n8n from starting the WAL file over."""
LOCK_WAIT_SECONDS = 2.0
"""How long we try to get in between n8n's writes. We hold no lock meanwhile."""

_CONVERTERS: dict[str, Callable[[Any], Any]] = {"bool": bool, "json": json.loads, "hash": hash}

_AS_BYTES = '''iif(typeof("{0}") = 'text', CAST("{0}" AS blob), "{0}") AS "{0}"'''
"""SQLite stores any bytes as text, and APSW would fail the whole query on one value that is not UTF-8."""


class SqliteLink:
    """The database `main` is our own, in memory. n8n's file is attached as `n8n` while we read it."""

    def __init__(self, target: SqliteTarget) -> None:
        self.target = target
        self.file = SqliteFile(target.path)
        self._connection: apsw.Connection | None = None
        self._attached = self._closed = False

    def query(self, statement: str) -> list[Any]:
        """The rows, as named tuples. A column named `x:bool`, `x:json` or `x:hash` is converted, as `x`."""
        with self._in_use() as connection:
            # One step fills the table and releases n8n's file. Fetched row by row, the file would stay locked
            # for as long as our other threads keep Python busy.
            self._execute(connection, f"CREATE TEMP TABLE result AS {statement}")
            cursor = connection.cursor()
            try:
                names = connection.execute("SELECT name FROM pragma_table_info('result', 'temp')").fetchall()
                columns = ", ".join(_AS_BYTES.format(name) for (name,) in names)
                found = cursor.execute(f"SELECT {columns} FROM temp.result ORDER BY rowid")
                return [_row_maker(cursor.get_description())(values) for values in found]
            finally:
                cursor.close(True)
                connection.execute("DROP TABLE temp.result")

    def execute(self, statement: str) -> None:
        """For statements that write to our own database, and may be repeated."""
        with self._in_use() as connection:
            self._execute(connection, statement)

    def pragma(self, name: str) -> int:
        with self._in_use() as connection:
            return int(self._execute(connection, f"PRAGMA n8n.{name}")[0][0])

    def release(self) -> None:
        """Between samples we leave the file alone. If we kept it open, n8n could not fold its WAL into the
        file when it stops, and a backup of the file alone would lack the latest changes."""
        if self._attached and self._connection is not None:
            self._attached = False
            self._connection.execute("DETACH n8n")

    def close(self) -> None:
        """Returns at once, from any thread. The file is released when the read under way has ended."""
        self._closed = True
        self._interrupt()

    @contextmanager
    def _in_use(self) -> Iterator[apsw.Connection]:
        if self._closed:
            raise CollectionError("error", "n8n-vitals is shutting down.", disconnected=True)
        try:
            if self._connection is None:
                self._connection = _connect()
            if not self._attached:
                self._attach(self._connection)
            yield self._connection
        except (apsw.Error, OSError, UnicodeError) as error:
            self.release()
            raise self._failure(error) from None

    def _attach(self, connection: apsw.Connection) -> None:
        self.file.inspect()
        # Even a read-only connection creates a missing WAL file, which n8n's user might not be able to write.
        option = "immutable" if self.file.wal and self.file.wal_bytes is None else "readonly_shm"
        self._execute(connection, f"ATTACH '{self.file.path.as_uri()}?mode=ro&{option}=1' AS n8n")
        self._attached = True

    def _execute(self, connection: apsw.Connection, statement: str) -> list[Any]:
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            limit_seconds = WAL_READ_SECONDS if self.file.wal else BLOCKING_READ_SECONDS
            watchdog = threading.Timer(limit_seconds, self._interrupt)
            watchdog.daemon = True
            watchdog.start()
            try:
                return connection.execute(statement).fetchall()
            except apsw.BusyError:
                if time.monotonic() > give_up_at or self._closed:
                    raise
            finally:
                watchdog.cancel()
                # A late interrupt must not hit the next statement.
                watchdog.join()

    def _interrupt(self) -> None:
        if self._connection is not None:
            self._connection.interrupt()

    def _failure(self, error: Exception) -> CollectionError:
        file, check = f"The SQLite file {self.target.path}", "Check VITALS_SQLITE_PATH."
        match error:
            case apsw.InterruptError():
                return CollectionError(
                    "slow", "A read of SQLite took too long, and was stopped to spare n8n."
                )
            case apsw.BusyError():
                message = f"{file} stayed locked for {LOCK_WAIT_SECONDS:g} s, as in a VACUUM or a long write."
                return CollectionError("locked", message, disconnected=True)
            case FileNotFoundError() | NotADirectoryError():
                message = f"{file} does not exist. n8n creates it at its first start. {check}"
                return CollectionError("missing", message, disconnected=True)
            case IsADirectoryError() | apsw.NotADBError():
                message = f"{self.target.path} is not a SQLite database. {check}"
                return CollectionError("missing", message, disconnected=True)
            case PermissionError() | apsw.CantOpenError():
                message = (
                    f"{file} cannot be opened. Run n8n-vitals as a user who can read it and its -wal and "
                    "-shm files. In a container, mount the whole folder; read-only is enough."
                )
                return CollectionError("denied", message, disconnected=True)
            case apsw.ReadOnlyError():
                message = f"{file} has an unfinished write, which n8n will repair when it next uses the file."
                return CollectionError("locked", message, disconnected=True)
            case apsw.CorruptError():
                message = f"{file} looks damaged. Run PRAGMA integrity_check on a copy of it."
                return CollectionError("error", message, disconnected=True)
            case apsw.SQLError() if "no such" in str(error):
                return CollectionError("missing", f"SQLite: {str(error)[:200]}. Check DB_TABLE_PREFIX.")
        # The text of other errors could quote the data.
        return CollectionError("error", f"{file} could not be read: {type(error).__name__}.")


def _connect() -> apsw.Connection:
    flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI
    connection = apsw.Connection(":memory:", flags=flags, statementcachesize=0)
    # SQLite's own pauses grow to 100 ms, which would miss every gap between a busy n8n's writes.
    connection.set_busy_timeout(10)
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


@cache
def _row_maker(description: tuple[tuple[str, str], ...]) -> Callable[[tuple[Any, ...]], Any]:
    names, _, kinds = zip(*(name.partition(":") for name, _ in description), strict=True)
    row = namedtuple("Row", names)  # type: ignore[misc]
    return lambda values: row._make(
        _CONVERTERS[kind](value) if kind and value is not None else value
        for kind, value in zip(kinds, map(_decoded, values), strict=True)
    )


def _decoded(value: Any) -> Any:
    """A NUL would cut short a query that has the text in it."""
    return value.decode(errors="replace").replace("\0", "\ufffd") if type(value) is bytes else value
