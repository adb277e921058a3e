"""n8n's tables in its SQLite file."""

import json
from collections.abc import Iterable
from typing import Any

from n8n_vitals.collectors.sqlite.indexes import MissingIndexes
from n8n_vitals.collectors.sqlite.link import SqliteLink
from n8n_vitals.collectors.tables.base import NAMES, Relation, Sql, Tables, identifier
from n8n_vitals.model.readings.storage import OtherTable, SqliteSpace, StorageReading, Table


class SqliteTables(Tables):
    def __init__(self, link: SqliteLink) -> None:
        self._link = link
        self._prefix = link.target.table_prefix
        placeholders = {name: identifier("n8n", self._prefix + name) for name in NAMES}
        texts = {"execution_table_name": f"{self._prefix}execution_entity", "table_prefix": self._prefix}
        super().__init__(__package__, {**placeholders, **texts})
        self._indexes = MissingIndexes(self, link)

    def require_executions(self) -> None:
        super().require_executions()
        self._indexes.update()

    def n8n_running(self) -> bool | None:
        return self._link.file.open_in_n8n

    def measure(self, tables: Iterable[str]) -> StorageReading:
        """One table's exact size cannot be had without reading all of it, so all tables count as one."""
        page_bytes, file = self._link.pragma("page_size"), self._link.file
        all_bytes = self._link.pragma("page_count") * page_bytes
        free_bytes = min(all_bytes, self._link.pragma("freelist_count") * page_bytes)
        return StorageReading(
            tables=(Table("all", heap_bytes=all_bytes - free_bytes),),
            database_bytes=all_bytes + (file.wal_bytes or 0),
            sqlite=SqliteSpace(all_bytes, free_bytes, file.wal_bytes, file.wal, file.disk_free_bytes()),
        )

    def every_table(self, stem: str, limit: int) -> dict[str, int]:
        rows = self.query("every_table", stem=stem, limit=limit)
        wanted = (row for row in rows if row.name not in ("execution_entity", "execution_data"))
        return {row.name: self._estimate(row.name, _row_bytes(row.columns)) for row in wanted}

    def orphans(self, table_bytes: int) -> OtherTable:
        """A file's time is stored behind its content, so it cannot be had without reading that."""
        return OtherTable("binary_data", self._estimate("binary_data", self.fragment("orphan_bytes")))

    def _estimate(self, table: str, row_bytes: Sql) -> int:
        [found] = self.query("estimate", table=identifier("n8n", self._prefix + table), row_bytes=row_bytes)
        return int(found.bytes)

    def grant(self, table: str, columns: Iterable[str] = ()) -> str:
        """SQLite has no grants, so what cannot be read is not there."""
        return "Let n8n finish its migrations, or update it."

    def _read_relations(self) -> dict[str, Relation]:
        rows = self.query("relations", names=[self._prefix + name for name in NAMES])
        return {
            row.name.removeprefix(self._prefix): Relation(
                self._link.file.inode, frozenset(row.columns), frozenset(row.columns), frozenset(row.indexes)
            )
            for row in rows
        }

    def _not_found(self) -> str:
        message = f"The SQLite file {self._link.target.path} has no table {self._prefix}execution_entity."
        for row in self.query("other_prefixes"):
            return (
                f"{message} n8n's tables are at DB_TABLE_PREFIX={row.name.removesuffix('execution_entity')}"
            )
        return f"{message} If n8n has started once, check VITALS_SQLITE_PATH."

    def _literal(self, value: Any) -> str:
        if isinstance(value, set | list):
            value = json.dumps(sorted(value) if isinstance(value, set) else value)
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        # In brackets, since a minus before a negative number would start a comment.
        return "NULL" if value is None else f"({value + 0!r})"

    def _run(self, statement: Sql) -> list[Any]:
        return self._link.query(statement)


def _row_bytes(columns: list[str]) -> Sql:
    """A value's type and length are in the row's header. A number itself may lie behind a large value."""
    values = (identifier("t", column) for column in columns)
    sizes = (f"iif(typeof({value}) IN ('text', 'blob'), octet_length({value}) + 2, 4)" for value in values)
    return Sql(" + ".join(["6", *sizes]))
