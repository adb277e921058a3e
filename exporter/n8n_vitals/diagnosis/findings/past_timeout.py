"""Runs that are past their timeout and go on, as on n8n 1.x in queue mode. No failure is stored for them."""

from collections import defaultdict
from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import (
    is_past_timeout,
    recent_edit,
    release_slots,
    set_timeouts,
    timeout_evidence,
)
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.changes import FEWEST_FAILURES
from n8n_vitals.diagnosis.findings.base import present
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.queue import Job
from n8n_vitals.model.report import Finding


def past_timeout(context: DiagnosisContext) -> Iterator[Detection]:
    if not context.hung_call_keeps_slot:
        return
    overdue: defaultdict[str, list[Job]] = defaultdict(list)
    for backlog in context.backlogs:
        abandoned = context.consumers[backlog.name].abandoned
        for job in backlog.queue.active_jobs:
            workflow_id = context.workflow_of(job)
            if workflow_id and _is_overdue(context, workflow_id, job) and job not in abandoned:
                overdue[workflow_id].append(job)
    for workflow_id, jobs in overdue.items():
        was_open = context.open_finding(f"workflow_failing:{workflow_id}")
        if len(jobs) >= (1 if was_open else FEWEST_FAILURES):
            yield Detection(_finding(context, workflow_id, jobs), weight=len(jobs))


def _is_overdue(context: DiagnosisContext, workflow_id: str, job: Job) -> bool:
    """A workflow may switch the default timeout off, and a last node may outlast one on every day."""
    if not is_past_timeout(context, job):
        return False
    usual, workflow = context.baselines.of(workflow_id).usual, context.workflows.get(workflow_id)
    if usual.count:
        return (job.run_seconds or 0.0) > 2 * usual.long_seconds
    return bool(workflow and workflow.timeout_seconds)


def _finding(context: DiagnosisContext, workflow_id: str, jobs: list[Job]) -> Finding:
    name, steps = context.name_of(workflow_id), context.steps_of(workflow_id)
    step = steps[0] if len(steps) == 1 and steps[0].kind == "call" else None
    since = context.now - max(job.run_seconds or 0.0 for job in jobs)
    return Finding(
        id="workflow_failing",
        key=f"workflow_failing:{workflow_id}",
        reason="timeout",
        severity="warning",
        confidence="high",
        since=since,
        summary=f"{name} runs past its timeout{f' at the node {step.name}' if step else ''}, "
        "and n8n does not end those runs",
        subject=context.subject(
            workflow_id, node=step.name if step else None, host=step.host if step else None
        ),
        evidence=present(timeout_evidence(context, workflow_id), recent_edit(context, workflow_id, since)),
        do=(release_slots(context, step.host if step else None), set_timeouts(context, workflow_id)),
        avoid=("Do not add workers: new slots would fill with the same runs.",),
        execution_ids=tuple(job.execution_id for job in jobs[:20] if job.execution_id),
    )
