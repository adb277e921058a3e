"""Copies of the ledger for the times when n8n-vitals was not watching, counted from n8n's stored runs.

Such a time is read backwards from its end, its origin, a stretch at a time. So its ledger runs backwards too:
each stretch's copy holds the runs from the stretch's start to the origin.
"""

import sqlite3
import zlib
from collections.abc import Callable, Collection

from pydantic_core import from_json, to_json

from n8n_vitals.history import totals
from n8n_vitals.history.ledger import Ledger, StoredRun
from n8n_vitals.model.history import Totals
from n8n_vitals.model.readings.stored_runs import StoredStretch
from n8n_vitals.model.run_log import UNCOUNTED_MODES

MAX_BYTES = 10_000_000
MAX_ROWS = 400
PAUSE_SECONDS = 60
"""n8n puts a run aside for a wait longer than about this, and its row's times then include the pause."""


def write(
    db: sqlite3.Connection, stretch: StoredStretch, since: float, until: float, pausing: Collection[str]
) -> None:
    """The part of a stretch between two times. `pausing` are the workflows that have a Wait node."""
    runs = []
    for run, size in zip(stretch.runs, stretch.stored_bytes, strict=True):
        at = round((run.stopped_stamp or 0) + stretch.shift_seconds, 3)
        wait, ran = run.wait_seconds, None if run.status == "crashed" else run.run_seconds
        if run.workflow_id in pausing and max(wait or 0, ran or 0) > PAUSE_SECONDS:
            wait = ran = None
        if since <= at <= until and run.mode not in UNCOUNTED_MODES:
            status, in_slot = "timed_out" if run.timed_out else run.status, run.mode != "integrated"
            times = wait and round(wait, 3), ran and round(ran, 3)
            runs.append(StoredRun(at, run.workflow_id, status, in_slot, *times, size))
    later = db.execute("SELECT origin, sums FROM past_totals WHERE since = ?", [until]).fetchone()
    ledger = totals.unpack(later[1]) if later else Ledger()
    ledger.add_stored(runs)
    db.execute(
        "INSERT INTO past_totals VALUES (NULL, ?, ?, ?, ?, ?)",
        (later[0] if later else until, since, until, zlib.compress(to_json(runs)), totals.pack(ledger)),
    )


def expire(db: sqlite3.Connection, oldest: float, scale: float) -> None:
    db.execute(
        "DELETE FROM past_totals WHERE until < ? OR id IN (SELECT id FROM ("
        "SELECT id, row_number() OVER newest AS place, "
        "sum(length(runs) + length(sums)) OVER newest AS size FROM past_totals "
        "WINDOW newest AS (ORDER BY until DESC)) WHERE place > ? OR size > ?)",
        (oldest, MAX_ROWS, MAX_BYTES * scale),
    )


def moved(runs: bytes, move: Callable[[float], float]) -> bytes:
    return zlib.compress(to_json([(move(at), *rest) for at, *rest in from_json(zlib.decompress(runs))]))


def counted_from(db: sqlite3.Connection, time: float) -> float | None:
    """For a time that was not watched, the first from then on whose runs were counted afterwards."""
    since: float | None = db.execute(
        "SELECT max(?1, min(since)) FROM past_totals WHERE until > ?1 "
        "AND (since <= ?1 OR origin <= (SELECT min(at) FROM totals WHERE at > ?1))",
        [time],
    ).fetchone()[0]
    return since


def between(db: sqlite3.Connection, earlier: Ledger, later: Ledger) -> Totals:
    """The difference of two ledgers, with the runs between them that nobody watched. It uses both up."""
    origins = db.execute(
        "SELECT origin, min(since) FROM past_totals GROUP BY 1 HAVING origin > ? AND min(since) < ?",
        (earlier.at, later.at),
    ).fetchall()
    for origin, _ in origins:
        later.merge(_after(db, origin, earlier.at))
        earlier.merge(_after(db, origin, later.at))
    seconds = sum(min(later.at, origin) - max(earlier.at, since) for origin, since in origins)
    return later.since(earlier, stored_seconds=seconds)


def _after(db: sqlite3.Connection, origin: float, time: float) -> Ledger:
    copy = db.execute(
        "SELECT sums FROM past_totals WHERE id = "
        "(SELECT id FROM past_totals WHERE origin = ? AND since >= ? ORDER BY since LIMIT 1)",
        (origin, time),
    ).fetchone()
    ledger = totals.unpack(copy[0]) if copy else Ledger()
    sql = "SELECT runs FROM past_totals WHERE origin = ?1 AND since < ?2 AND until > ?2"
    for (runs,) in db.execute(sql, (origin, time)).fetchall():
        ledger.add_stored(StoredRun(*run) for run in from_json(zlib.decompress(runs)) if run[0] > time)
    return ledger
