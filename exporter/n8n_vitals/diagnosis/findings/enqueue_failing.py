"""Executions cannot be queued."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import redis_cli
from n8n_vitals.diagnosis.findings.base import (
    NO_PROGRESS,
    STANDSTILL,
    Detection,
    DiagnosisContext,
    FindingType,
    commonest_workflow,
    need_executions,
    need_queue_mode,
    present,
)
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_queue_mode(context)
    need_executions(context)
    readings = context.recent(ExecutionsReading, 20)
    known = {trace.execution.id for trace in context.traces_within(20) if trace.error == "enqueue"}
    # A failed row that never started is also what a worker's database error leaves; but that one had a job.
    failed = [
        r for reading in readings for r in reading.finished if r.status == "error" and not r.started_stamp
    ]
    unstarted = [run for run in failed if not run.is_trigger_error]
    created = sum(reading.created for reading in readings) - len(failed) + len(unstarted)
    arrived = sum(rates.arrived for backlog in context.backlogs if (rates := backlog.rates_over(20)))
    refused = sum(reading.refused_writes or 0 for reading in context.recent(RedisReading, 20))
    short = bool(context.backlogs) and created - arrived >= 3
    if len(known) < 2 and not (short and (len(unstarted) >= 3 or refused)):
        return
    count = max(len(known), len(unstarted)) or created - arrived
    redis = context.redis
    if context.redis_replica_seconds:
        reason, step = "Redis is a read-only replica", "Point QUEUE_BULL_REDIS_HOST at the primary."
    elif redis and redis.max_bytes and (redis.used_bytes or 0) >= 0.9 * redis.max_bytes:
        reason, step = "Redis is out of memory", "Raise Redis's maxmemory, or free memory in it."
    else:
        reason = "Redis refuses the jobs" if refused else "their jobs never reach Redis"
        step = "Read main's log for Redis's answer: it may be full, read-only, or unable to run scripts."
    finding = Finding(
        id="enqueue_failing",
        severity="critical",
        confidence="high" if known or refused else "medium",
        summary=f"Executions fail before they are queued: {reason}",
        subject=context.subject(commonest_workflow(unstarted)),
        evidence=present(
            Evidence(f"{counted(count, 'execution')} got no job in the last 20 s", "unqueued", count),
            Evidence(f"Redis refused {counted(refused, 'write')}", "refused_writes", refused)
            if refused
            else None,
        ),
        do=(step, "Then retry the failed executions, or have their senders repeat them."),
        avoid=(
            "Do not add workers for this. There is no job for them to take.",
            "Do not let Redis evict keys to make room. It would drop jobs without an error.",
        ),
        commands=(redis_cli(context, "INFO", "errorstats"),),
        execution_ids=tuple(sorted(known | {run.id for run in unstarted})[-20:]),
    )
    # A Redis that refuses writes stops the workers too.
    at_source = bool(refused or context.redis_replica_seconds)
    yield Detection(
        finding,
        confirm_seconds=4,
        trouble="refusal",
        leads_to=STANDSTILL if at_source else NO_PROGRESS,
        tier="sources" if at_source else None,
    )


FINDING = FindingType(
    id="enqueue_failing",
    when="Executions fail without becoming jobs.",
    detect=detect,
    alert=alerts.EXECUTIONS_LOST,
)
