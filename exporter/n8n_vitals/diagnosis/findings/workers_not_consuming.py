"""Workers take no jobs."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import restart_cost
from n8n_vitals.diagnosis.findings.base import (
    STANDSTILL,
    Detection,
    DiagnosisContext,
    FindingType,
    key_of,
    need,
    need_queues,
    present,
)
from n8n_vitals.diagnosis.findings.wording import waiting_evidence
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

STILL_SECONDS = 24.0


def idle_workers(context: DiagnosisContext, backlog: Backlog) -> int:
    """Connected workers that have taken no job and renewed no lock, while jobs waited all the time."""
    series, queue = backlog.last(STILL_SECONDS), backlog.queue
    if not backlog.covers(STILL_SECONDS) or not queue.workers or queue.paused:
        return 0
    if not all(q.waiting and q.workers and len(q.active_jobs) == q.active for _, q in series[1:]):
        return 0
    consumers = context.consumers[backlog.name]
    seen = [
        {job.worker for job in q.active_jobs if job.worker} - consumers.silent_seconds.keys()
        for _, q in series
    ]
    if not consumers.live and sum(q.departed for _, q in series[2:]) > len(series[1][1].active_jobs):
        return 0
    return max(
        0, min((q.workers or 0) - len(live) for (_, q), live in zip(series[1:], seen[1:], strict=True))
    )


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    for backlog in need_queues(context):
        workers = need(backlog.queue.workers, "Workers cannot be counted")
        idle = idle_workers(context, backlog)
        if not idle:
            continue
        every = idle >= workers
        silent = max(context.consumers[backlog.name].silent_seconds.values(), default=None)
        some = counted(workers, "worker") if every else f"{idle} of {workers} workers"
        finding = Finding(
            id="workers_not_consuming",
            key=key_of("workers_not_consuming", backlog),
            severity="critical" if every else "warning",
            confidence="high" if every or silent else "medium",
            summary=f"{some} {'is' if idle == 1 else 'are'} connected, but taking no jobs",
            subject={"queue": backlog.name},
            evidence=present(
                Evidence(f"{some} took no job and renewed no lock while jobs waited", "idle_workers", idle),
                Evidence(
                    f"A job's lock was last renewed {duration(silent)} ago",
                    "silent_seconds",
                    silent,
                    "seconds",
                )
                if silent
                else None,
                waiting_evidence(backlog),
            ),
            do=(
                "Restart the workers." if every else "Restart the worker whose log has gone quiet.",
                "Then look for the cause: a paused container, swapping, or a node that blocks the "
                "event loop.",
                restart_cost(context),
            ),
            avoid=("Do not raise the concurrency. A frozen worker takes no jobs, however many it may run.",),
        )
        yield Detection(finding, holds="no_consumer", linger_seconds=5, trouble="stall", leads_to=STANDSTILL)


FINDING = FindingType(
    id="workers_not_consuming",
    when="Connected workers took no job and renewed no lock for 24 s while jobs waited.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.NOTHING_CONSUMING,
    bottleneck="`no_consumer`",
)
