"""Whether a trigger starts more than one run for each event. One event sent twice is no fault of it."""

import math
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

SURE = 13.5
"""The log-likelihood ratio that confirms it. Three events reach it where none came twice before."""
MOST_COPIES = 4
"""More runs with equal data are a batch of equal events."""
SAME_MOMENT_SECONDS = 0.25
MAX_OPEN_EVENTS = 300
RECENT_EVENTS = 50
EXAMPLES = 6


@dataclass(slots=True)
class _Event:
    digest: str
    first_stamp: float
    last_stamp: float
    settles_at: float
    weight: float
    execution_ids: list[int]


@dataclass(slots=True)
class _Unsettled:
    events: list[_Event] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    """Of the latest that have settled."""


@dataclass(slots=True)
class Duplicates:
    """A sequential test over the events of one trigger. It is stored, so a new field needs a default."""

    usual_events: float = 0.0
    usual_doubled: float = 0.0
    score: float = 0.0
    is_confirmed: bool = False
    since: float = 0.0
    last_doubled_at: float = 0.0
    events: int = 0
    doubled: int = 0
    runs: int = 0
    """All three: since the score began to rise."""
    execution_ids: list[int] = field(default_factory=list)
    _unsettled: Annotated[_Unsettled | None, Field(exclude=True)] = field(default=None, compare=False)

    @property
    def is_waiting(self) -> bool:
        return bool(self._unsettled and self._unsettled.events)

    def note(
        self, execution_id: int, digest: str, stamp: float, within: float, settles_at: float, weight: float
    ) -> None:
        """Runs with one digest that were created `within` so many seconds are of one event. `weight` is
        how many runs this one stands for."""
        self._unsettled = self._unsettled or _Unsettled()
        events = self._unsettled.events
        for event in reversed(events):
            if event.digest == digest and event.first_stamp - within <= stamp <= event.last_stamp + within:
                if execution_id not in event.execution_ids and len(event.execution_ids) <= MOST_COPIES:
                    event.execution_ids.append(execution_id)
                event.first_stamp = min(event.first_stamp, stamp)
                event.last_stamp = max(event.last_stamp, stamp)
                return
        if len(events) < MAX_OPEN_EVENTS:
            events.append(_Event(digest, stamp, stamp, settles_at, weight, [execution_id]))

    def settle(self, now: float) -> None:
        """Counts the events whose other runs would have ended by now."""
        if (unsettled := self._unsettled) is None:
            return
        due = [event for event in unsettled.events if event.settles_at <= now]
        unsettled.events = [event for event in unsettled.events if event.settles_at > now]
        for event in due:
            self._count(event, now, is_unique=event.digest not in unsettled.digests)
            unsettled.digests = [*unsettled.digests[1 - RECENT_EVENTS :], event.digest]

    def end(self) -> None:
        self.score, self.is_confirmed, self.execution_ids = 0.0, False, []
        self.events = self.doubled = self.runs = 0

    def _count(self, event: _Event, now: float, *, is_unique: bool) -> None:
        copies, usual = len(event.execution_ids), (self.usual_doubled + 0.5) / (self.usual_events + 50)
        is_doubled = 1 < copies <= MOST_COPIES
        if not is_unique:  # Its data does not tell events apart, so two may just have come together.
            is_doubled &= event.last_stamp - event.first_stamp <= SAME_MOMENT_SECONDS
            usual = max(usual, 0.3)
        # Where runs are sampled, most of the copies are not read.
        seen, usual = 1 / (2 * event.weight - 1), min(0.9, max(0.01, usual))
        step = math.log(0.98 / usual) if is_doubled else math.log((1 - 0.98 * seen) / (1 - usual * seen))
        self.since = self.since if self.events else now
        self.score = min(self.score + step, SURE + 3)
        self.events, self.doubled, self.runs = self.events + 1, self.doubled + is_doubled, self.runs + copies
        self.is_confirmed |= self.score >= SURE
        if is_doubled:
            self.last_doubled_at = now
            self.execution_ids = [*self.execution_ids, *event.execution_ids][-EXAMPLES:]
        if self.score <= 0:
            if not self.is_confirmed:
                kept = min(1.0, 1000 / (self.usual_events + self.events))
                self.usual_doubled = kept * (self.usual_doubled + self.doubled)
                self.usual_events = kept * (self.usual_events + self.events * seen)
            self.end()
