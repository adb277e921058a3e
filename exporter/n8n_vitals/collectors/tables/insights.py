"""The times of runs that left no row, from n8n's Insights.

n8n notes there how long each run took, saved or not, but for sub-workflows. It writes them up to half a
minute late, and folds them into hourly sums once an hour.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from sys import intern
from typing import Any

from n8n_vitals.collectors.clock import N8nClock
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import Tables
from n8n_vitals.collectors.tables.outcomes import Key
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import RunTime

COLUMNS = {
    "insights_raw": ("id", "metaId", "type", "value", "timestamp"),
    "insights_metadata": ("metaId", "workflowId"),
}
MAX_ROWS = 10_000
"""The newest so many are read. A run has up to four."""
AWAITED_SECONDS = 300.0
RETRY_SECONDS = 60.0
ROUNDING_SECONDS = 2.0
"""Insights keeps whole seconds."""


@dataclass(slots=True)
class _Awaited:
    """Runs of one workflow and outcome that were counted, and have not been timed."""

    since_stamp: float
    runs: int = 0
    counted_at: float = 0.0


class Insights:
    def __init__(self, tables: Tables, clock: N8nClock) -> None:
        self._tables = tables
        self._clock = clock
        self._awaited: dict[Key, _Awaited] = {}
        self._last_read = {"last_id": 0, "last_stopped": 0}
        self._retry_at = 0.0

    def run_times(self, rowless: Mapping[Key, int], within_seconds: float, gaps: list[Gap]) -> list[RunTime]:
        """Of these runs and of earlier ones, as far as n8n has written them. Insights also has the runs that
        left a row, so no more are taken than were counted without one."""
        now = time.monotonic()
        for key, runs in rowless.items():
            awaited = self._awaited.setdefault(key, _Awaited(self._clock.now - within_seconds))
            awaited.runs, awaited.counted_at = awaited.runs + runs, now
        self._awaited = {
            key: it for key, it in self._awaited.items() if it.runs and now - it.counted_at < AWAITED_SECONDS
        }
        if not self._awaited:
            return []
        gaps += [
            self._tables.gap(table, "the time of runs that n8n does not save is unknown", columns)
            for table, columns in COLUMNS.items()
            if self._tables.has(table) and not self._tables.can_read(table, *columns)
        ]
        found = []
        for row in self._new_rows():
            its = self._awaited.get((row.workflow_id, row.succeeded))
            if its and its.runs and row.stopped >= its.since_stamp - ROUNDING_SECONDS:
                its.runs -= 1
                found.append(self._run_time(row))
        return found

    def past_successes(self) -> dict[str, list[RunTime]]:
        """By workflow, oldest first."""
        found = defaultdict(list)
        for row in self._new_rows():
            if row.succeeded:
                found[row.workflow_id].append(self._run_time(row))
        return found

    def _new_rows(self) -> Iterable[Any]:
        readable = all(self._tables.can_read(table, *columns) for table, columns in COLUMNS.items())
        if not readable or time.monotonic() < self._retry_at:
            return ()
        try:
            rows = self._tables.query("run_times", limit=MAX_ROWS, **self._last_read)
        except CollectionError:
            # A reading must not be lost to a query that only adds to it.
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return ()
        if rows:
            self._last_read = {"last_id": rows[-1].id, "last_stopped": rows[-1].stopped}
        return (row for row in rows if row.workflow_id and row.seconds >= 0)

    def _run_time(self, row: Any) -> RunTime:
        return RunTime(intern(row.workflow_id), row.succeeded, row.seconds, self._clock.age(row.stopped))
