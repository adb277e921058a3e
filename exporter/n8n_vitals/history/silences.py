"""The silences in the history file. Unlike the rest of it, every process on the directory may write them."""

import errno
import hashlib
import logging
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple
from pathlib import Path

from n8n_vitals.history import schema, silences_json
from n8n_vitals.model.silences import Silence

log = logging.getLogger(__name__)


class StoredSilences:
    """Those that were read last stay in force while the file cannot be used."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._json_path = path.with_name(silences_json.FILE_NAME)
        self._silences: tuple[Silence, ...] = ()
        self._changing = threading.Lock()

    def active(self, now: float) -> tuple[Silence, ...]:
        return tuple(silence for silence in self._silences if now < silence.until)

    def add(self, silence: Silence) -> None:
        with self._change() as db:
            db.execute("DELETE FROM silences WHERE until <= ?", [silence.created_at])
            _put(db, [silence])

    def end(self, silence_id: str) -> None:
        with self._change() as db:
            db.execute("DELETE FROM silences WHERE id = ?", [silence_id])

    def refresh(self, db: sqlite3.Connection) -> None:
        """Takes up what another process has changed. One of an earlier release still writes silences.json."""
        with self._changing:
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'silences'").fetchone():
                self._silences = _all(db)
            else:
                self._silences = silences_json.read(self._json_path).silences

    def move_into(self, db: sqlite3.Connection, *, is_new: bool) -> None:
        """For a file that has just been opened. silences.json is taken in once, and is left as it is."""
        old = silences_json.read(self._json_path)
        digest = hashlib.sha256(old.content).digest()
        with self._changing, db:
            sql = "SELECT 1 FROM state WHERE name = 'silences.json' AND data = ?"
            if old.content and not db.execute(sql, [digest]).fetchone():
                db.execute("REPLACE INTO state VALUES ('silences.json', ?)", [digest])
                _put(db, old.silences)
                log.info(
                    "%d of the silences in %s are now in the history", len(old.silences), self._json_path
                )
                if not old.is_whole:
                    log.warning("%s is damaged. Set any silence that is missing again", self._json_path)
            if is_new:
                _put(db, self._silences)
        self.refresh(db)

    @contextmanager
    def _change(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._changing, closing(schema.open_beside_writer(self._path)) as db:
                with db:
                    yield db
                self._silences = _all(db)
        except sqlite3.Error as error:
            raise OSError(errno.EIO, str(error)) from None


def _put(db: sqlite3.Connection, silences: Iterable[Silence]) -> None:
    for silence in silences:
        target = silence.finding, silence.subject
        db.execute("DELETE FROM silences WHERE finding = ? AND subject IS ?", target)
        db.execute("REPLACE INTO silences VALUES (?, ?, ?, ?, ?, ?)", astuple(silence))


def _all(db: sqlite3.Connection) -> tuple[Silence, ...]:
    return tuple(Silence(*row) for row in db.execute("SELECT * FROM silences ORDER BY until").fetchall())
