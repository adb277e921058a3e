"""n8n's tables as this release and this role have them, and queries against them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from psycopg import sql

from n8n_vitals.collectors.postgres.link import PostgresLink, query_text
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.model.readings import Gap

NAMES = (
    "execution_entity",
    "execution_data",
    "execution_annotations",
    "binary_data",
    "workflow_entity",
    "workflow_statistics",
    "workflow_statistics_delta",
)
REFRESH_SECONDS = 20.0

_EXECUTION_COLUMNS = ("id", "workflowId", "status", "mode", "startedAt", "stoppedAt", "waitTill", "deletedAt")


@dataclass(frozen=True, slots=True)
class Relation:
    oid: int
    columns: frozenset[str]
    readable: frozenset[str]
    indexes: frozenset[str]
    """Each as its columns, joined by commas."""
    sequence_oid: int | None
    """Of the `id` column, if we may read it."""


class Tables:
    def __init__(self, link: PostgresLink) -> None:
        self._link = link
        self._target = link.target
        self._relations: dict[str, Relation] = {}
        self._refreshed_at: float | None = None
        self._role = link.target.parameters["user"]
        self._schema_usable = True
        self._identifiers = {
            name: sql.Identifier(self._target.schema, self._target.table_prefix + name) for name in NAMES
        }

    def refresh(self) -> None:
        """Notices new tables, columns and grants. Fails when n8n's schema is not there."""
        if self._refreshed_at is not None and time.monotonic() - self._refreshed_at < REFRESH_SECONDS:
            return
        prefix = self._target.table_prefix
        names = {(prefix + name)[:63]: name for name in NAMES}
        rows = self._link.query(query_text("relations").format(schema=self._target.schema, names=list(names)))
        self._relations = {
            names[row.name]: Relation(
                row.oid,
                frozenset(row.columns),
                frozenset((row.readable or ()) if row.schema_usable else ()),
                frozenset(row.indexes),
                row.sequence_oid,
            )
            for row in rows
        }
        if "execution_entity" not in self._relations:
            raise CollectionError("missing", self._not_found())
        self._role, self._schema_usable = rows[0].role, rows[0].schema_usable
        if self.can_read("execution_entity", *_EXECUTION_COLUMNS):
            self._refreshed_at = time.monotonic()

    def require_executions(self) -> None:
        self.refresh()
        if not self.has("execution_entity", *_EXECUTION_COLUMNS):
            raise CollectionError("missing", "execution_entity lacks columns that n8n has had since 1.10.")
        if not self.can_read("execution_entity", *_EXECUTION_COLUMNS):
            remedy = self.grant("execution_entity")
            raise CollectionError("denied", f"PostgreSQL denied execution_entity. Run: {remedy}")

    def relation(self, table: str) -> Relation | None:
        return self._relations.get(table)

    def has(self, table: str, *columns: str) -> bool:
        return table in self._relations and self._relations[table].columns.issuperset(columns)

    def can_read(self, table: str, *columns: str) -> bool:
        return table in self._relations and self._relations[table].readable.issuperset(columns)

    def has_index(self, table: str, columns: str) -> bool:
        return table in self._relations and any(i.startswith(columns) for i in self._relations[table].indexes)

    @property
    def n8n_major(self) -> int:
        newer = self.has("execution_entity", "storedAt") or self.has("execution_data", "workflowVersionId")
        return 2 if newer else 1

    def column(self, table: str, alias: str, name: str, otherwise: sql.Composable) -> sql.Composable:
        return sql.Identifier(alias, name) if self.can_read(table, name) else otherwise

    def grant(self, table: str, columns: Iterable[str] = ()) -> str:
        role, schema = sql.Identifier(self._role).as_string(), sql.Identifier(self._target.schema).as_string()
        listed = ", ".join(sql.Identifier(c).as_string() for c in columns if self.has(table, c))
        what = f"SELECT ({listed})" if listed else "SELECT"
        usage = "" if self._schema_usable else f"GRANT USAGE ON SCHEMA {schema} TO {role}; "
        return f"{usage}GRANT {what} ON {self._identifiers[table].as_string()} TO {role};"

    def gap(self, table: str, consequence: str, columns: Iterable[str] = ()) -> Gap:
        return Gap(table, f"{table} cannot be read, so {consequence}.", self.grant(table, columns))

    def fragment(self, name: str, **values: Any) -> sql.Composed:
        return query_text(name).format(**self._identifiers, **values)

    def query(self, name: str, **values: Any) -> list[Any]:
        """Runs sql/NAME.sql. `{table}` stands for a table and any other `{name}` for one of `values`."""
        try:
            return self._link.query(self.fragment(name, **values), by_index=True)
        except CollectionError as error:
            if error.failure.kind not in ("locked", "slow"):
                self._refreshed_at = None
            raise

    def _not_found(self) -> str:
        table = self._identifiers["execution_entity"].as_string()
        message = f"The PostgreSQL database {self._target.parameters['dbname']} has no table {table}."
        for row in self._link.query(query_text("other_schemas")):
            prefix = row.name.removesuffix("execution_entity")
            return f"{message} n8n's tables are at DB_POSTGRESDB_SCHEMA={row.schema} DB_TABLE_PREFIX={prefix}"
        settings = f"{self._target.names.database}, DB_POSTGRESDB_SCHEMA and DB_TABLE_PREFIX"
        return f"{message} If n8n has started once, check {settings}."
