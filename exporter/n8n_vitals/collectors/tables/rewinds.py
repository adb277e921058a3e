"""Notices that execution ids have gone back, as after a restore or a failover, and finds where they stand.

The same ids are then given out again. Only the time of creation tells which rows are new.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from n8n_vitals.collectors.clock import MAX_SKEW_SECONDS, N8nClock
from n8n_vitals.collectors.tables.base import NO_TIME, Tables, stamp_of

MAX_LAST_ROWS = 100
MAX_NEW_ROWS = 10_000


@dataclass(frozen=True, slots=True)
class Position:
    top: int
    """The rows above this id are new."""
    ids_lost: int = 0
    is_restored: bool = False
    """The rows may be other ones than before."""


class Rewinds:
    """`head` is the row of sql/executions_head.sql, and `rows` are those of sql/executions.sql."""

    def __init__(self, tables: Tables, clock: N8nClock) -> None:
        self._tables = tables
        self._clock = clock
        self.is_restoring = False
        """Since a restore, no new row has appeared. More old ones may yet be loaded."""
        self._identity: tuple[int, int] | None = None
        self._last_rows: dict[int, float | None] = {}
        """When they were created, of the rows with the highest ids that have been read."""
        self._newest_created = 0.0

    def position(self, head: Any, top: int, issued: int, holes: Iterable[set[int]]) -> Position:
        """Given the highest id that was read, the highest that was given out, and those that had no row."""
        if self._identity is None:
            return Position(top)
        went_back = self._went_back(head, issued, holes)
        replaced = self._current_identity() != self._identity
        if not (went_back or replaced or (self.is_restoring and head.max_id > top)):
            return Position(top)
        known = self._known_id()
        ids_lost = max(0, issued - known) if went_back else 0
        return Position(known, ids_lost, is_restored=went_back or replaced or known > top)

    def note(self, head: Any, rows: list[Any], position: Position) -> None:
        """Call it once every query of a reading has succeeded."""
        fresh = [row for row in rows if row.id > position.top]
        self.is_restoring = (position.is_restored or self.is_restoring) and not fresh
        self._tables.restores += position.is_restored
        self._identity = self._current_identity()

        kept_up_to = min(position.top, head.last_id or 0)
        last = {i: stamp for i, stamp in self._last_rows.items() if i <= kept_up_to}
        if head.last_id == kept_up_to:
            last[kept_up_to] = stamp_of(head.last_created)
        last |= {row.id: stamp_of(row.created) for row in fresh}
        self._last_rows = dict(sorted(last.items())[-MAX_LAST_ROWS:])
        clock, before = self._clock, self._newest_created
        stamps = (*last.values(), *(stamp_of(row.created) for row in rows))
        past = [stamp for stamp in stamps if stamp and not clock.is_future(stamp)]
        self._newest_created = max([clock.now if clock.is_future(before) else before, *past])

    def _current_identity(self) -> tuple[int, int]:
        relation = self._tables.relation("execution_entity")
        assert relation is not None
        return relation.identity, self._tables.restores

    def _went_back(self, head: Any, issued: int, holes: Iterable[set[int]]) -> bool:
        """The highest id alone does not tell: it also falls when n8n deletes a run that it does not save."""
        if head.sequence is not None and max(head.sequence, head.max_id) < issued:
            return True
        # Ids are given out in order, so if any has been given out again, the highest up to ours has.
        created = stamp_of(head.last_created)
        if created is None or any(head.last_id in ids for ids in holes):
            return False
        if head.last_id in self._last_rows:
            return created != self._last_rows[head.last_id]
        return created > self._newest_created and not self._clock.is_future(created)

    def _known_id(self) -> int:
        [known] = self._tables.query(
            "known_id",
            created=self._tables.column("execution_entity", "e", "createdAt", NO_TIME),
            new_after=self._newest_created + 0.0005,
            new_until=self._clock.now + MAX_SKEW_SECONDS,
            limit=MAX_NEW_ROWS,
        )
        return int(known.id)
