"""The gaps in recent history. Each may be a time when we did not run, or a jump of a wrong clock.

The two look the same until the clock is put right. So a gap makes nothing older until we have run for a day
after it, and until then a clock that goes back is taken to undo it.
"""

import sqlite3

from n8n_vitals.history.schema import COARSE
from n8n_vitals.model.run_log import Interval

PROOF_SECONDS = 86400.0
MAX_STRIDE_SECONDS = 3600.0
"""So much of a gap counts as time that we ran, so that rare short runs also come to a day."""


def recent(db: sqlite3.Connection, now: float) -> list[Interval]:
    """The latest first. Each is from the last tick before it to the first one after it."""
    points = "SELECT at FROM points WHERE step = ? AND at <= ? ORDER BY at DESC LIMIT ?"
    edges = (
        "SELECT coalesce((SELECT max(at) FROM reports WHERE at >= ?1 AND at < ?1 + ?3), ?1), "
        "coalesce((SELECT min(at) FROM reports WHERE at >= ?2 AND at < ?2 + ?3), ?2)"
    )
    found, later, ran_seconds = [], now, 0.0
    for (at,) in db.execute(points, (COARSE, now, int(PROOF_SECONDS / COARSE))).fetchall():
        if ran_seconds >= PROOF_SECONDS:
            break
        if later - at > COARSE:
            found.append(db.execute(edges, (at, later, COARSE)).fetchone())
        later, ran_seconds = at, ran_seconds + min(later - at, MAX_STRIDE_SECONDS)
    return found


def ago(db: sqlite3.Connection, now: float, seconds: float) -> float:
    """The time before which everything is surely older than `seconds`."""
    at = now - seconds
    for since, until in recent(db, now):
        if until > at and until - since > MAX_STRIDE_SECONDS:
            at -= until - since
    return at
