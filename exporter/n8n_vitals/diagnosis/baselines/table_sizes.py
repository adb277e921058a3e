"""The sizes of n8n's other tables over time, and the sizes at which data tables took or refused a write."""

from dataclasses import dataclass, field
from itertools import pairwise

from n8n_vitals.model.readings.executions import PayloadsReading
from n8n_vitals.model.readings.storage import DataTables, StorageReading

STEP_SECONDS = 1800
KEPT_SECONDS = 3 * 86400
LOOKS_KEPT = 12
WRITES_KEPT = 8
MAX_KEPT = 20
CACHED_SECONDS = 75.0
"""n8n checks a write against a size that may be a minute old, and PostgreSQL reports a write late."""
REFUSALS_KEPT_SECONDS = 3600
"""After that, the size alone says whether the tables are still full."""

Points = list[tuple[float, int]]


@dataclass(frozen=True, slots=True)
class Look:
    at: float
    size_bytes: int
    written: int


@dataclass(slots=True)
class Refusals:
    first_at: float
    last_at: float
    count: int = 0
    swallowed: int = 0
    """Of those, the executions that went on past the error."""
    execution_ids: list[int] = field(default_factory=list)
    workflow_ids: list[str] = field(default_factory=list)


@dataclass(slots=True)
class DataTableLog:
    looks: list[Look] = field(default_factory=list)
    writes_at: list[float] = field(default_factory=list)
    """The latest looks before which something had been written."""
    accepted_bytes: int = 0
    """n8n took a write at this size, so its cap is higher."""
    refused_bytes: int | None = None
    """n8n refused a write at this size, so its cap is no higher."""
    refusals: Refusals | None = None
    told_bytes: int | None = None
    """The cap in our settings. When that changes, so has n8n's."""

    def note_refusals(self, reading: PayloadsReading, at: float) -> None:
        for trace in reading.traces:
            if not any(node.error_kind == "data_tables_full" for node in trace.nodes):
                continue
            run = trace.execution
            self.accepted_bytes = 0
            self.refused_bytes = self.looks[-1].size_bytes if self.looks else None
            refusals = self.refusals = self.refusals or Refusals(at, at)
            refusals.last_at = at
            refusals.count += 1
            refusals.swallowed += not run.failed
            refusals.execution_ids = [*refusals.execution_ids, run.id][-MAX_KEPT:]
            if run.workflow_id not in refusals.workflow_ids:
                refusals.workflow_ids.append(run.workflow_id)
        if self.refusals and not 0 <= at - self.refusals.last_at < REFUSALS_KEPT_SECONDS:
            self.refusals = None

    def note_size(self, tables: DataTables, at: float) -> None:
        look = Look(at - tables.age_seconds, tables.size_bytes, tables.written)
        looks = [earlier for earlier in self.looks if earlier.at <= at]
        before = looks[-1] if looks else None
        if before and look.at - before.at < 2:  # The same measurement again.
            return
        self.looks = [*looks, look][-LOOKS_KEPT:]
        has_written = before is not None and look.written > before.written
        if before and has_written:
            self._accepted(before, look)
        if not self.refusals or look.at < self.refusals.last_at:
            return
        if before is None or before.at <= self.refusals.last_at:
            self.refused_bytes = max(self.refused_bytes or 0, look.size_bytes)
        elif has_written or look.size_bytes < (self.refused_bytes or 0):
            self.refusals = None

    def _accepted(self, before: Look, look: Look) -> None:
        self.writes_at = [*(at for at in self.writes_at if at < look.at), look.at][-WRITES_KEPT:]
        cached = [each for each in self.looks if each.at <= before.at - CACHED_SECONDS]
        if cached and (self.refusals is None or self.refusals.last_at < before.at):
            lowest = min(each.size_bytes for each in self.looks if each.at >= cached[-1].at)
            self.accepted_bytes = max(self.accepted_bytes, lowest)

    def writes_have_stopped(self) -> bool:
        """For three times as long as any of their latest pauses."""
        pauses = [later - earlier for earlier, later in pairwise(self.writes_at)]
        return len(pauses) >= 2 and self.looks[-1].at - self.writes_at[-1] >= 3 * max(pauses)


@dataclass(slots=True)
class TableLog:
    sizes: dict[str, Points] = field(default_factory=dict)
    """By table, oldest first."""
    data_tables: DataTableLog = field(default_factory=DataTableLog)

    def note(self, reading: StorageReading, at: float, cap_bytes: int | None) -> None:
        self.sizes = {
            name: kept
            for name, points in self.sizes.items()
            if (kept := [point for point in points if 0 <= at - point[0] <= KEPT_SECONDS])
        }
        for table in reading.unpruned:
            points = self.sizes.setdefault(table.name, [])
            if not points or at - points[-1][0] >= STEP_SECONDS:
                points.append((at, table.size_bytes))
        if self.data_tables.looks and cap_bytes != self.data_tables.told_bytes:
            self.data_tables = DataTableLog()
        self.data_tables.told_bytes = cap_bytes
        if reading.data_tables and reading.data_tables.count:
            self.data_tables.note_size(reading.data_tables, at)
        elif reading.data_tables and self.data_tables.looks:
            self.data_tables.looks, self.data_tables.refusals = [], None
