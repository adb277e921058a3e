"""Finds the executions that wait for a sub-workflow which has ended.

When a sub-workflow pauses, its parent waits without a time. Only the process that resumed the child resumes
the parent, and nothing does if that process stops, or if the child is stopped or deleted.
"""

import time
from contextlib import suppress
from typing import Any

from n8n_vitals.collectors.clock import N8nClock
from n8n_vitals.collectors.payloads.children import Awaited, awaited_by
from n8n_vitals.collectors.payloads.flatted import UndecodableError
from n8n_vitals.collectors.tables.base import Tables, stamp_of
from n8n_vitals.collectors.tables.payloads import BUDGET_BYTES, MAX_PAYLOAD_BYTES
from n8n_vitals.collectors.tables.tracker import FINISHED
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.parents import ParentsReading, StrandedParent

MAX_WAITING = 5000
PAYLOADS_A_READING = 50
MAX_CHILDREN = 10_000
MAX_STRANDED = 20
RESUME_SECONDS = 15.0
"""n8n resumes a parent within a moment of its child's end, even if no worker is free."""

Wait = tuple[int, float | None]
"""An execution's id, and when it paused. It may pause again for another child."""


class ParentsCollector:
    name = "parents"

    def __init__(self, tables: Tables, clock: N8nClock) -> None:
        self._tables = tables
        self._clock = clock
        self._awaited: dict[Wait, Awaited | None] = {}
        self._ended_since: dict[Wait, float] = {}

    def collect(self, gaps: list[Gap]) -> ParentsReading:
        tables = self._tables
        tables.require_executions()
        if not tables.can_read("execution_data", "executionId", "data", "workflowData"):
            consequence = "an execution that waits for a sub-workflow which has ended is not noticed"
            gaps.append(tables.gap("execution_data", consequence))
            return ParentsReading()
        rows = tables.query("open_ended_waits", limit=MAX_WAITING)
        waits = {(row.id, row.stopped): row for row in sorted(rows, key=lambda row: -row.id)}
        self._awaited = {wait: known for wait, known in self._awaited.items() if wait in waits}
        self._read_payloads([wait for wait in waits if wait not in self._awaited][:PAYLOADS_A_READING])

        parents: dict[Wait, Awaited] = {}
        ids: set[int] = set()
        for wait in waits:
            if (awaited := self._awaited.get(wait)) and len(ids) < MAX_CHILDREN:
                parents[wait] = awaited
                ids.update(awaited.child_ids)
        children = {row.id: row for row in tables.query("children", ids=ids)} if ids else {}
        now = time.monotonic()
        self._ended_since = {
            wait: self._ended_since.get(wait, now)
            for wait, awaited in parents.items()
            if all(id not in children or children[id].status in FINISHED for id in awaited.child_ids)
        }
        found = [
            self._stranded(waits[wait], parents[wait], children, now - since)
            for wait, since in self._ended_since.items()
        ]
        stranded = [parent for parent in found if parent.age_seconds >= RESUME_SECONDS]
        return ParentsReading(tuple(stranded[:MAX_STRANDED]), len(stranded))

    def _read_payloads(self, waits: list[Wait]) -> None:
        """Each has one try: asking again for what timed out would add to the server's trouble."""
        if not waits:
            return
        by_id, caps = (
            {wait[0]: wait for wait in waits},
            {"max_payload": MAX_PAYLOAD_BYTES, "max_definition": 0},
        )
        self._awaited |= dict.fromkeys(waits)
        chosen, size = set(), 0
        for row in self._tables.readable_rows("payload_sizes", ids=set(by_id), **caps):
            if (size := size + row.payload_bytes) <= BUDGET_BYTES:
                chosen.add(row.id)
            else:
                del self._awaited[by_id[row.id]]
        for row in self._tables.readable_rows("payloads", ids=chosen, define=set(), **caps):
            with suppress(UndecodableError):
                self._awaited[by_id[row.id]] = awaited_by(row.data)

    def _stranded(
        self, parent: Any, awaited: Awaited, children: dict[int, Any], seen_seconds: float
    ) -> StrandedParent:
        ends = {id: stamp_of(children[id].stopped) if id in children else None for id in awaited.child_ids}
        last = max(ends, key=lambda id: ends[id] or float("inf"))
        waiting_seconds = self._clock.age(stamp_of(parent.stopped) or self._clock.now)
        end = ends[last]
        return StrandedParent(
            parent.id,
            parent.workflow_id,
            awaited.node,
            last,
            children[last].status if last in children else None,
            round(seen_seconds, 3) if end is None else min(waiting_seconds, self._clock.age(end)),
            waiting_seconds,
        )
