"""When a workflow should run: the rules of its Schedule Triggers, and the deadlines of the policy file."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import islice
from typing import Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim

IntervalUnit = Literal["minutes", "hours", "days", "weeks", "months"]

MAX_CANDIDATES = 500
"""Cron times that one search looks at. An interval of 60 weeks on every day of the week needs fewer."""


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
    """n8n picks the second itself, so it may fire this much later than `cron` says."""
    every: int = 1
    unit: IntervalUnit | None = None
    """With `every`: n8n passes over the times of `cron` until so many of these have begun since it fired."""

    def dues(self, zone: str, after: float, last_run_at: float | None) -> Iterator[Due]:
        """The firings after a time, if the rule fires at each. A local time that the clock skips is left
        out, and one that it repeats may fire on either pass."""
        last = None if last_run_at is None else _local(last_run_at, zone)
        if last is None and self.unit in ("minutes", "hours", "months"):
            last = _local(after, zone)  # n8n 1.x counts these from the top of the hour, the day or the year.
        # A run that another trigger started does not make its week one in which this rule fires.
        in_its_week = self.unit == "weeks" and last_run_at is not None and self.fits(zone, last_run_at, 3600)
        for local in islice(CronSim(self.cron, _local(after, zone)), MAX_CANDIDATES):
            first, second = (local.replace(tzinfo=ZoneInfo(zone), fold=fold).timestamp() for fold in (0, 1))
            if first <= second and (last is None or self._has_recurred(last, local, in_its_week)):
                last, in_its_week = local, self.unit == "weeks"
                yield Due(first if first > after else second, second + self.spread_seconds)

    def fits(self, zone: str, at: float, tolerance_seconds: float) -> bool:
        """Whether the rule can have fired at this time."""
        since = at - self.spread_seconds - tolerance_seconds
        due = next(self.dues(zone, since, None), None)
        return due is not None and due.earliest_at <= at + tolerance_seconds

    def _has_recurred(self, last: datetime, local: datetime, in_its_week: bool) -> bool:
        if self.unit is None:
            return True
        passed = _count(local, self.unit) - _count(last, self.unit)
        # n8n counts days modulo 365 and weeks modulo 52, which can delay the first firing of a year.
        late = self.unit in ("days", "weeks") and (local + timedelta(days=6)).year != last.year
        return passed >= self.every + late or (in_its_week and passed == 0)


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
