"""n8n's tables in PostgreSQL, as far as our role may read them."""

import shlex
import time
from collections.abc import Iterable
from typing import Any

from psycopg import sql

from n8n_vitals.collectors.postgres.link import PostgresLink, query_text
from n8n_vitals.collectors.postgres.rights import missing_grants
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import NAMES, Relation, Sql, Tables, identifier
from n8n_vitals.model.readings.storage import OtherTable, StorageReading, Table

OTHER_SIZES_RETRY_SECONDS = 3600
SAMPLED_PAGES = 200


class PostgresTables(Tables):
    def __init__(self, link: PostgresLink) -> None:
        self._link = link
        self._target = target = link.target
        self._role = target.parameters["user"]
        self._schema_usable = True
        self._other_rights: dict[str, Any] = {}
        self._other_sizes_after = 0.0
        names = {name: identifier(target.schema, target.table_prefix + name) for name in NAMES}
        super().__init__(
            __package__, {**names, "schema_name": target.schema, "table_prefix": target.table_prefix}
        )

    def measure(self, tables: Iterable[str]) -> StorageReading:
        names = {relation.identity: name for name in tables if (relation := self.relation(name))}
        sizes = {row.oid: row for row in self.query("table_sizes", oids=list(names))}
        [server] = self.query("vacuum_holders")
        return StorageReading(
            tables=tuple(_table(name, sizes[oid]) for oid, name in names.items() if oid in sizes),
            database_bytes=server.database_bytes,
            vacuum_held_by=server.held_by,
            server_autovacuum=server.autovacuum,
            autovacuum_on_command_line=bool(server.autovacuum_on_command_line),
            **(self._other_sizes() if server.is_monitor else {}),
        )

    def every_table(self, stem: str, limit: int) -> dict[str, int]:
        return {row.name: row.bytes for row in self.query("every_table", stem=stem, limit=limit)}

    def orphans(self, table_bytes: int) -> OtherTable:
        heap_bytes = sum(table.heap_bytes for table in self.measure(["binary_data"]).tables)
        share = min(1.0, SAMPLED_PAGES * 8192 / max(1, heap_bytes))
        [found] = self.query("orphans", percent=100 * share)
        # Files may be stored compressed, and then take less room than their sizes say.
        scale = min(1 / share, table_bytes / max(1, found.all_bytes))
        oldest = found.oldest and round(found.oldest)
        return OtherTable("binary_data", round(found.bytes * scale), oldest, round(found.day_bytes * scale))

    def _other_sizes(self) -> dict[str, Any]:
        """Some managed servers cannot list their WAL. The sizes of n8n's tables do not depend on it."""
        if time.monotonic() < self._other_sizes_after:
            return {}
        try:
            return dict(self.query("other_sizes")[0]._asdict())
        except CollectionError as error:
            if error.disconnected:
                raise
            self._other_sizes_after = time.monotonic() + OTHER_SIZES_RETRY_SECONDS
            return {}

    def query(self, name: str, **values: Any) -> list[Any]:
        try:
            return super().query(name, **values)
        except CollectionError as error:
            if error.failure.kind == "locked" and (lock := self._describe_lock()):
                raise CollectionError("locked", lock) from None
            raise

    def _describe_lock(self) -> str | None:
        oids = [relation.identity for name in NAMES if (relation := self.relation(name))]
        for row in super().query("lock_holder", oids=oids):
            who = (
                ", ".join(filter(None, [row.application_name, row.user and f"database user {row.user}"]))
                or "autovacuum"
            )
            return (
                f"Session {row.pid} ({who}) {'holds' if row.granted else 'is waiting for'} an ACCESS"
                f" EXCLUSIVE lock on {row.table_name}, which keeps the table from being read."
            )
        return None

    def grant(self, table: str, columns: Iterable[str] = ()) -> str:
        if table == "execution_entity":
            # Without that table no other is tried, so each further gap would take a round of its own.
            return missing_grants(self._target, self._role, self._relations, **self._other_rights)
        if self.lack(table, ()) or self._relations[table].readable == self._relations[table].columns:
            return ""  # No grant brings what is not there.
        role, schema = identifier(self._role), identifier(self._target.schema)
        listed = ", ".join(identifier(column) for column in columns if self.has(table, column))
        what = f"SELECT ({listed})" if listed else "SELECT"
        usage = "" if self._schema_usable else f"GRANT USAGE ON SCHEMA {schema} TO {role}; "
        return f"{usage}GRANT {what} ON {self._placeholders[table]} TO {role};"

    def _read_relations(self) -> dict[str, Relation]:
        names = {(self._target.table_prefix + name)[:63]: name for name in NAMES}
        rows = self._link.query(query_text("relations").format(schema=self._target.schema, names=list(names)))
        for row in rows:
            if names[row.name] == "execution_entity":
                self._role, self._schema_usable = row.role, row.schema_usable
                self._placeholders["sequence"] = row.sequence_oid
                self._other_rights = {
                    "schema_usable": row.schema_usable,
                    "denied_sequence": None if row.sequence_oid else row.sequence_name,
                    "sees_sessions": row.is_monitor or self._link.shares_login,
                }
        return {
            names[row.name]: Relation(
                row.oid,
                frozenset(row.columns),
                frozenset((row.readable or ()) if row.schema_usable else ()),
                frozenset(row.indexes),
            )
            for row in rows
        }

    def _not_found(self) -> str:
        table = self._placeholders["execution_entity"]
        message = f"The PostgreSQL database {self._target.parameters['dbname']} has no table {table}."
        for row in self._link.query(query_text("other_schemas")):
            prefix = row.name.removesuffix("execution_entity")
            schema, prefix = shlex.quote(row.schema), prefix and shlex.quote(prefix)
            return f"{message} n8n's tables are at DB_POSTGRESDB_SCHEMA={schema} DB_TABLE_PREFIX={prefix}"
        settings = f"{self._target.names.database}, DB_POSTGRESDB_SCHEMA and DB_TABLE_PREFIX"
        return f"{message} If n8n has started once, check {settings}."

    def _literal(self, value: Any) -> str:
        if isinstance(value, set):
            # Much quicker than psycopg's adaptation of a long list.
            return "'{" + ",".join(f"{i:d}" for i in sorted(value)) + "}'"
        return sql.Literal(value).as_string()

    def _run(self, statement: Sql) -> list[Any]:
        return self._link.query(sql.SQL(statement), by_index=True)


def _table(name: str, row: Any) -> Table:
    return Table(
        name=name,
        heap_bytes=row.heap_bytes,
        toast_bytes=row.toast_bytes,
        index_bytes=row.index_bytes,
        live_rows=row.live_rows,
        dead_rows=row.dead_rows,
        toast_live_rows=row.toast_live_rows,
        toast_dead_rows=row.toast_dead_rows,
        last_vacuum_at=None if row.vacuum_age is None else round(time.time() - max(0.0, row.vacuum_age), 3),
        autovacuum=row.own_autovacuum and row.server_autovacuum,
        own_autovacuum=row.own_autovacuum,
    )
