"""n8n does not delete old executions as its settings say it should, or is set never to delete them."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import NO_PARTITIONS, NO_SQLITE_EDITS, table
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, need_storage, present
from n8n_vitals.model.deployment import Retention
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

PRUNING_GRACE_SECONDS = 1800.0

ONE_LARGE_DELETE = (
    "Do not delete everything in one statement. It holds its locks for minutes, and can fill the disk with "
    "its write-ahead log."
)
CHECK_RETENTION = (
    "Before you delete anything, check EXECUTIONS_DATA_MAX_AGE and EXECUTIONS_DATA_PRUNE_MAX_COUNT on the "
    "main process. n8n-vitals only assumes n8n's defaults. If yours keep more, stop here and give n8n-vitals "
    "the same values."
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    storage, retention = need_storage(context), context.deployment.retention
    step, lag = max(storage.pruning_lags(retention).items(), key=lambda entry: entry[1])
    if not retention.prune or lag >= PRUNING_GRACE_SECONDS:
        yield Detection(_finding(context, storage, step if retention.prune else "off", lag), linger_seconds=0)


def _finding(context: DiagnosisContext, storage: StorageReading, step: str, lag: float) -> Finding:
    retention, oldest = context.deployment.retention, storage.oldest_prunable_seconds or 0.0
    assumed = step in ("age", "count") and retention.origin == "assumed"
    if step == "off":
        summary, lag = "Pruning is switched off, so executions are kept forever", oldest
        evidence = f"EXECUTIONS_DATA_PRUNE is false, and the oldest execution is {duration(oldest)} old"
        fix = "Set EXECUTIONS_DATA_PRUNE=true on the main process, and restart it."
    elif step == "delete":
        summary = f"n8n is {duration(lag)} late in deleting the executions that it has marked for deletion"
        marked = counted(storage.soft_deleted, "execution is", "executions are")
        evidence = f"At least {marked} waiting to be deleted"
        fix = (
            "Look for pruning errors in the log of the main process. n8n deletes fewer than 100 executions a "
            "second. If more than that arrive, save fewer of them."
        )
    else:
        summary = f"Pruning is {duration(lag)} behind" + ", if n8n uses its default retention" * assumed
        limit = "assumed limit" if assumed else "limit"
        evidence = (
            f"The oldest finished execution is {duration(oldest)} old, and the {limit} is "
            f"{duration(retention.max_age_hours * 3600)}"
            if step == "age"
            else f"More than the {limit} of {retention.max_count:,} executions are stored, and the oldest is "
            f"{duration(oldest)} old"
        )
        fix = (
            "Check that the main process is running with EXECUTIONS_DATA_PRUNE=true, and look for pruning "
            "errors in its log."
        )
    by_hand = not storage.sqlite
    return Finding(
        id="pruning_behind",
        confidence="medium" if assumed else "high",
        summary=summary,
        subject={"table": "execution_entity"},
        evidence=(Evidence(evidence, "pruning_lag_seconds", lag, "seconds"),),
        do=present(
            CHECK_RETENTION if assumed else None, fix, _how_to_catch_up(retention, step) if by_hand else None
        ),
        avoid=(ONE_LARGE_DELETE, NO_PARTITIONS) if by_hand else (NO_SQLITE_EDITS,),
        commands=(_batched_delete(context, step),) if by_hand else (),
    )


def _how_to_catch_up(retention: Retention, step: str) -> str:
    which = f"finished executions that are older than {duration(retention.max_age_hours * 3600)}"
    if step == "delete":
        which = "the executions that n8n has marked"
    elif retention.max_count:
        which += f" or not among the newest {retention.max_count:,}"
    return (
        f"To catch up by hand, take a backup and repeat the DELETE below until it deletes no rows. "
        f"It deletes {which}, but not their binary data."
    )


def _batched_delete(context: DiagnosisContext, step: str) -> str:
    """The conditions are those of n8n's softDeletePrunableExecutions and findSoftDeletedExecutions."""
    retention, entity = context.deployment.retention, table(context, "execution_entity")
    due = f"\"deletedAt\" < now() - interval '{retention.hard_delete_buffer_hours} hours'"
    if step != "delete":
        annotations = table(context, "execution_annotations")
        kept = (
            f'"deletedAt" IS NULL AND NOT EXISTS (SELECT FROM {annotations} a WHERE a."executionId" = e.id)'
        )
        limits = f"\"stoppedAt\" < now() - interval '{retention.max_age_hours} hours'"
        if retention.max_count:
            limits += (
                f"\n      OR id <= (SELECT id FROM {entity} e\n        WHERE {kept}"
                f"\n        ORDER BY id DESC OFFSET {retention.max_count} LIMIT 1)"
            )
        due = f"{kept}\n    AND status NOT IN ('new', 'running', 'waiting')\n    AND ({limits})"
    return f"DELETE FROM {entity} WHERE id IN (\n  SELECT id FROM {entity} e\n  WHERE {due}\n  LIMIT 1000);"


FINDING = FindingType(
    id="pruning_behind",
    when="Pruning is switched off, or is 30 minutes behind its own schedule.",
    detect=detect,
    alert=alerts.CLEANUP_BEHIND,
)
