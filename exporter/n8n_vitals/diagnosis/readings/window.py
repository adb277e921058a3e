"""The last few minutes of samples, in memory."""

from collections import defaultdict, deque
from dataclasses import replace
from typing import TypeVar

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import SLOW_INTERVALS_SECONDS, Reading, Sample
from n8n_vitals.model.readings.executions import (
    NO_BUCKETS,
    ExecutionsReading,
    Tally,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.stored_runs import StoredRunsReading

R = TypeVar("R", bound=Reading)

DEFAULT_INTERVAL_SECONDS = Deployment().interval_seconds
SPAN_SECONDS = 300.0

STALE_SECONDS = 20.0

ONLY_THE_NEWEST = ("workflows", "backfill")


def _trimmed(sample: Sample) -> Sample:
    """Without what only metrics and history use. For 1,000 busy workflows that would hold 30 MB."""
    match reading := sample.reading:
        case StoredRunsReading():
            return replace(sample, reading=StoredRunsReading(catching_up=reading.catching_up))
        case ExecutionsReading():
            counts = tuple(
                Tally(
                    t.workflow_id, t.succeeded, t.failed, t.crashed, t.canceled, NO_BUCKETS, 0.0, NO_BUCKETS
                )
                for t in reading.tallies
                if t.succeeded or t.failed or t.crashed or t.canceled
            )
            return replace(sample, reading=replace(reading, tallies=counts))
    return sample


class Window:
    """Samples by collector, oldest first. The newest of each stays, however old."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.started_at: float | None = None
        self._samples: defaultdict[str, deque[Sample]] = defaultdict(deque)
        self._last_success: dict[str, Sample] = {}
        self.workflows: dict[str, Workflow] = {}
        """By id, as last read."""

    def add(self, sample: Sample) -> None:
        if self.started_at is None:
            self.started_at = sample.at
        sample, samples = _trimmed(sample), self._samples[sample.collector]
        samples.append(sample)
        span = (
            0.0 if sample.collector in ONLY_THE_NEWEST else max(SPAN_SECONDS, 12 * self.interval_of(sample))
        )
        while len(samples) > 1 and not 0 <= sample.at - samples[0].at <= span:
            samples.popleft()
        if sample.reading is not None:
            self._last_success[sample.collector] = sample
        if isinstance(sample.reading, WorkflowsReading):
            self.workflows = {workflow.id: workflow for workflow in sample.reading.workflows}

    def interval_of(self, sample: Sample) -> float:
        return max(self.deployment.interval_seconds, SLOW_INTERVALS_SECONDS.get(sample.collector, 0.0))

    def collectors(self) -> list[str]:
        return sorted(self._samples)

    def samples(self, collector: str) -> list[Sample]:
        return list(self._samples.get(collector, ()))

    def last_success(self, collector: str) -> Sample | None:
        return self._last_success.get(collector)

    def is_fresh(self, sample: Sample, now: float) -> bool:
        """A reading outlasts a few missed samples, but no more than one that is known to have failed."""
        interval = self.interval_of(sample)
        failures = [s for s in self._samples[sample.collector] if s.failure and s.at > sample.at]
        if len(failures) > 1 or (failures and now - sample.at > STALE_SECONDS):
            return False
        return now - sample.at <= interval + max(STALE_SECONDS - 5, interval)

    def latest(self, kind: type[R], now: float) -> R | None:
        """The newest reading of a kind, or None if there is none or it is stale."""
        for sample in self._last_success.values():
            if isinstance(sample.reading, kind) and self.is_fresh(sample, now):
                return sample.reading
        return None

    def last_known(self, kind: type[R]) -> R | None:
        """The newest reading of a kind, however old: for names and settings, not for measurements."""
        return next((s.reading for s in self._last_success.values() if isinstance(s.reading, kind)), None)

    def series(self, kind: type[R], since: float) -> list[tuple[float, R]]:
        """Readings of a kind taken after `since`, with their times, oldest first."""
        for collector, last in self._last_success.items():
            if isinstance(last.reading, kind):
                samples = self._samples[collector]
                return [(s.at, s.reading) for s in samples if s.at > since and isinstance(s.reading, kind)]
        return []
