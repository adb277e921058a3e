"""Enters each tick's runs in the run log, inside the tick's transaction."""

import heapq
import sqlite3
from dataclasses import replace
from itertools import compress

from n8n_vitals.history import leaps, unwatched
from n8n_vitals.history.run_log import kept_runs
from n8n_vitals.history.run_log.coverage import COVERAGE, Coverage
from n8n_vitals.history.run_log.failures import FailureWriter
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    PayloadsReading,
    Trace,
)
from n8n_vitals.model.readings.stored_runs import StoredRunsReading, StoredStretch
from n8n_vitals.model.run_log import UNCOUNTED_MODES, gaps_between
from n8n_vitals.model.snapshot import Snapshot

FULL_HISTORY_BYTES = 150_000_000
ROWS_BETWEEN_CHECKS = 1500
UNREAD_RUNS_A_TICK = 10
UNREAD_RUNS_A_STRETCH = 200
"""Of the runs that were only counted, so many of the slowest are kept, and so many of the failed."""


class RunLogWriter:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.failures = FailureWriter(db)
        self._watching_since: float | None = None
        self._checked_changes = 0
        self._scale = 1.0
        stored = db.execute("SELECT data FROM state WHERE name = 'run_log'").fetchone()
        self.coverage = COVERAGE.validate_json(stored[0]) if stored else Coverage()
        first, last = db.execute(
            "SELECT (SELECT min(at) FROM totals), (SELECT max(at) FROM totals)"
        ).fetchone()
        if not stored and first is not None:
            self.coverage.totalled = ((first, last),)
        self._last_watched = (
            max((end for _, end in self.coverage.counted), default=0.0),
            self.coverage.watched_stamp,
        )

    def write(self, samples: tuple[Sample, ...], snapshot: Snapshot) -> None:
        now = snapshot.report.sampled_at
        for sample in samples:
            match sample.reading:
                case ExecutionsReading() as reading:
                    self._count(reading, min(sample.at, now), now)
                case PayloadsReading(traces=traces):
                    for trace in traces:
                        self._explain(trace, now)
                case BackfillReading(workflows=pasts):
                    for trace in (trace for past in pasts for trace in past.traces):
                        self._explain(trace, sample.at - (trace.execution.age_seconds or 0))
                case StoredRunsReading() as reading:
                    self.coverage.catching_up = reading.catching_up
                    if reading.stretch:
                        self._catch_up(reading.stretch, snapshot)
                    for trace in reading.failures:
                        self._explain(trace, sample.at - (trace.execution.age_seconds or 0))
        self._db.execute("REPLACE INTO state VALUES ('run_log', ?)", [COVERAGE.dump_json(self.coverage)])
        if self._db.total_changes - self._checked_changes > ROWS_BETWEEN_CHECKS:
            self._make_room(now)

    def _make_room(self, now: float) -> None:
        self.failures.make_room(now, self._scale)
        kept_runs.make_room(self._db, self._scale)
        self._checked_changes = self._db.total_changes

    def thin(self, now: float, retention_seconds: float, history_bytes: int) -> None:
        """The caps shrink with the room that the whole of history has, as when it is held in memory."""
        oldest = leaps.ago(self._db, now, retention_seconds)
        self._scale = min(1.0, history_bytes / FULL_HISTORY_BYTES)
        with self._db:
            self.coverage.expire(oldest)
            self.failures.expire(oldest)
            unwatched.expire(self._db, oldest, self._scale)
            self._db.execute("DELETE FROM kept_runs WHERE at < ?", [oldest])
            self._make_room(now)

    def _count(self, reading: ExecutionsReading, read_at: float, now: float) -> None:
        """Runs are entered at the time of the tick, as totals are, so that both agree over any range."""
        if self._watching_since is None or not reading.elapsed_seconds:
            self._watching_since = read_at - reading.elapsed_seconds
        self.coverage.add(min(self._watching_since, read_at), read_at)
        self.coverage.watched_stamp = read_at - reading.shift_seconds
        for tally in reading.tallies:
            if tally.failed:
                self.failures.count(tally.workflow_id, now, tally.failed)
        for run in reading.finished:
            self.failures.identify(run, now)
        for run in _notable(list(reading.finished), UNREAD_RUNS_A_TICK):
            kept_runs.keep(self._db, Trace(run), now)

    def _explain(self, trace: Trace, at: float) -> None:
        self.failures.explain(trace, at)
        kept_runs.keep(self._db, trace, at)

    def _catch_up(self, stretch: StoredStretch, snapshot: Snapshot) -> None:
        def stopped_at(run: Execution) -> float:
            return round((run.stopped_stamp or 0) + stretch.shift_seconds, 3)

        # If our clock has gained on n8n's since the last process, runs that it counted seem to come after it.
        watched_at, watched_stamp = self._last_watched
        new = [
            stopped_at(run) <= watched_at or (run.stopped_stamp or 0) > watched_stamp for run in stretch.runs
        ]
        stretch = replace(
            stretch,
            runs=tuple(compress(stretch.runs, new)),
            stored_bytes=tuple(compress(stretch.stored_bytes, new)),
        )
        pausing = {
            workflow.id
            for workflow in snapshot.workflows.workflows
            if any(step.kind == "sleep" for step in workflow.steps or ())
        }
        for since, until in gaps_between(self.coverage.counted, stretch.since_at, stretch.until_at):
            for part in gaps_between(self.coverage.totalled, since, until):
                unwatched.write(self._db, stretch, *part, pausing)
            runs = [run for run in stretch.runs if since <= stopped_at(run) <= until]
            for run in runs:
                if run.failed and run.mode not in UNCOUNTED_MODES:
                    self.failures.count(run.workflow_id, stopped_at(run), 1, run.id)
                    self.failures.identify(run, stopped_at(run))
            for run in _notable(
                [run for run in runs if run.workflow_id not in pausing], UNREAD_RUNS_A_STRETCH
            ):
                kept_runs.keep(self._db, Trace(run), stopped_at(run))
            self.coverage.add(since, until)


def _notable(runs: list[Execution], limit: int) -> list[Execution]:
    """Each workflow's slowest run comes before any workflow's second."""
    turns: dict[str, int] = {}
    ranked: list[tuple[int, int, Execution]] = []
    for run in sorted(runs, key=lambda run: -(run.run_seconds or 0)):
        turns[run.workflow_id] = turns.get(run.workflow_id, 0) + 1
        ranked.append((turns[run.workflow_id], len(ranked), run))
    failed = [run for run in runs if run.failed]
    return [run for *_, run in heapq.nsmallest(limit, ranked)] + failed[:limit]
