"""Follows executions from creation to their end, although no index starts with `status` or `createdAt`.

Rows are found by primary key: those above the highest id seen, and those known to be open. That also
catches unsaved runs, whose soft-deleted rows are in no useful index, and it depends on no clock. The
`stoppedAt` index, the queue's jobs and 2.x's status index add what was resumed or was never tracked.
"""

import math
import random
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from sys import intern
from typing import Any

from n8n_vitals.collectors.clock import MAX_SKEW_SECONDS, SLACK_SECONDS, N8nClock
from n8n_vitals.collectors.tables.base import NO_TIME, Sql, Tables, stamp_of
from n8n_vitals.collectors.tables.rewinds import Rewinds
from n8n_vitals.model.readings.executions import Execution

OPEN = ("new", "running")
FINISHED = ("success", "error", "crashed", "canceled", "unknown")

MAX_OPEN = 5000
NEWEST_OPEN = 1500
"""Past MAX_OPEN the oldest and this many of the newest are tracked; the middle waits until there is room."""
KEPT_RUNNING = 1000
REFILL_ROOM = 1000
SPOT_CHECKS = 100
"""Of a long backlog, this many rows are looked at near its front, at its end, and at random between."""

MAX_FRESH = 10_000
MAX_CATCH_UP = 200_000
MAX_STOPPED = 20_000
OVERLAP_SECONDS = 5.0
"""`stoppedAt` is set before the commit."""

MAX_HOLES = 1000
HOLE_READINGS = 3
"""A missing id may belong to an insert that has not committed yet."""

WALK_ROWS = 10_000
WALK_BUDGET_SECONDS = 0.5
PROBED_WORKFLOWS = 100
MAX_WORKFLOWS = 20_000

IdRange = tuple[int, int]


@dataclass(slots=True)
class Changes:
    """Since the previous reading."""

    elapsed_seconds: float = 0.0
    created: int = 0
    ids_lost: int = 0
    """By how many the ids have gone back."""
    is_restored: bool = False
    """The rows may be other ones than before, so n8n's counts cannot be compared with earlier ones."""
    finished: list[tuple[Execution, Any]] = field(default_factory=list)
    """Each with its row of sql/executions.sql."""
    discarded: set[int] = field(default_factory=set)
    """Those of `finished` that n8n marked as deleted without writing their outcome. They count as `success`
    here, which is wrong for a workflow that saves no failures."""
    paused: list[Execution] = field(default_factory=list)
    workflow_by_id: dict[int, str] = field(default_factory=dict)
    """Of every row that was read, and of the jobs' executions that are open."""


class Ledger:
    def __init__(self, tables: Tables, clock: N8nClock, *, read_payloads: bool) -> None:
        self._tables = tables
        self._clock = clock
        self._read_payloads = read_payloads
        self.open: dict[int, Execution] = {}
        self.seen_since: dict[int, float] = {}
        """When each open execution was first seen in its status, on the monotonic clock."""
        self.untracked: IdRange | None = None
        """Ids among which there may be more open executions."""
        self._rewinds = Rewinds(tables, clock)
        self._read_at: float | None = None
        self._top = self._issued = 0
        self._stopped_after = self._server_started = 0.0
        self._counted: dict[int, float] = {}
        self._paused: dict[int, float] = {}
        self._holes: list[set[int]] = []
        self._due: set[int] = set()
        self._probed_workflow = ""
        self._changed_count = 0

    @property
    def is_restoring(self) -> bool:
        return self._rewinds.is_restoring

    def update(self, job_executions: Collection[int]) -> Changes:
        """Changes nothing unless every query succeeds."""
        head, changed = self._look(job_executions)
        now, first = time.monotonic(), self._read_at is None
        self._clock.tick(head.now)
        self._clock.vouch()
        position = self._rewinds.position(head, self._top, self._issued, self._holes)
        top, untracked, is_restored = position.top, self.untracked, position.is_restored
        changed |= {i for i in self.open if i > top}
        restarted = not first and head.server_started != self._server_started
        reopened: set[int] = set()
        if is_restored or restarted:
            # A run whose end was lost is open again, among the ids that we have passed.
            untracked = (head.min_id, top) if head.min_id <= top else None
            reopened = self._newest_open(top)
        if first or head.max_id - top > MAX_CATCH_UP:
            top = max(0, head.max_id - NEWEST_OPEN)
            if head.min_id <= top:
                untracked = _span(untracked, (max(head.min_id, self._top + 1), top))
        was_untracked = untracked
        unchanged = self.open.keys() - changed
        probed, untracked, probed_workflow = self._probe(untracked, first=first)
        walked, untracked = self._walk(untracked, unchanged)

        followed = (changed | probed | walked | reopened).union(*(() if is_restored else self._holes))
        stopped = {i for i in head.stopped if i not in self._counted and i <= top}
        wanted = (followed | self._due | stopped | set(job_executions)) - unchanged
        rows = self._rows(wanted, top)
        ends = {row.id: end for row in rows if (end := self._end_of_discarded(row, now))}
        were_paused = {row.id for row in rows if row.status in OPEN and row.stopped is not None}
        rows = [r._replace(status="success", stopped=ends[r.id]) if r.id in ends else r for r in rows]

        if is_restored:
            self._forget_above(top)
            was_untracked = self.untracked
        # A row that enters the window at its far end was written long ago, by a clock that was ahead.
        stopped -= {row.id for row in rows if (row.stopped or 0.0) > self._clock.now + MAX_SKEW_SECONDS / 2}
        changes = Changes(
            ids_lost=position.ids_lost,
            is_restored=is_restored,
            discarded=set(ends),
            workflow_by_id={i: self.open[i].workflow_id for i in job_executions if i in unchanged},
        )
        previous, self._changed_count = {i: self.open.pop(i) for i in changed}, len(changed)
        for row in rows:
            changes.workflow_by_id[row.id] = row.workflow_id
            known = row.id > top or row.id in followed or _within(was_untracked, row.id)
            before = previous.get(row.id) if row.id <= top else None
            # Only a pause takes a row out of the open ones and brings it back.
            resumed = not known or row.id in self._paused or (before is not None and before.resumed)
            execution = execution_of(row, resumed=resumed or row.id in were_paused)
            execution = self._not_ahead(execution)
            if row.status in OPEN and not row.deleted:
                self.open[row.id] = execution
                if before is None or before.status != row.status:
                    self.seen_since[row.id] = now
            elif row.status == "waiting" and self._paused.get(row.id) != (stamp := row.stopped or 0.0):
                self._paused[row.id] = stamp
                if row.id > top or row.id in followed or row.id in stopped:
                    changes.paused.append(execution)
            elif row.status in FINISHED and row.id not in self._counted:
                self._counted[row.id] = row.stopped or 0.0
                if row.id > top or row.id in followed or row.id in stopped or row.id in self._due:
                    changes.finished.append((execution, row))

        fresh = [row for row in rows if row.id > top]
        issued = max(self._issued, head.max_id, head.sequence or 0, *(row.id for row in fresh))
        if self._read_at is not None:
            changes.elapsed_seconds = max(0.001, round(now - self._read_at, 3))
            # A crash or a failover makes the sequence skip ids that no execution ever had.
            skips = restarted or is_restored or self.is_restoring
            changes.created = sum(row.id > self._issued for row in fresh) if skips else issued - self._issued
            if 0 < len(fresh) < MAX_FRESH:
                newest = max(stamp_of(row.created) or 0.0 for row in fresh)
                self._clock.saw_fresh(
                    newest, changes.elapsed_seconds, changes.elapsed_seconds / (len(fresh) + 1)
                )
        else:
            changes.finished, changes.paused = [], []
        self._clock.saw(head.newest_created or 0.0)

        self._read_at, self._issued, self._due = now, issued, set(head.due)
        self._server_started = head.server_started
        self._rewinds.note(head, rows, replace(position, top=top))
        self._probed_workflow, self.untracked = probed_workflow, untracked
        self._advance(top, rows, fresh, head, first=first)
        self._evict(changed)
        return changes

    def _end_of_discarded(self, row: Any, now: float) -> float | None:
        """Outside the queue, 2.x leaves a run that it does not save as `running`, and only sets `deletedAt`:
        to the run's end, less the hours of EXECUTIONS_DATA_HARD_DELETE_BUFFER.

        We may not have been told that setting. But the run has ended since the previous reading."""
        started, marked = stamp_of(row.started), stamp_of(row.deleted_at)
        if row.status != "running" or row.mode == "manual" or not (started and marked and self._read_at):
            return None
        earliest = max(started, self._clock.now - (now - self._read_at) - SLACK_SECONDS)
        end = round(marked + 3600 * max(0, math.ceil((earliest - marked - 0.001) / 3600)), 3)
        return end if end <= self._clock.now + SLACK_SECONDS else None

    def _look(self, job_executions: Collection[int]) -> tuple[Any, set[int]]:
        """The row of executions_head.sql, and the open executions that have changed.

        A backlog is taken from its front, so looking at all of it in every sample would be wasted. If a spot
        check finds a change anywhere else, all are looked at.
        """
        new = sorted(i for i, execution in self.open.items() if execution.status == "new")
        front = 2 * self._changed_count + SPOT_CHECKS
        middle = new[front:-SPOT_CHECKS]
        if self.untracked is not None and len(middle) > 2 * SPOT_CHECKS:
            spots = {middle[0], *random.sample(middle, SPOT_CHECKS)}
            passed_over = set(middle).difference(spots, job_executions)
            head, changed = self._changed(self.open.keys() - passed_over)
            if spots.isdisjoint(changed):
                return head, changed | (self.open.keys() & head.stopped)
        return self._changed(set(self.open))

    def _changed(self, ids: set[int]) -> tuple[Any, set[int]]:
        head = self._head(ids)
        still = {"new": set(head.still_new), "running": set(head.still_running)}
        return head, {i for i in ids if i in self.open and i not in still[self.open[i].status]}

    def _head(self, open_ids: set[int]) -> Any:
        [head] = self._tables.query(
            "executions_head",
            created=self._created_column(),
            open_ids=open_ids,
            top=self._top,
            stopped_after=self._stopped_after,
            max_stopped=0 if self._read_at is None else MAX_STOPPED,
            clock_offset=self._clock.offset,
        )
        return head

    def _newest_open(self, top: int) -> set[int]:
        """The walk would come to these last, and they are the likeliest to have lost their end."""
        low = max(0, top - WALK_ROWS + 1)
        [chunk] = self._tables.query("open_in_range", low=low, high=top, rows=WALK_ROWS, limit=NEWEST_OPEN)
        return set(chunk.ids)

    def _forget_above(self, top: int) -> None:
        self._issued, self._holes = top, []
        self._counted = {i: stamp for i, stamp in self._counted.items() if i <= top}
        self._paused = {i: stamp for i, stamp in self._paused.items() if i <= top}

    def _not_ahead(self, run: Execution) -> Execution:
        """A run during which the clock jumped forward did not take that long."""
        clock = self._clock
        if clock.is_future(run.created_stamp) or not clock.is_future(run.stopped_stamp or run.started_stamp):
            return run
        started, stopped = (at and min(at, clock.now) for at in (run.started_stamp, run.stopped_stamp))
        return replace(run, started_stamp=started, stopped_stamp=stopped)

    def _created_column(self) -> Sql:
        return self._tables.column("execution_entity", "e", "createdAt", NO_TIME)

    def _probe(self, untracked: IdRange | None, *, first: bool) -> tuple[set[int], IdRange | None, str]:
        """On 2.x: open ids of some workflows in turn, or at the start of all, which saves the walk."""
        if not self._tables.has_index("execution_entity", "workflowId,status,id"):
            return set(), untracked, ""

        def probe(statuses: Iterable[str], workflows: int, each: int, limit: int) -> Any:
            values = {"statuses": list(statuses), "workflows": workflows, "each": each, "limit": limit}
            return self._tables.query("open_by_workflow", after=self._probed_workflow, **values)[0]

        if not first:
            found = probe(
                OPEN if untracked is None else ["running"], PROBED_WORKFLOWS, KEPT_RUNNING, KEPT_RUNNING
            )
            return (
                set(found.ids),
                untracked,
                found.last_workflow if found.workflows == PROBED_WORKFLOWS else "",
            )
        found = probe(OPEN, MAX_WORKFLOWS, MAX_OPEN, MAX_OPEN)
        if found.workflows == MAX_WORKFLOWS or untracked is None:
            return set(), untracked, ""
        if len(found.ids) < MAX_OPEN:
            return set(found.ids), None, ""
        lowest = min(probe(OPEN, MAX_WORKFLOWS, 1, 2 * MAX_WORKFLOWS).ids, default=untracked[0])
        return set(), (lowest, untracked[1]) if lowest <= untracked[1] else None, ""

    def _walk(self, untracked: IdRange | None, tracked: set[int]) -> tuple[set[int], IdRange | None]:
        """Open ids from the low end of the untracked range, as far as there is room and time."""
        found: set[int] = set()
        deadline = time.monotonic() + WALK_BUDGET_SECONDS
        while untracked is not None and time.monotonic() < deadline:
            low, high = untracked
            room = MAX_OPEN - NEWEST_OPEN - len(found) - sum(i < low for i in tracked)
            if room < REFILL_ROOM:
                break
            [chunk] = self._tables.query("open_in_range", low=low, high=high, rows=WALK_ROWS, limit=room)
            found.update(chunk.ids)
            last = (
                chunk.ids[-1]
                if len(chunk.ids) == room
                else chunk.last_id
                if chunk.rows == WALK_ROWS
                else high
            )
            untracked = (last + 1, high) if last < high else None
        return found, untracked

    def _rows(self, ids: set[int], top: int) -> list[Any]:
        tables = self._tables
        sizes = "sizes_unknown"
        if self._read_payloads and tables.can_read("execution_data", "executionId", "data", "workflowData"):
            sizes = "sizes_stored"
        return tables.query(
            "executions",
            ids={i for i in ids if 0 < i <= top},
            top=top,
            limit=MAX_FRESH,
            created=self._created_column(),
            stored_at=tables.column("execution_entity", "e", "storedAt", "db"),
            json_size=tables.column("execution_entity", "e", "jsonSizeBytes", 0),
            sizes=tables.fragment(sizes),
        )

    def _advance(self, top: int, rows: list[Any], fresh: list[Any], head: Any, *, first: bool) -> None:
        self._top = max((row.id for row in fresh), default=top)
        found = {row.id for row in rows}
        holes = set(range(max(top, self._top - MAX_HOLES) + 1, self._top))
        self._holes = [ids - found for ids in (*self._holes, holes)][-HOLE_READINGS:]
        newest_stopped = 0.0 if self._clock.is_future(head.newest_stopped) else head.newest_stopped or 0.0
        # It never goes back, even if the clock does: what lies before it has been counted.
        if first:
            last = max((row for row in fresh if stamp_of(row.stopped)), key=lambda row: row.id, default=None)
            self._stopped_after = max(newest_stopped, last.stopped if last else 0.0)
        else:
            # Runs that are not saved leave the index at once, so their stamps must move the window too.
            stamps = [row.stopped for row in rows if row.stopped and row.stopped <= self._clock.now]
            newest = max(newest_stopped, *stamps, 0.0)
            self._stopped_after = max(self._stopped_after, newest - OVERLAP_SECONDS)
        self._counted = {
            i: stamp for i, stamp in self._counted.items() if stamp > self._stopped_after - 0.001
        }
        self._paused = {
            i: stamp
            for i, stamp in self._paused.items()
            if stamp > self._stopped_after - 0.001 or i in self._due
        }

    def _evict(self, changed: set[int]) -> None:
        for closed in [i for i in changed if i not in self.open]:
            del self.seen_since[closed]
        if len(self.open) > MAX_OPEN:
            ids = sorted(self.open)
            middle = ids[MAX_OPEN - NEWEST_OPEN : -NEWEST_OPEN]
            in_slots = [
                i for i in middle if self.open[i].status == "running" and self.open[i].mode != "integrated"
            ]
            if evicted := set(middle).difference(in_slots[:KEPT_RUNNING]):
                self.untracked = _span(self.untracked, (min(evicted), max(evicted)))
                for i in evicted:
                    del self.open[i], self.seen_since[i]


def execution_of(row: Any, *, resumed: bool = False) -> Execution:
    execution = Execution(
        row.id,
        intern(row.workflow_id),
        intern(row.status),
        intern(row.mode),
        stamp_of(row.created),
        stamp_of(row.started),
        stamp_of(row.stopped),
    )
    if row.status in OPEN and row.stopped is not None:
        execution = replace(execution, stopped_stamp=None)  # That of its pause.
    return replace(execution, resumed=True) if resumed else execution


def _span(ids: IdRange | None, more: IdRange) -> IdRange:
    return more if ids is None else (min(ids[0], more[0]), max(ids[1], more[1]))


def _within(ids: IdRange | None, execution_id: int) -> bool:
    return ids is not None and ids[0] <= execution_id <= ids[1]
