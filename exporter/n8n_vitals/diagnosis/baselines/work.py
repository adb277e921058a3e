"""Feeds successful runs to what is known of their items, and failed ones to their error workflows."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import nsmallest

from n8n_vitals.diagnosis.baselines.changes import threshold
from n8n_vitals.diagnosis.baselines.edits import MAX_WITH_NODES
from n8n_vitals.diagnosis.baselines.error_runs import ErrorRuns
from n8n_vitals.diagnosis.baselines.failures import SERVICE_ERRORS
from n8n_vitals.diagnosis.baselines.items import Count, Flow
from n8n_vitals.diagnosis.baselines.passages import Visit
from n8n_vitals.diagnosis.baselines.usual import UNSEEN_RUNS
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.items import Outlet
from n8n_vitals.model.readings import Reading
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    ExecutionsReading,
    PayloadsReading,
    Trace,
    Workflow,
    WorkflowsReading,
)

YOUNG_SECONDS = 1800
"""What was learned of a workflow in less time than this is replaced by its stored runs."""


def observe(
    view: BaselineView, readings: Sequence[tuple[float, Reading | None]], test_modes: frozenset[str]
) -> None:
    def production(traces: Iterable[Trace]) -> list[Trace]:
        counted = (trace for trace in traces if trace.outlets and trace.execution.mode not in test_modes)
        return sorted(counted, key=lambda trace: trace.execution.stopped_stamp or 0.0)

    for _, reading in readings:
        if isinstance(reading, WorkflowsReading) and reading.workflows:
            _note_workflows(view, reading)
    for at, reading in readings:
        if isinstance(reading, PayloadsReading):
            for trace in production(reading.traces):
                _add(view, trace, at, stored=False)
            for trace in reading.traces if view.baselines.counts else ():
                if trace.execution.status == "success" and trace.execution.mode not in test_modes:
                    _count(view, trace, at, reading.weights)
        elif isinstance(reading, BackfillReading):
            for past in reading.workflows:
                _seed(view, past.workflow_id, production(past.traces), at)
        elif isinstance(reading, ExecutionsReading):
            _note_error_runs(view, reading, at, test_modes)
    for workflow_id, counts in view.baselines.counts.items():
        for count in counts:
            if view.baselines.of(workflow_id).without_trace:
                count.sampled_at = view.now
            count.advance(view.now, is_blind=not reads_items_of(view, workflow_id))


def can_run(view: BaselineView, workflow: Workflow) -> bool:
    """In production. n8n 1.x also runs a sub-workflow that is not active."""
    return workflow.active or (view.is_1x and view.baselines.of(workflow.id).nested)


def reads_items(view: BaselineView) -> bool:
    """Whether the data of runs is read at all."""
    samples = view.window.samples("payloads")[-1:]
    return view.deployment.read_payloads and any(s.reading and not s.gaps for s in samples)


def reads_items_of(view: BaselineView, workflow_id: str) -> bool:
    baseline = view.baselines.of(workflow_id)
    return view.deployment.read_payloads and baseline.without_trace < UNSEEN_RUNS


def _ended_at(trace: Trace, read_at: float) -> float:
    return round(read_at - (trace.execution.age_seconds or 0.0), 3)


def _add(view: BaselineView, trace: Trace, read_at: float, *, stored: bool) -> None:
    run, flows = trace.execution, view.baselines.flows
    flow = flows.get(run.workflow_id) or flows.setdefault(run.workflow_id, Flow(trace.layout))
    workflow = view.workflows.get(run.workflow_id)
    # A sub-workflow may be called by a schedule too.
    by_clock = run.mode == "integrated" or (run.mode == "trigger" and (not workflow or workflow.scheduled))
    troubled = {node.name for node in trace.nodes if node.error_kind in SERVICE_ERRORS}
    known = max((passage.record.passed for passage in flow.passages.values()), default=0.0)
    weekly_runs = max(known, view.baselines.of(run.workflow_id).failures.weekly_runs)
    visit = Visit(_ended_at(trace, read_at), run.id, Outlet(""), by_clock, stored)
    flow.add(trace, visit, troubled, threshold(weekly_runs, len(flows) * len(flow.passages)))


def _count(view: BaselineView, trace: Trace, read_at: float, weights: Mapping[str, float]) -> None:
    workflow_id = trace.execution.workflow_id
    for count in view.baselines.counts.get(workflow_id, ()):
        count.add(trace, _ended_at(trace, read_at), weights.get(workflow_id, 1.0))


def _seed(view: BaselineView, workflow_id: str, traces: Sequence[Trace], read_at: float) -> None:
    if not traces:
        return
    flows = view.baselines.flows
    known = flows[workflow_id].passages.values() if workflow_id in flows else ()
    first_at = min((passage.first_at for passage in known), default=read_at)
    if read_at - YOUNG_SECONDS < first_at > _ended_at(traces[0], read_at):
        flows.pop(workflow_id, None)
        for trace in traces:
            _add(view, trace, read_at, stored=True)
    for count in view.baselines.counts.get(workflow_id, ()):
        if count.rule.every_seconds is None and (count.execution_id or 0) < traces[-1].execution.id:
            count.add(traces[-1], _ended_at(traces[-1], read_at), 1.0)


def _note_workflows(view: BaselineView, reading: WorkflowsReading) -> None:
    baselines, now = view.baselines, view.now
    flows = baselines.flows = {key: flow for key, flow in baselines.flows.items() if key in view.workflows}
    for key in nsmallest(len(flows) - MAX_WITH_NODES, flows, lambda w: baselines.of(w).rhythm.starts_at[-1:]):
        del flows[key]
    known = {(key, count.rule): count for key, counts in baselines.counts.items() for count in counts}
    ruled = view.deployment.min_items_by_workflow((it.id, it.name) for it in reading.workflows)
    baselines.counts = {
        key: [known.get((key, rule)) or Count(rule, now, now) for rule in rules]
        for key, rules in ruled.items()
    }
    named = {
        w.error_workflow_id for w in reading.workflows if w.error_workflow_id and not w.error_workflow_fault
    }
    versions = {key: workflow.version for key in named if (workflow := view.workflows.get(key))}
    baselines.error_runs = {
        key: runs
        if (runs := baselines.error_runs.get(key)) and runs.version == version
        else ErrorRuns(version)
        for key, version in versions.items()
    }


def _note_error_runs(
    view: BaselineView, reading: ExecutionsReading, at: float, test_modes: frozenset[str]
) -> None:
    error_runs = view.baselines.error_runs
    if not error_runs:
        return
    # Without n8n's statistics, a run of the error workflow that is not saved would go unseen.
    for run in reading.finished if reading.outcomes_exact else ():
        workflow = view.workflows.get(run.workflow_id)
        # n8n starts none for a run that crashed or was stopped, and may not for one that never started.
        is_due = run.status == "error" and run.started_stamp and run.mode not in (*test_modes, "error")
        key = workflow.error_workflow_id if workflow and not workflow.error_workflow_fault else None
        if is_due and (runs := error_runs.get(key or "")):
            runs.note_failure(at)
    for tally in reading.tallies:
        if (runs := error_runs.get(tally.workflow_id)) and (tally.succeeded or tally.failed):
            runs.note_start(at)
            runs.note_outcomes(at, tally.succeeded, tally.failed)
    for entry in reading.open_counts:
        if runs := error_runs.get(entry.workflow_id):
            runs.note_start(at)
