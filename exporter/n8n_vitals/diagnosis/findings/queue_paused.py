"""The queue is paused."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import redis_cli
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, key_of, need_queues
from n8n_vitals.diagnosis.findings.wording import waiting_evidence
from n8n_vitals.model.report import Evidence, Finding


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    for backlog in need_queues(context):
        if not backlog.queue.paused:
            continue
        prefix = f"{context.deployment.queue_prefix}:{backlog.name}"
        keys = (f"{prefix}:paused", f"{prefix}:wait", f"{prefix}:meta-paused", f"{prefix}:resumed")
        script = (
            'if redis.call("EXISTS", KEYS[1]) == 1 then redis.call("RENAME", KEYS[1], KEYS[2]) end '
            'redis.call("DEL", KEYS[3]) return redis.call("PUBLISH", KEYS[4], "resumed")'
        )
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
                "Resume it in the tool that paused it, or with the command below.",
                "n8n never pauses the whole queue itself: find out who did, and why, first.",
            ),
            avoid=("Do not restart or add workers. That does not end the pause.",),
            commands=(redis_cli(context, "EVAL", script, "4", *keys),),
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
