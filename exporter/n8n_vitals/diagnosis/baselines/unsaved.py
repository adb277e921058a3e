"""What the runs that n8n does not save still show of each workflow, and what they hide."""

import math
from collections.abc import Sequence

from n8n_vitals.diagnosis.baselines.changes import YOUNG_RUNS, Example
from n8n_vitals.diagnosis.baselines.services import service_of
from n8n_vitals.diagnosis.baselines.usual import UNSEEN_RUNS, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.stats import Durations, log_seconds
from n8n_vitals.model.readings.executions import ExecutionsReading, PayloadsReading, Step

LATE_SECONDS = 90.0
"""n8n writes its Insights every 30 s. A time that has not come after this long is not going to."""

QUICK_DEVIATIONS = 2.5
QUICK_BY_SECONDS = 0.04
"""A service that answers sooner than this refuses a call no sooner than it serves one."""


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


def continuing(view: BaselineView, workflow_id: str) -> list[Step]:
    """Its calls whose errors fail no run."""
    return [step for step in view.steps_of(workflow_id) if step.continues and step.kind == "call"]


def hiding_errors(view: BaselineView, workflow_id: str) -> list[Step]:
    """Its calls whose errors leave no mark at all."""
    baseline, workflow = view.baselines.of(workflow_id), view.workflows.get(workflow_id)
    if not baseline.without_data or workflow is None:
        return []
    is_sure = baseline.without_data >= UNSEEN_RUNS or not view.saves_successes(workflow_id)
    # A sub-workflow runs without being published on n8n 1.x.
    is_in_use = workflow.active or view.now - max(baseline.rhythm.starts_at, default=0.0) < 86400
    return continuing(view, workflow_id) if is_sure and is_in_use else []


def only_call(view: BaselineView, workflow_id: str) -> Step | None:
    """One that hides its errors, and that every run makes. Any other workflow may be quick because it has
    found nothing to do."""
    calls = [step for step in view.steps_of(workflow_id) if step.kind != "compute"]
    is_alone = len(calls) == 1 and not calls[0].may_be_skipped
    return next(iter(hiding_errors(view, workflow_id)), None) if is_alone else None


def service_called(view: BaselineView, workflow_id: str, step: Step) -> str | None:
    known = view.baselines.of(workflow_id).nodes.get(node_key(step))
    host = step.host or (known.host if known else None)
    return service_of(view, workflow_id, node_key(step), step.kind, host)


def ends_quickly(view: BaselineView, run: Example, usual: Durations) -> bool:
    """Adds a success to the test for refused calls. Says whether it may be one, which is not learned."""
    test = view.baselines.of(run.workflow_id).quick_ends
    if usual.count < YOUNG_RUNS or not only_call(view, run.workflow_id):
        return False
    margin = max(math.log(2), QUICK_DEVIATIONS * math.sqrt(usual.measured_variance))
    is_quick = (
        log_seconds(run.seconds) < usual.mean - margin
        and run.seconds < usual.typical_seconds - QUICK_BY_SECONDS
    )
    test.add(is_quick, not is_quick, run.at, len(view.baselines.workflows))
    if is_quick and test.change:
        test.change.note(run)
    return is_quick and test.change is not None
