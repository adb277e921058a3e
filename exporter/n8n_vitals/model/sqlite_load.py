"""The lasting load on an n8n that runs on SQLite, and whether it is time to move to PostgreSQL."""

from dataclasses import dataclass
from typing import ClassVar

from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.units import rate, size

MIN_COVERED_SECONDS = 1800.0


@dataclass(frozen=True, slots=True)
class SqliteLoad:
    BUSY_PER_SECOND: ClassVar[float] = 1.0
    """As an average over hours. Peaks are several times that, which is near what the lab's n8n manages."""
    LARGE_BYTES: ClassVar[float] = 5e9
    """An upgrade that rebuilds the execution table, or a VACUUM, then keeps n8n down for minutes."""

    per_second: float | None
    """Saved executions, on average over the last day or as much of it as n8n keeps."""
    used_bytes: int

    @property
    def reason_to_move(self) -> str | None:
        if self.per_second is not None and self.per_second >= self.BUSY_PER_SECOND:
            return f"n8n saves executions at {rate(self.per_second)} on average, and SQLite has one writer"
        if self.used_bytes >= self.LARGE_BYTES:
            return (
                f"The SQLite file holds {size(self.used_bytes)}, so an upgrade may keep n8n down for minutes"
            )
        return None


def sqlite_load(storage: StorageReading) -> SqliteLoad | None:
    if storage.sqlite is None:
        return None
    covered = min(86400.0, storage.oldest_prunable_seconds or 0.0)
    known = storage.last_day_executions is not None and covered >= MIN_COVERED_SECONDS
    return SqliteLoad(
        (storage.last_day_executions or 0) / covered if known else None,
        storage.sqlite.file_bytes - storage.sqlite.free_bytes,
    )
