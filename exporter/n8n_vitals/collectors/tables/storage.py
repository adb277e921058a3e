"""How much n8n stores, and how far pruning and vacuum are behind."""

from collections import Counter
from dataclasses import replace
from typing import Any

from n8n_vitals.collectors.clock import N8nClock
from n8n_vitals.collectors.tables.base import NO_TIME, Tables, stamp_of
from n8n_vitals.collectors.tables.schema import read_version, schema_gaps
from n8n_vitals.collectors.tables.table_survey import TableSurvey
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.storage import EXECUTION_TABLES, StorageReading, Table

MAX_SOFT_DELETED = 10_000
MAX_EXEMPT = 20_000
"""Old waiting or annotated executions that are passed over in search of a prunable one."""
MAX_COUNTED = 100_000
DAY_SAMPLE = 1000


class StorageCollector:
    name = "storage"

    def __init__(self, tables: Tables, clock: N8nClock, deployment: Deployment) -> None:
        self._tables = tables
        self._clock = clock
        self._deployment = deployment
        self._survey = TableSurvey(tables, deployment.table_prefix)

    def collect(self, gaps: list[Gap]) -> StorageReading:
        tables = self._tables
        tables.require_executions()
        version = read_version(tables, gaps)
        gaps += schema_gaps(tables, version, on_postgres=self._deployment.database_type == "postgres")
        measured = tables.measure((*EXECUTION_TABLES, "execution_annotations"))
        sizes = {table.name: table for table in measured.tables}
        [pruning] = tables.query(
            "pruning",
            created=tables.column("execution_entity", "e", "createdAt", NO_TIME),
            max_exempt=MAX_EXEMPT,
            max_soft_deleted=MAX_SOFT_DELETED,
            **self._exemption(sizes.get("execution_annotations"), gaps),
        )
        self._clock.tick(pruning.now)
        last_day_executions, last_day_bytes = self._last_day()

        def age(stamp: float | None) -> float | None:
            return None if stamp is None or not stamp_of(stamp) else self._clock.age(stamp)

        return replace(
            measured,
            tables=tuple(table for table in measured.tables if table.name != "execution_annotations"),
            oldest_execution_seconds=age(pruning.oldest),
            oldest_prunable_seconds=age(pruning.prunable_stopped),
            over_count_seconds=age(self._over_count(pruning, sizes.get("execution_entity"))),
            oldest_soft_deleted_seconds=age(pruning.oldest_soft_deleted),
            soft_deleted=pruning.soft_deleted,
            last_day_executions=last_day_executions,
            last_day_bytes=last_day_bytes,
            data_tables=self._survey.data_tables(gaps),
            other_tables=self._survey.other_tables(gaps),
            n8n_version=".".join(map(str, version)) if version else None,
        )

    def _exemption(self, annotations: Table | None, gaps: list[Gap]) -> dict[str, Any]:
        """n8n never prunes an annotated execution. If we cannot tell which, the oldest may all be."""
        if self._tables.can_read("execution_annotations", "executionId"):
            return {"annotated": self._tables.fragment("annotated"), "skip": 0}
        skip = (annotations.live_rows or 1) if annotations is not None and annotations.heap_bytes else 0
        if skip:
            gaps.append(
                self._tables.gap("execution_annotations", "pruning lag is estimated", ["executionId"])
            )
        return {"annotated": False, "skip": skip}

    def _over_count(self, pruning: Any, table: Table | None) -> float | None:
        limit = self._deployment.retention.max_count
        within_limit = table is not None and (table.live_rows or 0) <= limit
        if limit <= 0 or not stamp_of(pruning.prunable_stopped) or (limit > MAX_COUNTED and within_limit):
            return None
        rows = self._tables.query(
            "over_count",
            since=pruning.prunable_stopped - 0.0005,
            offset=min(limit, MAX_COUNTED),
            beyond_cap=limit > MAX_COUNTED,
            prunable_id=pruning.prunable_id,
            limit=limit,
        )
        return rows[0].stamp if rows else None

    def _last_day(self) -> tuple[int, dict[str, int] | None]:
        tables = self._tables
        readable = tables.can_read("execution_data", "executionId", "data", "workflowData")
        sized = self._deployment.read_payloads and readable
        [day] = tables.query("last_day_span", limit=DAY_SAMPLE)
        ids, weight = tables.fragment("listed_ids", ids=day.earliest), 1.0
        if len(day.earliest) == DAY_SAMPLE:
            weight = max(1.0, (day.high - day.low + 1) / DAY_SAMPLE)
            ids = tables.fragment("spread_ids", low=day.low, step=weight, count=DAY_SAMPLE)
        rows = tables.query(
            "last_day",
            ids=ids,
            json_size=tables.column("execution_entity", "e", "jsonSizeBytes", 0),
            sizes=tables.fragment("sizes_stored" if sized else "sizes_unknown"),
        )
        stored = Counter({row.workflow_id: round(row.stored_bytes * weight) for row in rows})
        known = sized or tables.can_read("execution_entity", "jsonSizeBytes")
        count = max(len(day.earliest), round(sum(row.count for row in rows) * weight))
        return count, dict(stored.most_common(100)) if known else None
