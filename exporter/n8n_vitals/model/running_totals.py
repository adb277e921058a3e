"""Running totals by workflow, added up from the increments in readings. For metrics and history."""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.model_use import OTHER_MODELS, ModelUse, model_uses
from n8n_vitals.model.readings import Reading
from n8n_vitals.model.readings.executions import BUCKETS_SECONDS, ExecutionsReading, PayloadsReading, Tally
from n8n_vitals.model.readings.queue import QueueReading
from n8n_vitals.model.run_log import UNCOUNTED_MODES

MAX_MODELS = 10
"""For one workflow. An expression can choose any number of them."""

_NO_USE = ModelUse()
NO_MODELS: dict[str, Any] = {}
NO_RUNS = (0,) * (len(BUCKETS_SECONDS) + 1)


@lru_cache(maxsize=2048)
def shared(buckets: tuple[int, ...]) -> tuple[int, ...]:
    """One copy of equal histograms. Most of a large deployment's workflows run seldom or never."""
    return buckets


def _with_counts(buckets: tuple[int, ...], counts: dict[int, int]) -> tuple[int, ...]:
    if not counts:
        return buckets
    added = list(buckets)
    for index, count in counts.items():
        added[index] += count
    return shared(tuple(added))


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
    wait_buckets: tuple[int, ...] = NO_RUNS
    run_buckets: tuple[int, ...] = NO_RUNS
    last_success_at: float | None = None
    changed_at: float | None = None
    """When any total last rose; None while all are zero."""
    models: dict[str, list[float]] = field(default_factory=lambda: NO_MODELS)
    """By language model, the figures of a ModelUse. It is replaced, never changed."""
    unsaved_successes: int = 0
    unsaved_failures: int = 0
    traced: float = 0.0

    def with_stored(self, stored: "RunningTotals") -> "RunningTotals":
        """A copy that includes runs which nobody watched. Only their rows are known."""
        return replace(
            self,
            succeeded=self.succeeded + stored.succeeded,
            failed=self.failed + stored.failed,
            crashed=self.crashed + stored.crashed,
            canceled=self.canceled + stored.canceled,
            slot_seconds=round(self.slot_seconds + stored.slot_seconds, 3),
            stored_bytes=self.stored_bytes + stored.stored_bytes,
            wait_sum_seconds=self.wait_sum_seconds + stored.wait_sum_seconds,
            run_sum_seconds=self.run_sum_seconds + stored.run_sum_seconds,
            wait_buckets=shared(tuple(map(operator.add, self.wait_buckets, stored.wait_buckets))),
            run_buckets=shared(tuple(map(operator.add, self.run_buckets, stored.run_buckets))),
        )

    def add(self, increment: "Increment", at: float) -> None:
        tally = increment.tally
        self.succeeded += tally.succeeded
        self.failed += tally.failed
        self.crashed += tally.crashed
        self.canceled += tally.canceled
        self.unsaved_successes += tally.unsaved_successes
        self.unsaved_failures += tally.unsaved_failures
        if increment.traced:
            self.traced = round(self.traced + increment.traced, 3)
        self.stored_bytes += tally.stored_bytes
        # Milliseconds are all that n8n records, and shorter numbers halve what history stores.
        self.slot_seconds = round(self.slot_seconds + increment.slot_seconds, 3)
        self.wait_sum_seconds = round(self.wait_sum_seconds + tally.wait_sum_seconds, 3)
        self.run_sum_seconds = round(self.run_sum_seconds + tally.run_sum_seconds, 3)
        self.wait_buckets = _with_counts(self.wait_buckets, tally.wait_buckets)
        self.run_buckets = _with_counts(self.run_buckets, tally.run_buckets)
        if tally.last_success_at is not None:
            self.last_success_at = max(self.last_success_at or 0, round(tally.last_success_at, 3))
        if increment.model is not None:
            has_room = increment.model in self.models or len(self.models) < MAX_MODELS
            model = increment.model if has_room else OTHER_MODELS
            use = ModelUse(*self.models.get(model, ())).plus(increment.model_use)
            self.models = self.models | {model: list(use)}
        if increment.activity:
            self.changed_at = float(round(at))


@dataclass(frozen=True, slots=True)
class Increment:
    tally: Tally
    slot_seconds: float = 0.0
    model: str | None = None
    model_use: ModelUse = _NO_USE
    traced: float = 0.0

    @property
    def activity(self) -> float:
        """A rough weight for ranking workflows. Zero only if it adds to no total."""
        tally = self.tally
        runs = tally.succeeded + tally.failed + tally.crashed + tally.canceled
        other = tally.wait_buckets or tally.run_buckets or tally.stored_bytes or self.model or self.traced
        return runs + self.slot_seconds + bool(other)


def increments(reading: Reading | None, deployment: Deployment) -> Iterator[Increment]:
    if isinstance(reading, ExecutionsReading):
        yield from map(Increment, reading.tallies)
    elif isinstance(reading, PayloadsReading):
        for workflow_id, model, use in model_uses(reading):
            yield Increment(Tally(workflow_id), model=model, model_use=use)
        runs = (trace.execution for trace in reading.traces)
        for workflow_id, read in Counter(
            r.workflow_id for r in runs if r.mode not in UNCOUNTED_MODES
        ).items():
            yield Increment(Tally(workflow_id), traced=read * reading.weights.get(workflow_id, 1.0))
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
