"""Keeps single runs by their id: the latest, and each workflow's slowest and failed ones of each day."""

import sqlite3

from n8n_vitals.history.codec import Codec
from n8n_vitals.history.run_log.failures import SAME_RUN_SECONDS
from n8n_vitals.model.readings.executions import Trace
from n8n_vitals.model.run_log import UNCOUNTED_MODES

MAX_RUNS = 12_000
MAX_BYTES = 8_000_000
LATEST_RUNS = 1500

TRACE = Codec(Trace)

# Workflows and days take turns: the slowest and the latest failed run of each, then the second of each.
_BY_WORTH = """
SELECT execution_id, size FROM (
    SELECT execution_id, at, length(data) AS size,
           row_number() OVER (ORDER BY at DESC) AS recency,
           row_number() OVER (
               PARTITION BY workflow_id, failed, CAST(at / 86400 AS INTEGER)
               ORDER BY CASE WHEN failed THEN at ELSE seconds END DESC
           ) AS turn
    FROM kept_runs
) ORDER BY recency > ?, turn, at DESC
"""


def keep(db: sqlite3.Connection, trace: Trace, at: float) -> None:
    """A run that was read takes the place of the same run without its nodes, and keeps its time."""
    run = trace.execution
    if run.mode in UNCOUNTED_MODES:
        return
    # A crashed run is stopped when n8n notices, which may be hours later.
    seconds = None if run.status == "crashed" else run.run_seconds
    # After a restore, the id may be that of an earlier run.
    db.execute(
        "DELETE FROM kept_runs WHERE execution_id = ? AND (workflow_id != ? OR at < ?)",
        (run.id, run.workflow_id, at - SAME_RUN_SECONDS),
    )
    again = "UPDATE SET seconds = ?4, failed = ?5, data = ?6" if trace.nodes or trace.error else "NOTHING"
    db.execute(
        f"INSERT INTO kept_runs VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO {again}",
        (run.id, run.workflow_id, at, seconds, run.failed, TRACE.pack(trace)),
    )


def make_room(db: sqlite3.Connection, scale: float) -> None:
    count, size = db.execute("SELECT count(*), total(length(data)) FROM kept_runs").fetchone()
    if count <= MAX_RUNS * scale and size <= MAX_BYTES * scale:
        return
    dropped, kept_bytes = [], 0
    for place, (id, size) in enumerate(db.execute(_BY_WORTH, [LATEST_RUNS * scale]).fetchall()):
        kept_bytes += size
        if place >= MAX_RUNS * scale * 0.8 or kept_bytes > MAX_BYTES * scale * 0.8:
            dropped.append((id,))
    db.executemany("DELETE FROM kept_runs WHERE execution_id = ?", dropped)
