"""Workflows' names and settings, and the outline of their definitions."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from n8n_vitals.collectors.payloads.flatted import UndecodableError, Value, parse_json
from n8n_vitals.collectors.payloads.steps import Definition, definition_of
from n8n_vitals.collectors.tables.base import Sql, Tables
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading

MAX_WORKFLOWS = 10_000
DEFINITIONS_A_READING = 500
DEFINITIONS_A_QUERY = 50
MAX_DEFINITION_BYTES = 1_000_000
BUDGET_BYTES = 8_000_000

COLUMNS = ("id", "name", "active", "activeVersionId", "versionId", "settings", "nodes")


class WorkflowsCollector:
    name = "workflows"

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._definitions: dict[str, tuple[str | None, Definition | None]] = {}
        """By workflow id, with the version that was read."""

    def collect(self, gaps: list[Gap]) -> WorkflowsReading:
        tables, table = self._tables, "workflow_entity"
        tables.refresh()
        if not tables.can_read(table, "id", "name"):
            gaps.append(tables.gap(table, "workflows are shown by id only", COLUMNS))
            return WorkflowsReading()
        if hidden := [c for c in COLUMNS if tables.has(table, c) and not tables.can_read(table, c)]:
            message = f"Some columns of {table} cannot be read, so workflows' settings or nodes are unknown."
            gaps.append(Gap(table, message, tables.grant(table, hidden)))
        active = tables.column(table, "w", "active", False)
        if tables.n8n_major > 1 and tables.can_read(table, "activeVersionId"):
            active = Sql(f'{active} OR w."activeVersionId" IS NOT NULL')
        rows = tables.query(
            "workflows",
            active=active,
            version=tables.column(table, "w", "versionId"),
            settings=tables.column(table, "w", "settings"),
            limit=MAX_WORKFLOWS,
        )
        versions = {row.id: row.version for row in rows}
        self._definitions = {w: known for w, known in self._definitions.items() if w in versions}
        if tables.can_read(table, "nodes"):
            self._read_definitions(versions)
        definitions = {w: definition for w, (_, definition) in self._definitions.items() if definition}
        workflow_by_path = {
            path: row.id
            for row in rows
            if row.active and row.id in definitions
            for path in definitions[row.id].webhook_paths
        }
        return WorkflowsReading(
            tuple(_workflow(row, definitions.get(row.id), workflow_by_path) for row in rows)
        )

    def _read_definitions(self, versions: Mapping[str, str | None]) -> None:
        """Those that are new or edited, active workflows first."""
        known = self._definitions
        stale = [w for w, version in versions.items() if w not in known or known[w][0] != version]
        stale, budget = stale[:DEFINITIONS_A_READING], BUDGET_BYTES
        while stale and budget > 0:
            batch, stale = stale[:DEFINITIONS_A_QUERY], stale[DEFINITIONS_A_QUERY:]
            caps = {"max_bytes": MAX_DEFINITION_BYTES, "budget": BUDGET_BYTES // 2}
            for row in self._tables.query("workflow_nodes", ids=batch, **caps):
                budget -= len(row.nodes or "")
                known[row.id] = (versions[row.id], None)
                with suppress(UndecodableError):
                    known[row.id] = (versions[row.id], definition_of(parse_json(row.nodes or "")))


def _workflow(row: Any, definition: Definition | None, workflow_by_path: Mapping[str, str]) -> Workflow:
    settings = Value(None)
    with suppress(UndecodableError):
        settings = parse_json(row.settings or "null")
    timeout = settings["executionTimeout"].number or 0
    return Workflow(
        id=row.id,
        name=row.name,
        active=row.active,
        version=row.version,
        saves_successes={"all": True, "none": False}.get(settings["saveDataSuccessExecution"].text),
        timeout_seconds=int(timeout) if timeout > 0 else None,
        caller_waits=definition is not None and definition.caller_waits,
        scheduled=definition is not None and definition.scheduled,
        steps=None if definition is None else definition.linked_steps(workflow_by_path),
    )
