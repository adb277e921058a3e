"""Every slot is busy and jobs pile up. It is a finding only where the lever blames the slots."""

from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.slot_account import EXPLAINS
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import more_evidence
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    key_of,
    need_backlogs,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.wording import account_evidence, database_evidence, flow_evidence
from n8n_vitals.model.readings.executions import Step
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, percent


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    for backlog in need_backlogs(context):
        was = context.open_finding(key_of(FINDING.id, backlog))
        if was and backlog.queue.waiting and not (backlog.slots and backlog.holders):
            yield Detection(
                replace(was, bottleneck=None), "self", linger_seconds=0, trouble="shortage"
            )  # The workers are restarting.
        elif backlog.slots and backlog.holders and _is_short(context, backlog, backlog.slots):
            yield Detection(_finding(context, backlog), "self", linger_seconds=0, trouble="shortage")


def _is_short(context: DiagnosisContext, backlog: Backlog, slots: int) -> bool:
    if context.open_finding(key_of("capacity_exhausted", backlog)):
        # A queue that is empty for a moment does not end a shortage.
        return (
            context.is_growing(backlog) or (context.slot_use[backlog.name].needed_slots or 0.0) >= 0.9 * slots
        )
    return max(queue.active for _, queue in backlog.series[-3:]) >= 0.7 * slots and context.is_growing(
        backlog
    )


def _calling_itself(context: DiagnosisContext, backlog: Backlog) -> Step | None:
    """In a workflow that holds many slots while it waits for other jobs of this n8n."""
    for workflow_id, share in backlog.holders.items():
        for step in context.steps_of(workflow_id) if share >= EXPLAINS else ():
            target = context.workflows.get(step.target_workflow_id or "")
            if step.calls_webhook and target and target.caller_waits:
                return step
    return None


def _finding(context: DiagnosisContext, backlog: Backlog) -> Finding:
    use, loop = context.slot_use[backlog.name], _calling_itself(context, backlog)
    workflow_id, share = next(iter(backlog.holders.items()))
    name, slots = context.name_of(workflow_id), counted(backlog.slots or 0, "slot")
    mostly = f", mostly runs of {name}" if share >= EXPLAINS else ""
    before, draining = backlog.log.workers_before, backlog.is_draining
    lost = before - (backlog.queue.workers or 0) if use.lost_slots > max(0.0, use.term("arrivals")) else 0
    if draining:
        summary = f"All {slots} are busy with a backlog that is now draining{mostly}"
    elif lost:
        summary = f"{counted(lost, 'worker')} of {before} went away, and the rest cannot keep up"
    else:
        summary = f"More work arrives than {slots} can finish{mostly}"
    queries = database_evidence(context)
    proven = context.baselines.of(workflow_id).has_traces and (use.pace or 0.0) >= 0.75
    return Finding(
        id="capacity_exhausted",
        key=key_of("capacity_exhausted", backlog),
        confidence="high" if proven else "medium",
        since=backlog.at - backlog.seconds,
        recovering=draining,
        summary=summary,
        subject=context.subject(workflow_id, queue=backlog.name),
        evidence=present(
            flow_evidence(backlog),
            account_evidence(context, backlog),
            Evidence(
                f"There are {slots}, and {name} takes {percent(share)} of their time", "slots", backlog.slots
            ),
            queries,
            Evidence(
                f"There were {before} workers before, and now there are {before - lost}", "workers_lost", lost
            )
            if lost
            else None,
        ),
        do=present(
            f"Bring back the lost {'worker' if lost == 1 else 'workers'}, and find out what happened."
            if lost
            else None,
            f"The backlog drains by itself in {duration(backlog.drain_seconds)}. Act only if that is too "
            "long."
            if draining and backlog.drain_seconds
            else None,
            f"Replace {loop.name} with an Execute Sub-workflow node. It calls a webhook of this n8n, so each "
            "run takes two slots, and everything stops if its runs ever hold them all."
            if loop
            else None,
        ),
        avoid=present(
            None
            if queries
            else "Do not raise the database pool size: the time is not spent in the database.",
            "Do not count on the order of runs: with more slots, more of them finish out of order. Where "
            "order matters, write a record only if its version or timestamp is newer.",
        ),
        confirm=present(
            "Check the round trip from n8n to PostgreSQL. A shorter one also frees slots."
            if queries and context.deployment.database_type == "postgres"
            else None,
            None if proven else more_evidence(context, workflow_id),
        ),
    )


FINDING = FindingType(
    id="capacity_exhausted",
    when="The backlog grows, all slots are busy, and the runs in them take their usual time, or more "
    "workers have been seen to finish more. Its confidence is low while that is not sure.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
    short_of="slots",
)
