"""The outbox as it is stored: the notices, and which process they belong to."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from n8n_vitals.history import codec
from n8n_vitals.history.codec import Codec, T
from n8n_vitals.model.history import Incident
from n8n_vitals.model.messages import Notice


@dataclass(frozen=True, slots=True)
class Sender:
    """The process that writes the history. Both fields hold digests."""

    watched: str
    receivers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class StoredOutbox:
    sender: Sender | None = None
    """None before format 3, when messages were sent and not stored."""
    notices: tuple[Notice, ...] = ()
    """The oldest is first."""
    open_incidents: tuple[Incident, ...] = ()
    last_report: int | None = None
    """It changes for as long as the sender is sampling."""


_NOTICE, _SENDER = Codec(Notice), Codec(Sender)


def read_outbox(db: sqlite3.Connection) -> StoredOutbox:
    return StoredOutbox(
        next(_values(db, _SENDER, "SELECT data FROM state WHERE name = 'sender'"), None),
        tuple(_values(db, _NOTICE, "SELECT data FROM outbox ORDER BY rowid")),
        tuple(_values(db, codec.INCIDENT, "SELECT data FROM incidents WHERE ended_at IS NULL")),
        db.execute("SELECT max(id) FROM reports").fetchone()[0],
    )


def _values(db: sqlite3.Connection, kind: Codec[T], sql: str) -> Iterator[T]:
    """One that cannot be read does not take the others with it."""
    for (blob,) in db.execute(sql).fetchall():
        with suppress(zlib.error, ValidationError):
            yield kind.unpack(blob)


class OutboxWriter:
    """Keeps the table equal to the notices in memory, from which messages go out even without a disk."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._db: sqlite3.Connection | None = None
        self._written: dict[tuple[str, str], Notice] = {}

    def write(self, db: sqlite3.Connection, notices: Iterable[Notice]) -> None:
        wanted = {(notice.receiver, notice.key): notice for notice in notices}
        written = self._written if db is self._db else {}
        with db:
            if db is not self._db:
                db.execute("DELETE FROM outbox")
                db.execute("REPLACE INTO state VALUES ('sender', ?)", [_SENDER.pack(self._sender)])
            for row in written.keys() - wanted.keys():
                db.execute("DELETE FROM outbox WHERE receiver = ? AND key = ?", row)
            for row, notice in wanted.items():
                if written.get(row) is not notice:
                    db.execute(
                        "INSERT INTO outbox VALUES (?1, ?2, ?3) "
                        "ON CONFLICT (receiver, key) DO UPDATE SET data = ?3",
                        (*row, _NOTICE.pack(notice)),
                    )
        self._db, self._written = db, wanted
