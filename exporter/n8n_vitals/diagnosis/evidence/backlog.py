"""One queue over time: its rates and slots, and whether its backlog is growing."""

import math
from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise
from statistics import fmean

from n8n_vitals.diagnosis.baselines.changes import threshold
from n8n_vitals.diagnosis.baselines.queue_log import ENOUGH_JOBS, QueueLog, Rates, Totals
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.notes import Notes
from n8n_vitals.diagnosis.readings.queues import REGULAR, QueueSeries, Series
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.deployment import Figure

RATE_SECONDS = 27.0
"""A little under half a minute, so that six intervals of 5 s count despite jitter."""
UNKNOWN_SHARE = 0.3
FEW_JOBS = 3
CALM_RATE_SECONDS = 900.0
"""With no backlog, a rate reaches back no further than this to find enough jobs."""


class Backlog(QueueSeries):
    def __init__(self, view: BaselineView, series: Series, notes: Notes) -> None:
        super().__init__(series)
        self._view, self._known_concurrency = view, notes.concurrency.get(self.name)
        self.log = view.baselines.queues.get(self.name) or QueueLog()

    def rates_over(self, seconds: float) -> Rates | None:
        return self.log.rates(lambda rates: rates.seconds >= seconds)

    @property
    def seconds(self) -> float:
        """For how long jobs have been waiting without a break."""
        return self.at - (self.log.waiting_since or self.at)

    @property
    def present(self) -> bool:
        return self.log.has_backlog

    @cached_property
    def concurrency(self) -> Figure:
        """A worker is full when jobs wait, so the jobs under one lock value then reveal its concurrency."""
        told = self._view.deployment.concurrency
        if self.name == REGULAR:
            return told
        fullest = [
            (max(Counter(job.worker for job in queue.active_jobs if job.worker).values(), default=0), queue)
            for _, queue in self.last(self._view.paced(60))
            if len(queue.active_jobs) == queue.active
        ]
        full = [count for count, queue in fullest if queue.waiting and (queue.oldest_wait_seconds or 0) > 1]
        if full and full[-6:].count(max(full[-6:])) >= 2 and max(full[-6:]):
            return Figure(max(full[-6:]), "observed")
        seen = self._known_concurrency
        known = Figure(seen, "observed") if seen and told.origin == "assumed" else told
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
    def holders(self) -> dict[str, float]:
        """Each workflow's part of the slot time in the last few readings, the largest first."""
        held: defaultdict[str, float] = defaultdict(float)
        for _, queue in self.series[-4:]:
            for job in queue.active_jobs:
                held[self._view.workflow_of(job) or ""] += max(1.0, queue.active / len(queue.active_jobs))
        total = sum(held.values())
        return {key: held[key] / total for key in sorted(held, key=lambda key: -held[key])}

    @cached_property
    def _turnover_seconds(self) -> float:
        """For how long the jobs that hold the slots usually run."""
        usual = self._view.baselines.of
        return sum(share * (usual(key).slot_seconds or 0.0) for key, share in self.holders.items())

    @cached_property
    def rates(self) -> Rates | None:
        """Over half a minute, or as long as it takes for enough jobs, but from neither before the backlog
        nor before the last change of the fleet."""
        return self._rates_within(self.seconds, self.at - self.log.fleet_since)

    @cached_property
    def inflow(self) -> Rates | None:
        """The same for what arrives, which a change of the fleet does not disturb."""
        return self._rates_within(self.seconds)

    def _rates_within(self, *spans: float) -> Rates | None:
        least = max(self._view.paced(RATE_SECONDS), 2 * self._turnover_seconds)
        most = max(least, self._view.paced(CALM_RATE_SECONDS))
        for seconds in spans:
            most = min(most, seconds) if seconds >= self._view.paced(9) else most
        return self.log.rates(
            lambda rates: (
                rates.seconds >= most - 1
                or (rates.seconds >= least and rates.arrived + rates.departed >= 3 * ENOUGH_JOBS)
            )
        )

    @property
    def turned_over(self) -> bool:
        """Whether the rates describe the jobs that hold the slots now."""
        rates = self.rates
        return bool(rates and rates.departed >= rates.mean_active and rates.seconds >= self._turnover_seconds)

    @cached_property
    def arrivals(self) -> float:
        """Jobs a second, without a single burst, which is in the queue already and will not come again."""
        if (rates := self.inflow) is None:
            return 0.0
        points = [point for point in self.log.points if point.seconds >= rates.first.seconds]
        burst = max(after.arrived - before.arrived for before, after in pairwise(points))
        is_burst = len(points) > 4 and burst >= max(5, rates.arrived / 2)
        return (rates.arrived - burst * is_burst) / rates.seconds

    @cached_property
    def pace(self) -> float | None:
        """None unless most of the slots are held by workflows whose usual time is known."""
        unknown = sum(
            share for key, share in self.holders.items() if not self._view.baselines.of(key).slot_seconds
        )
        return self.rates.pace if self.rates and unknown <= UNKNOWN_SHARE else None

    @cached_property
    def usual_seconds(self) -> float | None:
        """The usual slot time of the jobs that arrive. Those that finish lag behind a change in the mix."""
        rates = self.inflow
        if rates is None:
            return None
        # While a backlog drains, the little that arrives is the small difference of two large sums.
        return (
            rates.arriving_seconds if rates.arrived >= rates.departed / 2 else None
        ) or rates.usual_seconds

    @cached_property
    def slot_seconds(self) -> float | None:
        """The mean time for which a job holds a slot. Until enough have left, the running ones tell."""
        rates, pace = self.rates, self.pace
        if rates and pace and self.usual_seconds and rates.departed >= FEW_JOBS:
            # As far as it differs from the usual by more than chance.
            slower = math.copysign(max(0.0, abs(math.log(pace)) - rates.chance), 1 - pace)
            return self.usual_seconds * math.exp(slower)
        measured = rates.slot_seconds if rates else None
        usual = [
            self._view.baselines.of(self._view.workflow_of(job)).slot_seconds or 0.0
            for job in self.queue.active_jobs
        ]
        if (self.turned_over and measured) or not usual or not all(usual):
            return measured or self.usual_seconds
        least = [max(u, job.run_seconds or 0.0) for u, job in zip(usual, self.queue.active_jobs, strict=True)]
        # A job that runs ten times longer is seen in a slot ten times as often, so it counts a tenth.
        return max(self.usual_seconds or 0.0, fmean(least, weights=[1 / seconds for seconds in usual]))

    @cached_property
    def waiting_slot_seconds(self) -> float | None:
        """The slot time that all waiting jobs will take."""
        return None if self.slot_seconds is None else self.queue.waiting * self.slot_seconds

    @property
    def is_draining(self) -> bool:
        """One interval in which it grew by chance does not end that."""
        spans = (self.rates_over(self._view.paced(seconds)) for seconds in (9, RATE_SECONDS))
        return self.drain_seconds is not None and any(r and r.last.waiting < r.first.waiting for r in spans)

    @property
    def _is_moving(self) -> bool:
        return bool(
            self.queue.active
            and self.rates
            and (self.rates.departed or self.seconds < 2 * self._turnover_seconds)
        )

    @cached_property
    def drain_seconds(self) -> float | None:
        """None when nothing waits, or when the backlog does not shrink."""
        if self.rates is None or self.rates.first.at < self.at - self.seconds - self._view.paced(10):
            return None  # The rates still describe the time before the backlog.
        shrinks = self.rates.departures - self.arrivals
        return (
            self.queue.waiting / shrinks if self.queue.waiting and self._is_moving and shrinks > 0 else None
        )

    @property
    def next_wait_seconds(self) -> float | None:
        """The wait of a job that joins the end of the queue now; None while nothing leaves it."""
        return ratio(self.waiting_slot_seconds or 0.0, self.queue.active) if self._is_moving else None

    def rises(self, seconds: float) -> bool:
        """Whether it has grown for this long, or for longer, to a depth that chance does not explain.

        After a start, the oldest job's age vouches for the time that we did not see."""
        if not self.present or self.seconds < seconds or self.queue.waiting < self._unlikely_depth:
            return False
        spans = (seconds, min(self.seconds, 3 * seconds), min(self.seconds, 10 * seconds), self.seconds)
        return any(_rose([p for p in self.log.points if self.at - p.at <= 1.2 * span]) for span in spans)

    @property
    def _unlikely_depth(self) -> float:
        """At a utilisation of u, a queue reaches a depth of d about once in 1/u^d jobs."""
        slots = (self.slots or 0) + self.concurrency.value * max(
            0, self.log.workers_before - (self.queue.workers or 0)
        )
        utilisation = min(0.9, max(0.5, ratio(self.log.usual_slots(self.at) or 0.0, slots)))
        return threshold(self.log.weekly_jobs, 1) / -math.log(utilisation)


def _rose(points: list[Totals]) -> bool:
    """Depth and oldest age rose in both halves, and jobs kept coming: it is no single burst."""
    if len(points) < 3:
        return False
    first, last = points[0], points[-1]
    middle = min(points[1:-1], key=lambda point: abs(2 * point.at - first.at - last.at))
    late = [point for point in points if point.at >= middle.at]
    kept_coming = sum(after.arrived > before.arrived for before, after in pairwise(late)) >= min(
        2, len(late) - 1
    )
    at_its_peak = last.waiting >= 0.9 * max(point.waiting for point in points)
    deeper = first.waiting < middle.waiting < last.waiting
    return deeper and kept_coming and at_its_peak and last.oldest_seconds > first.oldest_seconds
