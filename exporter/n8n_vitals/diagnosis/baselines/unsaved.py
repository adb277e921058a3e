"""What the runs that n8n does not save still show of each workflow, and what they hide."""

from collections.abc import Sequence

from n8n_vitals.diagnosis.baselines.services import service_of
from n8n_vitals.diagnosis.baselines.usual import UNSEEN_RUNS, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.readings.executions import ExecutionsReading, PayloadsReading, Step

LATE_SECONDS = 90.0
"""n8n writes its Insights every 30 s. A time that has not come after this long is not going to."""


def observe(
    view: BaselineView,
    outcomes: Sequence[tuple[float, ExecutionsReading]],
    payloads: Sequence[PayloadsReading],
) -> None:
    baselines = view.baselines
    for at, reading in outcomes:
        for tally in reading.tallies:
            if tally.unsaved_successes:
                awaiting = baselines.entry(tally.workflow_id)
                since = awaiting.untimed_since = awaiting.untimed_since or at
                awaiting.is_timed_late &= abs(at - since) <= view.paced(LATE_SECONDS)
        for run in reading.finished:
            # The odd row is seen just before n8n deletes it. Several in a row mean that rows are back.
            baseline = baselines.workflows.get(run.workflow_id)
            if baseline and run.status == "success" and not baseline.without_row:
                baseline.is_timed_late, baseline.untimed_since = False, None
        for late in reading.run_times:
            timed = baselines.entry(late.workflow_id)
            timed.is_timed_late, timed.untimed_since = True, None
    for read in payloads:
        for workflow_id, count in read.without_data.items():
            baselines.entry(workflow_id).without_data += count
        for trace in read.traces:
            baseline = baselines.of(trace.execution.workflow_id)
            if trace.execution.status == "success" and baseline.without_data:
                baseline.without_data = 0
                baseline.quick_ends.end()
                baseline.full_runs = None


def continuing(view: BaselineView, workflow_id: str) -> list[Step]:
    """Its calls whose errors fail no run."""
    return [step for step in view.steps_of(workflow_id) if step.continues and step.kind == "call"]


def leaves_no_data(view: BaselineView, workflow_id: str) -> bool:
    baseline, workflow = view.baselines.of(workflow_id), view.workflows.get(workflow_id)
    if not baseline.without_data or workflow is None:
        return False
    is_sure = baseline.without_data >= UNSEEN_RUNS or not view.saves_successes(workflow_id)
    # A sub-workflow runs without being published on n8n 1.x.
    is_in_use = workflow.active or view.now - max(baseline.rhythm.starts_at, default=0.0) < 86400
    return is_sure and is_in_use


def hiding_errors(view: BaselineView, workflow_id: str) -> list[Step]:
    """Its calls whose errors leave no mark at all."""
    return continuing(view, workflow_id) if leaves_no_data(view, workflow_id) else []


def service_called(view: BaselineView, workflow_id: str, step: Step) -> str | None:
    known = view.baselines.of(workflow_id).nodes.get(node_key(step))
    host = step.host or (known.host if known else None)
    return service_of(view, workflow_id, node_key(step), step.kind, host)
