"""What a trigger's earlier pauses say of the times at which it should fire.

A pause that comes back at its time of day is a rest, such as a night, and no event is expected in it. One
that does not come back is a stray. A trigger with strays may pause at any time, so it gets more patience.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
KEPT_SECONDS = 15 * DAY

NIGHT_SECONDS = 6 * HOUR
"""A pause of this length is taken for a rest from the first time."""
HICCUP_SECONDS = 120
"""A pause of up to this length is no sign that its sender ever stops for long."""
BREAK_SECONDS = 900
"""The shortest break that people take."""
MOST_DAYS_OFF = 4
"""So many long pauses without a daily pattern are two weekends and a holiday or two. More are strays."""
WEEKEND = (24 * HOUR, 108 * HOUR)
"""From Friday to Monday noon in UTC: an early weekend in any time zone. The epoch began on a Thursday."""
EDGE_SECONDS = 3 * HOUR
"""How much a rest may shift from day to day, for as long as it has been seen only once."""

Span = tuple[float, float]

_DAILY = range(DAY, KEPT_SECONDS + DAY, DAY)
_WEEKLY = range(WEEK, 5 * WEEK, WEEK)


class Pause(NamedTuple):
    start: int
    end: int
    source: Literal["seen", "stored", "unsure"] = "seen"
    """Of a `stored` one only the hours are known. In an `unsure` one we were away, or n8n was."""

    @property
    def seconds(self) -> int:
        return self.end - self.start


@dataclass(frozen=True, slots=True)
class Habits:
    rests: tuple[tuple[Pause, float, Sequence[int]], ...] = ()
    """Each with how much earlier it may begin, and after how many seconds it may come back."""
    patience_seconds: float = 0.0
    """For how long a stray may last."""
    has_working_hours: bool = False
    strays: tuple[Pause, ...] = ()

    @classmethod
    def of(
        cls, pauses: Sequence[Pause], known_seconds: float, shortest_seconds: float, chance_seconds: float
    ) -> "Habits":
        """A stray that is not longer than `shortest_seconds` is chance. Up to `chance_seconds`, so is any
        pause that cannot be a daily break."""
        days = int(known_seconds // DAY)
        rests, daily, odd = [], [], []
        for pause in pauses:
            twins = [
                (other, offset) for other in pauses if (offset := _twin_offset(pause, other)) is not None
            ]
            spread = max((offset for other, offset in twins if other.source == pause.source), default=0)
            margin = min(pause.seconds, 600 + 1.5 * spread + EDGE_SECONDS / (1 + len(twins)) ** 2)
            is_daily = pause.seconds < DAY and len(twins) >= max(1, days // 4)
            if pause.seconds <= chance_seconds and (
                pause.seconds < BREAK_SECONDS or (days >= 3 and not twins)
            ):
                continue
            if pause.seconds >= DAY:
                shifts: Sequence[int] = _WEEKLY
            else:
                shifts = _DAILY if is_daily or days < 7 else (DAY, *_WEEKLY)
            rests.append((pause, margin, shifts))
            if is_daily:
                daily.append(pause)
            elif pause.source != "unsure" and pause.seconds > shortest_seconds:
                odd.append(pause)
        # A single event in the night cuts a rest in two.
        lengths = [p.seconds for p in odd if all(_overlap(p, rest, DAY) < 0.9 * p.seconds for rest in daily)]
        short = [seconds for seconds in lengths if seconds < NIGHT_SECONDS]
        strays = short if len(lengths) - len(short) <= min(MOST_DAYS_OFF, 1 + days // 3) else lengths
        if not strays or (len(strays) == 1 and days >= 3):  # That was an outage of its sender.
            return cls(tuple(rests), 0.0, bool(daily))
        kept = (rest for rest in rests if rest[0] not in odd or rest[0].seconds > max(strays))
        longest = max(strays)
        factor = 2.5 + (10 / len(strays) if longest > HICCUP_SECONDS else 0)
        return cls(tuple(kept), longest * factor, bool(daily), tuple(p for p in odd if p.seconds in strays))

    def patience_at(self, at: float, seconds: float) -> float:
        """For a silence of so many seconds from then. Strays at night say nothing of one at noon."""
        around = Pause(round(at - EDGE_SECONDS), round(at + seconds + EDGE_SECONDS))
        near = [stray.seconds for stray in self.strays if _overlap(stray, around, DAY) > 0]
        return (
            self.patience_seconds * max(near) / max(stray.seconds for stray in self.strays) if near else 0.0
        )

    def resting(self, after: float, early_seconds: float, back_at: float) -> list[Span]:
        """The rests to come. It has been firing again since `back_at`, so one that ended then is over."""
        # People start late, and so does everything when the clocks go back.
        return [
            (start - early_seconds, end)
            for pause, margin, shifts in self.rests
            for shift in shifts
            if (end := pause.end + shift + margin + min(HOUR, pause.seconds)) > after
            and not ((start := pause.start + shift - margin) < back_at and pause.end + shift <= after)
        ]

    def expected(self, known: Span, after: float, resting: list[Span], *, anyhow: bool) -> list[Span]:
        """The times at which it should fire, given that it was watched in the time `known`.

        Without `anyhow`, only those at which it has fired on a day of the same kind."""
        first, last = max(known[0] + EDGE_SECONDS, known[1] - KEPT_SECONDS), known[1]
        usual = [(after, last + _WEEKLY[-1])] if anyhow else [(first + s, last + s) for s in _WEEKLY]
        if not anyhow and last - first < WEEK:
            days_off = [(p.start - edge, p.end + edge) for p, edge, _ in self.rests if p.seconds >= DAY]
            on = _without([(first, last)], days_off)
            weeks = (last // WEEK * WEEK + shift for shift in (0, WEEK))
            usual += _without(
                [(start + shift, end + shift) for start, end in on for shift in _DAILY[:6]],
                [(week + WEEKEND[0], week + WEEKEND[1]) for week in weeks],
            )
        return _without(usual, [(0.0, after), *resting])


def _twin_offset(pause: Pause, other: Pause) -> int | None:
    """If the other is the same pause on another day: how much earlier or later it began."""
    period = DAY if pause.seconds < DAY else WEEK
    shift = round((pause.start - other.start) / period) * period
    if shift and _overlap(pause, other, period) >= 0.6 * max(pause.seconds, other.seconds):
        return abs(pause.start - other.start - shift)
    return None


def _overlap(pause: Pause, other: Pause, period: int) -> int:
    shift = round((pause.start + pause.end - other.start - other.end) / 2 / period) * period
    return min(pause.end, other.end + shift) - max(pause.start, other.start + shift)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    left, holes = [], _merged(holes)
    for start, end in _merged(span for span in spans if span[0] < span[1]):
        for hole_start, hole_end in holes:
            if hole_start < end and hole_end > start:
                if hole_start > start:
                    left.append((start, hole_start))
                start = hole_end
        if start < end:
            left.append((start, end))
    return left
