"""n8n's tables as this release and this login have them, whichever database holds them."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.storage import OtherTable, StorageReading

NAMES = (
    "execution_entity",
    "execution_data",
    "execution_annotations",
    "binary_data",
    "data_table",
    "instance_version_history",
    "workflow_entity",
    "workflow_history",
    "workflow_publish_history",
    "workflow_publication_trigger_status",
    "workflow_publication_outbox",
    "webhook_entity",
    "poller_state",
    "workflow_statistics",
    "workflow_statistics_delta",
    "insights_raw",
    "insights_metadata",
    "workflows_tags",
    "tag_entity",
    "shared_workflow",
    "project",
)
REFRESH_SECONDS = 20.0
_YEAR_3000 = 32_503_680_000

_EXECUTION_COLUMNS = ("id", "workflowId", "status", "mode", "startedAt", "stoppedAt", "waitTill", "deletedAt")


class Sql(str):
    """Text that goes into a query as it is. Any other value goes in as a literal."""


NO_TIME = Sql("CAST(NULL AS timestamptz)")


def identifier(*parts: str) -> Sql:
    return Sql(".".join('"' + part.replace('"', '""') + '"' for part in parts))


def stamp_of(seconds: float | None) -> float | None:
    """None for what is no time at which anything ran, such as PostgreSQL's `infinity` or the year 1."""
    return seconds if seconds is not None and 0 < seconds < _YEAR_3000 else None


@cache
def sql_file(package: str, name: str) -> str:
    """A file of the package's sql/, without its comments."""
    text = resources.files(package).joinpath("sql", f"{name}.sql").read_text(encoding="utf-8")
    return re.sub(r"^\s*--.*\n", "", text, flags=re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Relation:
    identity: int
    """Changes when the table is replaced, as by a restore."""
    columns: frozenset[str]
    readable: frozenset[str]
    indexes: frozenset[str]
    """Each as its columns, joined by commas."""


class Tables(ABC):
    """Each database has a file in its sql/ for every query, with the same placeholders and columns."""

    def __init__(self, package: str, placeholders: dict[str, Any]) -> None:
        """`placeholders` are the values that every query may use, among them one for each of NAMES."""
        self._package = package
        self._placeholders = placeholders
        self._relations: dict[str, Relation] = {}
        self._refreshed_at: float | None = None
        self.restores = 0
        """Rises when ids may have come to mean other rows. Whatever is kept by id is then read anew."""

    @abstractmethod
    def measure(self, tables: Iterable[str]) -> StorageReading:
        """The part of a storage reading that only the database itself knows: sizes and unused space."""

    @abstractmethod
    def every_table(self, stem: str, limit: int) -> dict[str, int]:
        """Bytes by name, without the prefix. Those whose full name starts with `stem` are left out."""

    @abstractmethod
    def orphans(self, table_bytes: int) -> OtherTable:
        """The files in binary_data that pruning will never find, from a sample."""

    @abstractmethod
    def grant(self, table: str, columns: Iterable[str] = ()) -> str:
        """What a person must do so that we can read the table."""

    @abstractmethod
    def _read_relations(self) -> dict[str, Relation]: ...

    @abstractmethod
    def _not_found(self) -> str:
        """Says that execution_entity is not there, and which setting to check."""

    @abstractmethod
    def _literal(self, value: Any) -> str:
        """Of text, a number, a boolean, None, a list of those, or a set of ids."""

    @abstractmethod
    def _run(self, statement: Sql) -> list[Any]: ...

    def refresh(self) -> None:
        """Notices new tables, columns and grants. Fails when n8n's schema is not there."""
        if self._refreshed_at is not None and time.monotonic() - self._refreshed_at < REFRESH_SECONDS:
            return
        self._relations = self._read_relations()
        if "execution_entity" not in self._relations:
            raise CollectionError("missing", self._not_found())
        if self.can_read("execution_entity", *_EXECUTION_COLUMNS):
            self._refreshed_at = time.monotonic()

    def require_executions(self) -> None:
        self.refresh()
        if lack := self.lack("execution_entity", _EXECUTION_COLUMNS):
            raise CollectionError("missing", f"{lack}. n8n-vitals needs the schema of n8n 1.10 to 2.x.")
        if not self.can_read("execution_entity", *_EXECUTION_COLUMNS):
            remedy = self.grant("execution_entity")
            raise CollectionError("denied", f"The database denied execution_entity. Run: {remedy}")

    def n8n_running(self) -> bool | None:
        """None unless the database itself shows it."""
        return None

    def relation(self, table: str) -> Relation | None:
        return self._relations.get(table)

    def has(self, table: str, *columns: str) -> bool:
        return table in self._relations and self._relations[table].columns.issuperset(columns)

    def lack(self, table: str, columns: Iterable[str]) -> str | None:
        """What the schema lacks of these, in words."""
        if not self.has(table):
            return f"n8n's database has no table {table}"
        missing = [column for column in columns if not self.has(table, column)]
        return f"{table} has no column {' or '.join(missing)}" if missing else None

    def can_read(self, table: str, *columns: str) -> bool:
        return table in self._relations and self._relations[table].readable.issuperset(columns)

    def has_index(self, table: str, columns: str) -> bool:
        return table in self._relations and any(i.startswith(columns) for i in self._relations[table].indexes)

    @property
    def n8n_major(self) -> int:
        newer = self.has("execution_entity", "storedAt") or self.has("execution_data", "workflowVersionId")
        return 2 if newer else 1

    def name(self, table: str) -> Sql:
        """As a query spells it."""
        return self._sql(self._placeholders[table])

    def column(self, table: str, alias: str, name: str, otherwise: Any = None) -> Sql:
        """`alias.name`, or where that cannot be read, the value `otherwise`."""
        return identifier(alias, name) if self.can_read(table, name) else self._sql(otherwise)

    def gap(self, table: str, consequence: str, columns: Iterable[str] = ()) -> Gap:
        return Gap(table, f"{table} cannot be read, so {consequence}.", self.grant(table, columns))

    def fragment(self, name: str, **values: Any) -> Sql:
        """The text of sql/NAME.sql. `{table}` stands for a table and any other `{name}` for a value."""
        text, known = sql_file(self._package, name), self._placeholders | values
        return Sql(text.format_map({key: self._sql(value) for key, value in known.items() if key in text}))

    def query(self, name: str, **values: Any) -> list[Any]:
        """The rows of that text, as named tuples."""
        try:
            return self._run(self.fragment(name, **values))
        except CollectionError as error:
            if error.failure.kind not in ("locked", "slow"):
                self._refreshed_at = None
            raise

    def readable_rows(self, name: str, ids: set[Any] | list[Any], **values: Any) -> list[Any]:
        """Those of `query`, without the ids whose stored value the database itself cannot read."""
        try:
            return self.query(name, ids=ids, **values)
        except CollectionError as error:
            if error.failure.kind != "error":
                raise
        if len(ids) == 1:
            return []
        return [row for id in ids for row in self.readable_rows(name, type(ids)([id]), **values)]

    def _sql(self, value: Any) -> Sql:
        return value if isinstance(value, Sql) else Sql(self._literal(value))
