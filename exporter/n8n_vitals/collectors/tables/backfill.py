"""Reads each workflow's stored past once, so that there is a baseline from the first minute."""

import heapq
import math
import time
from collections import Counter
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
from n8n_vitals.collectors.tables.workflows import WorkflowsCollector
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import BackfillReading, Past, RunTime, Trace, Workflow

TRACES = 24
STEPS_BACK_SECONDS = (20, 40, 60, 120, 240, 480, 960, 1920, 3600, 4 * 3600, 86_400, 3 * 86_400, 7 * 86_400)
RECENT_STARTS = 50
HOURS = 14 * 24
QUIET_SECONDS = 30

LISTED_A_QUERY = 2000
MAX_LISTED = 40_000
WORKFLOWS_A_READING = 100
MAX_WORKFLOWS = 10_000
BUDGET_SECONDS = 1.5
BUDGET_BYTES = 6_000_000
"""A reading takes on no further workflow once it has used either."""
WORKFLOW_BYTES = 6_000_000
MAX_TIMEOUTS = 3
"""Of one workflow. A busy machine causes one now and then."""


class BackfillCollector:
    name = "backfill"

    def __init__(
        self,
        tables: Tables,
        workflows: WorkflowsCollector,
        tracer: Tracer | None,
        clock: N8nClock,
        latest: LatestExecutions,
    ) -> None:
        self._tables = tables
        self._workflows = workflows
        self._tracer = tracer
        self._clock = clock
        self._latest = latest
        self._remaining: set[str] = set()
        self._listed_to: str | None = ""
        """None once every workflow with a stored run has been listed."""
        self._last_start_at: dict[str, float] = {}
        self._timeouts = Counter[str]()
        self._room = MAX_WORKFLOWS
        self._oldest_stamp: float | None = None
        self._run_times: dict[str, list[RunTime]] = {}

    def collect(self, gaps: list[Gap]) -> BackfillReading:
        latest = self._latest
        if latest.failure:
            raise CollectionError(latest.failure.kind, latest.failure.message)
        deadline = time.monotonic() + BUDGET_SECONDS
        while self._listed_to is not None and time.monotonic() < deadline:
            self._list_more(self._listed_to)
        pasts = self._read_pasts() if self._listed_to is None else []
        last_start_at, self._last_start_at = self._last_start_at, {}
        done = self._listed_to is None and not (self._remaining and self._room)
        if done:
            self._remaining, self._run_times = set(), {}
        return BackfillReading(tuple(pasts), done, last_start_at)

    def _list_more(self, after: str) -> None:
        """n8n's statistics lack a run that is waiting or was canceled. Its schedule must not seem missed for
        as long as it takes to come to that workflow's past."""
        last_ran, clock = self._latest.last_ran, self._clock
        rows = self._tables.query("stored_workflows", after=after, limit=LISTED_A_QUERY)
        for row in rows:
            self._remaining.add(workflow_id := intern(row.id))
            if (started := stamp_of(row.started)) and not clock.is_future(started):
                at = round(min(steady_time.now(), started + clock.shift_seconds), 3)
                if at > last_ran.get(workflow_id, 0.0) + 1:
                    self._last_start_at[workflow_id] = at
        if len(rows) == LISTED_A_QUERY and len(self._remaining) < MAX_LISTED:
            self._listed_to = rows[-1].id
            return
        self._oldest_stamp = stamp_of(self._tables.query("oldest_stopped")[0].stopped)
        self._remaining.update(last_ran)  # One that saves no run still has its statistics.
        self._run_times = Insights(self._tables, clock).past_successes()
        self._listed_to = None

    def _next_in_turn(self) -> list[str]:
        latest = self._latest
        busy = {workflow_id: place for place, workflow_id in enumerate(latest.busy_workflows)}
        need = {workflow.id: _need_of_a_past(workflow) for workflow in self._workflows.listed}
        return heapq.nsmallest(
            min(WORKFLOWS_A_READING, self._room),
            self._remaining,
            key=lambda w: (busy.get(w, len(busy)), -need.get(w, 0), -latest.last_ran.get(w, 0.0), w),
        )

    def _read_pasts(self) -> list[Past]:
        latest = self._latest
        pasts: list[Past] = []
        deadline, fetched_bytes = time.monotonic() + BUDGET_SECONDS, 0
        for workflow_id in self._next_in_turn():
            if time.monotonic() > deadline or fetched_bytes > BUDGET_BYTES:
                break
            try:
                past, size = self._past(workflow_id)
            except CollectionError as error:
                # A past that cannot be read must not keep every later workflow waiting.
                self._timeouts[workflow_id] += error.failure.kind == "slow"
                if error.failure.kind == "error" or self._timeouts[workflow_id] >= MAX_TIMEOUTS:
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
        self._room -= len(pasts)
        return pasts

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


def _need_of_a_past(workflow: Workflow) -> int:
    """Most for a trigger that only its rhythm can vouch for. Least while its triggers are not known."""
    if workflow.triggers is None:
        return 0
    is_unrecorded = any(
        trigger.kind == "listener" or trigger.is_unread_schedule for trigger in workflow.triggers
    )
    return 2 if is_unrecorded else 1


def moments(oldest: float, newest: float) -> list[float]:
    """Ever further back from the newest run, and evenly from the oldest to the newest."""
    back = [newest - seconds for seconds in STEPS_BACK_SECONDS if newest - seconds > oldest]
    even = TRACES - len(back)
    return back + [oldest + (newest - oldest) * i / (even - 1) for i in range(even)]
