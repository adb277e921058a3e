"""The readings of one tick, together with what has been learned."""

from collections import Counter
from functools import cached_property

from n8n_vitals.diagnosis.baselines.processes import ProcessLogs
from n8n_vitals.diagnosis.baselines.responsiveness import (
    RECENT_SECONDS,
    SLOW_START_SECONDS,
    Responsiveness,
    measure_responsiveness,
)
from n8n_vitals.diagnosis.baselines.runaways import Runaways
from n8n_vitals.diagnosis.baselines.usual import Baselines
from n8n_vitals.diagnosis.readings import connections
from n8n_vitals.diagnosis.readings.pool_sizes import PoolSizes, measure_pool_sizes
from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.diagnosis.readings.window import Window
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.executions import RUNNER_TYPES, PayloadsReading

STARTING_SECONDS = 50.0


class BaselineView(View):
    def __init__(
        self, window: Window, now: float, baselines: Baselines, logs: ProcessLogs, runaways: Runaways
    ) -> None:
        super().__init__(window, now)
        self.baselines, self.logs, self.runaways = baselines, logs, runaways
        self.service_shares: dict[str, dict[str, float]] = {}
        """What `time_by_service` has worked out in this tick."""
        self.edited: dict[str, float] = {}
        """The workflows whose edit was seen in this tick, each with a time that is surely before it."""

    @property
    def backlogged(self) -> bool:
        logs = (self.baselines.queues.get(series.name) for series in self.queue_series)
        return any(log and log.has_backlog for log in logs)

    def usual_run_seconds(self, workflow_id: str) -> float | None:
        run = self.baselines.of(workflow_id).usual
        return run.mean_seconds if run.count else None

    @cached_property
    def responsiveness(self) -> Responsiveness:
        return measure_responsiveness(self, self.baselines)

    @cached_property
    def processes(self) -> dict[str, int] | None:
        return connections.count_processes(self)

    @cached_property
    def pool_sizes(self) -> PoolSizes:
        return measure_pool_sizes(self, self.processes, connections.is_pooled(self))

    @property
    def pool_size(self) -> Figure:
        """That of the processes which run the executions, unless it is only a guess."""
        size = self.pool_sizes.by_role.get("worker", self.pool_sizes.by_role["main"])
        return self.deployment.pool_size if size.origin == "assumed" else size

    @cached_property
    def pools(self) -> list[connections.PoolUse]:
        return connections.measure_pools(self, self.pool_sizes)

    @cached_property
    def enqueue_lag_seconds(self) -> float | None:
        return connections.enqueue_lag_seconds(self, self.queue_series)

    @cached_property
    def loop_shares(self) -> Counter[tuple[str, str]]:
        """By workflow and node: the part of the workers' time in which it ran in their event loops."""
        shares = Counter[tuple[str, str]]()
        readings = self.recent(PayloadsReading, RECENT_SECONDS) if self.workers else ()
        for weights, trace in ((reading.weights, trace) for reading in readings for trace in reading.traces):
            workflow_id = trace.execution.workflow_id
            weight = weights.get(workflow_id, 1.0) / self.workers / self.paced(RECENT_SECONDS)
            for node in trace.nodes:
                if node.kind == "compute" and not (node.type in RUNNER_TYPES and self.has_runners):
                    shares.update(
                        {(workflow_id, node.name): weight * (node.seconds - node.retry_pause_seconds)}
                    )
        return shares

    @property
    def workers_are_starting(self) -> bool:
        """A new worker loads each node at its first use, and takes the others' cores while it does."""
        logs = self.baselines.queues.values()
        is_new = any(log.grew and self.now - log.fleet_since < STARTING_SECONDS for log in logs)
        return is_new and (self.responsiveness.delay_seconds or 0.0) >= SLOW_START_SECONDS
