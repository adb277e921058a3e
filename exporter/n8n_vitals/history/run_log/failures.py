"""Files failed runs under their causes.

n8n's counts say how many runs of a workflow failed, and each starts in the group "cause not read". A run
moves out of it when its data is read. So a workflow's groups always add up to its count of failures, however
few of its runs could be read.

A row is one run, or several of one cause once there are too many rows.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pydantic import TypeAdapter

from n8n_vitals.model.readings.executions import Execution, Trace
from n8n_vitals.model.run_log import (
    UNCOUNTED_MODES,
    Cause,
    FailureRecord,
    causes_of,
)

MAX_ROWS = 30_000
MAX_CAUSES = 5000
"""Past this many, a new cause's runs stay among those whose cause was not read."""
MAX_CAUSES_OF_NODE = 12
COUNT_LAG_SECONDS = 60
"""How far apart n8n's count of a run and our sight of its row may be."""
SAME_RUN_SECONDS = 2 * COUNT_LAG_SECONDS
"""What was filed under an id this long before a run ended is another run: a restore gives ids out again."""

_MERGES = (
    *((300, 3600, True), (1800, 86400, True), (3600, 86400, False), (300, 0, False)),
    *((21600, 86400, False), (3600, 0, False), (86400, 86400, False), (86400, 0, False)),
)
"""To make room, in this order: the seconds that one row then covers, the age at which that begins, and
whether rows stay apart at every time at which a range can begin or end."""

CAUSE = TypeAdapter(Cause)
_RECORD = TypeAdapter(FailureRecord)


class FailureWriter:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._merged_rows = 0
        """How many were left after the last merge."""

    def count(self, workflow_id: str, at: float, count: int, execution_id: int = 0) -> None:
        """Runs that are known to have failed, and no more than that."""
        self._add(Cause(workflow_id), at, execution_id, count)

    def identify(self, run: Execution, at: float) -> None:
        """A failed run that has been counted already."""
        if run.failed:
            self.explain(Trace(run), at)

    def explain(self, trace: Trace, at: float) -> None:
        """Giving the same run twice changes nothing."""
        run = trace.execution
        for cause in causes_of(trace) if run.mode not in UNCOUNTED_MODES else ():
            if run.failed:
                self._move(run.id, cause, at)
            elif (id := self._id_of(cause, at)) and not self._holds(id, run.id, at):
                self._insert(id, at, run.id)

    def _move(self, execution_id: int, cause: Cause, at: float) -> None:
        own = self._db.execute(
            "SELECT cause, at, execution_id, is_read FROM failures JOIN failure_causes ON id = cause "
            "WHERE execution_id = ? AND execution_id > 0 AND workflow_id = ? AND at >= ?",
            (execution_id, cause.workflow_id, at - SAME_RUN_SECONDS),
        ).fetchone()
        if own and (own[3] or (not cause.is_read and cause.outcome == "failed")):
            return
        source = (
            own
            or self._db.execute(
                "SELECT cause, at, execution_id FROM failure_causes AS c JOIN failures AS f ON id = cause "
                "WHERE workflow_id = ?1 AND node IS NULL AND NOT is_read AND outcome IN ('failed', ?4) "
                "AND at >= ?2 - ?3 AND f.first_at <= ?2 + ?3 AND (execution_id = 0 OR count > 1) "
                "ORDER BY abs(at - ?2) LIMIT 1",
                (cause.workflow_id, at, COUNT_LAG_SECONDS, cause.outcome),
            ).fetchone()
        )
        if not source:
            return
        key = "cause = ? AND at = ? AND execution_id = ?"
        [first_at] = self._db.execute(f"SELECT first_at FROM failures WHERE {key}", source[:3]).fetchone()
        at = min(max(at, first_at), source[1])
        if id := self._id_of(cause, at):
            self._db.execute(f"UPDATE failures SET count = count - 1 WHERE {key}", source[:3])
            self._db.execute(f"DELETE FROM failures WHERE {key} AND count <= 0", source[:3])
            self._insert(id, at, execution_id)

    def _holds(self, cause_id: int, execution_id: int, at: float) -> bool:
        """A merged row no longer lists its runs, so it is taken to hold any run from its time."""
        return bool(
            self._db.execute(
                "SELECT 1 FROM failures WHERE execution_id = ?2 AND execution_id > 0 AND cause = ?1 "
                "UNION ALL SELECT 1 FROM (SELECT first_at, count FROM failures WHERE cause = ?1 AND at > ?3 "
                "ORDER BY at LIMIT 1) WHERE count > 1 AND first_at <= ?3",
                (cause_id, execution_id, at),
            ).fetchone()
        )

    def _add(self, cause: Cause, at: float, execution_id: int, count: int) -> None:
        if id := self._id_of(cause, at):
            self._insert(id, at, execution_id, count)

    def _insert(
        self, cause_id: int, at: float, execution_id: int, count: int = 1, first_at: float | None = None
    ) -> None:
        self._db.execute(
            "INSERT INTO failures VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET count = count + excluded.count",
            (cause_id, at, execution_id, first_at or at, count),
        )

    def _id_of(self, cause: Cause, at: float) -> int | None:
        siblings = self._db.execute(
            "SELECT id, first_at, data FROM failure_causes WHERE workflow_id = ? AND node IS ?",
            (cause.workflow_id, cause.node),
        ).fetchall()
        data = CAUSE.dump_json(cause, exclude_defaults=True)
        for id, first_at, stored in siblings:
            if stored == data:
                if at < first_at:
                    self._db.execute("UPDATE failure_causes SET first_at = ? WHERE id = ?", (at, id))
                return int(id)
        if cause.node and len(siblings) >= MAX_CAUSES_OF_NODE and not cause.assorted:
            return self._id_of(replace(cause, code=None, host=None, error_digest=None, assorted=True), at)
        if cause.is_read and self._count("failure_causes WHERE is_read") >= MAX_CAUSES:
            return None
        return self._db.execute(
            "INSERT INTO failure_causes VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (cause.workflow_id, cause.node, cause.outcome, cause.is_read, at, data),
        ).lastrowid

    def _count(self, rows: str) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0])

    def make_room(self, now: float, scale: float) -> None:
        """Merges rows of one cause, which keeps every count and loses only times and ids in between."""
        # Thousands of causes on every day cannot be merged to fit. Trying again at once would only cost time.
        if self._count("failures") <= max(MAX_ROWS * scale, 1.2 * self._merged_rows):
            return
        for seconds, age_seconds, stay_apart in _MERGES:
            ends = (f", (SELECT min(at) FROM {table} WHERE at >= f.at)" for table in ("reports", "totals"))
            merged = self._db.execute(
                "SELECT min(at), cause, max(at), max(execution_id), min(first_at), sum(count) "
                "FROM failures AS f WHERE at < ? "
                f"GROUP BY cause, CAST(at / ? AS INTEGER){''.join(ends) * stay_apart} HAVING count(*) > 1",
                (now - age_seconds, seconds),
            ).fetchall()
            self._db.executemany(
                "DELETE FROM failures WHERE at >= ? AND cause = ? AND at <= ?", [row[:3] for row in merged]
            )
            self._db.executemany("INSERT INTO failures VALUES (?, ?, ?, ?, ?)", [row[1:] for row in merged])
            self._merged_rows = self._count("failures")
            if self._merged_rows <= MAX_ROWS * scale * 0.8:
                return

    def expire(self, oldest: float) -> None:
        self._db.execute("DELETE FROM failures WHERE at < ?", [oldest])
        self._db.execute(
            "DELETE FROM failure_causes WHERE NOT EXISTS (SELECT 1 FROM failures WHERE cause = id)"
        )

    def restore(self, records: Iterable[FailureRecord], since: float, until: float) -> None:
        """In place of what was filed so far, which lacks the runs of samples that history had dropped."""
        self._db.execute("DELETE FROM failures WHERE at >= ?", [since])
        for record in records:
            if id := self._id_of(record.cause, record.first_at):
                for first_at, at, count, execution_id in record.rows:
                    if at <= until:
                        self._insert(id, at, execution_id, count, first_at)


def records(db: sqlite3.Connection, start: float, end: float) -> Iterator[bytes]:
    """Each as JSON."""
    for id, first_at, data in db.execute("SELECT id, first_at, data FROM failure_causes").fetchall():
        rows = db.execute(
            "SELECT first_at, at, count, execution_id FROM failures WHERE cause = ? AND at BETWEEN ? AND ?",
            (id, start, end),
        ).fetchall()
        if rows:
            yield _RECORD.dump_json(FailureRecord(CAUSE.validate_json(data), first_at, tuple(rows)))
