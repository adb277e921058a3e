"""Redis or PostgreSQL answered before, and no longer does."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    OUTAGE,
    CannotJudge,
    Detection,
    DiagnosisContext,
    FindingType,
    need_postgres,
    need_queue_mode,
)
from n8n_vitals.model.report import Evidence, Finding


def redis_unreachable(context: DiagnosisContext) -> Iterator[Detection]:
    need_queue_mode(context)
    effect = "n8n's processes exit after about 10 s without Redis: see that they come back once it does."
    return _unreachable(context, "redis", "queue", "Redis", effect)


def postgres_unreachable(context: DiagnosisContext) -> Iterator[Detection]:
    need_postgres(context)
    effect = "n8n answers webhooks with 503 meanwhile: have their senders repeat them afterwards."
    return _unreachable(context, "postgres", "sessions", "PostgreSQL", effect)


def _unreachable(
    context: DiagnosisContext, source: str, collector: str, name: str, effect: str
) -> Iterator[Detection]:
    failures = context.failures(collector)
    if source not in context.notes.answered and (failures or not context.window.samples(collector)):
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
        avoid=(f"Do not restart or add workers. They cannot work until {name} is back.",),
        confirm=("If n8n still works, only the path from this monitor is broken.",),
    )
    yield Detection(finding, holds="unknown", linger_seconds=0, leads_to=OUTAGE)


REDIS = FindingType(
    id="redis_unreachable",
    when="Redis answered before, and has missed two samples.",
    detect=redis_unreachable,
    alert=alerts.SERVER_UNREACHABLE,
    bottleneck="`unknown`",
)


POSTGRES = FindingType(
    id="postgres_unreachable",
    when="The same for PostgreSQL. A server that never answered gives the status `unknown` instead.",
    detect=postgres_unreachable,
    alert=alerts.SERVER_UNREACHABLE,
    bottleneck="`unknown`",
)
