"""No main is connected."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import FindingType, need, need_queue_mode
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Evidence, Finding


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_queue_mode(context)
    fleet = need(context.fleet if context.queues else None, "n8n's processes cannot be counted")
    if need(fleet.mains, "Mains cannot be counted: check N8N_REDIS_KEY_PREFIX"):
        return
    also = "" if fleet.webhooks else ", and nothing takes webhooks"
    finding = Finding(
        id="main_down",
        severity="critical",
        summary=f"No main is connected: schedules, waits and pruning have stopped{also}",
        evidence=(Evidence("No process listens on main's channel in Redis", "mains", 0),),
        do=("Restart main, and read its log for why it stopped.", "Run by hand any schedule that it missed."),
        avoid=("Workers cannot stand in for main, however many there are.",),
        commands=("n8n start",),
    )
    # A main takes about 20 s to restart, and a deploy should not page.
    yield Detection(finding, confirm_seconds=28, linger_seconds=4)


FINDING = FindingType(
    id="main_down",
    title="No main is connected",
    stage="intake",
    when="No main has been connected for about 30 s.",
    detect=detect,
    alert=alerts.MAIN_NOT_WORKING,
    explains={"executions_lost", "pruning_behind", "waits_overdue", "workflow_silent"},
)
