"""The polls that failed. Each leaves an execution that never started."""

import random
from collections import Counter
from dataclasses import replace

from n8n_vitals.collectors.tables.base import Tables, stamp_of
from n8n_vitals.collectors.tables.payloads import Tracer
from n8n_vitals.collectors.tables.tracker import execution_of
from n8n_vitals.collectors.tables.workflows import WorkflowsCollector
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import Execution, Trace
from n8n_vitals.model.readings.triggers import FailedPoll, TriggerError

MAX_POLLS = 1000
MAX_TRACES = 60
BUDGET_BYTES = 2_000_000
STORED_ROWS = 5000
STORED_A_WORKFLOW = 10
"""Both: how far the first reading looks back."""
LOOK_BACK_TRIES = 3

STATE_COLUMNS = ("workflowId", "nodeId", "consecutiveErrors", "backoffUntil")
"""Not `cursor`, which can hold users' data."""


class FailedPolls:
    def __init__(self, tables: Tables, workflows: WorkflowsCollector, tracer: Tracer | None) -> None:
        self._tables = tables
        self._workflows = workflows
        self._tracer = tracer
        self._tries_left = LOOK_BACK_TRIES
        self._counted: set[FailedPoll] = set()

    def read(self, finished: list[Execution], gaps: list[Gap]) -> tuple[FailedPoll, ...]:
        runs = [run for run in finished if run.is_trigger_error]
        if self._tries_left:
            self._tries_left -= 1
            runs = self._stored()
        runs = sorted(runs, key=lambda run: run.id)[-MAX_POLLS:]
        traces: dict[int, Trace] = {}
        if self._tracer and self._tracer.allowed:
            traces = self._tracer.trace(_in_turns(runs)[:MAX_TRACES], BUDGET_BYTES).traces
        counted = self._counted_by_n8n(gaps)
        self._tries_left = 0
        return *(_poll(run, traces.get(run.id)) for run in runs), *counted

    def _stored(self) -> list[Execution]:
        if not self._tables.can_read("execution_entity", "createdAt"):
            return []
        rows = self._tables.query("stored_trigger_errors", rows=STORED_ROWS, each=STORED_A_WORKFLOW)
        return [run for run in map(execution_of, rows) if run.is_trigger_error]

    def _counted_by_n8n(self, gaps: list[Gap]) -> list[FailedPoll]:
        """Its durable scheduler polls less and less often while polls fail."""
        tables, table = self._tables, "poller_state"
        if not tables.has(table, *STATE_COLUMNS):
            return []
        if not tables.can_read(table, *STATE_COLUMNS):
            consequence = "failed polls are missed if n8n's durable scheduler runs them"
            gaps.append(tables.gap(table, consequence, STATE_COLUMNS))
            return []
        polls = [
            FailedPoll(row.workflow_id, until, entrance.trigger.node, in_a_row=row.errors)
            for row in tables.query("poller_errors", limit=MAX_POLLS)
            if (until := stamp_of(row.until))
            for entrance in self._workflows.entrances(row.workflow_id)
            if entrance.node_id == row.node_id
        ]
        before, self._counted = self._counted, set(polls)
        return [poll for poll in polls if poll not in before]


def _in_turns(runs: list[Execution]) -> list[Execution]:
    """The newest of each workflow first."""
    seen = Counter[str]()
    turns = {}
    for run in reversed(runs):
        seen[run.workflow_id] += 1
        turns[run.id] = seen[run.workflow_id] + random.random()
    return sorted(runs, key=lambda run: turns[run.id])


def _poll(run: Execution, trace: Trace | None) -> FailedPoll:
    poll = FailedPoll(run.workflow_id, run.stopped_stamp or 0.0, execution_id=run.id)
    node = next((node for node in trace.nodes if node.failed), None) if trace else None
    if trace is None or node is None:
        return poll
    return replace(poll, node=node.name, cause=TriggerError(node.error_kind or "own", node.code, trace.error))
