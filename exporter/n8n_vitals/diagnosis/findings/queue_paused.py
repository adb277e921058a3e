"""The queue is paused."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import redis_cli
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, key_of, need_queues
from n8n_vitals.diagnosis.findings.wording import waiting_evidence
from n8n_vitals.model.report import Evidence, Finding

# Bull's own script renames the list of held jobs, which overwrites the waiting ones if there are any.
RESUME = (
    'if redis.call("EXISTS", KEYS[1]) == 1 and redis.call("RENAMENX", KEYS[1], KEYS[2]) == 0 then '
    'while redis.call("RPOPLPUSH", KEYS[1], KEYS[2]) do end end '
    'redis.call("DEL", KEYS[3]) redis.call("HDEL", KEYS[4], "paused") '
    'redis.call("PUBLISH", KEYS[5], "resumed") return redis.call("LLEN", KEYS[2])'
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    for backlog in need_queues(context):
        if not backlog.queue.paused:
            continue
        deployment = context.deployment
        prefix = f"{deployment.redis_server.key_prefix(deployment.queue_prefix)}:{backlog.name}"
        keys = [f"{prefix}:{name}" for name in ("paused", "wait", "meta-paused", "meta", "resumed")]
        finding = Finding(
            id="queue_paused",
            key=key_of("queue_paused", backlog),
            severity="critical" if backlog.queue.waiting else "warning",
            summary="The queue is paused, so workers take nothing from it",
            subject={"queue": backlog.name},
            evidence=(
                Evidence(f"The key {prefix}:meta-paused is set", "paused", 1),
                waiting_evidence(backlog),
            ),
            do=(
                "n8n never pauses the whole queue itself: find out who did, and why, first.",
                "Resume it in the tool that paused it, or with the commands below. The first counts the jobs "
                "that are held back, and the second lets them run.",
            ),
            avoid=("Do not restart or add workers. That does not end the pause.",),
            commands=(redis_cli(context, "LLEN", keys[0]), redis_cli(context, "EVAL", RESUME, "5", *keys)),
        )
        yield Detection(
            finding, holds="no_consumer", linger_seconds=0, leads_to=frozenset({"slow_runs", "silence"})
        )


FINDING = FindingType(
    id="queue_paused",
    when="The queue is paused.",
    detect=detect,
    alert=alerts.NOTHING_CONSUMING,
    bottleneck="`no_consumer`",
)
