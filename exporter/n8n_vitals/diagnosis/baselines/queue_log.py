"""Running totals of one queue, so that a rate can cover as many jobs as it needs, however long that takes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.readings.queue import Queue

MAX_POINTS = 120
HOURS_KEPT = 8 * 24
ENOUGH_JOBS = 20
"""A rate from fewer is mostly chance."""
KEEPING_UP_SECONDS = 45.0


@dataclass(frozen=True, slots=True)
class Totals:
    """Since the log began. The last five describe the moment."""

    seconds: float = 0.0
    arrived: int = 0
    departed: int = 0
    slot_seconds: float = 0.0
    known_runs: int = 0
    usual_seconds: float = 0.0
    """The slot time that the finished runs with a baseline would have taken at their usual pace."""
    usual_variance: float = 0.0
    """How much that varies by chance."""
    progress_seconds: float = 0.0
    """What the running jobs have behind them of their usual time."""
    failed_runs: int = 0
    timed_runs: int = 0
    run_seconds: float = 0.0
    run_squares: float = 0.0
    """Both: of the time from start to stop of the finished runs that have a row."""
    at: float = 0.0
    waiting: int = 0
    oldest_seconds: float = 0.0
    age_seconds: float = 0.0
    """The sum of the ages of the running jobs."""
    open_seconds: float | None = None
    """The usual slot time of all jobs that wait or run, if it is known for most of them."""


@dataclass(frozen=True, slots=True)
class Rates:
    """Between two points of the log."""

    first: Totals
    last: Totals

    @property
    def seconds(self) -> float:
        return self.last.seconds - self.first.seconds

    @property
    def arrived(self) -> int:
        return self.last.arrived - self.first.arrived

    @property
    def departed(self) -> int:
        return self.last.departed - self.first.departed

    @property
    def arrivals(self) -> float:
        return self.arrived / self.seconds

    def surely_filled(self, arrivals: float, job_seconds: float | None, error: float = 0.0) -> float:
        """The slots that so many arrivals a second fill, beyond chance. `error` is that of `job_seconds`."""
        if not self.arrived:
            return 0.0
        return arrivals * (job_seconds or 0.0) * (1 - 2 * math.hypot(1 / math.sqrt(self.arrived), error))

    @property
    def departures(self) -> float:
        return self.departed / self.seconds

    @property
    def mean_active(self) -> float:
        return (self.last.slot_seconds - self.first.slot_seconds) / self.seconds

    @property
    def slot_seconds(self) -> float | None:
        """The mean time for which a job held a slot, by Little's law."""
        return ratio(self.mean_active, self.departures) or None

    @property
    def usual_seconds(self) -> float | None:
        """What the same jobs take at their usual pace, if most of them have a baseline."""
        known = self.last.known_runs - self.first.known_runs
        usual = ratio(self.last.usual_seconds - self.first.usual_seconds, known)
        return usual if known and known >= self.departed / 2 else None

    @property
    def arriving_seconds(self) -> float | None:
        """The usual slot time of a job that arrived. Each has either left, or is still there."""
        first, last, usual = self.first.open_seconds, self.last.open_seconds, self.usual_seconds
        if first is None or last is None or not self.arrived or (self.departed and usual is None):
            return None
        seconds = (self.departed * (usual or 0.0) + last - first) / self.arrived
        return seconds if seconds > 0 else None

    @property
    def pace(self) -> float | None:
        """The usual time of the work that was done ÷ the slot time that it took: 1 as usual, and 0.25 four
        times slower. Runs that hang lower it, and it needs neither rows nor payloads."""
        if self.usual_seconds is None or not self.mean_active:
            return None
        done = self.departed * self.usual_seconds + self.last.progress_seconds - self.first.progress_seconds
        return max(0.01, done / self.mean_active / self.seconds)

    @property
    def overhead_seconds(self) -> float:
        """The slot time of a finished job beyond the time of its run: n8n loading and saving it."""
        timed = self.last.timed_runs - self.first.timed_runs
        if timed < 5:
            return 0.0
        return max(0.0, self.finished_seconds - (self.last.run_seconds - self.first.run_seconds) / timed)

    @property
    def finished_seconds(self) -> float:
        """The mean slot time of the jobs that left. Jobs that leave in waves do not disturb it."""
        held = self.mean_active * self.seconds - (self.last.age_seconds - self.first.age_seconds)
        return ratio(held, self.departed)

    @property
    def failed_ratio(self) -> float:
        return min(1.0, ratio(self.last.failed_runs - self.first.failed_runs, self.departed))

    @property
    def chance(self) -> float:
        """The standard error of the jobs' mean time, as a part of it."""
        first, last = self.first, self.last
        if self.usual_seconds:
            variance = max(0.0, last.usual_variance - first.usual_variance)
            return math.sqrt(variance) / (last.usual_seconds - first.usual_seconds)
        timed, total = last.timed_runs - first.timed_runs, last.run_seconds - first.run_seconds
        spread = (
            (last.run_squares - first.run_squares) * timed / total**2 - 1 if timed >= 5 and total else 1.0
        )
        return math.sqrt(max(0.01, spread) / max(1, self.departed))


@dataclass(slots=True)
class Hour:
    seconds: float = 0.0
    slot_seconds: float = 0.0
    """Both: while no job had to wait."""
    arrived: int = 0
    longest_wait_seconds: float = 0.0


@dataclass(slots=True)
class QueueLog:
    points: list[Totals] = field(default_factory=list)
    """Oldest first, and further apart the older they are."""
    hours: dict[int, Hour] = field(default_factory=dict)
    """By epoch seconds // 3600."""
    active: int = 0
    progress: dict[int, float] = field(default_factory=dict)
    """By the id of each active job."""
    in_doubt: set[int] = field(default_factory=set)
    """The active jobs that are left out, because their worker has gone."""
    waiting_since: float | None = None
    """Since when jobs have been waiting without a break."""
    workers_before: int = 0
    """Before that. Workers that have gone count until the others have shown that they keep up."""
    workers: int | None = None
    fleet_since: float = 0.0
    grew: bool = False
    """Both: when that number last changed, and whether it rose."""

    @property
    def has_backlog(self) -> bool:
        """Jobs wait for real: more than a moment between arrival and pickup."""
        if self.waiting_since is None or not self.points:
            return False
        return self.points[-1].at - self.waiting_since >= 10 and self.points[-1].oldest_seconds >= 1.5

    @property
    def steady_since(self) -> float:
        return max(self.waiting_since or 0.0, self.fleet_since)

    def add(self, at: float, queue: Queue, progress: dict[int, float], open_seconds: float | None) -> None:
        elapsed, oldest = queue.elapsed_seconds, queue.oldest_wait_seconds or 0.0
        if elapsed <= 0 or (self.points and at < self.points[-1].at):
            self.points, self.waiting_since, elapsed = [], None, 0.0
        before = self.points[-1] if self.points else Totals()
        slot_seconds = elapsed * (self.active + queue.active) / 2
        # Jobs that went back to the queue, as in a restart, undo no work: their time was spent as usual.
        gone = [seconds for job_id, seconds in self.progress.items() if job_id not in progress]
        undone = sum(gone) * max(0.0, 1 - ratio(queue.departed, len(gone)))
        made, self.progress = sum(progress.values()) - sum(self.progress.values()) + undone, progress
        if self.points:
            before = replace(
                before,
                seconds=before.seconds + elapsed,
                arrived=before.arrived + queue.arrived,
                departed=before.departed + queue.departed,
                slot_seconds=before.slot_seconds + slot_seconds,
                progress_seconds=before.progress_seconds + made,
            )
        ages = sum(job.run_seconds or 0.0 for job in queue.active_jobs)
        self.points.append(
            replace(
                before,
                at=at,
                waiting=queue.waiting,
                oldest_seconds=oldest,
                age_seconds=ages,
                open_seconds=open_seconds,
            )
        )
        if len(self.points) > MAX_POINTS:
            del self.points[1 : MAX_POINTS // 2 : 2]
        self.active = queue.active

        number = int(at // 3600)
        if number not in self.hours:
            self.hours = {n: hour for n, hour in self.hours.items() if 0 < number - n < HOURS_KEPT}
        hour = self.hours.setdefault(number, Hour())
        hour.arrived += queue.arrived
        hour.longest_wait_seconds = max(hour.longest_wait_seconds, oldest)
        if queue.workers != self.workers or at < self.fleet_since:
            self.grew = self.workers is not None and (queue.workers or 0) > self.workers
            self.workers, self.fleet_since = queue.workers, at
        if queue.workers and self.waiting_since is None:
            since = self.between(self.fleet_since, at) if queue.workers < self.workers_before else None
            keeps_up = since and since.seconds >= KEEPING_UP_SECONDS and since.departed >= ENOUGH_JOBS
            if queue.workers > self.workers_before or (keeps_up and not queue.waiting):
                self.workers_before = queue.workers
        if queue.waiting:
            self.waiting_since = min(self.waiting_since or at, at - oldest)
        else:
            self.waiting_since = None
            if len(self.points) > 1:
                hour.seconds, hour.slot_seconds = hour.seconds + elapsed, hour.slot_seconds + slot_seconds

    def add_runs(
        self, runs: int, failed: int, usual: float | None, spread: float, timed: Sequence[float]
    ) -> None:
        """Of one workflow. `spread` is the variance of its runs' time, as a part of its mean squared."""
        if self.points:
            last = self.points[-1]
            self.points[-1] = replace(
                last,
                known_runs=last.known_runs + runs * bool(usual),
                usual_seconds=last.usual_seconds + runs * (usual or 0.0),
                usual_variance=last.usual_variance + runs * spread * (usual or 0.0) ** 2,
                failed_runs=last.failed_runs + failed,
                timed_runs=last.timed_runs + len(timed),
                run_seconds=last.run_seconds + sum(timed),
                run_squares=last.run_squares + sum(seconds**2 for seconds in timed),
            )

    def between(self, since: float, until: float) -> Rates | None:
        points = [point for point in self.points if since <= point.at <= until]
        return Rates(points[0], points[-1]) if len(points) > 1 else None

    def rates(self, enough: Callable[[Rates], bool]) -> Rates | None:
        """Over the shortest recent stretch that is enough, or else over the whole log."""
        rates = None
        for first in reversed(self.points[:-1]):
            if enough(rates := Rates(first, self.points[-1])):
                break
        return rates

    def usual_slots(self, at: float) -> float | None:
        """Busy slots at this hour last week, or else in the latest hours that hold enough jobs."""
        number = int(at // 3600)
        hours = [self.hours.get(number - 168), *(self.hours[n] for n in sorted(self.hours, reverse=True))]
        seconds = slot_seconds = arrived = 0.0
        for hour in filter(None, hours):
            seconds, slot_seconds = seconds + hour.seconds, slot_seconds + hour.slot_seconds
            arrived += hour.arrived
            if arrived >= 5 * ENOUGH_JOBS and seconds >= 600:
                break
        return slot_seconds / seconds if seconds else None

    def usual_wait_seconds(self, at: float, limit_seconds: float) -> float:
        """The longest wait within the limit at about this time on one of the last seven days."""
        number = int(at // 3600)
        earlier = (self.hours.get(number - 24 * days + near) for days in range(1, 8) for near in (-1, 0, 1))
        waits = [hour.longest_wait_seconds for hour in earlier if hour]
        return max((seconds for seconds in waits if seconds < limit_seconds), default=0.0)

    @property
    def weekly_jobs(self) -> int:
        return sum(hour.arrived for hour in self.hours.values())
