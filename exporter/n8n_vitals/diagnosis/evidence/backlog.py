"""One queue over time: its rates and slots, and whether its backlog is growing."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean, linear_regression, stdev

from n8n_vitals.diagnosis.baselines import Baselines
from n8n_vitals.diagnosis.window import Window
from n8n_vitals.model.deployment import Deployment, Figure
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import Job, Queue, QueueReading

Series = list[tuple[float, Queue]]

REGULAR = "regular"
OUTSIDE_THE_QUEUE = frozenset({"integrated", "manual", "cli", "internal", "evaluation", "agent"})
"""Execution modes that take no slot of their own."""

RATE_SECONDS = 30.0
ENOUGH_JOBS = 15
"""A rate from fewer is mostly chance."""
GROWTH_SECONDS = 27.0
"""A little under half a minute, so that six intervals of 5 s count despite jitter."""


def queue_series(window: Window, since: float, until: float) -> dict[str, Series]:
    """By queue name. In regular mode, the executions held back by the concurrency limit stand in for one."""
    by_name: defaultdict[str, Series] = defaultdict(list)
    if window.deployment.mode == "regular":
        previous: Queue | None = None
        for at, executions in window.series(ExecutionsReading, since):
            if at <= until:
                previous = _held_back(executions, previous)
                by_name[REGULAR].append((at, previous))
        return by_name
    for at, reading in window.series(QueueReading, since):
        for queue in reading.queues if at <= until else ():
            by_name[queue.name].append((at, queue))
    return by_name


def _held_back(reading: ExecutionsReading, previous: Queue | None) -> Queue:
    counts: Counter[str] = Counter()
    for entry in reading.open_counts:
        counts[entry.status] += entry.count * (entry.mode not in OUTSIDE_THE_QUEUE)
    runs = sorted(
        (run for run in reading.open if run.mode not in OUTSIDE_THE_QUEUE),
        key=lambda run: -(run.age_seconds or 0),
    )
    waiting = [Job(r.id, r.id, r.workflow_id, age_seconds=r.age_seconds) for r in runs if r.status == "new"]
    active = [
        Job(r.id, r.id, r.workflow_id, run_seconds=r.age_seconds) for r in runs if r.status == "running"
    ]
    change = counts["new"] + counts["running"] - previous.waiting - previous.active if previous else 0
    outside = sum(run.mode in OUTSIDE_THE_QUEUE for run in reading.finished)
    arrived = max(0, reading.created - outside, change)
    return Queue(
        name=REGULAR,
        waiting=counts["new"],
        active=counts["running"],
        oldest_wait_seconds=waiting[0].age_seconds if waiting else 0.0,
        oldest_active_seconds=active[0].run_seconds if active else 0.0,
        elapsed_seconds=reading.elapsed_seconds if previous else 0.0,
        arrived=arrived,
        departed=arrived - change,
        active_jobs=tuple(active),
        waiting_jobs=tuple(waiting),
    )


def _beyond_chance(series: Series) -> bool:
    """A busy queue wanders up and down by about the square root of its arrivals. A smaller rise counts
    only if it is even, as it is under callers that keep time."""
    rise = series[-1][1].waiting - series[0][1].waiting
    steps = [after.waiting - before.waiting for (_, before), (_, after) in pairwise(series)]
    arrived = sum(queue.arrived for _, queue in series[1:])
    return rise >= 4 and rise >= min(2 * math.sqrt(arrived), 2.5 * stdev(steps) * math.sqrt(len(steps)))


@dataclass(frozen=True, slots=True)
class Rates:
    seconds: float
    arrived: int
    departed: int
    mean_active: float

    @property
    def arrivals(self) -> float:
        return self.arrived / self.seconds

    @property
    def departures(self) -> float:
        return self.departed / self.seconds

    @property
    def slot_seconds(self) -> float | None:
        return self.mean_active / self.departures if self.departed and self.mean_active else None


class Backlog:
    def __init__(
        self, series: Series, deployment: Deployment, baselines: Baselines, concurrency: int | None
    ) -> None:
        self.series = series
        self.at, self.queue = series[-1]
        self.name = self.queue.name
        self._deployment, self._baselines, self._remembered = deployment, baselines, concurrency

    def last(self, seconds: float) -> Series:
        """The readings of the last stretch, reaching back just far enough to cover it if there are enough."""
        earlier = [index for index, (at, _) in enumerate(self.series) if self.at - at >= seconds]
        return self.series[earlier[-1] if earlier else 0 :]

    def covers(self, seconds: float) -> bool:
        return self.at - self.series[0][0] >= seconds

    def rates_over(self, seconds: float) -> Rates | None:
        steps = [(a, b) for (_, a), (_, b) in pairwise(self.last(seconds)) if b.elapsed_seconds > 0]
        if not steps:
            return None
        return Rates(
            seconds=sum(queue.elapsed_seconds for _, queue in steps),
            arrived=sum(queue.arrived for _, queue in steps),
            departed=sum(queue.departed for _, queue in steps),
            mean_active=fmean((before.active + queue.active) / 2 for before, queue in steps),
        )

    @cached_property
    def rates(self) -> Rates | None:
        """Over half a minute, or longer where few jobs finish, but not from before the backlog."""
        rates = None
        for seconds in (RATE_SECONDS, 2 * RATE_SECONDS, 4 * RATE_SECONDS, 10 * RATE_SECONDS):
            rates = self.rates_over(min(seconds, self.seconds) if self.seconds >= 15 else seconds)
            if rates is None or rates.departed >= ENOUGH_JOBS:
                break
        return rates

    @property
    def oldest_seconds(self) -> float:
        return self.queue.oldest_wait_seconds or 0.0

    @cached_property
    def seconds(self) -> float:
        """For how long jobs have been waiting without a break."""
        began_at = self.at
        for at, queue in reversed(self.series):
            if not queue.waiting:
                break
            began_at = min(began_at, at - (queue.oldest_wait_seconds or 0.0))
        return self.at - began_at

    @property
    def present(self) -> bool:
        """Jobs wait for real: more than a moment between arrival and pickup."""
        return self.seconds >= 10 and self.oldest_seconds >= 1.5

    @cached_property
    def concurrency(self) -> Figure:
        """A worker is full when jobs wait, so the jobs under one lock value then reveal its concurrency."""
        told = self._deployment.concurrency
        if self.name == REGULAR:
            return told
        fullest = [
            (max(Counter(job.worker for job in queue.active_jobs if job.worker).values(), default=0), queue)
            for _, queue in self.last(60)
            if len(queue.active_jobs) == queue.active
        ]
        full = [count for count, queue in fullest if queue.waiting and (queue.oldest_wait_seconds or 0) > 1]
        if full and full[-6:].count(max(full[-6:])) >= 2 and max(full[-6:]):
            return Figure(max(full[-6:]), "observed")
        known = (
            Figure(self._remembered, "observed") if self._remembered and told.origin == "assumed" else told
        )
        at_least = max((count for count, _ in fullest), default=0)
        return known if at_least <= known.value else Figure(at_least, "assumed")

    @cached_property
    def slots(self) -> int | None:
        if self.name == REGULAR:
            return self.concurrency.value if self.concurrency.value > 0 else None
        if self.queue.workers is None:
            return None
        held = Counter(job.worker for job in self.queue.active_jobs if job.worker)
        if (
            self.present
            and len(held) == self.queue.workers
            and len(self.queue.active_jobs) == self.queue.active
        ):
            # Every worker is full, so this is right for workers of different sizes too.
            most: Counter[str] = Counter()
            for _, queue in self.last(min(RATE_SECONDS, self.seconds)):
                most |= Counter(job.worker for job in queue.active_jobs if job.worker in held and job.worker)
            return most.total()
        return self.queue.workers * self.concurrency.value

    @cached_property
    def _usual_slot_seconds(self) -> float | None:
        """While the slots have hardly turned over, departures say little. If the running jobs are on time,
        the waiting ones will take what their workflows usually do."""
        queue = self.queue
        if self.rates is None or not queue.active_jobs or self.rates.departed >= 2 * queue.active:
            return None
        runs = {job: self._baselines.of(job.workflow_id or "").run for job in queue.active_jobs}
        if not all(run.count and (job.run_seconds or 0) <= run.long_seconds for job, run in runs.items()):
            return None
        if fmean(run.mean_seconds for run in runs.values()) < self.rates.seconds / 3:
            return None
        coming = [self._baselines.of(job.workflow_id or "").run for job in queue.waiting_jobs]
        known = [run.mean_seconds for run in coming if run.count]
        return max(0.001, fmean(known or [run.mean_seconds for run in runs.values()]))

    @property
    def slot_seconds(self) -> float | None:
        """The mean time for which a job holds a slot."""
        return self._usual_slot_seconds or (self.rates.slot_seconds if self.rates else None)

    @cached_property
    def throughput(self) -> float | None:
        """Departures a second with full slots."""
        if self._usual_slot_seconds:
            return self.queue.active / self._usual_slot_seconds
        return self.rates.departures if self.rates else None

    @cached_property
    def drain_seconds(self) -> float | None:
        recent = None
        for seconds in (15, 30, 60, 120):
            recent = self.rates_over(seconds)
            if recent is None or recent.arrived + recent.departed >= ENOUGH_JOBS:
                break
        if not self.queue.waiting or recent is None or self.throughput is None:
            return None
        departures = self.throughput if self._usual_slot_seconds else max(self.throughput, recent.departures)
        spare = departures - recent.arrivals
        return self.queue.waiting / spare if spare > 0 else None

    @property
    def next_wait_seconds(self) -> float | None:
        """The wait of a job that joins the end of the queue now; None while nothing leaves it."""
        return self.queue.waiting / self.throughput if self.throughput else None

    @cached_property
    def rising(self) -> bool:
        """Depth and oldest age have kept rising, and were still rising at the end.

        After a start, the oldest job's age vouches for the time that we did not see."""
        if not self.present or self.seconds < GROWTH_SECONDS:
            return False
        # Slow traffic needs a longer look before its depth has risen by more than chance.
        return any(self._rose(self.last(seconds)) for seconds in (GROWTH_SECONDS, 60, 150))

    def _rose(self, series: Series) -> bool:
        began_at, last = series[0][0], self.queue
        seconds = self.at - began_at
        if len(series) < 3 or (seconds < GROWTH_SECONDS and (seconds < 9 or self.oldest_seconds < 20)):
            return False
        if not all(queue.waiting for _, queue in series[1:]):
            return False
        late = series[(len(series) - 1) // 2 :]
        arrived = sum(queue.arrived for _, queue in late[1:])
        peak = max(queue.waiting for _, queue in series)
        depth_rose = last.waiting > late[0][1].waiting and _beyond_chance(series)
        steady = sum(queue.arrived > 0 for _, queue in late[1:]) >= 2 and last.waiting >= 0.9 * peak
        ages = [queue.oldest_wait_seconds or 0.0 for _, queue in series]
        age_rose = linear_regression([at - began_at for at, _ in series], ages).slope * seconds >= 2
        outruns = arrived / (self.at - late[0][0]) > (self.throughput or 0) or not self._is_drainable()
        return depth_rose and steady and age_rose and outruns

    def _is_drainable(self) -> bool:
        return self.drain_seconds is not None and self.drain_seconds < self._deployment.max_wait_seconds
