"""When a workflow should run: the rules of its Schedule Triggers, and the deadlines of the policy file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim

IntervalUnit = Literal["minutes", "hours", "days", "weeks", "months"]

MAX_CANDIDATES = 500
"""Cron times that one search looks at. An interval of 60 weeks on every day of the week needs fewer."""

CLOCK_CHANGE_SECONDS = 3 * 3600
ON_THE_CLOCK_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Due:
    """One firing of a rule. It may come at any moment from `earliest_at` to `latest_at`."""

    earliest_at: float
    latest_at: float


@dataclass(frozen=True, slots=True)
class Schedule:
    """One rule of a Schedule Trigger."""

    cron: str
    """Six fields, the first for seconds."""
    spread_seconds: int = 0
    """n8n picks the second itself, and any field left empty. So it may fire this much later than `cron`."""
    every: int = 1
    unit: IntervalUnit | None = None
    """With `every`: n8n passes over the times of `cron` until so many of these have begun since it fired."""
    interval_seconds: int = 0
    """Of a rule in seconds or minutes. By its release and settings, n8n fires that at the times of `cron`,
    or this long after the last firing or the publication. Both are allowed for."""
    makes_up: bool = False
    """Its trigger asks for a missed run to be started late, which only n8n's durable scheduler does."""

    def dues(self, zone: str, after: float, last_run_at: float | None) -> Iterator[Due]:
        """The firings after a time, if the rule fires at each. A local time that the clock skips is left
        out, and one that it repeats may fire on either pass."""
        step = self.interval_seconds
        for passed, due in enumerate(self._by_the_clock(zone, after, last_run_at), start=1):
            earliest_at = due.earliest_at
            if step and last_run_at is not None:
                in_step_at = after - (after - last_run_at) % step + passed * step
                if not 0 <= in_step_at - earliest_at < ON_THE_CLOCK_SECONDS:
                    earliest_at = in_step_at
            yield Due(earliest_at, max(due.latest_at, after + passed * step))

    def fits(self, zone: str, at: float, tolerance_seconds: float) -> bool:
        """Whether the rule can have fired at this time."""
        if self.interval_seconds or is_near_clock_change(zone, at):
            return True
        since = at - self.spread_seconds - tolerance_seconds
        if self.spread_seconds > 3600:
            since -= 3600  # The clock may have gone back in between.
        first = next(CronSim(self.cron, _local(since, zone)), None)
        return first is not None and first <= _local(at + tolerance_seconds, zone)

    def on_any_day(self) -> "Schedule":
        """Its times of day, which are all that n8n's two cron libraries read alike."""
        return replace(self, cron=" ".join([*self.cron.split()[:3], "* * *"]))

    def _by_the_clock(self, zone: str, after: float, last_run_at: float | None) -> Iterator[Due]:
        last = None if last_run_at is None else _local(last_run_at, zone)
        if last is None and self.unit in ("minutes", "hours", "months") and "/" not in self.cron:
            last = _local(after, zone)  # n8n 1.x counts these from the top of the hour, the day or the year.
        in_its_week = False
        if self.unit and last and last_run_at and not is_near_clock_change(zone, last_run_at):
            if "/" in self.cron:  # The run may have ended hours after it was fired.
                last = last.replace(hour=last.hour - last.hour % self.every)
            # A run that another trigger started does not make its week one in which this rule fires.
            in_its_week = self.unit == "weeks" and self.fits(zone, last_run_at, 3600)
        times = CronSim(self.cron, _local(after, zone))
        for _ in range(MAX_CANDIDATES):
            if (local := next(times, None)) is None:
                return
            first, second = _passes(local, zone)
            if first > second and not self.spread_seconds:
                times = CronSim(self.cron, local.replace(second=59))
            elif first <= second and (last is None or self._has_recurred(last, local, in_its_week)):
                last, in_its_week = local, self.unit == "weeks"
                if local.month == 2 and self.spread_seconds > 28 * 86400:
                    local = local.replace(month=3)  # n8n 1.x may pick a day that February lacks.
                latest_at = max(_passes(local + timedelta(seconds=self.spread_seconds), zone))
                yield Due(first if first > after else second, latest_at)

    def _has_recurred(self, last: datetime, local: datetime, in_its_week: bool) -> bool:
        if self.unit is None:
            return True
        passed = _count(local, self.unit) - _count(last, self.unit)
        if self.unit == "hours":
            passed %= 24  # n8n remembers only the hour of the day.
        # n8n counts days modulo 365 and weeks modulo 52, which can delay the first firing of a year.
        late = self.unit in ("days", "weeks") and (local + timedelta(days=6)).year != last.year
        return passed >= self.every + late or (in_its_week and passed == 0)


def next_due_at(rules: Iterable[Schedule], zone: str, now: float, last_run_at: float | None) -> float | None:
    """When the first of these rules is next due. None if none of them will fire."""
    dues = (next(rule.dues(zone, now, last_run_at), None) for rule in rules)
    return min((due.earliest_at for due in dues if due), default=None)


def is_near_clock_change(zone: str, at: float) -> bool:
    """Each of n8n's schedulers has its own way with a time that the clock skips or repeats."""
    before, after = (
        datetime.fromtimestamp(at + side * CLOCK_CHANGE_SECONDS, ZoneInfo(zone)) for side in (-1, 1)
    )
    return before.utcoffset() != after.utcoffset()


def _passes(local: datetime, zone: str) -> tuple[float, float]:
    """They differ for a time that the clock repeats, and are in the wrong order for one that it skips."""
    first = local.replace(tzinfo=ZoneInfo(zone))
    return first.timestamp(), first.replace(fold=1).timestamp()


def _local(at: float, zone: str) -> datetime:
    return datetime.fromtimestamp(at, ZoneInfo(zone)).replace(tzinfo=None, microsecond=0, fold=0)


def _count(local: datetime, unit: IntervalUnit) -> int:
    """Units since the start of the calendar. n8n's weeks begin on Sunday."""
    days = local.toordinal()
    return {
        "minutes": (days * 24 + local.hour) * 60 + local.minute,
        "hours": days * 24 + local.hour,
        "days": days,
        "weeks": days // 7,
        "months": local.year * 12 + local.month,
    }[unit]


@dataclass(frozen=True, slots=True)
class Deadline:
    """A workflow must succeed at least every so often, or between two times on certain days."""

    workflow: str
    """Its id or name."""
    every_seconds: float | None = None
    by_minute: int = 0
    after_minute: int = 0
    """On the day before, unless it is less than `by_minute`."""
    days: tuple[int, ...] = tuple(range(7))
    """The days of `by_minute`; Monday is 0."""
    timezone: str = "UTC"

    def last_period(self, now: float) -> tuple[float, float]:
        """The start and end of the latest period that has ended and should have had a success."""
        if self.every_seconds is not None:
            return now - self.every_seconds, now
        today = datetime.fromtimestamp(now, ZoneInfo(self.timezone)).date()
        midnight = datetime.combine(today, time(), ZoneInfo(self.timezone))
        after_minute = self.after_minute - (0 if self.after_minute < self.by_minute else 24 * 60)
        return next(
            ((day + timedelta(minutes=after_minute)).timestamp(), end)
            for day in (midnight - timedelta(days=back) for back in range(8))
            if day.weekday() in self.days
            and (end := (day + timedelta(minutes=self.by_minute)).timestamp()) <= now
        )
