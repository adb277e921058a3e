"""n8n's tables will fill the disk, or grow by more than the retention settings explain."""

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
from n8n_vitals.diagnosis.findings.growing_tables import growing_table
from n8n_vitals.diagnosis.findings.pruning_commands import count_executions, past_limits
from n8n_vitals.model.readings.storage import DATA_TABLES, StorageReading
from n8n_vitals.model.report import Evidence, Finding, Growth, Severity
from n8n_vitals.model.table_growth import TableGrowth
from n8n_vitals.model.units import duration, percent, size

FULL_SOON_SECONDS = 14 * DAY
LARGE_SHARE = 0.25
"""Of the growth that fills the disk. The fastest table is named whatever its share."""
NOTABLE_BYTES = 100e6
NOTABLE_BYTES_PER_DAY = 10e6
_EXECUTIONS = ""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    storage, growth = need_storage(context), context.growth
    left = growth.seconds_until_full if growth else None
    horizon = FULL_SOON_SECONDS * (1.2 if _is_open(context) else 1)
    full_in = left if left is not None and left < horizon else None
    rates = {table.name: table.bytes_per_day for table in context.table_growth}
    if growth and not (growth.levels_off and any(rates.values())):
        rates[_EXECUTIONS] = growth.bytes_per_day
    least = min(max(rates.values(), default=0.0), LARGE_SHARE * sum(rates.values()))
    filling = {name for name, rate in rates.items() if full_in is not None and rate >= least}

    sizes = {table.name: table for table in storage.unpruned}
    for table in context.table_growth:
        stored, left = sizes[table.name], full_in if table.name in filling else None
        if severity := _severity_of(context, stored.size_bytes, table, left):
            outlook = "and pruning executions does not stop that" if left is None else _fills(left)
            yield Detection(growing_table(context, stored, table, severity, outlook))

    growth = need(growth, "It is too early to estimate how fast storage grows")
    stored_bytes, fills = storage.execution_bytes, _EXECUTIONS in filling
    # Files never shrink, and indexes and bloat add to the payloads, so only growth on top of that counts.
    explained = growth.plateau_bytes is not None and stored_bytes < 2 * growth.plateau_bytes + 500e6
    if fills or (growth.measured and not explained and growth.bytes_per_day > _fast(stored_bytes)):
        yield Detection(_finding(context, storage, growth, full_in if fills else None))


def _is_open(context: DiagnosisContext) -> bool:
    return any(f.id == "storage_growing" and f.severity != "info" for f in context.open_findings.values())


def _fast(stored_bytes: int) -> float:
    return max(100e6, 0.02 * stored_bytes)


def _fills(full_in: float) -> str:
    return f"and fills the disk in {duration(full_in)}" if full_in else "and the disk is full"


def _severity_of(
    context: DiagnosisContext, stored_bytes: int, table: TableGrowth, full_in: float | None
) -> Severity | None:
    if full_in is not None:
        return "critical" if full_in < DAY else "warning"
    # n8n's own cap stops the data tables.
    if table.name == DATA_TABLES or stored_bytes < NOTABLE_BYTES:
        return None
    shown = context.open_finding(f"storage_growing:{table.name}")
    if table.bytes_per_day > _fast(stored_bytes) * (0.8 if shown and shown.severity != "info" else 1):
        return "warning"
    return "info" if table.bytes_per_day > NOTABLE_BYTES_PER_DAY * (0.8 if shown else 1) else None


def _finding(
    context: DiagnosisContext, storage: StorageReading, growth: Growth, full_in: float | None
) -> Finding:
    daily, disk = size(growth.bytes_per_day), context.disk_bytes
    by_workflow = Counter(storage.last_day_bytes or {})
    top = [(workflow_id, written) for workflow_id, written in by_workflow.most_common(3) if written]
    keep_less, commands = _keep_less(context, _hours_that_fit(context, storage, growth, full_in))
    outlook = "which is more than the retention settings explain" if full_in is None else _fills(full_in)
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
                f"The executions take {size(storage.execution_bytes)} and grow by {daily} a day ({method})",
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
            keep_less,
            None
            if full_in is None
            else "Enlarge the disk as well. Deleting rows makes room for new ones, but frees no disk space.",
        ),
        avoid=(NO_SQLITE_EDITS,) if storage.sqlite else (NO_VACUUM_FULL, NO_PARTITIONS),
        commands=commands,
        confirm=() if disk else ("Set VITALS_DISK_BYTES to learn when the disk will be full.",),
    )


def _hours_that_fit(
    context: DiagnosisContext, storage: StorageReading, growth: Growth, full_in: float | None
) -> int | None:
    """At most half of today's age limit if we know it, and at most what fills half of the tables' room if the
    disk is filling. None with neither to go by."""
    retention, bounds = context.deployment.retention, []
    if retention.prune and retention.origin_of("age") == "configured":
        bounds.append(retention.max_age_hours // 2)
    if full_in is not None and context.disk_bytes:
        room = storage.execution_bytes + storage.room_bytes(context.disk_bytes)
        bounds.append(int(0.5 * room / growth.bytes_per_day * 24))
    return max(1, min(bounds)) if bounds else None


def _keep_less(context: DiagnosisContext, hours: int | None) -> tuple[str, tuple[str, ...]]:
    prunes = context.deployment.retention.prune
    if hours is None:
        unknown = (
            "Give n8n-vitals the EXECUTIONS_DATA_MAX_AGE and EXECUTIONS_DATA_PRUNE_MAX_COUNT of the main "
            "process. If n8n keeps more than its defaults, that may explain the growth."
        )
        return unknown if prunes else "Decide how much to keep, and switch pruning on with those limits.", ()
    settings = [f"EXECUTIONS_DATA_MAX_AGE={hours}"]
    if not prunes:
        # Switching it on would also bring a count limit into force.
        settings += ["EXECUTIONS_DATA_PRUNE_MAX_COUNT=0", "EXECUTIONS_DATA_PRUNE=true"]
    advice = (
        f"Keep executions for no longer than {duration(hours * 3600)}. The query below counts the older "
        f"ones, which n8n would delete. If they may go, set {' and '.join(settings)} on the main process, "
        "and restart it."
    )
    return advice, (count_executions(context, past_limits(context, hours, None)), "\n".join(settings))


FINDING = FindingType(
    id="storage_growing",
    when="The disk will be full within 14 days, or the tables keep growing although they are more than twice"
    " as large as the retention settings explain. A table that pruning leaves alone gets a finding"
    " of its own from 100 MB: `info` if it grows by 10 MB a day, and a warning from 100 MB a day.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.STORAGE_RUNNING_OUT,
)
