"""Which n8n this is, and what its tables lack of all that we read."""

from collections.abc import Iterator
from dataclasses import dataclass

from n8n_vitals.collectors.tables.base import Tables
from n8n_vitals.model.readings import SCHEMA_GAP, Gap

VERSION_COLUMNS = ("id", "major", "minor", "patch")

Version = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Need:
    table: str
    columns: str
    loss: str
    """What goes without it, to follow "so"."""
    since: Version = (1, 0)
    """A release that is known to have it. In an earlier one it is not missed."""
    postgres_only: bool = False


_NO_STARTS = "triggers that did not start go unseen"
NEEDS = (
    Need("execution_entity", "createdAt", "the time that executions wait is unknown", (1, 70)),
    Need("execution_entity", "retryOf retrySuccessId", "an execution's retries are not shown"),
    Need("execution_entity", "storedAt jsonSizeBytes", "payloads outside the database go unseen", (2, 40)),
    Need("execution_data", "executionId data workflowData", "time by node, hosts and errors are unknown"),
    Need("execution_annotations", "executionId", "pruning lag may be too high", (1, 70)),
    Need(
        "binary_data",
        "sourceType sourceId fileSize createdAt",
        "files that nothing removes go unseen",
        (2, 0),
    ),
    Need("data_table", "id name createdAt", "data tables are shown by id only, or not at all", (2, 0)),
    Need("insights_raw", "id timestamp", "a stalled compaction shows late", (2, 0)),
    Need("insights_raw", "metaId type value", "the run times of unsaved runs may be unknown", (2, 0)),
    Need("insights_metadata", "metaId workflowId", "the run times of unsaved runs may be unknown", (2, 0)),
    Need("workflow_entity", "id name", "workflows are shown by id only"),
    Need("workflow_entity", "nodes versionId", "triggers, hosts and edits are unknown"),
    Need("workflow_entity", "settings", "the timeouts and time zones of workflows are unknown"),
    Need("workflow_entity", "activeVersionId", "it is not known which version is published", (2, 0)),
    Need("workflow_history", "versionId nodes", "drafts are read in place of published versions", (2, 0)),
    Need("workflow_publish_history", "workflowId createdAt", "times of publishing are unknown", (2, 0)),
    Need("workflow_publish_history", "event userId", "it is unknown who unpublished a workflow", (2, 0)),
    Need("workflow_publication_trigger_status", "workflowId nodeId versionId status", _NO_STARTS, (2, 40)),
    Need("workflow_publication_outbox", "id workflowId publishedVersionId status", _NO_STARTS, (2, 40)),
    Need("webhook_entity", "workflowId node method", "webhooks that are not registered go unseen"),
    Need("poller_state", "workflowId nodeId consecutiveErrors", "failed polls may go unseen", (2, 40)),
    Need("workflow_statistics", "workflowId name count latestEvent", "unsaved runs may go uncounted"),
    Need(
        "workflow_statistics_delta", "id workflowId name createdAt", "runs may be counted late", (2, 40), True
    ),
    Need("workflows_tags", "workflowId tagId", "tags are unknown"),
    Need("tag_entity", "id name", "tags are unknown"),
    Need("shared_workflow", "workflowId projectId role", "projects are unknown", (1, 70)),
    Need("project", "id name type", "projects are unknown", (1, 70)),
)


def read_version(tables: Tables, gaps: list[Gap]) -> Version | None:
    """Of the n8n that last started on this database. Only 2.x keeps it."""
    table = "instance_version_history"
    if tables.can_read(table, *VERSION_COLUMNS):
        return next((tuple(map(int, row)) for row in tables.query("n8n_version")), None)
    if tables.has(table):
        gaps.append(tables.gap(table, "n8n's version may be unknown", VERSION_COLUMNS))
    return None


def schema_gaps(tables: Tables, version: Version | None, *, on_postgres: bool) -> Iterator[Gap]:
    for need in NEEDS:
        if need.since > (version or (tables.n8n_major, 0)) or (need.postgres_only and not on_postgres):
            continue
        if lack := tables.lack(need.table, need.columns.split()):
            yield Gap(SCHEMA_GAP, f"{lack}, so {need.loss}.", "")
