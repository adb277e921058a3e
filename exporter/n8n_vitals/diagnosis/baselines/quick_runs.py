"""Successes that leave no data, and end too soon to have done their work. Their time is all that shows it."""

import math

from n8n_vitals.diagnosis.baselines.changes import YOUNG_RUNS, Example, threshold
from n8n_vitals.diagnosis.baselines.passages import Passage, Visit
from n8n_vitals.diagnosis.baselines.unsaved import hiding_errors, leaves_no_data
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.stats import Durations, log_seconds
from n8n_vitals.model.items import Outlet
from n8n_vitals.model.readings.executions import Step

QUICK_DEVIATIONS = 2.5
QUICK_BY_SECONDS = 0.04
"""A service that answers sooner than this refuses a call no sooner than it serves one."""
PART_OF_ONE_CALL, PART_OF_SEVERAL = 1 / 2, 2 / 3
"""Of the usual time. A service can become a little quicker by itself, so a smaller fall says nothing."""
CAUTION = 100
"""A time says less than a count of items, so it gets a smaller part of the false alarms."""


def calls_of(view: BaselineView, workflow_id: str) -> list[Step]:
    return [step for step in view.steps_of(workflow_id) if step.kind != "compute"]


def has_filter(view: BaselineView, workflow_id: str) -> bool:
    """A Code node can be one too."""
    return any(step.may_be_skipped or step.kind == "compute" for step in view.steps_of(workflow_id))


def only_call(view: BaselineView, workflow_id: str) -> Step | None:
    """One that hides its errors, and that every run makes. Any other workflow may be quick because it has
    found nothing to do."""
    calls = calls_of(view, workflow_id)
    is_alone = len(calls) == 1 and not has_filter(view, workflow_id)
    return next(iter(hiding_errors(view, workflow_id)), None) if is_alone else None


def may_skip_unseen(view: BaselineView, workflow_id: str) -> bool:
    """A refused call or a filter can take its work away, and its runs would still succeed."""
    calls = calls_of(view, workflow_id) if leaves_no_data(view, workflow_id) else []
    return bool(calls) and (has_filter(view, workflow_id) or any(step.continues for step in calls))


def _full_seconds(view: BaselineView, workflow_id: str, usual: Durations) -> float:
    """From the mean, which idle runs lower far less than they do the median."""
    calls = len(calls_of(view, workflow_id))
    part = PART_OF_ONE_CALL if calls == 1 else PART_OF_SEVERAL
    return min(part * usual.mean_seconds, usual.mean_seconds - QUICK_BY_SECONDS * calls)


def observe(view: BaselineView, run: Example, usual: Durations) -> bool:
    """Adds a success to its workflow's test. Says whether it may have lost its work. That is not learned."""
    if view.baselines.of(run.workflow_id).run.usual.count < YOUNG_RUNS:
        return False
    if only_call(view, run.workflow_id):
        return _may_be_refused(view, run, usual)
    return may_skip_unseen(view, run.workflow_id) and _may_have_skipped(view, run, usual)


def _may_be_refused(view: BaselineView, run: Example, usual: Durations) -> bool:
    test = view.baselines.of(run.workflow_id).quick_ends
    margin = max(-math.log(PART_OF_ONE_CALL), QUICK_DEVIATIONS * math.sqrt(usual.measured_variance))
    is_quick = (
        log_seconds(run.seconds) < usual.mean - margin
        and run.seconds < usual.typical_seconds - QUICK_BY_SECONDS
    )
    test.add(is_quick, not is_quick, run.at, len(view.baselines.workflows))
    if is_quick and test.change:
        test.change.note(run)
    return is_quick and test.change is not None


def _may_have_skipped(view: BaselineView, run: Example, usual: Durations) -> bool:
    """Its full runs are judged like a node's items, so it may often be idle, or rest at night."""
    baseline, workflow = view.baselines.of(run.workflow_id), view.workflows[run.workflow_id]
    passage, seconds = baseline.full_runs, _full_seconds(view, run.workflow_id, usual)
    if passage is None or seconds > max(QUICK_BY_SECONDS / 2, 2 * baseline.full_seconds):
        # By so high a mark, the runs that have counted as full may have been idle ones.
        passage, baseline.full_seconds = Passage(run.at, run.at), seconds
    baseline.full_runs, baseline.full_seconds = passage, min(seconds, baseline.full_seconds)
    outlet = Outlet("", items=int(run.seconds >= baseline.full_seconds))
    needed = threshold(baseline.run.weekly_runs, CAUTION * len(view.baselines.workflows))
    passage.add(Visit(run.at, run.execution_id or 0, outlet, workflow.scheduled or baseline.nested), needed)
    return passage.spell is not None and passage.spell.evidence >= needed / 3
