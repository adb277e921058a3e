"""No main is connected."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    FindingType,
    need,
    need_executions,
    need_queue_mode,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.connections import ProbesReading
from n8n_vitals.model.report import Evidence, Finding


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    if context.regular and context.deployment.database_type == "sqlite":
        yield from _on_sqlite(context)
        return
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


def _on_sqlite(context: DiagnosisContext) -> Iterator[Detection]:
    running, seen = need_executions(context).n8n_running, "No process has n8n's SQLite file open"
    # A URL that never answered may just be wrong.
    answered = any(probe.alive for r in context.recent(ProbesReading, 300) for probe in r.probes)
    if running is None and context.probes and (answered or context.open_finding("main_down")):
        running, seen = any(probe.alive for probe in context.probes.probes), "Its health URL does not answer"
    if running is None:
        raise CannotJudge("This SQLite file does not show whether n8n is running: check VITALS_N8N_URLS")
    if running:
        return
    finding = Finding(
        id="main_down",
        severity="critical",
        summary="n8n is not running: webhooks, schedules and waits have stopped",
        evidence=(Evidence(seen, "mains", 0),),
        do=("Start n8n, and read its log for why it stopped.", "Run by hand any schedule that it missed."),
        avoid=("Do not delete the -wal or -journal file: n8n needs it to repair its database.",),
        commands=("n8n start",),
    )
    yield Detection(finding, confirm_seconds=28, linger_seconds=4)


FINDING = FindingType(
    id="main_down",
    title="No main is connected",
    stage="intake",
    when="No main has been connected for about 30 s. On SQLite, n8n has not been running for that long.",
    detect=detect,
    alert=alerts.MAIN_NOT_WORKING,
    explains={"executions_lost", "pruning_behind", "waits_overdue", "workflow_silent"},
)
