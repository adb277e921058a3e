"""What was usual for each workflow over time, so that an old run is compared with its own days.

A workflow's last row follows its baseline. A new row begins when that has clearly moved.
"""

import math
import sqlite3

from n8n_vitals.history.codec import USUAL
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.usual import Usual, UsualNode

TABLE = """
CREATE TABLE IF NOT EXISTS usuals (
    workflow_id TEXT NOT NULL, at REAL NOT NULL, first_seconds REAL, data BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS usuals_by_workflow ON usuals (workflow_id, at);
"""
DRIFT = 0.05
MAX_ROWS = 20_000
"""Besides each workflow's last."""

AT = """
SELECT data FROM usuals WHERE workflow_id = ?1 AND at >= coalesce(
    (SELECT max(at) FROM usuals WHERE workflow_id = ?1 AND at <= ?2), 0
) ORDER BY at LIMIT 1
"""
"""The row in force at a time. Before the first, that one stands in."""


def write(db: sqlite3.Connection, snapshot: Snapshot) -> None:
    for workflow_id, usual in (snapshot.usuals or _as_reported(snapshot)).items():
        sql = "SELECT rowid, first_seconds, data FROM usuals WHERE workflow_id = ? ORDER BY at DESC LIMIT 1"
        last, data = db.execute(sql, [workflow_id]).fetchone(), USUAL.pack(usual)
        if last and last[2] == data:
            continue
        if last and _has_only_drifted(last[1], USUAL.unpack(last[2]), usual):
            sql = "UPDATE usuals SET first_seconds = coalesce(first_seconds, ?), data = ? WHERE rowid = ?"
            db.execute(sql, (usual.seconds, data, last[0]))
        else:
            row = workflow_id, snapshot.report.sampled_at, usual.seconds, data
            db.execute("INSERT INTO usuals VALUES (?, ?, ?, ?)", row)


def _has_only_drifted(first_seconds: float | None, before: Usual, now: Usual) -> bool:
    if {node.name for node in before.nodes} - {node.name for node in now.nodes}:
        return False
    # Until a usual is learned, nothing is in force that a run could be compared with.
    return first_seconds is None or math.isclose(now.seconds or 0, first_seconds, rel_tol=DRIFT, abs_tol=0.01)


def _as_reported(snapshot: Snapshot) -> dict[str, Usual]:
    """A recording has only the baselines that its reports show."""
    return {
        load.workflow_id: Usual(
            load.baseline_seconds and round(load.baseline_seconds, 3),
            tuple(
                UsualNode(node.name, node.baseline_seconds, node.calls_per_run)
                for node in load.nodes
                if node.baseline_seconds is not None
            ),
        )
        for load in snapshot.report.workflows
    }


def thin(db: sqlite3.Connection, oldest: float) -> None:
    """Past the cap, the rows go that were in force for the shortest time."""
    db.execute(
        "DELETE FROM usuals WHERE rowid IN (SELECT id FROM ("
        "SELECT id, until, row_number() OVER (ORDER BY until - at DESC) AS place FROM ("
        "SELECT rowid AS id, at, lead(at) OVER (PARTITION BY workflow_id ORDER BY at) AS until FROM usuals"
        ") WHERE until IS NOT NULL) WHERE until < ? OR place > ?)",
        (oldest, MAX_ROWS),
    )
    db.execute(
        "DELETE FROM usuals WHERE workflow_id IN (SELECT id FROM deleted_workflows WHERE at < ?)", [oldest]
    )
