"""How often one trigger fires, and from when its silence means that events are being missed.

A silence counts only at the times at which the trigger usually fires. It is too long after three missed
events if a timer sends them, and otherwise when chance no longer explains it.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from n8n_vitals.diagnosis.baselines.changes import threshold
from n8n_vitals.diagnosis.baselines.pauses import (
    DAY,
    HICCUP_SECONDS,
    HOUR,
    KEPT_SECONDS,
    NIGHT_SECONDS,
    WEEK,
    Habits,
    Pause,
    Span,
)
from n8n_vitals.model.readings.executions import Past

GAPS_KEPT = 24
FEWEST_GAPS = 8
MAX_PAUSES = 40
MISSED_EVENTS = 3
EMPTY_READINGS = 9
"""However often it fires, so many readings in a row must find nothing."""
FEWEST_SHARES = 30
"""The false alarms are shared among a third of the workflows. The others are timers, or at rest."""
SHARES_OF_A_CHANGING_PACE = 2.5
"""For each workflow. A pace that falls makes long gaps likelier than its latest ones suggest."""
FAMILIAR_SECONDS, SHARES_AT_FIRST = 3 * DAY, 1000
"""Until a random trigger has been watched for so long, its quiet hours may still surprise."""
CLUMPED_SHARE = 0.004
"""Of its gaps. Chance makes a pause of one in 4,000."""
EVEN_BLOCKS = 5
EVEN_VARIANCE = 1.7 / GAPS_KEPT
"""Chance alone gives the logarithm of a mean of n random gaps a variance of 1/n."""
UNEVEN_SHARE = 0.02
BRISK_SECONDS = 7.5
"""Between sightings. At this pace, people who go home slow it down before it stops."""
MEMORY = 500
"""Of so many sightings."""
NOTED_SECONDS = 600
"""An unsure gap is kept from this length, since it may hide a rest."""
ROUND_SECONDS = 1800
"""Working hours end on the hour or the half hour."""


@dataclass(frozen=True, slots=True)
class Outlook:
    """What it means if the trigger does not fire again."""

    missed_at: float | None = None
    """None: nothing, because it might rest for any time."""
    expected: tuple[Span, ...] = ()
    is_sure: bool = False
    """It broke off in full flow, which it has not done before."""
    is_usual_time: bool = False
    """It has fired at this time on earlier days."""
    is_explained: bool = False
    """It has paused like this before. Otherwise it is only not known whether it does."""
    chance_seconds: float | None = None
    """The longest silence that chance explains, if its events come singly and at random."""

    def silent_seconds(self, since: float, now: float) -> float:
        """Those in which it should have fired."""
        return sum(max(0.0, min(end, now) - max(start, since)) for start, end in self.expected)


@dataclass(slots=True)
class Rhythm:
    """It is stored, so a new field needs a default. A sighting is a reading in which it had fired."""

    since: float = 0.0
    """Its first sighting. Until then, when we began to look."""
    exact_since: float = 0.0
    """Before this, only the hours in which it fired are known."""
    quiet_before_seconds: float = 0.0
    last_at: float | None = None
    held_at: float = 0.0
    """It could not fire until then, or may have fired unseen. So its silence counts from there."""
    ran_until: float = 0.0
    """Likewise for the end of its last run. Some listeners take the next event only then."""
    gaps: list[int] = field(default_factory=list)
    """Between its latest sightings. A pause is cut short."""
    sightings: int = 0
    in_a_row: int = 0
    """Sightings since its last pause."""
    events: int = 0
    """In its last sighting, or 0 if that began a spell."""
    mean_events: float = 1.0
    uneven_gaps: float = 0.0
    uneven_events: float = 0.0
    """Both: the share of its sightings that no timer would give."""
    blocks: int = 0
    long_gap: float = 0.0
    drift: float = 0.0
    """All three: how often `gaps` has been renewed, and the mean and the relative variance of its means."""
    short_pauses: float = 0.0
    """The share of its gaps that were pauses, but too short for a night."""
    pauses: list[Pause] = field(default_factory=list)
    _limit_seconds: Annotated[float | None, Field(exclude=True)] = field(default=None, compare=False)
    _habits: Annotated[Habits | None, Field(exclude=True)] = field(default=None, compare=False)
    _outlook: Annotated[Outlook | None, Field(exclude=True)] = field(default=None, compare=False)

    @classmethod
    def of_stored(cls, past: Past, grain: float) -> "Rhythm":
        starts_at, hours, quiet = past.recent_starts_at, past.active_hours, past.quiet_at
        first_at = starts_at[0]
        rhythm = cls(first_at)
        for at in starts_at:
            # As readings would have seen them.
            rhythm.fire(starts_at[-1] - (starts_at[-1] - at) // grain * grain, 1, grain)
        if earlier := sorted(hour * HOUR for hour in hours if (hour + 1) * HOUR <= first_at):
            rhythm.since = earlier[0] + HOUR
        if past.first_start_at and past.first_start_at > first_at - 14 * DAY:
            rhythm.since = min(rhythm.since, past.first_start_at)
        empty = [(start, end) for start, end in pairwise([*earlier, first_at]) if end - start >= 2 * HOUR]
        inside = {
            start: end
            for start, end in sorted(quiet)
            if end <= first_at and not any(low <= start and end <= high + HOUR for low, high in empty)
        }
        shortest = rhythm._pause_seconds(grain)
        for start, end in (*empty, *inside.items()):
            if end - start > (shortest if start in inside else HOUR + shortest / 2):
                rhythm.add_pause(Pause(round(start), round(end), "stored"))
        return rhythm

    def fire(self, at: float, events: int, grain: float, *, is_unsure: bool = False) -> None:
        """`grain` is the time between readings. If it `is_unsure`, the gap says nothing of the sender."""
        last_at, self._outlook = self.last_at, None
        if last_at is None:
            self.quiet_before_seconds = max(0.0, at - max(self.since, self.held_at))
            self.since = self.exact_since = self.last_at = at
            return
        gap = at - last_at
        if gap < 0.8 * grain:
            self.events = self.events and self.events + events
            return
        self.last_at, longest = at, self._pause_seconds(grain)
        is_pause = gap > longest
        # It came back as soon as it could.
        is_unsure |= is_pause and self.held_at > last_at and at - self.held_at <= longest + 2 * grain
        if not is_unsure:
            self._learn(gap, longest, grain)
        if gap > max(NOTED_SECONDS, longest) if is_unsure else is_pause:
            self.add_pause(Pause(round(last_at), round(at), "unsure" if is_unsure else "seen"))
        if self.sightings == FEWEST_GAPS and not is_unsure:
            self._settle(grain)
        if self.pauses and at // HOUR != last_at // HOUR:
            self.pauses, self._habits = [p for p in self.pauses if p.end > at - KEPT_SECONDS], None
        is_new_spell = is_pause and gap > HICCUP_SECONDS and self.sightings > FEWEST_GAPS
        self.in_a_row = 0 if is_new_spell else self.in_a_row + 1
        self.events = 0 if is_unsure or (is_pause and self.sightings > FEWEST_GAPS) else events

    def hold(self, at: float) -> None:
        if at > self.held_at:
            self.held_at, self._outlook = at, None

    def note_end_of_run(self, at: float) -> None:
        self.ran_until, self._outlook = at, None

    def note_publication(self, at: float) -> None:
        """We learn of it later than of the events that follow. A pause that it ended was n8n's fault."""
        self.hold(at)
        if self.pauses and (pause := self.pauses[-1]).start < at and abs(pause.end - at) <= 60:
            self.pauses[-1:] = [pause._replace(source="unsure")] * (pause.seconds > NOTED_SECONDS)
            self.uneven_gaps = max(0.0, self.uneven_gaps - 1 / min(max(1, self.sightings), MEMORY))
            self._habits = self._outlook = None

    def add_pause(self, pause: Pause) -> None:
        self.pauses.append(pause)
        if len(self.pauses) > MAX_PAUSES:
            self.pauses.remove(min(self.pauses, key=lambda it: it.seconds))
        self._habits = self._outlook = None

    def set_back(self, now: float) -> None:
        self.since, self.exact_since = min(self.since, now), min(self.exact_since, now)
        self.last_at, self.held_at = self.last_at and min(self.last_at, now), min(self.held_at, now)
        self.ran_until = min(self.ran_until, now)
        self.pauses = [pause for pause in self.pauses if pause.end <= now]
        self._habits = self._outlook = None

    @property
    def is_steady(self) -> bool:
        """A timer sends its events, or they are so many that nearly every reading has some."""
        return self.sightings >= FEWEST_GAPS and self.uneven_gaps < UNEVEN_SHARE

    @property
    def is_timer(self) -> bool:
        return self.is_steady and self.uneven_events < 2 * UNEVEN_SHARE

    @property
    def _is_familiar(self) -> bool:
        return (self.last_at or 0.0) - self.exact_since >= FAMILIAR_SECONDS

    @property
    def comes_singly(self) -> bool:
        """At random, and not in batches or conversations."""
        return (
            self._is_familiar
            and self.blocks >= 2
            and self.short_pauses < CLUMPED_SHARE
            and not self.is_steady
        )

    @property
    def has_rested(self) -> bool:
        return any(pause.source != "unsure" and pause.seconds > HICCUP_SECONDS for pause in self.pauses)

    @property
    def event_seconds(self) -> float:
        """The usual time from one event to the next."""
        return (self._median_gap if self.is_steady else sum(self.gaps) / len(self.gaps)) / self.mean_events

    @property
    def _median_gap(self) -> int:
        return sorted(self.gaps)[len(self.gaps) // 2]

    def _pause_seconds(self, grain: float) -> float:
        """A longer gap is a pause."""
        if self.sightings < FEWEST_GAPS:
            return 6 * grain
        if self.is_steady:
            return max(6 * grain, 2.5 * self._median_gap)
        mean = max(grain, sum(self.gaps) / len(self.gaps))
        return min(10 * mean, max(3 * HOUR, 2.5 * mean))  # Among slow events, a night stands out less.

    def _learn(self, gap: float, longest: float, grain: float) -> None:
        if self.sightings >= FEWEST_GAPS and not (gap > longest and gap > HOUR and self.in_a_row >= 4):
            share = 1 / min(self.sightings + 1, MEMORY)
            self.uneven_gaps += share * (_is_uneven(gap, self._median_gap, grain) - self.uneven_gaps)
        if self.sightings >= GAPS_KEPT:
            is_short_pause = longest < gap < NIGHT_SECONDS
            self.short_pauses += (is_short_pause - self.short_pauses) / min(self.sightings, 2 * MEMORY)
        self._limit_seconds = None
        self.gaps.append(round(gap if self.sightings < FEWEST_GAPS else min(gap, longest)))
        del self.gaps[:-GAPS_KEPT]
        self.sightings += 1
        if self.sightings % GAPS_KEPT == 0:
            self._note_block(sum(self.gaps) / len(self.gaps))
        if self.events and gap <= longest:  # The first and the last sighting of a spell are cut short.
            self.mean_events += (self.events - self.mean_events) / min(max(1, self.sightings - 1), GAPS_KEPT)
            is_uneven = abs(self.events - self.mean_events) > 1.5 + self.mean_events / 10
            self.uneven_events += (is_uneven - self.uneven_events) / min(self.sightings, MEMORY)

    def _note_block(self, mean: float) -> None:
        most = MEMORY // GAPS_KEPT
        if self.blocks:
            self.drift += (math.log(mean / self.long_gap) ** 2 - self.drift) / min(self.blocks, most)
        self.blocks += 1
        self.long_gap += (mean - self.long_gap) / min(self.blocks, most)

    def _settle(self, grain: float) -> None:
        """Only now can its first gaps be told from pauses."""
        usual = self._median_gap
        kept = [gap for gap in self.gaps if gap <= max(HOUR, 3 * usual)]
        self.uneven_gaps = sum(_is_uneven(gap, usual, grain) for gap in kept) / len(kept)
        self.gaps = [min(gap, 15 * usual) for gap in self.gaps]
        self.pauses = [pause for pause in self.pauses if pause.seconds > self._pause_seconds(grain)]
        self._habits = None

    def is_overdue(self, now: float, grain: float, among: int) -> bool:
        """By its pace alone, whatever the time of day. It is one `among` so many that may be silent."""
        seconds = now - (self.last_at or now)
        if self.sightings < FEWEST_GAPS or seconds < EMPTY_READINGS * grain:
            return False
        return seconds >= self._pace_limit(grain, among)

    def _pace_limit(self, grain: float, among: int) -> float:
        self._limit_seconds = self._limit_seconds or self._longest_gap(grain, among)
        return self._limit_seconds

    def _longest_gap(self, grain: float, among: int) -> float:
        """The longest silence that its pace explains. After n random gaps, the next is over k times their
        mean with a chance of (1 + k/n)^-n. So a pace that has long been the same allows a shorter one."""
        if self.is_timer:
            return max(EMPTY_READINGS * grain, (MISSED_EVENTS + 0.2) * self._median_gap)
        count, gap = len(self.gaps), sum(self.gaps) / len(self.gaps)
        is_even = self.blocks >= EVEN_BLOCKS and self.drift < EVEN_VARIANCE and self.comes_singly
        shares = max(
            FEWEST_SHARES if self._is_familiar else SHARES_AT_FIRST, among * SHARES_OF_A_CHANGING_PACE
        )
        if is_even and gap < 1.5 * self.long_gap:
            count, gap = min(MEMORY, self.blocks * GAPS_KEPT), self.long_gap
            shares = max(FEWEST_SHARES, among / 3)
        mean = grain / -math.log(max(1 - grain / gap, 1 / (count + 1)))
        chance = mean * count * math.expm1(threshold(WEEK / mean, shares) / count)
        return max(EMPTY_READINGS * grain, chance)

    def outlook(self, grain: float, among: int, *, young_seconds: float) -> Outlook:
        """Until a day is known, it must have fired steadily for `young_seconds`."""
        if self._outlook is None:
            self._outlook = self._look_ahead(grain, self._pace_limit(grain, among), young_seconds)
        return self._outlook

    def can_miss(self, grain: float, among: int, *, young_seconds: float) -> bool:
        """Whether a silence would be noticed at some time. It costs less than the outlook."""
        if self.last_at is None or self.sightings < FEWEST_GAPS:
            return False
        if self.last_at - self.since >= DAY:
            patience = self._known_habits(grain).patience_seconds
            return self.is_timer or max(self._pace_limit(grain, among), patience) < WEEK
        return self._is_in_full_flow(grain, young_seconds)

    def _known_habits(self, grain: float) -> Habits:
        if self._habits is None:
            known = min(KEPT_SECONDS, (self.last_at or 0.0) - self.since)
            shortest = self._pause_seconds(grain)
            chance = 1.5 * shortest if self.comes_singly else 0.0
            self._habits = Habits.of(self.pauses, known, shortest, chance)
        return self._habits

    @property
    def _is_brisk(self) -> bool:
        return self.is_timer or sum(self.gaps) <= len(self.gaps) * BRISK_SECONDS

    def _is_in_full_flow(self, grain: float, young_seconds: float) -> bool:
        """It gives no reason to think that it stops by itself."""
        known = (self.last_at or 0.0) - self.since
        # What we have seen begin may be a batch or a working day.
        has_begun = known < DAY and self.quiet_before_seconds > (900 if self.is_timer else 120)
        return (
            self._is_brisk
            and self.in_a_row >= FEWEST_GAPS
            and (not young_seconds or (self.is_timer and self.in_a_row >= GAPS_KEPT))
            and self.in_a_row * self._median_gap >= young_seconds
            and (not self.has_rested or self._known_habits(grain).has_working_hours)
            and (self.is_timer or known >= 100)
            and not has_begun
            and self._known_habits(grain).patience_seconds <= 2.5 * HICCUP_SECONDS
        )

    def _has_watched(self, at: float) -> bool:
        """Whether we have seen it work around this time on enough earlier days to know of a break."""
        if at - self.exact_since >= WEEK:
            return True
        days_off = [pause for pause in self.pauses if pause.seconds >= DAY or pause.source == "unsure"]
        days = sum(
            then - HOUR >= self.exact_since
            and not any(pause.start < then + HOUR and pause.end > then - HOUR for pause in days_off)
            for then in (at - days * DAY for days in range(1, 7))
        )
        # People skip a break now and then, and the pauses between clumps of events vary even more.
        sleeps = any(pause.seconds >= NIGHT_SECONDS for pause in self.pauses)
        return days >= 1 if self.is_steady else self.comes_singly and days >= (3 if sleeps else 1)

    def _look_ahead(self, grain: float, pace_limit: float, young_seconds: float) -> Outlook:
        if self.last_at is None or self.sightings < FEWEST_GAPS:
            return Outlook()
        last_at, habits, known = self.last_at, self._known_habits(grain), (self.since, self.last_at)
        lead = self._median_gap + grain if self.is_timer else pace_limit / 4
        may_be_closing = not self._is_brisk or (last_at + lead) % ROUND_SECONDS <= lead + 3 * grain
        after = max(last_at, self.held_at, self.ran_until)
        patience = habits.patience_at(after, pace_limit) if self.comes_singly else habits.patience_seconds
        limit = max(pace_limit, patience)
        back_at = max(p.end for p in self.pauses) if self.pauses and self.in_a_row >= FEWEST_GAPS else 0
        # When the clocks go forward, its rest begins an hour early.
        resting = habits.resting(after, HOUR if may_be_closing else 0, back_at)
        is_stored = self.since < self.exact_since
        if may_be_closing and (is_stored or self.has_rested) and not self._has_watched(last_at):
            # It may have a break that is not known yet. A short one does not show in the stored hours.
            resting.append((last_at, last_at + 2 * HOUR))
        expected = habits.expected(known, after, resting, anyhow=False)
        is_usual_time = _covers(expected, after, limit)
        is_sure = is_usual_time and self._is_brisk and self.in_a_row >= FEWEST_GAPS
        if not is_usual_time and not may_be_closing and self._is_in_full_flow(grain, young_seconds):
            anyhow = habits.expected(known, after, resting, anyhow=True)
            if _covers(anyhow, after, limit):
                expected, is_sure = anyhow, self.is_timer and not self.has_rested
        for start, end in expected:
            if end - start >= limit:
                is_sure &= not habits.patience_seconds
                is_explained = is_usual_time or self.has_rested
                chance = pace_limit if self.comes_singly and patience <= pace_limit else None
                return Outlook(start + limit, tuple(expected), is_sure, is_usual_time, is_explained, chance)
            limit -= end - start
        return Outlook()


def _covers(spans: list[Span], start: float, seconds: float) -> bool:
    return bool(spans) and spans[0][0] <= start and spans[0][1] >= start + seconds


def _is_uneven(gap: float, usual: float, grain: float) -> bool:
    return abs(gap - usual) > 0.25 * usual + 1.2 * grain
