"""Each queue's readings over the last minutes."""

from collections import Counter, defaultdict

from n8n_vitals.diagnosis.readings.window import Window
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import Job, Queue, QueueReading

Series = list[tuple[float, Queue]]

REGULAR = "regular"
OUTSIDE_THE_QUEUE = frozenset({"integrated", "manual", "cli", "internal", "evaluation", "agent"})
"""Execution modes that take no slot of their own."""


class QueueSeries:
    def __init__(self, series: Series) -> None:
        self.series = series
        self.at, self.queue = series[-1]
        self.name = self.queue.name

    def last(self, seconds: float) -> Series:
        """The readings of the last stretch, reaching back just far enough to cover it if there are enough."""
        start = len(self.series) - 1
        while start and self.at - self.series[start][0] < seconds:
            start -= 1
        return self.series[start:]

    def covers(self, seconds: float) -> bool:
        return self.at - self.series[0][0] >= seconds

    @property
    def oldest_seconds(self) -> float:
        return self.queue.oldest_wait_seconds or 0.0


def queue_series(window: Window, since: float) -> dict[str, Series]:
    """By queue name. In regular mode, the executions held back by the concurrency limit stand in for one."""
    by_name: defaultdict[str, Series] = defaultdict(list)
    if window.deployment.mode == "regular":
        previous: Queue | None = None
        for at, executions in window.series(ExecutionsReading, since):
            previous = _held_back(executions, previous)
            by_name[REGULAR].append((at, previous))
        return by_name
    for at, reading in window.series(QueueReading, since):
        for queue in reading.queues:
            by_name[queue.name].append((at, queue))
    return by_name


def new_rows(reading: ExecutionsReading) -> Counter[str]:
    """By workflow: the executions that wait for a slot."""
    counts: Counter[str] = Counter()
    for entry in reading.open_counts:
        if entry.status == "new" and entry.mode not in OUTSIDE_THE_QUEUE:
            counts[entry.workflow_id] += entry.count
    return counts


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
        Job(r.id, r.id, r.workflow_id, run_seconds=None if r.resumed else r.age_seconds)
        for r in runs
        if r.status == "running"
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
