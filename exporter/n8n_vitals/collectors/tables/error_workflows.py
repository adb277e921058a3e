"""Whether n8n could run each workflow's error workflow, by the tests in its `executeErrorWorkflow`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from n8n_vitals.collectors.payloads.flatted import UndecodableError, Value, parse_json
from n8n_vitals.collectors.payloads.steps import Definition
from n8n_vitals.collectors.tables.base import Tables
from n8n_vitals.model.readings.executions import ErrorWorkflowFault, Workflow


@dataclass(frozen=True, slots=True)
class _Handler:
    fault: ErrorWorkflowFault | None
    """That holds for every caller."""
    policy: str
    callers: frozenset[str]


def with_error_workflows(
    tables: Tables,
    workflows: Sequence[Workflow],
    definitions: Mapping[str, Definition],
    default_policy: str,
) -> Iterator[Workflow]:
    """They are read by id, because the list of workflows has a cap, and what it lacks may still exist."""
    named = sorted({workflow.error_workflow_id for workflow in workflows if workflow.error_workflow_id})
    rows = _rows(tables, named) if named else []
    handlers = {row.id: _handler(tables, row, definitions.get(row.id), default_policy) for row in rows}
    owners = _owners(
        tables,
        (
            key
            for workflow in workflows
            if (handler := handlers.get(workflow.error_workflow_id))
            and handler.policy == "workflowsFromSameOwner"
            for key in (workflow.id, workflow.error_workflow_id)
        ),
    )
    archived = {workflow.id for workflow in workflows if workflow.archived}
    for workflow in workflows:
        key = workflow.error_workflow_id
        fault = _fault(workflow.id, key, handlers.get(key), owners) if key else None
        fault = "archived" if fault == "unpublished" and key in archived else fault
        yield replace(workflow, error_workflow_fault=fault) if fault else workflow


def _rows(tables: Tables, ids: list[str]) -> list[Any]:
    return tables.query(
        "error_workflows",
        ids=ids,
        published=tables.column("workflow_entity", "w", "activeVersionId", "unknown"),
    )


def _handler(tables: Tables, row: Any, definition: Definition | None, default_policy: str) -> _Handler:
    fault: ErrorWorkflowFault | None = None
    # 1.x runs whatever was saved last, even of an archived workflow. Both run a disabled Error Trigger.
    if tables.n8n_major > 1 and not row.published:
        fault = "unpublished"
    elif definition and definition.entrances is not None and not definition.has_error_trigger:
        fault = "no_error_trigger"
    settings = Value(None)
    with suppress(UndecodableError):
        settings = parse_json(row.settings or "null")
    callers = frozenset(map(str.strip, settings["callerIds"].text.split(",")))
    # Settings that were too long to read may hold any policy.
    policy = (
        settings["callerPolicy"].text or default_policy if settings.is_object or not row.settings else "any"
    )
    return _Handler(fault, policy, callers)


def _owners(tables: Tables, ids: Iterable[str | None]) -> dict[str, str]:
    """The id of each workflow's project. Two projects may have the same name."""
    wanted = sorted(set(filter(None, ids)))
    if not wanted or not tables.can_read("shared_workflow", "workflowId", "projectId", "role"):
        return {}
    return {row.id: row.project for row in tables.query("workflow_owners", ids=wanted)}


def _fault(
    caller: str, key: str, handler: _Handler | None, owners: Mapping[str, str]
) -> ErrorWorkflowFault | None:
    if handler is None:
        return "missing"
    if handler.fault:
        return handler.fault
    if handler.policy == "none" or (handler.policy == "workflowsFromAList" and caller not in handler.callers):
        return "caller_not_allowed"
    if handler.policy == "workflowsFromSameOwner" and caller in owners and key in owners:
        return "other_project" if owners[caller] != owners[key] else None
    return None
