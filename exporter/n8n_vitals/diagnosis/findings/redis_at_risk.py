"""Redis may lose or refuse jobs."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import redis_cli
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_queue_mode,
)
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.model.report import Evidence, Finding, Severity
from n8n_vitals.model.units import counted, duration, percent, size

NEAR = 0.85
FAILOVER_SECONDS = 60.0
"""For this long the address may still lead to the old primary, as when a DNS record is cached."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_queue_mode(context)
    if context.redis_replica_seconds >= FAILOVER_SECONDS:
        yield Detection(_stays_a_replica(context))
        return
    redis = need(context.redis, "Redis's INFO cannot be read")
    recent = context.recent(RedisReading, 60)
    evicted = sum(reading.evicted or 0 for reading in recent)
    refused = sum(reading.refused_writes or 0 for reading in recent[-4:])
    used = (redis.used_bytes or 0) / redis.max_bytes if redis.max_bytes else 0.0
    policy = redis.eviction_policy or "noeviction"
    # Job keys have no expiry but locks do, so a volatile policy only harms once memory is short.
    may_evict = bool(redis.max_bytes) and (
        policy.startswith("allkeys") or (policy != "noeviction" and used > 0.5)
    )
    risks: list[tuple[Severity, Evidence, str]] = []
    # In this order: without room, a Redis that may not evict refuses every job.
    changes: dict[str, str] = {}

    if redis.last_save_ok is False:
        text = "Redis failed to save to disk, and by default refuses writes until it can"
        step = "Free space on Redis's volume, or mend its permissions."
        risks.append(("critical" if refused else "warning", Evidence(text, "save_failed", 1), step))
    if redis.max_bytes and used >= (NEAR - 0.05 if context.open_finding("redis_at_risk") else NEAR):
        text = f"Redis uses {percent(used)} of its {size(redis.max_bytes)} memory limit"
        wanted = 2 * max(redis.max_bytes, redis.used_bytes or 0)
        step = f"Raise maxmemory to {size(wanted)}, if its host or container has the memory."
        severity: Severity = "critical" if used >= 0.98 or refused else "warning"
        changes["maxmemory"] = str(wanted)
        risks.append((severity, Evidence(text, "memory_ratio", used, "ratio"), step))
    if may_evict:
        text = f"Redis may evict the queue's keys: its policy is {policy}"
        if evicted:
            text = f"Redis evicted {counted(evicted, 'key')} in the last minute, under the policy {policy}"
        step = (
            "Set maxmemory-policy to noeviction, in Redis's configuration too. If another application uses "
            "this Redis as a cache, move it first, or it will fill the memory."
        )
        changes["maxmemory-policy"] = "noeviction"
        risks.append(("critical" if evicted else "warning", Evidence(text, "evicted_keys", evicted), step))
    if not risks:
        return
    severity, worst, _ = min(risks, key=lambda risk: risk[0] != "critical")
    finding = Finding(
        id="redis_at_risk",
        severity=severity,
        summary=worst.text,
        evidence=(worst, *(risk[1] for risk in risks if risk[1] is not worst)),
        do=tuple(risk[2] for risk in risks),
        avoid=("Do not flush Redis or let it evict keys. Waiting jobs would be lost without an error.",),
        commands=_reconfigure(context, changes),
    )
    yield Detection(finding)


def _reconfigure(context: DiagnosisContext, changes: dict[str, str]) -> tuple[str, ...]:
    """Each node of a cluster has its own settings, and a command would reach only one of them."""
    if not changes or context.deployment.redis_server.clustered:
        return ()
    shown = "^(used_memory_human|total_system_memory_human|maxmemory_human|maxmemory_policy|db[0-9]+):"
    return (
        f"{redis_cli(context, 'INFO')} | grep -E '{shown}'",
        *(redis_cli(context, "CONFIG", "SET", name, value) for name, value in changes.items()),
    )


def _stays_a_replica(context: DiagnosisContext) -> Finding:
    seconds = context.redis_replica_seconds
    return Finding(
        id="redis_at_risk",
        severity="critical",
        confidence="medium",
        summary="Redis is a read-only replica, which cannot take jobs",
        evidence=(Evidence(f"Its address has led to a replica for {duration(seconds)}", "replica", 1),),
        do=("Point QUEUE_BULL_REDIS_HOST at the primary, or promote this server if the primary is gone.",),
        avoid=("Do not make the replica writable: its jobs would be overwritten at the next sync.",),
        confirm=("If n8n uses another address and is working, only n8n-vitals needs the primary's address.",),
    )


FINDING = FindingType(
    id="redis_at_risk",
    when="Redis is at 85% of its memory limit, may evict the queue, cannot save, "
    "or has been a replica for a minute.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.REDIS_AT_RISK,
)
