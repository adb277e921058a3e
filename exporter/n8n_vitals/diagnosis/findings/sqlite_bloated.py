"""SQLite's files take far more disk space than the data in them: free pages, or a WAL that keeps growing."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_sqlite,
    present,
)
from n8n_vitals.model.readings.storage import SqliteSpace, StorageReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import percent, size

FREE_BYTES = 500e6
FREE_SHARE = 0.5
"""Pruning frees pages all the time, and new executions fill them again. That much is normal."""
WAL_BYTES = 200e6
"""SQLite starts the WAL over at 4 MB, or after the transaction that passed that size."""
TIGHT_DISK_BYTES = 1e9


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_sqlite(context)
    space = need(context.storage.sqlite if context.storage else None, "The SQLite file cannot be measured")
    if space.free_bytes >= max(FREE_BYTES, FREE_SHARE * space.file_bytes):
        yield Detection(_free_pages(space), linger_seconds=60)
    if (space.wal_bytes or 0) >= WAL_BYTES:
        sizes = {r.sqlite.wal_bytes or 0 for r in context.recent(StorageReading, 300) if r.sqlite}
        # One large transaction makes it grow once. It keeps growing only while it cannot be started over.
        yield Detection(_wal(space.wal_bytes or 0, min(sizes) if len(sizes) > 3 else None))


def _free_pages(space: SqliteSpace) -> Finding:
    used, disk_free = space.file_bytes - space.free_bytes, space.disk_free_bytes
    share = percent(space.free_bytes / space.file_bytes)
    return Finding(
        id="sqlite_bloated",
        key="sqlite_bloated:free_pages",
        reason="free_pages",
        severity="warning" if disk_free is not None and disk_free < TIGHT_DISK_BYTES else "info",
        summary=f"{size(space.free_bytes)} of the SQLite file is unused, and pruning never gives that back",
        evidence=present(
            Evidence(
                f"Deleted rows have left {share} of the {size(space.file_bytes)} file free",
                "free_bytes",
                space.free_bytes,
                "bytes",
            ),
            None
            if disk_free is None
            else Evidence(f"The disk has {size(disk_free)} free", "disk_free_bytes", disk_free, "bytes"),
        ),
        do=present(
            f"First make room: VACUUM needs up to {size(2 * used)} of free disk space."
            if disk_free is not None and disk_free < 2 * used
            else None,
            "If you need the space, back the file up and restart n8n once with "
            f"DB_SQLITE_VACUUM_ON_STARTUP=true. The file shrinks to about {size(used)}.",
            "Otherwise leave it: new executions use the free space before the file grows.",
        ),
        avoid=("Do not run VACUUM while n8n is running: n8n cannot save anything until it is done.",),
        commands=("DB_SQLITE_VACUUM_ON_STARTUP=true",),
    )


def _wal(wal_bytes: int, grown_from: int | None) -> Finding:
    growing = "" if grown_from is None else f", and has grown from {size(grown_from)} in the last minutes"
    return Finding(
        id="sqlite_bloated",
        key="sqlite_bloated:wal",
        reason="wal",
        severity="warning" if growing else "info",
        summary="SQLite's write-ahead log " + ("keeps growing" if growing else f"takes {size(wal_bytes)}"),
        evidence=(Evidence(f"The -wal file is {size(wal_bytes)}{growing}", "wal_bytes", wal_bytes, "bytes"),),
        do=present(
            "Close any other program that has the file open, such as a backup tool or a database browser. "
            "SQLite cannot reuse the log while a read is open."
            if growing
            else None,
            "To get the space back, stop n8n normally and start it again.",
        ),
        avoid=("Do not delete the -wal file: it holds changes that are not in the database file yet.",),
    )


FINDING = FindingType(
    id="sqlite_bloated",
    when="Half of the SQLite file, and at least 500 MB, is free pages; or its WAL is over 200 MB. It is "
    "`info` unless the disk has under 1 GB free or the WAL keeps growing.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.STORAGE_RUNNING_OUT,
)
