"""A read-only connection to n8n's SQLite file, which must never be in n8n's way.

Without WAL, which is 1.x's default, n8n cannot commit while anyone reads, and it gives up after a second.
So each statement is a transaction of its own, and is interrupted well before that.

APSW brings a current SQLite along. The system's is often too old for `octet_length`, the only way to learn
a payload's size without reading it.
"""

import json
import os
import threading
import time
from collections import namedtuple
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import apsw

from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.settings import SqliteTarget

BLOCKING_READ_SECONDS = 0.4
WAL_READ_SECONDS = 2.5
"""With WAL a read blocks no write. It only keeps n8n from starting the WAL file over."""
LOCK_WAIT_SECONDS = 2.0
"""How long we try to get in between n8n's writes. We hold no lock meanwhile."""

_MAGIC = b"SQLite format 3\0"
_CONVERTERS: dict[str, Callable[[Any], Any]] = {"bool": bool, "json": json.loads}


class SqliteLink:
    def __init__(self, target: SqliteTarget) -> None:
        self.target = target
        self.path = target.path
        """With symbolic links resolved, since SQLite keeps its other files beside the real one."""
        self.wal = False
        self.inode = 0
        self._connection: apsw.Connection | None = None
        self._closed = False

    def query(self, statement: str) -> list[Any]:
        """The rows, as named tuples. A column named `x:bool` or `x:json` is converted, and is called `x`."""
        try:
            connection = self._connection or self._open()
            # One step fills the table and releases n8n's file. Fetched row by row, the file would stay locked
            # for as long as our other threads keep Python busy.
            self._execute(connection, f"CREATE TEMP TABLE result AS {statement}")
            cursor = connection.execute("SELECT * FROM temp.result ORDER BY rowid", can_cache=False)
            found = [(cursor.get_description(), values) for values in cursor]
            connection.execute("DROP TABLE temp.result")
        except (apsw.Error, OSError, UnicodeError) as error:
            self.release()
            raise self._failure(error) from None
        return [_row_maker(description)(values) for description, values in found]

    def release(self) -> None:
        """Between samples we leave the file alone. If we kept it open, n8n could not fold its WAL into the
        file when it stops, and a backup of the file alone would lack the latest changes."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close(True)

    def close(self) -> None:
        """Returns at once, from any thread."""
        self._closed = True
        self._interrupt()

    def beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)

    def _open(self) -> apsw.Connection:
        if self._closed:
            raise CollectionError("error", "n8n-vitals is shutting down.", disconnected=True)
        self.path = Path(os.path.realpath(self.target.path))
        with self.path.open("rb") as file:
            header, self.inode = file.read(20), os.fstat(file.fileno()).st_ino
        if header and not header.startswith(_MAGIC):
            raise apsw.NotADBError
        self.wal = header[18:19] == b"\2"
        # Even a read-only connection creates a missing WAL file, which n8n's user might not be able to write.
        unattended = self.wal and not self.beside("-wal").exists()
        connection = apsw.Connection(
            f"{self.path.as_uri()}?{'immutable' if unattended else 'readonly_shm'}=1",
            flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI,
            statementcachesize=0,
        )
        self._connection = connection
        # SQLite's own pauses grow to 100 ms, which would miss every gap between a busy n8n's writes.
        connection.set_busy_timeout(10)
        self._execute(connection, "PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF")
        return connection

    def _execute(self, connection: apsw.Connection, statement: str) -> None:
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            watchdog = threading.Timer(
                WAL_READ_SECONDS if self.wal else BLOCKING_READ_SECONDS, self._interrupt
            )
            watchdog.daemon = True
            watchdog.start()
            try:
                connection.execute(statement)
                return
            except apsw.BusyError:
                if time.monotonic() > give_up_at or self._closed:
                    raise
            finally:
                watchdog.cancel()

    def _interrupt(self) -> None:
        with suppress(apsw.ConnectionClosedError):
            if (connection := self._connection) is not None:
                connection.interrupt()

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


@cache
def _row_maker(description: tuple[tuple[str, str], ...]) -> Callable[[tuple[Any, ...]], Any]:
    names, _, kinds = zip(*(name.partition(":") for name, _ in description), strict=True)
    row = namedtuple("Row", names)  # type: ignore[misc]
    return lambda values: row._make(
        _CONVERTERS[kind](value) if kind and value is not None else value
        for kind, value in zip(kinds, values, strict=True)
    )
