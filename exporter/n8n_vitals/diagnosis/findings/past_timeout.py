"""Runs that are past their timeout and go on, as on n8n 1.x in queue mode. No failure is stored for them."""

from collections import defaultdict
from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.changes import FEWEST_FAILURES
from n8n_vitals.diagnosis.evidence.hung import is_overdue, live_jobs
from n8n_vitals.diagnosis.findings.advice import (
    recent_edit,
    release_slots,
    set_timeouts,
    timeout_evidence,
)
from n8n_vitals.diagnosis.findings.base import DiagnosisContext, present
from n8n_vitals.diagnosis.findings.harm import harming, is_losing_to_hangs
from n8n_vitals.model.readings.queue import Job
from n8n_vitals.model.report import Finding


def past_timeout(context: DiagnosisContext) -> Iterator[Finding]:
    if not context.hung_call_keeps_slot:
        return
    overdue: defaultdict[str, list[Job]] = defaultdict(list)
    for backlog in context.backlogs:
        for job in live_jobs(context, backlog):
            workflow_id = context.workflow_of(job)
            if workflow_id and is_overdue(context, job):
                overdue[workflow_id].append(job)
    for workflow_id, jobs in overdue.items():
        was_open = context.open_finding(f"workflow_failing:{workflow_id}")
        if len(jobs) >= (1 if was_open else FEWEST_FAILURES):
            critical = [workflow_id] * is_losing_to_hangs(context, workflow_id, jobs)
            yield harming(_finding(context, workflow_id, jobs), [workflow_id], critical)


def _finding(context: DiagnosisContext, workflow_id: str, jobs: list[Job]) -> Finding:
    name, steps = context.name_of(workflow_id), context.steps_of(workflow_id)
    step = steps[0] if len(steps) == 1 and steps[0].kind == "call" else None
    since = context.now - max(job.run_seconds or 0.0 for job in jobs)
    return Finding(
        id="workflow_failing",
        key=f"workflow_failing:{workflow_id}",
        reason="timeout",
        confidence="high",
        since=since,
        summary=f"{name} runs past its timeout{f' at the node {step.name}' if step else ''}, "
        "and n8n does not end those runs",
        subject=context.subject(
            workflow_id, node=step.name if step else None, host=step.host if step else None
        ),
        evidence=present(timeout_evidence(context, workflow_id), recent_edit(context, workflow_id, since)),
        do=(release_slots(context, step.host if step else None), set_timeouts(context, workflow_id)),
        avoid=("Do not add workers for this: new slots would fill with the same runs.",),
        execution_ids=tuple(job.execution_id for job in jobs[:20] if job.execution_id),
    )
