"""All that a rule may look at: the view, and each measure, worked out once a tick when first needed."""

from functools import cached_property

from n8n_vitals.diagnosis.evidence import connections
from n8n_vitals.diagnosis.evidence.backlog import Backlog, queue_series
from n8n_vitals.diagnosis.evidence.consumers import Consumers, measure_consumers
from n8n_vitals.diagnosis.evidence.growth import measure_growth
from n8n_vitals.diagnosis.evidence.load import Load, Responsiveness, measure_loads, measure_responsiveness
from n8n_vitals.diagnosis.evidence.waits import Waits, measure_waits
from n8n_vitals.diagnosis.view import View
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.report import Budget, Growth

DEFAULT_QUEUES = ("jobs", "regular")


def key_of(finding_id: str, backlog: Backlog) -> str:
    """Only a worker pool's queue is named in a key."""
    return finding_id if backlog.name in DEFAULT_QUEUES else f"{finding_id}:{backlog.name}"


class DiagnosisContext(View):
    @property
    def regular(self) -> bool:
        return self.deployment.mode == "regular"

    @cached_property
    def backlogs(self) -> list[Backlog]:
        """One for each queue that can be read now."""
        names = {"regular"} if self.regular and self.executions else {queue.name for queue in self.queues}
        return [
            Backlog(series, self.deployment, self.baselines, self.state.concurrency.get(name))
            for name, series in queue_series(self.window, 0, float("inf")).items()
            if name in names
        ]

    @property
    def backlogged(self) -> bool:
        return any(backlog.present for backlog in self.backlogs)

    @cached_property
    def waits(self) -> dict[str, Waits]:
        return {backlog.name: measure_waits(self, backlog) for backlog in self.backlogs}

    @cached_property
    def consumers(self) -> dict[str, Consumers]:
        return {backlog.name: measure_consumers(backlog, self.deployment) for backlog in self.backlogs}

    @cached_property
    def loads(self) -> list[Load]:
        return measure_loads(self, self.backlogs)

    def loads_of(self, backlog: Backlog) -> list[Load]:
        """Those that hold this queue's slots, with shares that add up to 1."""
        return self.loads if len(self.backlogs) == 1 else measure_loads(self, [backlog])

    @cached_property
    def responsiveness(self) -> Responsiveness:
        return measure_responsiveness(self, self.backlogs)

    @cached_property
    def processes(self) -> dict[str, int] | None:
        return connections.count_processes(self)

    @cached_property
    def pool_size(self) -> Figure:
        return connections.pool_size(self, self.processes)

    @cached_property
    def pools(self) -> list[connections.PoolUse]:
        return connections.measure_pools(self, self.processes, self.pool_size)

    @cached_property
    def enqueue_lag_seconds(self) -> float | None:
        return connections.enqueue_lag_seconds(self, self.backlogs)

    @cached_property
    def budget(self) -> Budget | None:
        return connections.measure_budget(self, self.processes, self.pool_size)

    @cached_property
    def growth(self) -> Growth | None:
        return measure_growth(self)
