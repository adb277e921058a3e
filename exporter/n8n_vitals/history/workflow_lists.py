"""Stores the list of workflows once, and after that only what changed in it.

A report's row names a whole list in `documents`. The list at that report is this one with the rows of
`workflow_changes` applied, up to the report's id. The order of a list is not kept.
"""

import io
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from n8n_vitals.history.codec import WORKFLOWS, Codec
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading


@dataclass(frozen=True, slots=True)
class WorkflowChanges:
    workflows: tuple[Workflow, ...] = ()
    """Those that are new or differ."""
    removed_ids: tuple[str, ...] = ()


CHANGES = Codec(WorkflowChanges)

WORKFLOWS_PER_LINE = 1000
"""A whole list is stored as lines of so many, since decoding one takes several times its size in memory."""

ListKey = tuple[int, int]
"""The id of the whole list, and of the last report that changed it (0 if none did)."""


def changes_between(old: WorkflowsReading, new: WorkflowsReading) -> WorkflowChanges:
    left = {workflow.id: workflow for workflow in old.workflows}
    changed = tuple(workflow for workflow in new.workflows if left.pop(workflow.id, None) != workflow)
    return WorkflowChanges(changed, tuple(left))


def with_changes(reading: WorkflowsReading, changes: Iterable[WorkflowChanges]) -> WorkflowsReading:
    by_id = {workflow.id: workflow for workflow in reading.workflows}
    for change in changes:
        by_id.update((workflow.id, workflow) for workflow in change.workflows)
        for id in change.removed_ids:
            by_id.pop(id, None)
    return WorkflowsReading(tuple(by_id.values()))


def in_lines(reading: WorkflowsReading) -> Iterator[tuple[Workflow, ...]]:
    """At least one, which may be empty."""
    for first in range(0, len(reading.workflows) or 1, WORKFLOWS_PER_LINE):
        yield reading.workflows[first : first + WORKFLOWS_PER_LINE]


def _pack(reading: WorkflowsReading) -> bytes:
    packer = zlib.compressobj()
    parts = [packer.compress(WORKFLOWS.to_json(WorkflowsReading(line)) + b"\n") for line in in_lines(reading)]
    return b"".join([*parts, packer.flush()])


def _unpack(blob: bytes, present: WorkflowsReading) -> WorkflowsReading:
    """A workflow that is the same in `present` is not held twice."""
    known = {workflow.id: workflow for workflow in present.workflows}
    stored = (
        one for line in io.BytesIO(zlib.decompress(blob)) for one in WORKFLOWS.from_json(line).workflows
    )
    return WorkflowsReading(tuple(known[one.id] if known.get(one.id) == one else one for one in stored))


class WorkflowLists:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._written: tuple[ListKey, WorkflowsReading] | None = None

        self._last_read: tuple[ListKey, WorkflowsReading] | None = None

    def read(self, document: int, report_id: int) -> WorkflowsReading:
        key = self._key(document, report_id)
        for known in (self._written, self._last_read):
            if known and known[0] == key:
                return known[1]
        self._last_read = None  # So that two large lists are not held while a third is decoded.
        (whole,) = self._db.execute("SELECT data FROM documents WHERE id = ?", [document]).fetchone()
        changes = self._db.execute(
            "SELECT data FROM workflow_changes WHERE document = ? AND report <= ? ORDER BY report", key
        )
        present = self._written[1] if self._written else WorkflowsReading()
        reading = with_changes(_unpack(whole, present), (CHANGES.unpack(blob) for (blob,) in changes))
        self._last_read = key, reading
        return reading

    def write(self, reading: WorkflowsReading, report_id: int, at: float) -> int:
        """Gives the id of the whole list, for the report's row."""
        if not reading.workflows:
            self._written = None  # Its document may expire before the list can be read again.
            return self._write_whole(reading, b"no workflows")
        if self._written and self._written[1] is reading:
            return self._written[0][0]
        key, before = self._written or self._last_stored()
        changes = changes_between(before, reading)
        if changes != WorkflowChanges():
            self._note_deletions(changes, before, at)
        blob = CHANGES.pack(changes) if 2 * len(changes.workflows) <= len(reading.workflows) else None
        # Once the changes outweigh the list, a new whole one costs no more than they did.
        room = self._db.execute(
            "SELECT length(data) - (SELECT total(length(data)) FROM workflow_changes WHERE document = ?1) "
            "FROM documents WHERE id = ?1",
            [key[0]],
        ).fetchone()
        if room is None or blob is None or (changes != WorkflowChanges() and len(blob) > room[0]):
            key = self._write_whole(reading, b"workflows of report %d at %f" % (report_id, at)), 0
        elif changes != WorkflowChanges():
            key = key[0], report_id
            self._db.execute("INSERT INTO workflow_changes VALUES (?, ?, ?)", (*key, blob))
        self._written = key, reading
        return key[0]

    def write_deleted(self, workflows: Iterable[Workflow], at: float) -> None:
        rows = ((workflow.id, workflow.name, at) for workflow in workflows if workflow.name)
        self._db.executemany("REPLACE INTO deleted_workflows VALUES (?, ?, ?)", rows)

    def _key(self, document: int, report_id: int) -> ListKey:
        sql = "SELECT max(report) FROM workflow_changes WHERE document = ? AND report <= ?"
        return document, self._db.execute(sql, (document, report_id)).fetchone()[0] or 0

    def _last_stored(self) -> tuple[ListKey, WorkflowsReading]:
        """The last list that was not empty. One is empty at each start, and while it cannot be read."""
        sql = "SELECT workflows, max(id) AS last FROM reports GROUP BY workflows ORDER BY last DESC LIMIT 3"
        for document, _ in self._db.execute(sql).fetchall():
            key = self._key(document, 2**62)
            if (reading := self.read(*key)).workflows:
                self._last_read = None
                return key, reading
        return (0, 0), WorkflowsReading()

    def _write_whole(self, reading: WorkflowsReading, name: bytes) -> int:
        found = self._db.execute("SELECT id FROM documents WHERE digest = ?", [name]).fetchone()
        sql = "INSERT INTO documents (digest, data) VALUES (?, ?) RETURNING id"
        return int((found or self._db.execute(sql, (name, _pack(reading))).fetchall()[0])[0])

    def _note_deletions(self, changes: WorkflowChanges, before: WorkflowsReading, at: float) -> None:
        removed = set(changes.removed_ids)
        self.write_deleted((workflow for workflow in before.workflows if workflow.id in removed), at)
        self._db.executemany(
            "DELETE FROM deleted_workflows WHERE id = ?", ([workflow.id] for workflow in changes.workflows)
        )
