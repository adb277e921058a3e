"""Execution storage keeps growing."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.growth import DAY, total_bytes
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    FindingType,
    need,
    present,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, percent, size

FULL_SOON_SECONDS = 14 * DAY

NO_PARTITIONS = (
    "Do not partition these tables by time: five foreign keys and waiting executions stand in the way."
)

NO_VACUUM_FULL = "VACUUM FULL locks the table until it is done, and n8n stops for as long."

NO_SQLITE_EDITS = "Do not delete rows or run VACUUM by hand while n8n runs: it can save nothing meanwhile."


def need_storage(context: DiagnosisContext) -> StorageReading:
    return need(context.storage, "Table sizes cannot be read")


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    storage = need_storage(context)
    growth = need(context.growth, "Growth cannot be estimated yet")
    stored, left = total_bytes(storage), growth.seconds_until_full
    fills = left is not None and left < FULL_SOON_SECONDS * (
        1.2 if context.open_finding("storage_growing") else 1
    )
    # Files never shrink, and indexes and bloat add to the payloads, so only growth on top of that counts.
    explained = growth.plateau_bytes is not None and stored < 2 * growth.plateau_bytes + 500e6
    beyond = growth.measured and not explained and growth.bytes_per_day > max(100e6, 0.02 * stored)
    if not fills and not beyond:
        return
    by_workflow = Counter(storage.last_day_bytes or {})
    top = by_workflow.most_common(3)
    retention, daily = context.deployment.retention, size(growth.bytes_per_day)
    disk = context.disk_bytes
    hours = max(1, int(0.5 * disk / growth.bytes_per_day * 24)) if disk else retention.max_age_hours // 2
    hours = max(1, min(hours, retention.max_age_hours // 2))
    finding = Finding(
        id="storage_growing",
        severity="critical" if left is not None and left < DAY else "warning",
        confidence="high" if growth.measured else "medium",
        summary=f"Execution storage grows by {daily} a day"
        + (
            f", and fills the disk in {duration(left)}"
            if fills and left
            else ", and the disk is full"
            if fills
            else ", past what retention explains"
        ),
        subject=context.subject(top[0][0] if top else None),
        evidence=(
            Evidence(
                f"The {'' if storage.sqlite else 'execution '}tables hold {size(stored)} and grow by "
                f"{daily} a day "
                f"({'measured' if growth.measured else 'estimated from the last day'})",
                "bytes_per_day",
                growth.bytes_per_day,
                "bytes_per_day",
            ),
            *(
                Evidence(
                    f"{context.name_of(workflow_id)} wrote {percent(written / by_workflow.total())} of it",
                    "workflow_bytes_per_day",
                    written,
                    "bytes_per_day",
                )
                for workflow_id, written in top
                if written
            ),
        ),
        do=present(
            f"Stop saving the successful executions of {context.name_of(top[0][0])}, in its settings."
            if top
            else None,
            f"Keep less: set EXECUTIONS_DATA_PRUNE=true and EXECUTIONS_DATA_MAX_AGE={hours} on main.",
            "Enlarge the volume meanwhile: deleted rows make room for new ones, but give no space back."
            if fills
            else None,
        ),
        avoid=(NO_SQLITE_EDITS,)
        if storage.sqlite
        else (NO_VACUUM_FULL + " It also needs room for a second copy.", NO_PARTITIONS),
        commands=(f"EXECUTIONS_DATA_MAX_AGE={hours}",),
        confirm=() if disk else ("Set VITALS_DISK_BYTES to learn how much time is left.",),
    )
    yield Detection(finding)


FINDING = FindingType(
    id="storage_growing",
    title="Execution storage keeps growing",
    stage="database",
    when="The disk fills within 14 days, or storage grows past twice what retention explains.",
    detect=detect,
    alert=alerts.STORAGE_RUNNING_OUT,
)
