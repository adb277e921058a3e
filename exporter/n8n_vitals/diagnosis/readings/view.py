"""The window as one tick sees it: the fresh readings, and names."""

from collections import Counter
from functools import cached_property

from n8n_vitals.diagnosis.readings.consumers import Consumers, measure_consumers
from n8n_vitals.diagnosis.readings.queues import REGULAR, QueueSeries, queue_series
from n8n_vitals.diagnosis.readings.window import DEFAULT_INTERVAL_SECONDS, R, Window
from n8n_vitals.model.readings import Failure
from n8n_vitals.model.readings.connections import PoolerReading, ProbesReading, SessionsReading
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    PayloadsReading,
    Step,
    Trace,
    Workflow,
)
from n8n_vitals.model.readings.queue import FleetReading, Job, QueueReading, RedisReading
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.readings.triggers import TriggersReading

Outcomes = tuple[Counter[str], Counter[str], float]
"""Successes and failures by workflow, and the seconds that they cover."""


class View:
    """A reading that is missing or stale is None."""

    def __init__(self, window: Window, now: float) -> None:
        self.window, self.now, self.deployment = window, now, window.deployment
        self.regular = self.deployment.mode == "regular"
        self.queue_reading = window.latest(QueueReading, now)
        self.queues = self.queue_reading.queues if self.queue_reading else ()
        self.fleet = window.latest(FleetReading, now)
        self.redis = window.latest(RedisReading, now)
        self.sessions = window.latest(SessionsReading, now)
        self.executions = window.latest(ExecutionsReading, now)
        self.storage = window.latest(StorageReading, now)
        self.trigger_records = window.latest(TriggersReading, now)
        self.probes = window.latest(ProbesReading, now)
        self.pooler = window.latest(PoolerReading, now)
        self._outcomes: dict[float, Outcomes] = {}

    @cached_property
    def queue_series(self) -> list[QueueSeries]:
        """One for each queue that can be read now."""
        names = {REGULAR} if self.regular and self.executions else {queue.name for queue in self.queues}
        return [QueueSeries(series) for name, series in queue_series(self.window, 0).items() if name in names]

    @cached_property
    def consumers(self) -> dict[str, Consumers]:
        return {series.name: measure_consumers(series, self.deployment) for series in self.queue_series}

    def paced(self, seconds: float) -> float:
        """At a slow sampling interval, a stretch grows to hold as many readings as at the default one."""
        return seconds * max(1.0, self.deployment.interval_seconds / DEFAULT_INTERVAL_SECONDS)

    def recent(self, kind: type[R], seconds: float) -> list[R]:
        return [reading for _, reading in self.window.series(kind, self.now - self.paced(seconds))]

    def failures(self, collector: str) -> list[Failure]:
        """The collector's failures since it last succeeded, newest first."""
        found = []
        for sample in reversed(self.window.samples(collector)):
            if sample.failure is None:
                break
            found.append(sample.failure)
        return found

    @property
    def redis_replica_seconds(self) -> float:
        """For how long Redis's address has led to a replica. Older recordings say so in the reading."""
        since = self.now
        for sample in reversed(self.window.samples("redis")):
            role = sample.reading.role if isinstance(sample.reading, RedisReading) else None
            if role != "slave" and not (sample.failure and sample.failure.kind == "replica"):
                break
            since = sample.at
        return self.now - since

    @property
    def disk_bytes(self) -> int | None:
        return self.deployment.disk_bytes or (self.storage.disk_bytes if self.storage else None)

    @property
    def watched_seconds(self) -> float:
        return 0.0 if self.window.started_at is None else self.now - self.window.started_at

    @property
    def workflows(self) -> dict[str, Workflow]:
        return self.window.workflows

    def name_of(self, workflow_id: str | None) -> str:
        workflow = self.workflows.get(workflow_id or "")
        if workflow and workflow.name:
            return workflow.name
        return f"workflow {workflow_id}" if workflow_id else "an unknown workflow"

    def steps_of(self, workflow_id: str | None) -> tuple[Step, ...]:
        workflow = self.workflows.get(workflow_id or "")
        return workflow.steps or () if workflow else ()

    def timeout_seconds(self, workflow_id: str | None) -> int | None:
        workflow = self.workflows.get(workflow_id or "")
        return (workflow.timeout_seconds if workflow else None) or self.deployment.execution_timeout_seconds

    def saves_successes(self, workflow_id: str) -> bool:
        workflow = self.workflows.get(workflow_id)
        own = workflow.saves_successes if workflow else None
        return self.deployment.saves_successes if own is None else own

    def subject(self, workflow_id: str | None, **more: str | None) -> dict[str, str]:
        named = {"workflow_id": workflow_id, "workflow": self.name_of(workflow_id)} if workflow_id else {}
        return named | {key: value for key, value in more.items() if value}

    def workflow_of(self, job: Job) -> str | None:
        """Early 1.x releases leave the workflow out of the job, so the row has to tell."""
        if job.workflow_id or job.execution_id is None:
            return job.workflow_id
        run = self.rows.get(job.execution_id)
        return run.workflow_id if run else None

    @cached_property
    def rows(self) -> dict[int, Execution]:
        """Every execution seen in the last two minutes, as last seen."""
        readings = self.recent(ExecutionsReading, 120)
        return {run.id: run for reading in readings for run in (*reading.open, *reading.finished)}

    def traces_within(self, seconds: float) -> list[Trace]:
        return [trace for reading in self.recent(PayloadsReading, seconds) for trace in reading.traces]

    @cached_property
    def rows_finished(self) -> set[int]:
        return {run.id for reading in self.recent(ExecutionsReading, 7) for run in reading.finished}

    def outcomes(self, seconds: float) -> Outcomes:
        if seconds not in self._outcomes:
            self._outcomes[seconds] = self._count_outcomes(seconds)
        return self._outcomes[seconds]

    def _count_outcomes(self, seconds: float) -> Outcomes:
        succeeded: Counter[str] = Counter()
        failed: Counter[str] = Counter()
        readings = self.recent(ExecutionsReading, seconds)
        for tally in (tally for reading in readings for tally in reading.tallies):
            if tally.succeeded or tally.failed:
                succeeded[tally.workflow_id] += tally.succeeded
                failed[tally.workflow_id] += tally.failed
        return succeeded, failed, sum(reading.elapsed_seconds for reading in readings)

    @cached_property
    def n8n_version(self) -> str | None:
        fleet, probes = self.window.last_known(FleetReading), self.window.last_known(ProbesReading)
        told = [instance.version for instance in fleet.instances] if fleet else []
        told += [probe.version for probe in probes.probes] if probes else []
        if versions := Counter(filter(None, told)):
            return versions.most_common(1)[0][0].removeprefix("v")
        if (storage := self.window.last_known(StorageReading)) and storage.n8n_version:
            return storage.n8n_version
        executions = self.window.last_known(ExecutionsReading)
        return f"{executions.n8n_major}.x" if executions and executions.n8n_major else None

    @property
    def is_1x(self) -> bool:
        return (self.n8n_version or "").startswith("1.")

    @property
    def hung_call_keeps_slot(self) -> bool:
        """A 1.x worker ends a run only between two nodes, so neither Stop nor a timeout ends a hung call."""
        return self.is_1x and not self.regular

    @property
    def has_runners(self) -> bool:
        return self.deployment.runners_enabled or not self.is_1x

    @property
    def workers(self) -> int:
        """The processes that run executions."""
        return 1 if self.regular else sum(queue.workers or 0 for queue in self.queues)
