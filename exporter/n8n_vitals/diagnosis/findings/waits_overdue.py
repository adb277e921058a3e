"""Waiting executions are overdue."""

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
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

LOOK_SECONDS = 60
"""Main looks for executions to resume this often."""
LEFT_OVER_SECONDS = 86400


def _is_past_limit(context: DiagnosisContext, run: Execution) -> bool:
    limit_seconds = context.deployment.wait_limit_seconds(run.workflow_id, context.name_of(run.workflow_id))
    return LOOK_SECONDS + limit_seconds <= (run.age_seconds or 0.0) < LEFT_OVER_SECONDS


def detect(context: DiagnosisContext) -> Iterator[Detection]:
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


FINDING = FindingType(
    id="waits_overdue",
    when="Waiting executions are a minute past their time.",
    detect=detect,
    alert=alerts.MAIN_NOT_WORKING,
)
