"""Waiting executions are overdue: their time has passed, or the sub-workflow that they wait for has ended."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    commonest_workflow,
    need_executions,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.model.readings.executions import Execution
from n8n_vitals.model.readings.parents import ParentsReading, StrandedParent
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

LOOK_SECONDS = 60
"""Main looks for executions to resume this often."""
LEFT_OVER_SECONDS = 86400


def _is_past_limit(context: DiagnosisContext, run: Execution) -> bool:
    limit_seconds = context.deployment.wait_limit_seconds(run.workflow_id, context.name_of(run.workflow_id))
    return LOOK_SECONDS + limit_seconds <= (run.age_seconds or 0.0) < LEFT_OVER_SECONDS


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    yield from _past_their_time(context)
    parents = context.window.latest(ParentsReading, context.now)
    if parents and parents.stranded:
        yield _child_ended(context, parents)


def _past_their_time(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need_executions(context)
    if not reading.overdue_waits:
        return
    runs = [run for run in reading.open if run.status == "waiting"]
    late = max((run.age_seconds or 60.0 for run in runs), default=60.0)
    finding = Finding(
        id="waits_overdue",
        summary=f"{counted(reading.overdue_waits, 'waiting execution')} should have resumed by now",
        subject=context.subject(commonest_workflow(runs)),
        evidence=(
            Evidence(f"The oldest is {duration(late)} past its time", "overdue_seconds", late, "seconds"),
        ),
        do=("Only main resumes them: read its log and check its clock, then restart it.",),
        avoid=(
            "Do not add workers for this. It is the main process that resumes waiting executions.",
            "Do not run the workflow again. That repeats everything that came before the Wait node.",
        ),
        execution_ids=tuple(run.id for run in runs[:20]),
    )
    unseen = [None] * (reading.overdue_waits > len(runs))
    past_limit = {run.workflow_id for run in runs if _is_past_limit(context, run)}
    finding = harming(finding, [*(run.workflow_id for run in runs), *unseen], past_limit)
    yield Detection(finding, confirm_seconds=9, trouble="silence")


def _is_lost_work(parent: StrandedParent) -> bool:
    """Not where a person stopped the child, and not for what was left over long ago."""
    age = parent.age_seconds if parent.child_status else parent.waiting_seconds
    return parent.child_status != "canceled" and age < LEFT_OVER_SECONDS


def _child_ended(context: DiagnosisContext, reading: ParentsReading) -> Detection:
    parents, first = reading.stranded, reading.stranded[0]
    workflow_ids = dict.fromkeys(parent.workflow_id for parent in parents)
    whose = f" of {context.name_of(first.workflow_id)}" if len(workflow_ids) == 1 else ""
    waits = "waits" if reading.count == 1 else "wait"
    finding = Finding(
        id="waits_overdue",
        key="waits_overdue:child_ended",
        reason="child_ended",
        since=context.now - min(parent.age_seconds for parent in parents),
        summary=f"{counted(reading.count, 'execution')}{whose} {waits} for a sub-workflow that has ended, "
        "and will not go on",
        subject=context.subject(first.workflow_id, node=first.node) if whose else {},
        evidence=tuple(
            Evidence(
                f"Execution {parent.id} waits at “{parent.node}” for execution {parent.child_id}, which "
                + (
                    f"ended {duration(parent.age_seconds)} ago with the status {parent.child_status}"
                    if parent.child_status
                    else "n8n no longer has"
                ),
                "overdue_seconds",
                parent.age_seconds,
                "seconds",
            )
            for parent in parents[:3]
        ),
        do=(
            "Open each in n8n, and see what was still to be done after that node. Do that by hand, and then "
            "stop the execution.",
        ),
        avoid=(
            "Do not restart n8n for this. It never looks at these executions again.",
            "Do not run the workflow again without a look. That repeats the sub-workflow and all before it.",
        ),
        execution_ids=tuple(parent.id for parent in parents),
    )
    lost = {parent.workflow_id for parent in parents if _is_lost_work(parent)}
    return Detection(harming(finding, workflow_ids, lost), linger_seconds=0)


FINDING = FindingType(
    id="waits_overdue",
    when="Waiting executions are a minute past their time, or wait for a sub-workflow that has ended.",
    detect=detect,
    alert=alerts.MAIN_NOT_WORKING,
)
