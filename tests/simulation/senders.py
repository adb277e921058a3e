"""Healthy sources of events. Each gives the times of its events between two times, in order."""

import math
from dataclasses import dataclass
from random import Random

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
MONDAY = 1_797_811_200
ZONES = (-8, -5, -5, 0, 1, 1, 1, 5.5, 10)


def between(random, low, high):
    """Each order of magnitude is as likely as any other."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def at_random(random, mean_seconds, start, end):
    while (start := start + random.expovariate(1 / mean_seconds)) < end:
        yield start


def days(start, end, zone):
    """Each local midnight, with its day of the week."""
    for day in range(int((start - MONDAY) // DAY) - 1, int((end - MONDAY) // DAY) + 2):
        yield MONDAY + day * DAY - zone * HOUR, day % 7


@dataclass
class Hours:
    """When a business is open."""

    zone: float
    opens: float
    closes: float
    lunch: float
    open_days: int
    friday_closes: float

    @classmethod
    def drawn(cls, random):
        closes = random.choice((16, 16.5, 17, 17, 18, 20, 22))
        lunch, open_days = random.choice((0, 0, 0, 0.5, 1)), random.choice((5, 5, 5, 6, 7))
        opens, friday_closes = random.choice((6, 7, 8, 8.5, 9)), random.choice((closes, closes, closes, 14))
        return cls(random.choice(ZONES), opens, closes, lunch, open_days, friday_closes)

    def spans(self, start, end):
        for midnight, weekday in days(start, end, self.zone):
            closes = self.friday_closes if weekday == 4 else self.closes
            parts = [(self.opens, 12), (12 + self.lunch, closes)] if self.lunch else [(self.opens, closes)]
            if weekday < self.open_days:
                yield from ((midnight + low * HOUR, midnight + high * HOUR) for low, high in parts)


def _period(random):
    return random.choices((2, 10, 30, 60, 300, 900, 3600, 6 * HOUR), (1, 2, 3, 8, 12, 8, 8, 2))[0]


def _ticks(random, period, phase, start, end):
    first = math.ceil((start - phase) / period) * period + phase
    jitter = min(3.0, period / 10)
    return (first + n * period + jitter * random.random() for n in range(math.ceil((end - first) / period)))


def timer(random, start, end):
    period = _period(random)
    return _ticks(random, period, random.uniform(0, period), start, end)


def timer_in_working_hours(random, start, end):
    period, hours = min(HOUR, _period(random)), Hours.drawn(random)
    phase = random.uniform(0, period)
    for low, high in hours.spans(start, end):
        yield from _ticks(random, period, phase, max(start, low), min(end, high))


def round_the_clock(random, start, end):
    return at_random(random, between(random, 5, 4 * HOUR), start, end)


def shop(random, start, end):
    """Busy by day, nearly still at night, and slower at the weekend."""
    zone, night, weekend = random.choice(ZONES), between(random, 0.003, 0.2), random.uniform(0.2, 1)
    for at in at_random(random, between(random, 2, HOUR), start, end):
        day, seconds = divmod(at - MONDAY + zone * HOUR, DAY)
        share = night + (1 - night) * math.sin(math.pi * (seconds - 3 * HOUR) / DAY) ** 4
        if random.random() < share * (weekend if day % 7 >= 5 else 1):
            yield at


def office(random, start, end):
    """People come and go at times that differ from day to day, and now and then one works at night."""
    mean, hours, ramp = between(random, 3, 2 * HOUR), Hours.drawn(random), between(random, 600, HOUR)
    events = list(at_random(random, 2 * DAY, start, end))
    for low, high in hours.spans(start, end):
        low, high = random.gauss(low, 900), random.gauss(high, 1200)
        spell = at_random(random, mean, max(start, low), min(end, high))
        events += (at for at in spell if random.random() < min(at - low, high - at) / ramp)
    return sorted(events)


def shift(random, start, end):
    """A machine that sends at random, and is switched on and off by the clock."""
    mean = between(random, 2, 600)
    for low, high in Hours.drawn(random).spans(start, end):
        yield from at_random(random, mean, max(start, low), min(end, high))


def conversations(random, start, end):
    events = []
    for at in (
        shop(Random(random.random()), start, end) if random.random() < 0.5 else office(random, start, end)
    ):
        if random.random() < 0.1:
            events.append(at)
            while random.random() < 0.8:
                events.append(at := at + random.lognormvariate(3.3, 0.8))
    return sorted(events)


def _batch(random, at, size, pace):
    for _ in range(round(size * random.lognormvariate(0, 0.5))):
        yield (at := at + pace * random.uniform(0.5, 1.5))


def batches(random, start, end):
    """An import that starts by the clock, and whose size varies."""
    period = random.choice((1800, HOUR, 6 * HOUR, DAY, DAY, DAY))
    pace = between(random, 0.3, 5)
    size, phase = between(random, 5, min(1500, period / 20 / pace)), random.randrange(0, period, 300)
    starts = _ticks(random, period, phase, start - HOUR, end)
    return sorted(at for begin in starts for at in _batch(random, begin, size, pace))


def bursts(random, start, end):
    """An import that somebody starts."""
    mean, pace = between(random, 1800, 3 * DAY), between(random, 0.3, 5)
    size = between(random, 5, min(1500, mean / 20 / pace))
    starts = at_random(random, mean, start - HOUR, end)
    return sorted(at for begin in starts for at in _batch(random, begin, size, pace))


def seldom(random, start, end):
    return at_random(random, between(random, 4 * HOUR, 2 * WEEK), start, end)


SENDERS = {
    "listener": {timer: 4, timer_in_working_hours: 3, round_the_clock: 3, shop: 3, office: 3, shift: 2}
    | {batches: 3, bursts: 3, seldom: 1},
    "webhook": {timer: 2, timer_in_working_hours: 1, round_the_clock: 3, shop: 5, office: 5, shift: 1}
    | {batches: 2, bursts: 2, seldom: 3},
    "poller": {timer: 1, round_the_clock: 2, shop: 2, office: 4, batches: 1, seldom: 2},
    "form": {shop: 1, office: 2, seldom: 2},
    "chat": {conversations: 1},
}
"""For each kind of trigger, how often each sender is behind it."""


def events_for(kind, random, start, end):
    """The name of a sender, and its events as the trigger fires them."""
    [sender] = random.choices(list(SENDERS[kind]), list(SENDERS[kind].values()))
    events = [at for at in sender(random, start, end) if start <= at < end]
    if kind == "poller":
        period, second = random.choice((60, 60, 300, HOUR)), random.uniform(0, 59)
        events = sorted({math.ceil((at - second) / period) * period + second for at in events})
    return sender.__name__, events
