"""n8n's queue was not found."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    OUTAGE,
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_queue_mode,
    present,
)
from n8n_vitals.model.report import Evidence, Finding


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_queue_mode(context)
    reading = need(context.queue_reading, "Redis cannot be read")
    if reading.queues:
        return
    place = f"the prefix {context.deployment.queue_prefix} in Redis db {context.deployment.redis_db}"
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
    yield Detection(finding, holds="unknown", linger_seconds=0, leads_to=OUTAGE)


FINDING = FindingType(
    id="queue_not_found",
    when="Nothing of n8n's is under this prefix and db.",
    detect=detect,
    alert=alerts.QUEUE_NOT_FOUND,
    bottleneck="`unknown`",
)
