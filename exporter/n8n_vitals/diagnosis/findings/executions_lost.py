"""Executions are being lost."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import table
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    commonest_workflow,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.diagnosis.readings.queues import OUTSIDE_THE_QUEUE
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted

UNQUEUED_SECONDS = 30.0
"""A row may wait 20 s for a pooled connection before its job is added."""


def _without_job(context: DiagnosisContext, reading: ExecutionsReading) -> list[Execution]:
    """Open rows that no job can belong to, as every job is either seen or younger than the row."""
    if context.regular or not context.backlogs:
        return []
    series = [queue for backlog in context.backlogs for _, queue in backlog.last(10)]
    if any(len(queue.active_jobs) < queue.active or queue.oldest_wait_seconds is None for queue in series):
        return []
    seen = {job.execution_id for queue in series for job in (*queue.active_jobs, *queue.waiting_jobs)}
    oldest = max(queue.oldest_wait_seconds or 0.0 for queue in series)
    all_seen = all(len(queue.waiting_jobs) >= queue.waiting for queue in series)
    return [
        run
        for run in reading.open
        if run.mode not in OUTSIDE_THE_QUEUE
        and run.id not in seen
        and (
            (run.status == "new" and (run.age_seconds or 0) > oldest + UNQUEUED_SECONDS)
            # A resumed run is `running` while its job still waits, however old the row is.
            or (run.status == "running" and all_seen and (run.age_seconds or 0) > UNQUEUED_SECONDS)
        )
    ]


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need_executions(context)
    readings = context.recent(ExecutionsReading, 60)
    before = {run.id for run in readings[-3].open} if len(readings) >= 3 else set()
    lost = [run for run in _without_job(context, reading) if run.id in before]
    rowless = {execution_id for earlier in readings[-4:] for execution_id in earlier.jobs_without_row}
    crashed: Counter[str] = Counter()
    for tally in (tally for earlier in readings for tally in earlier.tallies if tally.crashed):
        crashed[tally.workflow_id] += tally.crashed
    if not lost and not rowless and not crashed:
        return
    count = len(lost)
    if lost and not any(backlog.queue.waiting for backlog in context.backlogs):
        new = sum(
            c.count for c in reading.open_counts if c.status == "new" and c.mode not in OUTSIDE_THE_QUEUE
        )
        count = max(count, new) if sum(run.status == "new" for run in lost) >= 10 else count
    evidence = present(
        Evidence(f"{counted(count, 'open execution')} with no job in the queue", "without_job", count)
        if lost
        else None,
        Evidence(f"{counted(len(rowless), 'job')} with no row in this database", "without_row", len(rowless))
        if rowless
        else None,
        Evidence(
            f"{counted(crashed.total(), 'execution')} marked as crashed in the last minute",
            "crashed",
            crashed.total(),
        )
        if crashed
        else None,
    )
    workflow_id = commonest_workflow(lost) or (crashed.most_common(1)[0][0] if crashed else None)
    # Lost rows stay open for ever, and many databases have some from long ago.
    youngest = 0.0 if rowless or crashed else min(run.age_seconds or 0.0 for run in lost)
    fresh = youngest < 3600
    ids = sorted({run.id for run in lost} | rowless)[:20]
    finding = Finding(
        id="executions_lost",
        severity="critical" if fresh else "warning" if youngest < 86400 else "info",
        summary=f"Executions {'are being' if fresh else 'were'} lost: {evidence[0].text}",
        subject=context.subject(workflow_id),
        evidence=evidence,
        do=present(
            "These will never finish. Run them again or have their senders repeat them, then stop them "
            "in n8n's list of executions."
            if lost
            else None,
            "Turn on Redis persistence (appendonly yes), so that a restart keeps the queue."
            if lost and context.redis and not context.redis.aof_enabled
            else None,
            "Check that this monitor reads the same database as n8n, and that no other n8n shares "
            "QUEUE_BULL_PREFIX on this Redis."
            if rowless
            else None,
            "Find the process that died: look for out-of-memory kills and restarts." if crashed else None,
            "If none died, look for a second n8n on this database. When it starts, it marks the open runs "
            "of the first as crashed."
            if crashed and context.regular
            else None,
            "For events that must not be lost, store each on receipt and work from that store.",
        ),
        avoid=("Do not delete the rows: they hold the only copy of what was sent.",),
        commands=(
            f'SELECT id, "workflowId", status, "createdAt" FROM {table(context, "execution_entity")} '
            f"WHERE id IN ({', '.join(map(str, ids))});",
        )
        if ids
        else (),
        execution_ids=tuple(ids),
    )
    unseen = [None] * bool(rowless or count > len(lost))
    finding = harming(finding, [*(run.workflow_id for run in lost), *crashed, *unseen])
    yield Detection(finding, confirm_seconds=9 if lost or rowless else 0, trouble="loss")


FINDING = FindingType(
    id="executions_lost",
    when="Open executions have no job, jobs have no row, or executions crashed. `info` when all are "
    "over a day old.",
    detect=detect,
    alert=alerts.EXECUTIONS_LOST,
)
