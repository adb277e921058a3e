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
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration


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
    yield Detection(finding, confirm_seconds=9, trouble="silence")


FINDING = FindingType(
    id="waits_overdue",
    when="Waiting executions are a minute past their time.",
    detect=detect,
    alert=alerts.MAIN_NOT_WORKING,
)
