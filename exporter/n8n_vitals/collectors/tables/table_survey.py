"""What n8n stores beside its executions: data tables, every other table, and files that nothing removes."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Generic, TypeVar

from n8n_vitals.collectors.payloads.flatted import label
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import Tables
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.storage import (
    DATA_TABLE_STEM,
    EXECUTION_TABLES,
    DataTable,
    DataTables,
    OtherTable,
)

T = TypeVar("T")

DAY = 86400
MAX_TABLES = 500
LARGEST_DATA_TABLES = 5
LARGEST_OTHERS = 10
SMALL_BYTES = 1_000_000
OTHERS_SECONDS = 300.0
PAUSE_FACTOR = 200
"""A survey rests this many times as long as it took, so it keeps the database busy for 0.5% of the time."""
LONGEST_PAUSE_SECONDS = 600.0
STALE_SECONDS = 900.0

DATA_TABLE_COLUMNS = ("id", "name", "createdAt")
FILE_COLUMNS = ("sourceType", "sourceId", "fileSize", "createdAt")
INSIGHT_COLUMNS = ("id", "timestamp")


class _Survey(Generic[T]):
    """A measurement whose cost grows with the data. Its failure must not take the other sizes with it."""

    def __init__(self, measure: Callable[[list[Gap]], T], subject: str, pause_seconds: float) -> None:
        self._measure, self._subject, self._pause_seconds = measure, subject, pause_seconds
        self._result: T | None = None
        self._gaps: list[Gap] = []
        self._due_at = self.measured_at = 0.0

    def latest(self, gaps: list[Gap]) -> T | None:
        if (began := time.monotonic()) >= self._due_at:
            self._gaps = []
            try:
                self._result, self.measured_at = self._measure(self._gaps), began
            except CollectionError as error:
                if error.disconnected:
                    raise
                message = f"The size of {self._subject} cannot be measured. {error.failure.message}"
                self._gaps = [Gap("survey", message, "")]
                if began - self.measured_at > STALE_SECONDS:
                    self._result = None
            pause = min(PAUSE_FACTOR * (time.monotonic() - began), LONGEST_PAUSE_SECONDS)
            self._due_at = began + max(self._pause_seconds, pause)
        gaps += self._gaps
        return self._result


class TableSurvey:
    def __init__(self, tables: Tables, table_prefix: str) -> None:
        self._tables = tables
        self._stem = table_prefix + DATA_TABLE_STEM
        self._data_tables = _Survey(self._measure_data_tables, "the data tables", 0.0)
        self._others = _Survey(self._measure_others, "n8n's other tables", OTHERS_SECONDS)

    def data_tables(self, gaps: list[Gap]) -> DataTables | None:
        found = self._data_tables.latest(gaps)
        return found and replace(found, age_seconds=int(time.monotonic() - self._data_tables.measured_at))

    def other_tables(self, gaps: list[Gap]) -> tuple[OtherTable, ...] | None:
        return self._others.latest(gaps)

    def _measure_data_tables(self, gaps: list[Gap]) -> DataTables:
        tables = self._tables
        rows = tables.query("data_tables", stem=self._stem, heap_only=tables.n8n_major == 1)
        largest = sorted(rows, key=lambda row: (-row.bytes, row.id))[:LARGEST_DATA_TABLES]
        named = {}
        if largest and tables.can_read("data_table", *DATA_TABLE_COLUMNS):
            found = tables.query("data_table_names", ids=[row.id for row in largest])
            named = {row.id: (label(row.name), row.age and round(row.age)) for row in found}
        elif largest:
            gaps.append(tables.gap("data_table", "data tables are shown by id only", DATA_TABLE_COLUMNS))
        return DataTables(
            count=len(rows),
            size_bytes=sum(row.bytes for row in rows),
            written=sum(row.written for row in rows),
            largest=tuple(DataTable(row.id, row.bytes, *named.get(row.id, ())) for row in largest),
        )

    def _measure_others(self, gaps: list[Gap]) -> tuple[OtherTable, ...]:
        sizes = self._tables.every_table(stem=self._stem, limit=MAX_TABLES)
        large = {name: size for name, size in sizes.items() if size >= SMALL_BYTES}
        found = [
            self._insights(size, gaps) if name == "insights_raw" else OtherTable(label(name), size)
            for name, size in large.items()
            if name not in EXECUTION_TABLES
        ]
        if "binary_data" in large and self._tables.can_read("binary_data", *FILE_COLUMNS):
            found.append(self._tables.orphans(large["binary_data"]))
        elif "binary_data" in large:
            gaps.append(self._tables.gap("binary_data", "files that nothing removes go unseen", FILE_COLUMNS))
        found.sort(key=lambda table: (-table.size_bytes, table.name))
        return tuple(table for table in found[:LARGEST_OTHERS] if table.size_bytes >= SMALL_BYTES)

    def _insights(self, size_bytes: int, gaps: list[Gap]) -> OtherTable:
        """n8n empties this table every hour, so rows older than a day are there to stay."""
        table = OtherTable("insights_raw", size_bytes)
        if not self._tables.can_read(table.name, *INSIGHT_COLUMNS):
            gaps.append(self._tables.gap(table.name, "a stalled compaction shows late", INSIGHT_COLUMNS))
            return table
        [ages] = self._tables.query("insights_span")
        if ages.oldest is None or ages.newest is None or not ages.newest < DAY < ages.oldest < 36500 * DAY:
            return table
        return replace(
            table, oldest_seconds=round(ages.oldest), day_bytes=round(size_bytes * DAY / ages.oldest)
        )
