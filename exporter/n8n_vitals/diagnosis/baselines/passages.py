"""How often items get past a node, and a sequential test for when they no longer do.

Each run without items adds the evidence of how unlikely it was. Nothing is added where there was no reason
to expect items: at a node that mostly has none, in the hours in which it rests, or in a burst of runs.
"""

import math
from dataclasses import dataclass, field

from n8n_vitals.model.items import Outlet

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400

FEWEST_PASSES = 10
FEWEST_EMPTY_RUNS = 3
LOWEST_RATIO = 1 / 3
"""A node that has items in a smaller part of its runs usually finds nothing to do."""
EMPTY_RUNS_AFTER_AN_EDIT = 50
"""Whoever edits a node may mean it to pass less."""
PRIOR_EMPTY = 0.2
KNOWN_RUNS = 2000
REST_SECONDS = 1800
"""Working hours also begin and end on a multiple of this."""
REMEMBERED_SECONDS = 15 * DAY
EXAMPLES = 5


@dataclass(frozen=True, slots=True)
class Record:
    """Of the runs that reached a node."""

    passed: float = 0.0
    empty: float = 0.0
    longest: float = 0.0
    """The most empty runs in a row."""

    @property
    def ratio(self) -> float:
        return self.passed / (self.passed + self.empty or 1)

    def surprise(self, earlier: int) -> float:
        """Of one more empty run, after so many."""
        if self.ratio < LOWEST_RATIO:
            return 0.0
        return math.log((self.passed + self.empty + 1 + earlier) / (self.empty + PRIOR_EMPTY + earlier))

    def merged(self, newer: "Record", kept: float) -> "Record":
        return Record(
            round(self.passed * kept + newer.passed, 2),
            round(self.empty * kept + newer.empty, 2),
            round(max(self.longest * kept, newer.longest), 2),
        )


@dataclass(frozen=True, slots=True)
class Visit:
    """One successful run at one node."""

    at: float
    execution_id: int
    outlet: Outlet
    by_clock: bool
    """A schedule started it. Any other run is started by an event, and so has something to do."""
    stored: bool = False
    """It is one of a few samples of the past."""


@dataclass(slots=True)
class Spell:
    """Runs in a row without items."""

    since: float
    outlet: Outlet
    """Of the latest."""
    runs: int = 0
    counted: int = 0
    """Without most of a burst, which is one event."""
    counted_this_hour: int = 0
    evidence: float = 0.0
    confirmed: bool = False
    execution_ids: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Passage:
    """It is stored, so a new field needs a default."""

    first_at: float
    last_at: float
    digest: int = 0
    edited: bool = False
    """Its node's parameters have changed, and no item has passed since."""
    by_clock: bool = False
    record: Record = Record()
    recent_ratio: float = 1.0
    items: float = 0.0
    """The recent mean of the runs that had any."""
    last_items: int = 0
    varies: bool = False
    passed_at: float = 0.0
    found_since: float = 0.0
    """The time of the run before that. The last items arrived after it."""
    log_gap: float | None = None
    """Of the usual time between two runs."""
    credit: float = FEWEST_EMPTY_RUNS
    """How many runs were due since the last one that was counted."""
    rested_at: float = 0.0
    lapse: tuple[float, int] = (0.0, 0)
    """When the last confirmed spell ended, and its runs."""
    hours: dict[int, Record] = field(default_factory=dict)
    this_hour: Record = Record()
    """Both are kept from its first empty run on."""
    spell: Spell | None = None

    @property
    def confirmed(self) -> Spell | None:
        return self.spell if self.spell and self.spell.confirmed else None

    @property
    def rests(self) -> bool:
        return self.last_at - self.rested_at < REMEMBERED_SECONDS

    def add(self, visit: Visit, threshold: float) -> None:
        at = max(visit.at, self.last_at)
        gap = at - self.last_at
        if at // HOUR != self.last_at // HOUR:
            self._close_hour()
        self.by_clock, self.edited = visit.by_clock, self.edited or visit.outlet.digest != self.digest
        self.digest = visit.outlet.digest
        due = FEWEST_EMPTY_RUNS if self.log_gap is None else gap / math.exp(self.log_gap)
        self.credit = round(min(FEWEST_EMPTY_RUNS, self.credit + due), 2)
        if visit.outlet.items:
            self._pass(visit, at)
        else:
            self._miss(visit, at, threshold)
        self.last_at = at

    def _close_hour(self) -> None:
        if self.this_hour != Record():
            key = _hour_key(self.last_at)
            self.hours[key] = self.hours.get(key, Record()).merged(self.this_hour, 0.8)
        self.this_hour = Record()
        if self.spell:
            self.spell.counted_this_hour = 0

    def _pass(self, visit: Visit, at: float) -> None:
        items, record = visit.outlet.items, self.record
        if self.spell:
            record = self._learn(self.spell, visit, at)
        elif record.passed and not visit.stored:
            log_gap = math.log(max(0.001, at - self.last_at))
            known = log_gap if self.log_gap is None else self.log_gap
            self.log_gap = round(known + (log_gap - known) / min(record.passed, 50), 3)
        kept = 0.5 if record.passed + record.empty > KNOWN_RUNS else 1.0
        longest = record.longest * 0.5 ** ((at - (self.passed_at or at)) / REMEMBERED_SECONDS)
        self.record = Record(record.passed * kept + 1, record.empty * kept, longest)
        self.varies |= record.passed > 0 and abs(items - self.items) > 0.05 * self.items
        self.items = round(self.items + (items - self.items) / min(self.record.passed, 10), 2)
        self.recent_ratio = round(0.95 * self.recent_ratio + 0.05, 4)
        if self.hours or self.this_hour != Record():
            self.this_hour = self.this_hour.merged(Record(1), 1.0)
        self.spell, self.passed_at, self.found_since = None, at, self.last_at
        self.credit, self.last_items = FEWEST_EMPTY_RUNS, items

    def _learn(self, spell: Spell, visit: Visit, at: float) -> Record:
        """The record with a spell that has ended. One that was reported is usual only when it comes again."""
        runs = spell.counted
        if spell.confirmed and not visit.stored:
            (lapsed_at, earlier), self.lapse = self.lapse, (at, runs)
            if at - lapsed_at > REMEMBERED_SECONDS:
                return self.record
            runs = min(runs, earlier)
        # Between two events there was no run that could have found items, so a long gap alone is no rest.
        seconds = at - (self.passed_at or spell.since) if visit.by_clock else self.last_at - spell.since
        if seconds > REST_SECONDS:
            self.rested_at = at
        self.recent_ratio *= 0.95**runs
        return self.record.merged(Record(0, runs, runs), 1.0)

    def _miss(self, visit: Visit, at: float, threshold: float) -> None:
        spell = self.spell = self.spell or Spell(at, visit.outlet)
        spell.outlet, spell.runs = visit.outlet, spell.runs + 1
        spell.execution_ids = [*spell.execution_ids, visit.execution_id][-EXAMPLES:]
        in_this_hour = min(spell.runs, self.this_hour.empty + 1)
        self.this_hour = self.this_hour.merged(Record(0, 1, in_this_hour), 1.0)
        if self.credit < 0.99:
            return
        surprise, longest = self._by_hour(spell, at) if self.rests else self._by_record(spell, at)
        self.credit -= 1
        spell.evidence += surprise
        spell.counted, spell.counted_this_hour = spell.counted + 1, spell.counted_this_hour + 1
        fewest = max(EMPTY_RUNS_AFTER_AN_EDIT if self.edited else FEWEST_EMPTY_RUNS, 2 * longest + 1)
        is_known = self.record.passed >= FEWEST_PASSES
        spell.confirmed |= (
            is_known and surprise > 0 and spell.counted >= fewest and spell.evidence >= threshold
        )

    def _by_hour(self, spell: Spell, at: float) -> tuple[float, float]:
        """Against the same hour of earlier days, or the hour before or after if that was quieter."""
        if _hour_key(at) not in self.hours:
            return 0.0, 0.0
        records = [record for step in (-HOUR, 0, HOUR) if (record := self.hours.get(_hour_key(at + step)))]
        surprise = min(record.surprise(spell.counted_this_hour) for record in records)
        return surprise, max(record.longest for record in records)

    def _by_record(self, spell: Spell, at: float) -> tuple[float, float]:
        surprise = self.record.surprise(spell.counted)
        if self.record.empty:
            surprise = min(surprise, -math.log(max(1e-4, 1 - self.recent_ratio)))
        is_fixed_list = not self.varies and self.items >= 2
        has_seen_this_time = self.passed_at - self.first_at >= (WEEK if _may_be_weekend(at) else DAY)
        if self.by_clock and not is_fixed_list and not has_seen_this_time:
            # It may be its first night. That would begin with fewer items, or on the hour or the half hour.
            is_sudden = at // REST_SECONDS == self.found_since // REST_SECONDS
            expected = min(self.items, self.last_items) if self.varies else math.inf
            surprise = min(surprise, expected) if is_sudden else 0.0
        return surprise, self.record.longest


def _may_be_weekend(at: float) -> bool:
    """In any time zone: Friday noon to Monday noon UTC. Hour 0 of the epoch was a Thursday."""
    return 36 <= at // HOUR % 168 < 108


def _hour_key(at: float) -> int:
    """The days in the middle of the week share theirs."""
    return int(at // HOUR % (168 if _may_be_weekend(at) else 24))
