"""Deletes what has outlived its reason to be kept, and more if the file would pass its size."""

import sqlite3

from n8n_vitals.history import leaps, totals, usuals
from n8n_vitals.history.schema import COARSE, FINE, GRADED_TABLES, TICK, Keep, used_bytes

HOUR, DAY = 3600.0, 86400.0
RECENT_SECONDS = 2 * HOUR
MAX_RUN_ROWS = 20_000
MAX_INCIDENTS = 10_000
MAX_CHANGES = 20_000
TOTALS_SHARE, RUNS_SHARE = 0.25, 0.12
"""Of the file's size. Both grow with the number of workflows, and must not push out the older days."""

_TICK_TABLES = ("reports", "samples")
_SACRIFICES = (
    (Keep.ONSET, RECENT_SECONDS),
    (Keep.DAY, RECENT_SECONDS),
    (Keep.RECENT, HOUR / 2),
    (Keep.SPARSE, RECENT_SECONDS),
    (Keep.PEAK, RECENT_SECONDS),
    *((keep, 60) for keep in Keep),
)
"""What goes when space is short, in this order and oldest first, with the age below which it is spared."""

_DROP_CLOSEST_RUNS = """
DELETE FROM runs WHERE id IN (SELECT id FROM (
    SELECT id, at, row_number() OVER by_time AS place,
           lead(at) OVER by_time - lag(at) OVER by_time AS gap
    FROM runs WHERE workflow_id = ?1 AND +keep = ?2 WINDOW by_time AS (ORDER BY at)
) WHERE place % 2 = 0 AND gap IS NOT NULL ORDER BY gap / max(60, ?3 - at) LIMIT ?4)
"""
"""Those that leave the smallest gaps for their age, and no two neighbours. So every day keeps a sample."""


def thin(db: sqlite3.Connection, now: float, retention_seconds: float, max_bytes: int) -> None:
    with db:
        _expire(db, now, retention_seconds)
        _cap_counts(db, now)
        _cap_runs(db, max_bytes * RUNS_SHARE)
        totals.thin_to(db, max_bytes * TOTALS_SHARE, now)
        _drop_unused_documents(db)
    for keep, spared_seconds in _SACRIFICES:
        while used_bytes(db) > max_bytes and _drop_oldest(db, keep, now - spared_seconds):
            pass
    db.executescript("PRAGMA incremental_vacuum")


def _expire(db: sqlite3.Connection, now: float, retention_seconds: float) -> None:
    oldest = leaps.ago(db, now, retention_seconds)
    before = {seconds: leaps.ago(db, now, seconds) for seconds in (RECENT_SECONDS, DAY, 14 * DAY)}
    # The totals of the longest range are counted from the copy before its start.
    sql = "SELECT coalesce(max(at), ?1) FROM totals WHERE at BETWEEN ?1 - ?2 AND ?1"
    (first_copy_at,) = db.execute(sql, (oldest, retention_seconds / 4)).fetchone()
    for table in GRADED_TABLES:
        db.execute(f"DELETE FROM {table} WHERE at < ?", [first_copy_at if table == "totals" else oldest])
        for keep, seconds in ((Keep.RECENT, RECENT_SECONDS), (Keep.DAY, DAY)):
            db.execute(f"DELETE FROM {table} WHERE keep = ? AND at < ?", (keep, before[seconds]))
    for step, seconds in ((TICK, RECENT_SECONDS), (FINE, 14 * DAY)):
        db.execute("DELETE FROM points WHERE step = ? AND at < ?", (step, max(oldest, before[seconds])))
    db.execute("DELETE FROM points WHERE step = ? AND at < ?", (COARSE, oldest))
    db.execute("DELETE FROM incidents WHERE started_at < :oldest AND ended_at < :oldest", {"oldest": oldest})
    db.execute("DELETE FROM changes WHERE at < ?", [oldest])
    usuals.thin(db, oldest)
    db.execute("DELETE FROM deleted_workflows WHERE at < ?", [oldest])


def _cap_counts(db: sqlite3.Connection, now: float) -> None:
    counts = db.execute(
        "SELECT workflow_id, count(*) FROM runs WHERE +keep = ? GROUP BY 1", [Keep.SPARSE]
    ).fetchall()
    share = max(2, MAX_RUN_ROWS // max(20, len(counts)))
    for id, count in counts:
        while count > share:
            count -= db.execute(_DROP_CLOSEST_RUNS, (id, Keep.SPARSE, now, count - share)).rowcount
    db.execute(
        "DELETE FROM incidents WHERE ended_at IS NOT NULL AND started_at <= "
        "(SELECT started_at FROM incidents ORDER BY started_at DESC LIMIT 1 OFFSET ?)",
        [MAX_INCIDENTS],
    )
    db.execute(
        "DELETE FROM changes WHERE at <= (SELECT at FROM changes ORDER BY at DESC LIMIT 1 OFFSET ?)",
        [MAX_CHANGES],
    )


def _cap_runs(db: sqlite3.Connection, max_bytes: float) -> None:
    """Every workflow's latest batch is kept before any workflow's second latest."""
    if db.execute("SELECT total(length(data)) FROM runs").fetchone()[0] > max_bytes:
        db.execute(
            "DELETE FROM runs WHERE id IN (SELECT id FROM ("
            "SELECT id, sum(size) OVER (ORDER BY place, id DESC) AS bytes FROM ("
            "SELECT id, length(data) AS size, "
            "row_number() OVER (PARTITION BY workflow_id, keep ORDER BY at DESC) AS place FROM runs"
            ")) WHERE bytes > ?)",
            [max_bytes * 0.95],
        )


def _drop_unused_documents(db: sqlite3.Connection) -> None:
    db.execute(
        "DELETE FROM documents WHERE id NOT IN (SELECT deployment FROM reports UNION SELECT workflows FROM "
        "reports)"
    )
    db.execute("DELETE FROM workflow_changes WHERE document NOT IN (SELECT id FROM documents)")


def _drop_oldest(db: sqlite3.Connection, keep: Keep, before: float) -> bool:
    """Drops about ten ticks' worth. False when there was nothing to drop."""
    oldest = "SELECT max(at) FROM (SELECT at FROM {} WHERE keep = ? AND at < ? ORDER BY at LIMIT 10)"
    for leading in _TICK_TABLES:
        if (until := db.execute(oldest.format(leading), (keep, before)).fetchone()[0]) is not None:
            with db:
                for table in _TICK_TABLES:
                    db.execute(f"DELETE FROM {table} WHERE keep = ? AND at <= ?", (keep, until))
                _drop_unused_documents(db)
            return True
    return False
