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
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.redis_server import QueuePlace
from n8n_vitals.model.report import Evidence, Finding


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_queue_mode(context)
    reading = need(context.queue_reading, "Redis cannot be read")
    if reading.queues:
        return
    deployment, places = context.deployment, list(map(QueuePlace.parse, reading.elsewhere))
    server = deployment.redis_server
    found = ", and under ".join(_describe(deployment, place) for place in places)
    settings = places[0].settings(server) if places else []
    db_setting = "database number, in VITALS_REDIS_URL," if server.db_in_url else "QUEUE_BULL_REDIS_DB"
    finding = Finding(
        id="queue_not_found",
        summary=f"There is no sign of n8n under {_describe(deployment, QueuePlace())}",
        subject={"setting": "QUEUE_BULL_PREFIX"},
        evidence=(
            Evidence(
                f"A queue exists under {found}" if found else "No queue was seen elsewhere on this server",
                "queues_elsewhere",
                len(reading.elsewhere),
            ),
        ),
        do=present(
            f"If {'that' if len(places) == 1 else 'the first'} is this n8n's queue, {places[0].fix(server)}."
            if places
            else None,
            f"Give n8n-vitals the same Redis server, QUEUE_BULL_PREFIX and {db_setting} as n8n.",
            "Check that n8n is running, with EXECUTIONS_MODE=queue.",
        ),
        avoid=("Do not change n8n's own prefix to match: jobs under the old one would be left behind.",),
        commands=("\n".join(settings),) if settings else (),
    )
    yield Detection(finding, holds="unknown", linger_seconds=0, leads_to=OUTAGE)


def _describe(deployment: Deployment, place: QueuePlace) -> str:
    db = deployment.redis_db if place.db is None else place.db
    return f"the prefix {place.prefix or deployment.queue_prefix} in Redis db {db}"


FINDING = FindingType(
    id="queue_not_found",
    when="Nothing of n8n's is under this prefix and db.",
    detect=detect,
    alert=alerts.QUEUE_NOT_FOUND,
    bottleneck="`unknown`",
)
