"""Keeps history in order when the clock goes back, by moving what was stored to before the new time.

Totals are differences between copies of the ledger, so one copy out of order would spoil them for good.
"""

import json
import logging
import math
import re
import sqlite3
import zlib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from n8n_vitals.history import leaps, totals, unwatched
from n8n_vitals.history.run_log.coverage import COVERAGE
from n8n_vitals.history.schema import COARSE
from n8n_vitals.model.units import duration

log = logging.getLogger(__name__)

SMALL_SECONDS = 300.0
"""After a smaller step, only the ticks that it overtook are moved: into the second before the new time."""
_APART_SECONDS = 0.01

_STORED_TIME = re.compile(rb'((?:_at|"at|"since)":)(-?\d[\d.e+-]*)')
"""In stored JSON, these names are times on our own clock. Inside a text, the quote would be escaped."""


@dataclass(frozen=True, slots=True)
class Move:
    """Keeps the order of all times."""

    marks: list[tuple[float, float]]
    """In order: a time, and by how much it moves. Between two the amount changes evenly."""

    def __call__(self, at: float) -> float:
        place = bisect_right(self.marks, at, key=lambda mark: mark[0])
        (since, first), (until, last) = (
            self.marks[min(max(0, n), len(self.marks) - 1)] for n in (place - 1, place)
        )
        return at + first + ((last - first) * (at - since) / (until - since) if until > since else 0.0)

    @property
    def after(self) -> float:
        """Nothing earlier moves."""
        return -math.inf if self.marks[0][1] else self.marks[0][0]


def needed(db: sqlite3.Connection, last_at: float, now: float) -> Move | None:
    """What must move before a tick at `now` can follow the one at `last_at`."""
    if now < last_at:
        return _back(db, last_at, last_at - now + _APART_SECONDS)
    if (gap := now - last_at) <= SMALL_SECONDS:
        return None
    # A gap that is like the step that moved all of history shows that the step was the mistake.
    owed = _owed_seconds(db, last_at)
    if not (owed / 2 <= gap <= 2 * owed or min(owed, gap) > leaps.PROOF_SECONDS):
        return None
    seconds = min(owed, gap - _APART_SECONDS)
    _owe(db, owed - seconds, now)
    return Move([(0.0, seconds)])


def _back(db: sqlite3.Connection, last_at: float, seconds: float) -> Move:
    """Closes recent gaps, the latest first, since a jump forward has left one."""
    gaps = leaps.recent(db, last_at)
    if is_unexplained := sum(until - since - 1 for since, until in gaps) < seconds - SMALL_SECONDS:
        gaps = [(since, until) for since, until in gaps if until - since > leaps.PROOF_SECONDS]
    marks, left = [(last_at, -seconds)], seconds
    for since, until in gaps:
        if left > SMALL_SECONDS:
            closed = min(left, until - since - 1)
            marks = [(until - closed - 1, closed - left), (until, -left), *marks]
            left -= closed
    if not is_unexplained:
        return Move([(marks[0][0] - left - 1, 0.0), *marks])
    # The clock was ahead all along, or is wrong now.
    _owe(db, _owed_seconds(db, last_at) + left, last_at - seconds)
    return Move(marks)


def _owe(db: sqlite3.Connection, seconds: float, now: float) -> None:
    db.execute("REPLACE INTO state VALUES ('moved', ?)", [json.dumps([seconds, now]).encode()])


def _owed_seconds(db: sqlite3.Connection, last_at: float) -> float:
    """By how much all of history was moved back, while the clock may yet return."""
    stored = db.execute("SELECT data FROM state WHERE name = 'moved'").fetchone()
    seconds, moved_at = json.loads(stored[0]) if stored else (0.0, 0.0)
    return float(seconds) if leaps.ago(db, last_at, max(seconds, leaps.PROOF_SECONDS)) < moved_at else 0.0


def apply(db: sqlite3.Connection, move: Move) -> None:
    """Call it inside a transaction."""

    def in_json(blob: bytes) -> bytes:
        def moved(found: re.Match[bytes]) -> bytes:
            return found[1] + repr(move(at)).encode() if (at := float(found[2])) else found[0]

        return zlib.compress(_STORED_TIME.sub(moved, zlib.decompress(blob)))

    functions: dict[str, Callable[..., float | bytes | None]] = {
        "moved": lambda at: None if at is None else move(at),
        "moved_json": in_json,
        "moved_ledger": lambda blob: totals.moved(blob, move),
        "moved_runs": lambda blob: unwatched.moved(blob, move),
    }
    for name, function in functions.items():
        db.create_function(name, 1, function)
    db.create_function("moved_point", 2, lambda at, step: move(at) // step * step if step else move(at))
    for statement in _STATEMENTS:
        db.execute(statement, {"after": move.after})
    for (stored,) in db.execute("SELECT data FROM state WHERE name = 'run_log'").fetchall():
        coverage = COVERAGE.validate_json(stored)
        coverage.counted = tuple((move(since), move(until)) for since, until in coverage.counted)
        coverage.totalled = tuple((move(since), move(until)) for since, until in coverage.totalled)
        db.execute("REPLACE INTO state VALUES ('run_log', ?)", [COVERAGE.dump_json(coverage)])
    if abs(seconds := move.marks[-1][1]) > COARSE:
        log.warning(
            "The clock has changed, so history was moved by %s to stay in order", duration(abs(seconds))
        )


_STATEMENTS = (
    *(
        f"UPDATE {table} SET at = moved(at) WHERE at > :after"
        for table in ("runs", "changes", "deleted_workflows", "kept_runs", "usuals")
    ),
    "UPDATE reports SET at = moved(at), data = moved_json(data) WHERE at > :after",
    "UPDATE samples SET at = moved(at), data = moved_json(data) WHERE at > :after",
    "UPDATE totals SET at = moved(at), data = moved_ledger(data) WHERE at > :after",
    "UPDATE incidents SET started_at = moved(started_at), ended_at = moved(ended_at), "
    "data = moved_json(data) WHERE ended_at IS NULL OR ended_at > :after",
    "UPDATE past_totals SET origin = moved(origin), since = moved(since), until = moved(until), "
    "runs = moved_runs(runs) WHERE origin > :after",
    "UPDATE failure_causes SET first_at = moved(first_at) WHERE first_at > :after",
    # Where the time is part of the key, rows step aside first, or one could land on another yet to move.
    "UPDATE OR REPLACE points SET step = -1 - step, at = moved_point(at, step) WHERE at > :after",
    "UPDATE OR REPLACE points SET step = -1 - step WHERE step < 0",
    "INSERT INTO failures SELECT -cause, moved(at), execution_id, moved(first_at), count FROM failures "
    "WHERE at > :after ON CONFLICT DO UPDATE SET count = count + excluded.count",
    "DELETE FROM failures WHERE cause > 0 AND at > :after",
    "INSERT INTO failures SELECT -cause, at, execution_id, first_at, count FROM failures WHERE cause < 0 "
    "ON CONFLICT DO UPDATE SET count = count + excluded.count",
    "DELETE FROM failures WHERE cause < 0",
)
