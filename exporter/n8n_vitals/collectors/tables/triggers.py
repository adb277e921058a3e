"""What n8n's tables record of triggers that do not work."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from n8n_vitals.collectors.handover import LatestExecutions
from n8n_vitals.collectors.payloads.errors import StoredError, category_of, classify
from n8n_vitals.collectors.payloads.flatted import Value, label
from n8n_vitals.collectors.payloads.nodes import Node
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import Tables, stamp_of
from n8n_vitals.collectors.tables.failed_polls import FailedPolls
from n8n_vitals.collectors.tables.payloads import Tracer
from n8n_vitals.collectors.tables.workflows import WorkflowsCollector
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.triggers import Record, TriggerError, TriggerFault, TriggersReading
from n8n_vitals.model.triggers import CALLED_KINDS

LOOK_SECONDS = 10.0
"""Failed polls are read in every sample, and the other records this often."""
MAX_FAULTS = 1000
"""For each record. One that has more cannot vouch for the other triggers."""
MAX_ROWS = 100_000
HANGS_SECONDS = 45.0
"""n8n's five tries to start a trigger are 15 s apart in all."""
UNPUBLISHED_A_LOOK = 2000

STATUS, OUTBOX = "workflow_publication_trigger_status", "workflow_publication_outbox"
COLUMNS = {
    STATUS: ("workflowId", "nodeId", "versionId", "status", "errorMessage", "updatedAt"),
    OUTBOX: ("id", "workflowId", "publishedVersionId", "status", "createdAt", "updatedAt"),
    "webhook_entity": ("workflowId", "node", "method"),
    "workflow_publish_history": ("workflowId", "createdAt", "event", "userId"),
}
RECORDS: dict[Record, tuple[tuple[str, ...], str]] = {
    "starts": ((STATUS, OUTBOX), "a trigger that did not start is not reported"),
    "registrations": (("webhook_entity",), "a webhook without a registration is not reported"),
    "unpublishing": (("workflow_publish_history",), "a workflow that n8n has unpublished is not reported"),
}


class TriggersCollector:
    name = "triggers"

    def __init__(
        self, tables: Tables, workflows: WorkflowsCollector, tracer: Tracer | None, latest: LatestExecutions
    ) -> None:
        self._tables = tables
        self._workflows = workflows
        self._latest = latest
        self._polls = FailedPolls(tables, workflows, tracer)
        self._due_at = 0.0
        self._looked = TriggersReading()
        self._gaps: list[Gap] = []
        self._starting: set[str] = set()
        """The workflows that n8n is about to publish, or is publishing."""
        self._rowless: set[tuple[str, str]] = set()
        """The webhooks that had no registration at the last look."""
        self._crashed_at: dict[str, float | None] = {}
        """For each unpublished workflow that was looked into: when it crashed, if n8n unpublished it."""

    def collect(self, gaps: list[Gap]) -> TriggersReading:
        if failure := self._latest.failure:
            raise CollectionError(failure.kind, failure.message)
        self._workflows.read_more_definitions()
        if time.monotonic() >= self._due_at:
            # A look that fails is not tried again at once, and leaves nothing stale behind.
            self._due_at = time.monotonic() + LOOK_SECONDS
            self._looked, self._gaps = TriggersReading(unread=tuple(RECORDS)), []
            self._looked = self._look()
        gaps += self._gaps
        finished = [run.execution for run in self._latest.finished]
        return replace(self._looked, failed_polls=self._polls.read(finished, gaps))

    def _look(self) -> TriggersReading:
        tables = self._tables
        readers: dict[Record, Callable[[], Iterable[TriggerFault]]] = {
            "starts": self._not_started,
            "registrations": self._unregistered,
            "unpublishing": self._switched_off,
        }
        faults: list[TriggerFault] = []
        read: list[Record] = []
        unread: list[Record] = []
        for record, (needed, consequence) in RECORDS.items():
            if not all(tables.has(table) for table in needed):
                continue
            denied = [table for table in needed if not tables.can_read(table, *COLUMNS[table])]
            self._gaps += [tables.gap(table, consequence, COLUMNS[table]) for table in denied]
            if denied or not self._workflows.can_tell_what_is_published:
                unread.append(record)
                continue
            found = list(readers[record]())
            faults += found[:MAX_FAULTS]
            (read if len(found) <= MAX_FAULTS else unread).append(record)
        return TriggersReading(tuple(faults), tuple(read), tuple(unread))

    def _not_started(self) -> Iterator[TriggerFault]:
        if not self._tables.can_read("workflow_entity", "activeVersionId"):
            return
        by_workflow = defaultdict(list)
        for row in self._tables.query("failed_starts", limit=10 * MAX_FAULTS):
            by_workflow[row.workflow_id].append(row)
        for workflow_id, rows in by_workflow.items():
            failed = {row.node_id for row in rows}
            triggers = tuple(e.trigger for e in self._workflows.entrances(workflow_id) if e.node_id in failed)
            since, cause = stamp_of(rows[0].since), _cause(rows[0].message or "")
            yield TriggerFault(workflow_id, "not_started", triggers, since, cause)

        attempts = self._tables.query("open_starts", rows=MAX_ROWS, limit=MAX_ROWS)
        self._starting = {row.workflow_id for row in attempts if row.status != "failed"}
        stuck: dict[str, Any] = {}
        for row in attempts:
            if row.status == "failed" or (row.status == "in_progress" and row.age > HANGS_SECONDS):
                stuck.setdefault(row.workflow_id, row)
        for workflow_id in sorted(stuck.keys() - by_workflow.keys()):
            row = stuck[workflow_id]
            hangs = row.status == "in_progress"
            yield TriggerFault(workflow_id, "not_started", since_stamp=stamp_of(row.since), hangs=hangs)

    def _unregistered(self) -> Iterator[TriggerFault]:
        """Publishing removes a registration and adds it again, so one must be missing at two looks."""
        rows = self._tables.query("registrations", limit=MAX_ROWS)
        methods = {(row.workflow_id, label(row.node)): row.methods for row in rows}
        published = self._workflows.published() if len(rows) < MAX_ROWS else {}
        missing = [
            (workflow_id, entrance.trigger)
            for workflow_id in published
            if workflow_id not in self._starting
            for entrance in self._workflows.entrances(workflow_id)
            if entrance.trigger.kind in CALLED_KINDS
            and not _is_registered(entrance.methods, methods.get((workflow_id, entrance.trigger.node)))
        ]
        before, self._rowless = self._rowless, {(w, trigger.node) for w, trigger in missing}
        by_workflow = defaultdict(list)
        for workflow_id, trigger in missing:
            if (workflow_id, trigger.node) in before:
                by_workflow[workflow_id].append(trigger)
        # The list of workflows may be half a minute old.
        for workflow_id, version in self._workflows.published_now(
            list(by_workflow)[: MAX_FAULTS + 1]
        ).items():
            if version == published[workflow_id]:
                yield TriggerFault(workflow_id, "webhook_unregistered", tuple(by_workflow[workflow_id]))

    def _switched_off(self) -> Iterator[TriggerFault]:
        """n8n 2.x records such a change without a user, and 1.x does not record it. Neither do its own
        commands, or a pull from source control, so the crashes must be there too."""
        known = self._crashed_at
        unpublished = self._workflows.unpublished()
        if new := [w for w in unpublished if w not in known][:UNPUBLISHED_A_LOOK]:
            by_person = {
                row.id: row.ended_by_person for row in self._tables.query("last_publication", ids=new)
            }
            others = [w for w in new if not by_person.get(w)]
            statuses = defaultdict(list)
            for row in (
                self._tables.query("last_runs", ids=others, each=3, rows=MAX_ROWS // 3) if others else ()
            ):
                # On 1.x a sub-workflow runs without ever being published.
                if row.workflow_id in by_person or row.mode in ("trigger", "webhook"):
                    statuses[row.workflow_id].append(row)
            known |= {w: _crashed_at(statuses[w]) for w in new}
        self._crashed_at = {w: known[w] for w in unpublished if w in known}
        for workflow_id, at in self._crashed_at.items():
            if at:
                triggers = tuple(entrance.trigger for entrance in self._workflows.entrances(workflow_id))
                yield TriggerFault(workflow_id, "switched_off", triggers, at)


def _is_registered(wanted: tuple[str, ...], found: str | None) -> bool:
    return found is not None and all(method in found for method in wanted)


def _crashed_at(runs: list[Any]) -> float | None:
    """Of its last runs, newest first. A worker may still have finished one after n8n had given it up."""
    crashed = [run for run in runs if run.status == "crashed"]
    return stamp_of(crashed[0].stopped) if crashed and (crashed[0] is runs[0] or len(crashed) > 1) else None


def _cause(message: str) -> TriggerError:
    error = StoredError(
        Value(message.removeprefix('There was a problem activating the workflow: "').strip('"'))
    )
    classified = classify(error, Node())
    return TriggerError(classified.kind, classified.code, category_of(error, Node(), started=True))
