"""Redis and PostgreSQL themselves: whether they answer, hold n8n's queue, and can keep it safe."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import redis_cli
from n8n_vitals.diagnosis.rules.base import CannotJudge, need, need_queue_mode, present
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.model.report import Evidence, Finding, Severity
from n8n_vitals.model.units import counted, percent, size

NEAR = 0.85


def redis_unreachable(scene: Scene) -> Iterator[Suspicion]:
    need_queue_mode(scene)
    effect = "n8n's processes exit after about 10 s without Redis: see that they come back once it does."
    return _unreachable(scene, "redis", "queue", "Redis", effect)


def postgres_unreachable(scene: Scene) -> Iterator[Suspicion]:
    effect = "n8n answers webhooks with 503 meanwhile: have their senders repeat them afterwards."
    return _unreachable(scene, "postgres", "sessions", "PostgreSQL", effect)


def _unreachable(scene: Scene, source: str, collector: str, name: str, effect: str) -> Iterator[Suspicion]:
    failures = scene.failures(collector)
    if source not in scene.state.answered and (failures or not scene.window.samples(collector)):
        raise CannotJudge(f"{name} has not answered yet: check the settings")
    if len(failures) < 2 or any(failure.kind not in ("unreachable", "timeout") for failure in failures[:2]):
        return
    finding = Finding(
        id=f"{source}_unreachable",
        severity="critical",
        summary=f"{name} answered before and no longer does",
        evidence=(Evidence(failures[0].message, "failed_samples", len(failures)),),
        do=(
            f"Check that {name} is running and can be reached from n8n's hosts; n8n is probably down too.",
            effect,
        ),
        avoid=(f"Restarting or adding workers does nothing while {name} is away.",),
        confirm=("If n8n still works, only the path from this monitor is broken.",),
    )
    yield Suspicion(finding, lever="unknown", linger_seconds=0)


def queue_not_found(scene: Scene) -> Iterator[Suspicion]:
    need_queue_mode(scene)
    reading = need(scene.queue_reading, "Redis cannot be read")
    if reading.queues:
        return
    place = f"the prefix {scene.deployment.queue_prefix} in Redis db {scene.deployment.redis_db}"
    found = " or ".join(reading.elsewhere)
    finding = Finding(
        id="queue_not_found",
        summary=f"There is no sign of n8n under {place}",
        subject={"setting": "QUEUE_BULL_PREFIX"},
        evidence=(
            Evidence(
                f"A queue exists under {found}" if found else "No queue was seen elsewhere on this server",
                "queues_elsewhere",
                len(reading.elsewhere),
            ),
        ),
        do=present(
            f"If that is this n8n's queue, start the monitor with {found}." if found else None,
            "Give the monitor the same QUEUE_BULL_PREFIX, QUEUE_BULL_REDIS_HOST and QUEUE_BULL_REDIS_DB "
            "as n8n.",
            "Check that n8n is running, with EXECUTIONS_MODE=queue.",
        ),
        avoid=("Do not change n8n's own prefix to match: jobs under the old one would be left behind.",),
        commands=reading.elsewhere,
    )
    yield Suspicion(finding, lever="unknown", linger_seconds=0)


def redis_at_risk(scene: Scene) -> Iterator[Suspicion]:
    need_queue_mode(scene)
    redis = need(scene.redis, "Redis's INFO cannot be read")
    recent = scene.recent(RedisReading, 60)
    evicted = sum(reading.evicted or 0 for reading in recent)
    refused = sum(reading.refused_writes or 0 for reading in recent[-4:])
    used = (redis.used_bytes or 0) / redis.max_bytes if redis.max_bytes else 0.0
    policy = redis.eviction_policy or "noeviction"
    # Job keys have no expiry but locks do, so a volatile policy only harms once memory is short.
    may_evict = bool(redis.max_bytes) and (
        policy.startswith("allkeys") or (policy != "noeviction" and used > 0.5)
    )
    risks: list[tuple[Severity, Evidence, str, str | None]] = []

    if redis.role == "slave":
        text = "Redis is a read-only replica, which cannot take jobs"
        step = "Point QUEUE_BULL_REDIS_HOST at the primary, or promote this server if the primary is gone."
        risks.append(("critical", Evidence(text, "replica", 1), step, None))
    if redis.last_save_ok is False:
        text = "Redis failed to save to disk, and by default refuses writes until it can"
        step = "Free space on Redis's volume, or mend its permissions."
        risks.append(("critical" if refused else "warning", Evidence(text, "save_failed", 1), step, None))
    if redis.max_bytes and used >= (NEAR - 0.05 if scene.open_finding("redis_at_risk") else NEAR):
        text = f"Redis uses {percent(used)} of its {size(redis.max_bytes)} memory limit"
        wanted = 2 * max(redis.max_bytes, redis.used_bytes or 0)
        step = f"Raise maxmemory to {size(wanted)}, if its host has the memory."
        severity: Severity = "critical" if used >= 0.98 or refused else "warning"
        command = redis_cli(scene, "CONFIG", "SET", "maxmemory", str(wanted))
        risks.append((severity, Evidence(text, "memory_ratio", used, "ratio"), step, command))
    if may_evict:
        text = f"Redis may evict the queue's keys: its policy is {policy}"
        if evicted:
            text = f"Redis evicted {counted(evicted, 'key')} in the last minute, under the policy {policy}"
        step = "Set maxmemory-policy to noeviction, in Redis's configuration too."
        command = redis_cli(scene, "CONFIG", "SET", "maxmemory-policy", "noeviction")
        risks.append(
            ("critical" if evicted else "warning", Evidence(text, "evicted_keys", evicted), step, command)
        )
    if not risks:
        return
    risks.sort(key=lambda risk: risk[0] != "critical")
    finding = Finding(
        id="redis_at_risk",
        severity=risks[0][0],
        summary=risks[0][1].text,
        evidence=tuple(risk[1] for risk in risks),
        do=tuple(risk[2] for risk in risks),
        avoid=("Flushing Redis, or letting it evict, loses the waiting jobs without an error.",),
        commands=present(*(risk[3] for risk in risks)),
    )
    yield Suspicion(finding)
