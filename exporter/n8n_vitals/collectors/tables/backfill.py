"""Reads each workflow's stored past once, so that there is a baseline from the first minute."""

import math
import time
from dataclasses import replace
from sys import intern

from n8n_vitals import steady_time
from n8n_vitals.collectors.clock import N8nClock
from n8n_vitals.collectors.handover import LatestExecutions
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import NO_TIME, Tables, stamp_of
from n8n_vitals.collectors.tables.insights import Insights
from n8n_vitals.collectors.tables.payloads import Tracer
from n8n_vitals.collectors.tables.tracker import execution_of
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import BackfillReading, Past, RunTime, Trace

TRACES = 24
STEPS_BACK_SECONDS = (20, 40, 60, 120, 240, 480, 960, 1920, 3600, 4 * 3600, 86_400, 3 * 86_400, 7 * 86_400)
RECENT_STARTS = 50
HOURS = 14 * 24
QUIET_SECONDS = 30

WORKFLOWS_A_READING = 10
MAX_WORKFLOWS = 10_000
BUDGET_SECONDS = 1.5
BUDGET_BYTES = 6_000_000
"""A reading takes on no further workflow once it has used either."""
WORKFLOW_BYTES = 6_000_000


class BackfillCollector:
    name = "backfill"

    def __init__(
        self, tables: Tables, tracer: Tracer | None, clock: N8nClock, latest: LatestExecutions
    ) -> None:
        self._tables = tables
        self._tracer = tracer
        self._clock = clock
        self._latest = latest
        self._remaining: set[str] | None = None
        self._oldest_stamp: float | None = None
        self._run_times: dict[str, list[RunTime]] = {}

    def collect(self, gaps: list[Gap]) -> BackfillReading:
        latest = self._latest
        if latest.failure:
            raise CollectionError(latest.failure.kind, latest.failure.message)
        if self._remaining is None:
            self._oldest_stamp = stamp_of(self._tables.query("oldest_stopped")[0].stopped)
            rows = self._tables.query("stored_workflows", limit=MAX_WORKFLOWS)
            self._remaining = {intern(row.id) for row in rows}
            # One that saves no run still has its statistics.
            unsaved = sorted(latest.last_ran.keys() - self._remaining, key=lambda w: -latest.last_ran[w])
            self._remaining.update(unsaved[: MAX_WORKFLOWS - len(self._remaining)])
            self._run_times = Insights(self._tables, self._clock).past_successes()
        busy = {workflow_id: place for place, workflow_id in enumerate(latest.busy_workflows)}
        order = sorted(
            self._remaining, key=lambda w: (busy.get(w, len(busy)), -latest.last_ran.get(w, 0.0), w)
        )

        pasts: list[Past] = []
        deadline, fetched_bytes = time.monotonic() + BUDGET_SECONDS, 0
        for workflow_id in order[:WORKFLOWS_A_READING]:
            if time.monotonic() > deadline or fetched_bytes > BUDGET_BYTES:
                break
            try:
                past, size = self._past(workflow_id)
            except CollectionError as error:
                # Asking again for what timed out would add to the server's trouble, and a row that cannot be
                # read would keep every later workflow waiting.
                if error.failure.kind in ("slow", "error"):
                    self._remaining.discard(workflow_id)
                if not pasts:
                    raise
                break
            self._remaining.discard(workflow_id)
            succeeded, failed = latest.succeeded.get(workflow_id, 0), latest.failed.get(workflow_id, 0)
            times = self._run_times.pop(workflow_id, [])
            if times and not any(trace.execution.status == "success" for trace in past.traces):
                past = replace(past, run_times=tuple(times[:: math.ceil(len(times) / TRACES)]))
            pasts.append(replace(past, succeeded=succeeded, failed=failed))
            fetched_bytes += size
        return BackfillReading(tuple(pasts), done=not self._remaining)

    def _past(self, workflow_id: str) -> tuple[Past, int]:
        [span] = self._tables.query("past_span", workflow=workflow_id, recent=RECENT_STARTS, hours=HOURS)
        if span.oldest is None:
            return Past(workflow_id), 0
        self._clock.tick(span.now)
        to_our_clock = steady_time.now() - self._clock.now
        rows = self._tables.query(
            "past_runs",
            workflow=workflow_id,
            moments=(probed := moments(span.oldest, span.newest)),
            created=self._tables.column("execution_entity", "e", "createdAt", NO_TIME),
        )
        rows = [row for row in rows if stamp_of(row.stopped)]
        executions = [replace(execution_of(row), age_seconds=self._clock.age(row.stopped)) for row in rows]
        outlined, fetched_bytes = {}, 0
        if self._tracer is not None and self._tracer.allowed:
            # If the budget runs out, what was read should still span the whole time.
            spread = [executions[i] for start in (0, 2, 1, 3) for i in range(start, len(executions), 4)]
            traced = self._tracer.trace(spread, WORKFLOW_BYTES)
            outlined, fetched_bytes = traced.traces, traced.fetched_bytes
        traces = [
            replace(outlined.get(execution.id) or Trace(execution), concurrency=round(row.concurrency, 3))
            for execution, row in zip(executions, rows, strict=True)
        ]
        stamps = (stamp for stamp in span.recent_starts if not self._clock.is_future(stamp))
        starts = sorted(round(min(steady_time.now(), stamp + to_our_clock), 3) for stamp in stamps)
        # For each moment, the query gave the last run that had started by then.
        began = [max((row.started for row in rows if row.started <= at + 0.001), default=at) for at in probed]
        quiet = (pair for pair in zip(began, probed, strict=True) if pair[1] - pair[0] > QUIET_SECONDS)
        past = Past(
            workflow_id,
            tuple(traces),
            recent_starts_at=tuple(starts),
            active_hours=tuple(span.active_hours),
            quiet_at=tuple((round(a + to_our_clock), round(b + to_our_clock)) for a, b in quiet),
            first_start_at=round(span.oldest + to_our_clock),
            stored_since_at=self._oldest_stamp and round(self._oldest_stamp + to_our_clock),
        )
        return past, fetched_bytes


def moments(oldest: float, newest: float) -> list[float]:
    """Ever further back from the newest run, and evenly from the oldest to the newest."""
    back = [newest - seconds for seconds in STEPS_BACK_SECONDS if newest - seconds > oldest]
    even = TRACES - len(back)
    return back + [oldest + (newest - oldest) * i / (even - 1) for i in range(even)]
