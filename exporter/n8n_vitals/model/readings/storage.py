"""The reading of how much n8n stores, and how pruning and vacuum keep up."""

from dataclasses import dataclass
from typing import Literal

from n8n_vitals.model.deployment import Retention

PRUNING_STALLED_SECONDS = 3600
"""Pruning that is this far behind is not counted on to stop the growth."""

EXECUTION_TABLES = ("execution_entity", "execution_data", "binary_data")
DATA_TABLE_STEM = "data_table_user_"
"""n8n keeps the rows of each data table in a table of this name, followed by the data table's id."""
DATA_TABLES = DATA_TABLE_STEM + "*"


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    """Without the table prefix."""
    heap_bytes: int = 0
    toast_bytes: int = 0
    index_bytes: int = 0
    live_rows: int | None = None
    dead_rows: int | None = None
    toast_live_rows: int | None = None
    toast_dead_rows: int | None = None
    last_vacuum_at: float | None = None
    """Manual or automatic; None if never."""
    autovacuum: bool = True
    """False if it is off for the server or for this table."""
    own_autovacuum: bool = True
    """False if it is off for this table, whatever the server's setting is."""

    @property
    def total_bytes(self) -> int:
        return self.heap_bytes + self.toast_bytes + self.index_bytes


@dataclass(frozen=True, slots=True)
class OtherTable:
    """Data that the pruning of executions does not remove. Of `binary_data`, only the orphaned files."""

    name: str
    """Without the table prefix."""
    size_bytes: int
    """On SQLite, and for orphaned files, estimated from a sample of rows."""
    oldest_seconds: float | None = None
    day_bytes: int | None = None
    """Both only where rows show that they are left behind: the age of the first, and what a day adds."""


@dataclass(frozen=True, slots=True)
class DataTable:
    id: str
    size_bytes: int
    name: str | None = None
    age_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class DataTables:
    """n8n's feature of that name. Sizes are as n8n counts them against its cap."""

    count: int = 0
    size_bytes: int = 0
    written: int = 0
    """It rises only when n8n has accepted a write. Only a change in it has a meaning."""
    largest: tuple[DataTable, ...] = ()
    age_seconds: float = 0.0
    """Since they were measured."""


@dataclass(frozen=True, slots=True)
class SqliteSpace:
    file_bytes: int
    free_bytes: int
    """Pages that deleted rows have left. New rows use them, but only VACUUM returns them to the disk."""
    wal_bytes: int | None = None
    """None when there is no WAL file."""
    wal: bool = False
    disk_free_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class StorageReading:
    tables: tuple[Table, ...] = ()
    """On SQLite, a single one named `all`."""
    database_bytes: int | None = None
    oldest_execution_seconds: float | None = None
    oldest_prunable_seconds: float | None = None
    """Since the oldest run stopped that is finished, not yet soft-deleted and not exempt from pruning."""
    over_count_seconds: float | None = None
    """How long the oldest prunable run has been beyond the count limit: the age of the run that came
    `max_count` runs after it. None while there are fewer."""
    oldest_soft_deleted_seconds: float | None = None
    """Age of the oldest `deletedAt`; None when no row has one."""
    soft_deleted: int = 0
    """Capped: a lower bound when large."""
    last_day_executions: int | None = None
    last_day_bytes: dict[str, int] | None = None
    """By workflow: stored bytes of the last 24 hours' runs, estimated from a sample."""
    vacuum_held_by: str | None = None
    """A replication slot or prepared transaction that holds back vacuum, in words."""
    sqlite: SqliteSpace | None = None
    wal_bytes: int | None = None
    other_databases_bytes: int | None = None
    """Both: of the PostgreSQL server, where we may read them."""
    server_autovacuum: bool = True
    autovacuum_on_command_line: bool = False
    """The server was started with that setting, so no configuration file overrides it."""
    data_tables: DataTables | None = None
    other_tables: tuple[OtherTable, ...] | None = None
    """The largest first, without small ones."""
    n8n_version: str | None = None
    kind: Literal["storage"] = "storage"

    @property
    def tables_bytes(self) -> int:
        return sum(table.total_bytes for table in self.tables)

    @property
    def unpruned(self) -> tuple[OtherTable, ...]:
        """The other tables, and all data tables as one."""
        data = self.data_tables
        return (
            *(self.other_tables or ()),
            *([OtherTable(DATA_TABLES, data.size_bytes)] if data and data.count else []),
        )

    def counts_in_tables(self, name: str) -> bool:
        """Whether that part of `unpruned` is also a part of `tables`."""
        return self.sqlite is not None or name in EXECUTION_TABLES

    @property
    def execution_bytes(self) -> int:
        inside = sum(table.size_bytes for table in self.unpruned if self.counts_in_tables(table.name))
        return max(0, self.tables_bytes - inside)

    @property
    def used_bytes(self) -> int:
        """All that is known to take room on the database's disk."""
        own = max(self.tables_bytes, self.database_bytes or 0)
        return own + (self.wal_bytes or 0) + (self.other_databases_bytes or 0)

    def room_bytes(self, disk_bytes: int) -> int:
        """How much the tables can still grow on a disk of this size."""
        return max(0, disk_bytes - self.used_bytes) + (self.sqlite.free_bytes if self.sqlite else 0)

    def pruning_lags(self, retention: Retention) -> dict[str, float]:
        """Seconds past the time by which each step of pruning should have dealt with the oldest row."""
        marking = retention.soft_delete_interval_minutes * 60
        deleting = retention.hard_delete_buffer_hours * 3600 + retention.hard_delete_interval_minutes * 60
        ages = {
            "age": (self.oldest_prunable_seconds, retention.max_age_hours * 3600 + marking),
            "count": (self.over_count_seconds, marking),
            "delete": (self.oldest_soft_deleted_seconds, deleting),
        }
        return {step: max(0.0, (age or 0.0) - allowed) for step, (age, allowed) in ages.items()}

    @property
    def disk_bytes(self) -> int | None:
        """The room that the database has, where we can see its disk: its own size plus what is free."""
        if self.sqlite is None or self.sqlite.disk_free_bytes is None:
            return None
        return (self.database_bytes or 0) + self.sqlite.disk_free_bytes
