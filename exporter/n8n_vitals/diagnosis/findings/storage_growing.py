"""The execution tables will fill the disk, or grow by more than the retention settings explain."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.evidence.growth import DAY
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import NO_PARTITIONS, NO_SQLITE_EDITS, NO_VACUUM_FULL
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_storage,
    present,
)
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import Evidence, Finding, Growth
from n8n_vitals.model.units import duration, percent, size

FULL_SOON_SECONDS = 14 * DAY


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    storage = need_storage(context)
    growth = need(context.growth, "It is too early to estimate how fast storage grows")
    stored, left = storage.tables_bytes, growth.seconds_until_full
    horizon = FULL_SOON_SECONDS * (1.2 if context.open_finding("storage_growing") else 1)
    fills = left is not None and left < horizon
    # Files never shrink, and indexes and bloat add to the payloads, so only growth on top of that counts.
    explained = growth.plateau_bytes is not None and stored < 2 * growth.plateau_bytes + 500e6
    if fills or (growth.measured and not explained and growth.bytes_per_day > max(100e6, 0.02 * stored)):
        yield Detection(_finding(context, storage, growth, left if fills else None))


def _finding(
    context: DiagnosisContext, storage: StorageReading, growth: Growth, full_in: float | None
) -> Finding:
    daily, disk = size(growth.bytes_per_day), context.disk_bytes
    by_workflow = Counter(storage.last_day_bytes or {})
    top = [(workflow_id, written) for workflow_id, written in by_workflow.most_common(3) if written]
    hours = _hours_that_fit(context, storage, growth)
    if full_in is None:
        outlook = "which is more than the retention settings explain"
    else:
        outlook = f"and fills the disk in {duration(full_in)}" if full_in else "and the disk is full"
    tables = "n8n's tables" if storage.sqlite else "The execution tables"
    caveat = "" if growth.measured else " (estimated)"
    method = (
        "measured"
        if growth.measured
        else "estimated from the last day's executions, until sizes have been measured for three hours"
    )
    return Finding(
        id="storage_growing",
        severity="critical" if full_in is not None and full_in < DAY else "warning",
        confidence="high" if growth.measured else "medium",
        summary=f"Execution storage grows by {daily} a day{caveat}, {outlook}",
        subject=context.subject(top[0][0] if top else None),
        evidence=present(
            Evidence(
                f"{tables} hold {size(storage.tables_bytes)} and grow by {daily} a day ({method})",
                "bytes_per_day",
                growth.bytes_per_day,
                "bytes_per_day",
            ),
            *(
                Evidence(
                    f"{context.name_of(workflow_id)} wrote {percent(written / by_workflow.total())} "
                    "of the new data",
                    "workflow_bytes_per_day",
                    written,
                    "bytes_per_day",
                )
                for workflow_id, written in top
            ),
            Evidence(
                f"{size(storage.used_bytes)} of the disk's {size(disk)} is in use",
                "used_bytes",
                storage.used_bytes,
                "bytes",
            )
            if disk
            else None,
        ),
        do=present(
            f"In the settings of {context.name_of(top[0][0])}, stop saving successful production executions."
            if top
            else None,
            f"Keep executions for a shorter time: set EXECUTIONS_DATA_PRUNE=true and "
            f"EXECUTIONS_DATA_MAX_AGE={hours} on the main process, and restart it.",
            None
            if full_in is None
            else "Enlarge the disk as well. Deleting rows makes room for new ones, but frees no disk space.",
        ),
        avoid=(NO_SQLITE_EDITS,) if storage.sqlite else (NO_VACUUM_FULL, NO_PARTITIONS),
        commands=(f"EXECUTIONS_DATA_MAX_AGE={hours}",),
        confirm=() if disk else ("Set VITALS_DISK_BYTES to learn when the disk will be full.",),
    )


def _hours_that_fit(context: DiagnosisContext, storage: StorageReading, growth: Growth) -> int:
    """At most half of today's retention, and at most what fills half of the room that the tables have."""
    hours = context.deployment.retention.max_age_hours // 2
    if context.disk_bytes:
        room = storage.tables_bytes + storage.room_bytes(context.disk_bytes)
        hours = min(hours, int(0.5 * room / growth.bytes_per_day * 24))
    return max(1, hours)


FINDING = FindingType(
    id="storage_growing",
    when="The disk will be full within 14 days, or the tables keep growing although they are more than twice"
    " as large as the retention settings explain.",
    detect=detect,
    alert=alerts.STORAGE_RUNNING_OUT,
)
