"""Pruning is behind."""

from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.advice import table
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.growth import pruning_lags
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import FindingType
from n8n_vitals.diagnosis.findings.storage_growing import NO_PARTITIONS, NO_SQLITE_EDITS, need_storage
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, number

PRUNING_GRACE_SECONDS = 1800.0


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    storage, retention = need_storage(context), context.deployment.retention
    step, lag = max(pruning_lags(storage, retention).items(), key=lambda entry: entry[1])
    if retention.prune and lag < PRUNING_GRACE_SECONDS:
        return
    oldest = storage.oldest_prunable_seconds or 0.0
    if not retention.prune:
        summary = "Pruning is switched off, so executions are kept for ever"
        text, value = (
            f"EXECUTIONS_DATA_PRUNE is false; the oldest execution is {duration(oldest)} old",
            oldest,
        )
        first = "Set EXECUTIONS_DATA_PRUNE=true on main and restart it."
    elif step == "delete":
        summary = f"Executions marked for deletion are not being deleted: it is {duration(lag)} late"
        text, value = f"At least {number(storage.soft_deleted)} rows wait to be deleted", lag
        first = (
            "Read main's log for pruning errors. It deletes under 100 rows a second: above that, save fewer "
            "executions, and catch up with the batched delete."
        )
    else:
        summary = f"Pruning is {duration(lag)} behind"
        limit = f"{retention.max_age_hours} hours" if step == "age" else f"{retention.max_count:,} executions"
        text, value = (
            f"The oldest finished execution is {duration(oldest)} old, beyond the limit of {limit}",
            lag,
        )
        first = (
            "Check that main is running with EXECUTIONS_DATA_PRUNE=true, and read its log for pruning errors."
        )
    entity = table(context, "execution_entity")
    due = (
        "\"deletedAt\" < now() - interval '1 hour'"
        if step == "delete" and retention.prune
        else f'"stoppedAt" < now() - interval \'{retention.max_age_hours} hours\' AND "deletedAt" IS NULL '
        "AND status NOT IN ('new', 'running', 'waiting') AND NOT EXISTS "
        f'(SELECT FROM {table(context, "execution_annotations")} a WHERE a."executionId" = e.id)'
    )
    assumed = retention.prune and step != "delete" and retention.origin == "assumed"
    finding = Finding(
        id="pruning_behind",
        confidence="medium" if assumed else "high",
        summary=summary,
        subject={"table": "execution_entity"},
        evidence=(Evidence(text, "pruning_lag_seconds", value, "seconds"),),
        do=(
            first,
            "To catch up by hand, repeat the batched delete until it deletes nothing. It leaves binary "
            "data behind.",
        ),
        avoid=("One large DELETE holds its locks for minutes and floods the write-ahead log.", NO_PARTITIONS),
        commands=(f"DELETE FROM {entity} WHERE id IN (SELECT id FROM {entity} e WHERE {due} LIMIT 1000);",),
        confirm=(
            "If main keeps executions longer on purpose, give the monitor its EXECUTIONS_DATA_* settings.",
        )
        if assumed
        else (),
    )
    if storage.sqlite:
        do = first.replace(", and catch up with the batched delete", "")
        finding = replace(finding, do=(do,), avoid=(NO_SQLITE_EDITS,), commands=())
    yield Detection(finding, linger_seconds=0)


FINDING = FindingType(
    id="pruning_behind",
    title="Pruning is behind",
    stage="database",
    when="Pruning is off, or 30 minutes behind its own schedule.",
    detect=detect,
    alert=alerts.CLEANUP_BEHIND,
)
