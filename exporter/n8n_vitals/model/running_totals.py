"""Running totals by workflow, added up from the increments in readings. For metrics and history."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Reading
from n8n_vitals.model.readings.executions import BUCKETS_SECONDS, ExecutionsReading, Tally
from n8n_vitals.model.readings.queue import QueueReading


def _empty_buckets() -> list[int]:
    return [0] * (len(BUCKETS_SECONDS) + 1)


@dataclass(slots=True)
class RunningTotals:
    succeeded: int = 0
    failed: int = 0
    crashed: int = 0
    canceled: int = 0
    slot_seconds: float = 0.0
    stored_bytes: int = 0
    wait_sum_seconds: float = 0.0
    run_sum_seconds: float = 0.0
    wait_buckets: list[int] = field(default_factory=_empty_buckets)
    run_buckets: list[int] = field(default_factory=_empty_buckets)
    last_success_at: float | None = None
    changed_at: float | None = None
    """When any total last rose; None while all are zero."""

    def add(self, increment: "Increment", at: float) -> None:
        tally = increment.tally
        self.succeeded += tally.succeeded
        self.failed += tally.failed
        self.crashed += tally.crashed
        self.canceled += tally.canceled
        self.stored_bytes += tally.stored_bytes
        # Milliseconds are all that n8n records, and shorter numbers halve what history stores.
        self.slot_seconds = round(self.slot_seconds + increment.slot_seconds, 3)
        self.wait_sum_seconds = round(self.wait_sum_seconds + tally.wait_sum_seconds, 3)
        self.run_sum_seconds = round(self.run_sum_seconds + tally.run_sum_seconds, 3)
        for index, count in tally.wait_buckets.items():
            self.wait_buckets[index] += count
        for index, count in tally.run_buckets.items():
            self.run_buckets[index] += count
        if tally.last_success_at is not None:
            self.last_success_at = max(self.last_success_at or 0, round(tally.last_success_at, 3))
        if increment.activity:
            self.changed_at = float(round(at))


@dataclass(frozen=True, slots=True)
class Increment:
    tally: Tally
    slot_seconds: float = 0.0

    @property
    def activity(self) -> float:
        """A rough weight for ranking workflows. Zero only if it adds to no total."""
        tally = self.tally
        runs = tally.succeeded + tally.failed + tally.crashed + tally.canceled
        return runs + self.slot_seconds + bool(tally.wait_buckets or tally.run_buckets or tally.stored_bytes)


def increments(reading: Reading | None, deployment: Deployment) -> Iterator[Increment]:
    if isinstance(reading, ExecutionsReading):
        yield from map(Increment, reading.tallies)
    for workflow_id, slots, elapsed_seconds in _slots_held(reading, deployment):
        # A sighting says nothing about the outage that came before it.
        yield Increment(Tally(workflow_id), slots * min(elapsed_seconds, 3 * deployment.interval_seconds))


def _slots_held(reading: Reading | None, deployment: Deployment) -> Iterator[tuple[str, float, float]]:
    if isinstance(reading, QueueReading):
        for queue in reading.queues:
            for job in queue.active_jobs:
                if job.workflow_id:
                    yield (
                        job.workflow_id,
                        max(1, queue.active / len(queue.active_jobs)),
                        queue.elapsed_seconds,
                    )
    elif isinstance(reading, ExecutionsReading) and deployment.mode == "regular":
        for count in reading.open_counts:
            if count.status == "running" and count.mode != "integrated":
                yield count.workflow_id, count.count, reading.elapsed_seconds
