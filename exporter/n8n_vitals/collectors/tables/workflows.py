"""Workflows' names and settings, and the outline of their definitions."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from sys import intern
from typing import Any

from n8n_vitals.collectors.payloads.flatted import UndecodableError, Value, parse_json
from n8n_vitals.collectors.payloads.schedules import timezone_of
from n8n_vitals.collectors.payloads.steps import Definition, definition_of
from n8n_vitals.collectors.payloads.triggers import Entrance
from n8n_vitals.collectors.tables.base import Sql, Tables, identifier, stamp_of
from n8n_vitals.collectors.tables.error_workflows import with_error_workflows
from n8n_vitals.collectors.tables.labels import with_labels
from n8n_vitals.collectors.tables.timeouts import Timeouts
from n8n_vitals.collectors.webhook_calls import Routes
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading
from n8n_vitals.model.triggers import Trigger

MAX_WORKFLOWS = 20_000
ROWS_A_QUERY = 1000
"""SQLite keeps a workflow's settings behind its nodes, so to list them all at once would hold n8n up."""
MAX_ROWS = 200_000
DEFINITIONS_A_READING = 1000
"""In each sample, until all have been read."""
DEFINITIONS_A_QUERY = 50
MAX_DEFINITION_BYTES = 1_000_000
QUERY_BYTES = 4_000_000
BUDGET_BYTES = 24_000_000
BUDGET_SECONDS = 2.0

COLUMNS = ("id", "name", "active", "activeVersionId", "versionId", "settings", "nodes")
HISTORY_COLUMNS = ("versionId", "nodes")
PUBLICATION_COLUMNS = ("workflowId", "createdAt")


class WorkflowsCollector:
    name = "workflows"

    def __init__(self, tables: Tables, timeouts: Timeouts, routes: Routes, caller_policy: str) -> None:
        self._tables = tables
        self._timeouts = timeouts
        self._caller_policy = caller_policy
        self._definitions: dict[str, tuple[str | None, Definition | None]] = {}
        """By workflow id, with the version that was read."""
        self._last = WorkflowsReading()
        self._routes = routes
        self._running: dict[str, Definition] = {}
        """Those that the last reading was made from."""
        self._unread: dict[str, None] = {}
        """The workflows whose definitions are new or edited, active ones first."""
        self._from_history: Mapping[str, str] = {}

    def collect(self, gaps: list[Gap]) -> WorkflowsReading:
        tables, table = self._tables, "workflow_entity"
        tables.refresh()
        if not tables.can_read(table, "id", "name"):
            gaps.append(tables.gap(table, "workflows are shown by id only", COLUMNS))
            return WorkflowsReading()
        if hidden := [c for c in COLUMNS if tables.has(table, c) and not tables.can_read(table, c)]:
            message = f"Some columns of {table} cannot be read, so workflows' settings or nodes are unknown."
            gaps.append(Gap(table, message, tables.grant(table, hidden)))
        rows = self._list()
        definitions = self._running = self._running_definitions(rows, gaps)
        workflow_by_path = {
            path: row.id
            for row in rows
            if row.active and row.id in definitions
            for path in definitions[row.id].webhook_paths
        }
        published = self._publications([row.id for row in rows if row.active], gaps)
        read = (
            _workflow(row, definitions.get(row.id), workflow_by_path, published.get(row.id)) for row in rows
        )
        checked = with_error_workflows(tables, list(read), definitions, self._caller_policy)
        # The last reading is held in several places, so what has not changed must not be there twice.
        known = {workflow.id: workflow for workflow in self._last.workflows}
        workflows = tuple(
            known[one.id] if known.get(one.id) == one else one for one in with_labels(tables, checked)
        )
        self._timeouts.note(workflows)
        if workflows != self._last.workflows:
            self._last = WorkflowsReading(workflows)
            self._routes.publish({w.id: self.entrances(w.id) for w in workflows}, set(self.published()))
        return self._last

    @property
    def listed(self) -> tuple[Workflow, ...]:
        return self._last.workflows

    def entrances(self, workflow_id: str) -> tuple[Entrance, ...]:
        """Of its published version, or if it has none, of its draft. Empty while that is not known."""
        definition = self._running.get(workflow_id)
        return (definition and definition.entrances) or ()

    @property
    def can_tell_what_is_published(self) -> bool:
        return self._tables.can_read("workflow_entity", "id", "name", "active")

    def published(self) -> dict[str, str | None]:
        """The version of each, as of the last reading."""
        return {workflow.id: workflow.version for workflow in self._last.workflows if workflow.active}

    def published_now(self, ids: list[str]) -> dict[str, str | None]:
        rows = self._tables.query("published_versions", ids=ids, **self._publication_columns()) if ids else []
        return {row.id: row.version for row in rows}

    def unpublished(self) -> list[str]:
        return [
            workflow.id for workflow in self._last.workflows if not (workflow.active or workflow.archived)
        ]

    def _list(self) -> list[Any]:
        """The active ones first."""
        tables, table = self._tables, "workflow_entity"
        active: list[Any] = []
        others: list[Any] = []
        after = ""
        for _ in range(MAX_ROWS // ROWS_A_QUERY):
            rows = tables.query(
                "workflows",
                **self._publication_columns(),
                archived=tables.column(table, "w", "isArchived", False),
                settings=tables.column(table, "w", "settings"),
                after=after,
                limit=ROWS_A_QUERY,
            )
            for row in rows:
                (active if row.active else others).append(row)
            del active[MAX_WORKFLOWS:], others[MAX_WORKFLOWS - len(active) :]
            if len(rows) < ROWS_A_QUERY or len(active) == MAX_WORKFLOWS:
                break
            after = rows[-1].id
        return active + others

    def _publication_columns(self) -> dict[str, Sql]:
        tables, table = self._tables, "workflow_entity"
        active = tables.column(table, "w", "active", False)
        if tables.n8n_major > 1 and tables.can_read(table, "activeVersionId"):
            active = Sql(f'{active} OR w."activeVersionId" IS NOT NULL')
        return {
            "active": active,
            "version": tables.column(table, "w", "versionId"),
            "published": tables.column(table, "w", "activeVersionId"),
        }

    def _running_definitions(self, rows: list[Any], gaps: list[Gap]) -> dict[str, Definition]:
        """What runs is the published version. workflow_entity holds the draft, which may be newer."""
        tables = self._tables
        edited = {row.id: row.published for row in rows if row.published not in (None, row.version)}
        from_history = edited if tables.can_read("workflow_history", *HISTORY_COLUMNS) else {}
        versions = {intern(row.id): from_history.get(row.id, row.version) for row in rows}
        self._definitions = {w: known for w, known in self._definitions.items() if w in versions}
        known, self._from_history = self._definitions, from_history
        self._unread = {
            w: None for w, version in versions.items() if w not in known or known[w][0] != version
        }
        self.read_more_definitions()
        definitions = {}
        for w, (version, definition) in self._definitions.items():
            # The schedule of any other version says nothing about when the workflow is due.
            if definition and version != edited.get(w, versions[w]):
                definitions[w] = replace(definition, schedules=(), entrances=None)
            elif definition:
                definitions[w] = definition
        if edited and not from_history:
            consequence = "an edited workflow is known only by its draft, and its schedule is not watched"
            gaps.append(tables.gap("workflow_history", consequence, HISTORY_COLUMNS))
        return definitions

    def read_more_definitions(self) -> None:
        """They become part of the next reading."""
        if not self._tables.can_read("workflow_entity", "nodes"):
            return
        known, from_history = self._definitions, self._from_history
        stale, budget = list(islice(self._unread, DEFINITIONS_A_READING)), BUDGET_BYTES
        deadline = time.monotonic() + BUDGET_SECONDS
        while stale and budget > 0 and time.monotonic() < deadline:
            batch, stale = stale[:DEFINITIONS_A_QUERY], stale[DEFINITIONS_A_QUERY:]
            drafts = {w: w for w in batch if w not in from_history}
            published = {from_history[w]: w for w in batch if w in from_history}
            for w, text, nodes in (
                *self._nodes("workflow_entity", "id", drafts),
                *self._nodes("workflow_history", "versionId", published),
            ):
                budget -= len(nodes)
                # It may have been saved again since the list was read.
                version = text and intern(text)
                del self._unread[w]
                known[w] = (version, None)
                with suppress(UndecodableError):
                    known[w] = (version, definition_of(parse_json(nodes)))

    def _nodes(
        self, table: str, key: str, workflow_by_key: Mapping[str, str]
    ) -> list[tuple[str, str | None, str]]:
        """Each with its workflow's id and its version."""
        if not workflow_by_key:
            return []
        rows = self._tables.readable_rows(
            "workflow_nodes",
            source=self._tables.name(table),
            key=identifier(key),
            version=self._tables.column(table, "w", "versionId"),
            ids=list(workflow_by_key),
            max_bytes=MAX_DEFINITION_BYTES,
            budget=QUERY_BYTES,
        )
        return [(workflow_by_key[row.id], row.version, row.nodes or "") for row in rows]

    def _publications(self, ids: list[str], gaps: list[Gap]) -> dict[str, float]:
        tables, table = self._tables, "workflow_publish_history"
        if not ids or not tables.has(table):
            return {}
        if not tables.can_read(table, *PUBLICATION_COLUMNS):
            consequence = "a schedule that was missed before n8n-vitals started is not reported"
            gaps.append(tables.gap(table, consequence, PUBLICATION_COLUMNS))
            return {}
        return {
            row.id: at
            for first in range(0, len(ids), ROWS_A_QUERY)
            for row in tables.query("publications", ids=ids[first : first + ROWS_A_QUERY])
            if (at := stamp_of(row.published))
        }


def _workflow(
    row: Any, definition: Definition | None, workflow_by_path: Mapping[str, str], published: float | None
) -> Workflow:
    settings = Value(None)
    with suppress(UndecodableError):
        settings = parse_json(row.settings or "null")
    timeout = settings["executionTimeout"].number or 0
    return Workflow(
        id=intern(row.id),
        name=row.name,
        active=row.active,
        version=(running := row.published or row.version) and intern(running),
        saves_successes={"all": True, "none": False}.get(settings["saveDataSuccessExecution"].text),
        saves_failures=settings["saveDataErrorExecution"].text != "none",
        timeout_seconds=int(timeout) if timeout > 0 else None,
        caller_waits=definition is not None and definition.caller_waits,
        scheduled=definition is not None and definition.scheduled,
        steps=None if definition is None else definition.linked_steps(workflow_by_path),
        schedules=definition.schedules if definition and row.active else (),
        timezone=timezone_of(settings),
        published_stamp=published,
        triggers=_triggers(definition) if row.active else (),
        error_workflow_id=_error_workflow_id(settings),
        saves_trigger_errors=settings["saveDataErrorExecution"].text != "none",
        archived=row.archived,
    )


def _triggers(definition: Definition | None) -> tuple[Trigger, ...] | None:
    if definition is None or definition.entrances is None:
        return None
    return tuple(entrance.trigger for entrance in definition.entrances)


def _error_workflow_id(settings: Value) -> str | None:
    """The editor stores `DEFAULT` for none, and early releases stored a number."""
    named = settings["errorWorkflow"]
    text = named.text if named.number is None else str(int(named.number))
    return intern(text) if text != "DEFAULT" and re.fullmatch(r"[\w-]{1,36}", text, re.ASCII) else None
