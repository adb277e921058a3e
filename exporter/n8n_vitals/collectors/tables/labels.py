"""Workflows' tags and projects. The diagnosis does not need them, so a missing grant is no fault."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from sys import intern

from n8n_vitals.collectors.payloads.flatted import label
from n8n_vitals.collectors.tables.base import Tables
from n8n_vitals.model.readings.executions import Workflow

MAX_ROWS = 30_000


def with_labels(tables: Tables, workflows: Iterable[Workflow]) -> Iterator[Workflow]:
    tags: dict[str, list[str]] | None = None
    if tables.can_read("workflows_tags", "workflowId", "tagId") and tables.can_read(
        "tag_entity", "id", "name"
    ):
        tags = defaultdict(list)
        for row in tables.query("workflow_tags", limit=MAX_ROWS):
            tags[row.workflow_id].append(intern(label(row.name)))
    projects = {}
    if tables.can_read("shared_workflow", "workflowId", "projectId", "role") and tables.can_read(
        "project", "id", "name", "type"
    ):
        for row in tables.query("workflow_projects", limit=MAX_ROWS):
            # A personal project is called "First Last <email>", and the address is not ours to keep.
            name = row.name.partition("<")[0].strip() if row.type == "personal" else row.name
            projects[row.workflow_id] = intern(label(name or "Personal"))
    return (
        replace(
            it, tags=None if tags is None else tuple(sorted(tags.get(it.id, ()))), project=projects.get(it.id)
        )
        for it in workflows
    )
