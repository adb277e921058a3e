"""Counts the runs that ended while n8n-vitals was not watching, and reads why failed runs failed.

Both go at a bounded pace, newest first, a little in every round.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from n8n_vitals import steady_time
from n8n_vitals.collectors.clock import MAX_SKEW_SECONDS, N8nClock
from n8n_vitals.collectors.handover import LatestExecutions, StoredRun
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import NO_TIME, Tables
from n8n_vitals.collectors.tables.payloads import MAX_DEFINITION_BYTES, MAX_PAYLOAD_BYTES, Tracer
from n8n_vitals.collectors.tables.timeouts import Timeouts
from n8n_vitals.collectors.tables.tracker import FINISHED, execution_of
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import Trace
from n8n_vitals.model.readings.stored_runs import StoredRunsReading, StoredStretch
from n8n_vitals.model.run_log import UNCOUNTED_MODES, Interval, gaps_between

ROWS_A_READING = 1000
FEWEST_ROWS = 50
MAX_ROWS = 200_000
"""For each start of n8n-vitals."""

FAILURES_A_READING = 20
BUDGET_BYTES = MAX_PAYLOAD_BYTES
MAX_WAITING_FAILURES = 2000
MAX_STORED_FAILURES = 5000
"""Of the failures that were not watched, the causes of so many are read."""

HALF_MILLISECOND = 0.0005
"""n8n's stamps are whole milliseconds, so no run lies on a boundary that is this far from one."""


class StoredRunsCollector:
    name = "stored_runs"

    def __init__(
        self,
        tables: Tables,
        tracer: Tracer | None,
        clock: N8nClock,
        latest: LatestExecutions,
        timeouts: Timeouts,
        counted: Sequence[Interval] | None,
        reach_seconds: float,
    ) -> None:
        """`counted` are the times that history has already. Without a history, nothing is counted."""
        self._tables = tables
        self._tracer = tracer
        self._clock = clock
        self._latest = latest
        self._timeouts = timeouts
        self._counted = counted or ()
        self._reach_seconds = reach_seconds
        self._gaps: list[Interval] | None = [] if counted is None else None
        self._shift_seconds = 0.0
        self._rows_a_reading = ROWS_A_READING
        self._rows_left = MAX_ROWS
        self._failures_left = MAX_STORED_FAILURES
        self._watched: list[StoredRun] = []
        self._unwatched: list[StoredRun] = []

    def collect(self, gaps: list[Gap]) -> StoredRunsReading:
        if failure := self._latest.failure:
            raise CollectionError(failure.kind, failure.message)
        unread, self._latest.unread = self._latest.unread, []
        self._watched = _in_turns(self._worth_reading(unread) + self._watched)
        traces = self._read_failures()
        # Last, since a stretch that was read is not read again.
        stretch = self._next_stretch()
        return StoredRunsReading(stretch, traces, catching_up=bool(self._gaps or self._unwatched))

    def _worth_reading(self, runs: list[StoredRun]) -> list[StoredRun]:
        if self._tracer is None or not self._tracer.allowed:
            return []
        return [
            run
            for run in runs
            if run.execution.failed
            and run.execution.mode not in UNCOUNTED_MODES
            and run.in_database
            and 0 < (run.payload_bytes or 0) <= MAX_PAYLOAD_BYTES
        ]

    def _read_failures(self) -> tuple[Trace, ...]:
        waiting, chosen, size = self._watched[: FAILURES_A_READING // 2] + self._unwatched, [], 0
        for run in (waiting + self._watched[FAILURES_A_READING // 2 :])[:FAILURES_A_READING]:
            if (size := size + (run.payload_bytes or 0)) > BUDGET_BYTES:
                break
            chosen.append(
                replace(run.execution, age_seconds=self._clock.age(run.execution.stopped_stamp or 0))
            )
        if self._tracer is None or not chosen:
            return ()
        # Each has one try: asking again for what timed out would add to the server's trouble.
        ids = {execution.id for execution in chosen}
        self._watched = [run for run in self._watched if run.execution.id not in ids]
        self._failures_left -= sum(run.execution.id in ids for run in self._unwatched)
        self._unwatched = [run for run in self._unwatched if run.execution.id not in ids]
        return tuple(self._tracer.trace(chosen, BUDGET_BYTES + MAX_DEFINITION_BYTES).traces.values())

    def _next_stretch(self) -> StoredStretch | None:
        if self._gaps is None:
            # By a clock that is this far off, the runs that history has would seem to fall in its gaps.
            if abs(self._clock.shift_seconds) > MAX_SKEW_SECONDS:
                return None
            self._gaps = self._find_gaps()
        if not self._gaps:
            return None
        (since, until), shift = self._gaps[0], self._shift_seconds
        rows = self._rows(since - shift, until - shift)
        if len(rows) >= self._rows_a_reading:
            # More runs may have stopped in the last one's millisecond. They all go with the next stretch.
            rows = [row for row in rows if row.stopped > rows[-1].stopped] or rows
            self._gaps[0] = since, rows[-1].stopped - HALF_MILLISECOND + shift
            since = self._gaps[0][1]
        else:
            del self._gaps[0]
        self._rows_left -= len(rows)
        if self._rows_left <= 0:
            self._gaps = []
        rows = [row for row in rows if row.status in FINISHED]
        executions = self._timeouts.marked(list(map(execution_of, rows)))
        runs = [
            StoredRun(it, row.payload_bytes, row.in_database)
            for it, row in zip(executions, rows, strict=True)
        ]
        if self._failures_left > 0:
            self._unwatched = _in_turns(self._unwatched + self._worth_reading(runs))
        return StoredStretch(since, until, tuple(executions), tuple(row.stored_bytes for row in rows), shift)

    def _find_gaps(self) -> list[Interval]:
        """Before n8n's oldest run nothing is known: pruning may have taken what was there."""
        now, self._shift_seconds = steady_time.now(), self._clock.shift_seconds
        [row] = self._tables.query("oldest_stopped")
        if row.stopped is None:
            return []
        oldest = row.stopped - HALF_MILLISECOND + self._shift_seconds
        return gaps_between(self._counted, max(oldest, now - self._reach_seconds), now)

    def _rows(self, since_stamp: float, until_stamp: float) -> list[Any]:
        tables = self._tables
        try:
            return tables.query(
                "stored_runs",
                since=math.ceil(since_stamp * 1000) / 1000,
                until=math.floor(until_stamp * 1000) / 1000,
                limit=self._rows_a_reading,
                created=tables.column("execution_entity", "e", "createdAt", NO_TIME),
                stored_at=tables.column("execution_entity", "e", "storedAt", "db"),
                json_size=tables.column("execution_entity", "e", "jsonSizeBytes", 0),
                sizes=tables.fragment(
                    "sizes_stored" if self._tracer and self._tracer.allowed else "sizes_unknown"
                ),
            )
        except CollectionError as error:
            if error.failure.kind == "slow":
                self._rows_a_reading //= 4
                if self._rows_a_reading < FEWEST_ROWS:
                    self._gaps = []
            raise


def _in_turns(runs: list[StoredRun]) -> list[StoredRun]:
    """The first of each workflow, then the second of each, so that one that fails a lot hides no other."""
    turns = Counter[str]()

    def turn(run: StoredRun) -> int:
        turns[run.execution.workflow_id] += 1
        return turns[run.execution.workflow_id]

    return sorted(runs, key=turn)[:MAX_WAITING_FAILURES]
