"""A queue that no worker listens to, so that its jobs cannot start."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.life import WORK_SECONDS
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    STANDSTILL,
    Detection,
    DiagnosisContext,
    FindingType,
    key_of,
    need,
    need_queues,
)
from n8n_vitals.diagnosis.findings.wording import waiting_evidence
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    backlogs = need_queues(context)
    if all(backlog.queue.workers is None for backlog in backlogs) and any(
        queue.departed for backlog in backlogs for _, queue in backlog.last(context.paced(WORK_SECONDS))
    ):
        return
    why = "Workers cannot be counted: the Setup page says what Redis must allow"
    counts = [need(backlog.queue.workers, why) for backlog in backlogs]
    for backlog in backlogs:
        queue = backlog.queue
        # An empty pool, or a fleet that is allowed to scale to zero, harms nobody until a job arrives.
        may_be_empty = any(counts) or context.deployment.min_workers == 0
        if queue.workers or (may_be_empty and not queue.waiting):
            continue
        # Workers that are shutting down finish their jobs, but take no new one.
        newest_seconds = min((job.run_seconds or 0.0 for job in queue.active_jobs), default=None)
        if (
            newest_seconds is not None
            and newest_seconds < queue.elapsed_seconds
            and backlog.series[-2:][0][1].workers == 0
        ):
            continue  # Something takes jobs that we cannot count.
        # Workers that lose their Redis connection are back within 3 s.
        yield Detection(
            _finding(context, backlog),
            holds="no_consumer",
            confirm_seconds=8,
            linger_seconds=4,
            trouble="absence",
            leads_to=STANDSTILL | {"shortage"},
        )


def _finding(context: DiagnosisContext, backlog: Backlog) -> Finding:
    usual = backlog.log.workers_before
    before = f", where {counted(usual, 'worker was', 'workers were')} before" if usual else ""
    return Finding(
        id="no_workers",
        key=key_of("no_workers", backlog),
        severity="critical",
        summary="No worker is connected, so nothing in the queue will run",
        subject={"queue": backlog.name},
        evidence=(
            Evidence(f"No worker is subscribed to the queue{before}", "workers", 0),
            waiting_evidence(backlog),
        ),
        do=(
            f"Start {counted(usual or 1, 'worker')} with the command n8n worker and main's settings.",
            "If they should be running, read their logs to see why they exit. The usual causes are a wrong "
            "Redis or database setting, an N8N_ENCRYPTION_KEY that is not main's, and too little memory.",
        ),
        avoid=(
            "Do not restart main or flush Redis. Neither starts a job, and a flush loses the waiting ones.",
        ),
    )


FINDING = FindingType(
    id="no_workers",
    when="No worker has been connected for 8 s.",
    detect=detect,
    alert=alerts.NOTHING_CONSUMING,
    bottleneck="`no_consumer`",
)
