"""The limit that n8n will reach first, and when."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import StatisticsError, correlation, linear_regression

from n8n_vitals.model.history import History
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.units import percent

DAY = 86400
TREND_DAYS = 14
FEWEST_DAYS = 7
"""Less than a week would take Monday's rise over Sunday for growth."""
STEADY = 0.8
"""The correlation of daily peaks with time that counts as growth."""
HORIZON_DAYS = 365

_CHARTED = {
    "slots": ("active", "slots", "Slots", "the slots (a slot runs one execution at a time)"),
    "connections": ("connections_used", "connections_limit", "Database connections", "the connections"),
    "redis_memory": ("redis_used_bytes", "redis_max_bytes", "Redis memory", "Redis's memory limit"),
}
"""By limit: the series of its use and of its size, its name, and what a share is of."""


@dataclass(frozen=True, slots=True)
class NearestLimit:
    limit: str
    """As in `Headroom`."""
    name: str
    used_ratio: float
    reached_at: float | None
    """If use goes on growing as it has."""
    text: str


def nearest_limit(
    history: History, snapshot: Snapshot | None, start: float, end: float
) -> NearestLimit | None:
    """The one with the earliest date. Where none has a date, the one that is most used."""
    at_end = ((it, it.used_ratio) for it in _present(snapshot, end)) if snapshot else ()
    found = {it.limit: (it, use) for it, use in (*at_end, *_charted(history, start, end))}
    ranked = sorted(found.values(), key=lambda it: (it[0].reached_at or math.inf, -it[1]))
    return ranked[0][0] if ranked else None


def _present(snapshot: Snapshot, end: float) -> Iterator[NearestLimit]:
    growth = snapshot.report.growth
    for room in snapshot.report.headroom:
        name = _CHARTED[room.limit][2] if room.limit in _CHARTED else room.limit.removeprefix("host:")
        if room.limit != "disk":
            yield NearestLimit(room.limit, name, room.used_ratio, None, f"{room.text.rstrip('.')}.")
            continue
        left = growth.seconds_until_full if growth else None
        full_at = None if left is None or left > HORIZON_DAYS * DAY else end + left
        yield NearestLimit("disk", "Disk", room.used_ratio, full_at, f"{room.text.rstrip('.')}.")


def _charted(history: History, start: float, end: float) -> Iterator[tuple[NearestLimit, float]]:
    """Each with the use by which it ranks. Any burst fills the slots, so they go by the busiest hour."""
    names = [name for used, size, *_ in _CHARTED.values() for name in (used, size)]
    series, highest = history.series(names, end - TREND_DAYS * DAY, end), history.peaks(start, end)
    for limit, (used, size, name, whole) in _CHARTED.items():
        points = [
            (at, use / room)
            for at, use, room in zip(series.times, series.values[used], series.values[size], strict=True)
            if use is not None and room and at + series.step_seconds <= end
        ]
        if limit not in highest:
            continue
        peaks: dict[int, float] = {}
        for at, ratio in points:
            days_ago = int((end - at) // DAY)
            peaks[days_ago] = max(peaks.get(days_ago, 0.0), ratio)
        days_left = _days_until_full(peaks)
        if days_left is not None:
            outlook = "Use in the busiest hour of each day is rising steadily."
        elif len(peaks) < FEWEST_DAYS:
            outlook = f"A date needs {FEWEST_DAYS} days of history."
        else:
            outlook = "Use is not rising steadily enough to stay at the limit within a year."
        text = f"At its peak, use reached {percent(highest[limit])} of {whole}."
        if hours := [ratio for at, ratio in points if at >= start and limit == "slots"]:
            text += f" In the busiest hour, it was {percent(max(hours))} on average."
        reached_at = None if days_left is None else end + days_left * DAY
        nearest = NearestLimit(limit, name, highest[limit], reached_at, f"{text} {outlook}")
        yield nearest, max(hours, default=nearest.used_ratio)


def _days_until_full(peaks: dict[int, float]) -> float | None:
    if len(peaks) < FEWEST_DAYS:
        return None
    days, ratios = [-ago - 0.5 for ago in peaks], list(peaks.values())
    try:
        if correlation(days, ratios) < STEADY:
            return None
    except StatisticsError:  # The peaks are all the same.
        return None
    slope, today = linear_regression(days, ratios)
    left = max(0.0, (1 - today) / slope)
    return left if left <= HORIZON_DAYS else None
