"""All that a check may look at. Each piece of evidence is worked out once a tick, when first needed."""

from functools import cached_property

from n8n_vitals.diagnosis.evidence import connections
from n8n_vitals.diagnosis.evidence.backlog import Backlog, queue_series
from n8n_vitals.diagnosis.evidence.consumers import Consumers, measure_consumers
from n8n_vitals.diagnosis.evidence.failures import Failures, measure_failures
from n8n_vitals.diagnosis.evidence.growth import measure_growth
from n8n_vitals.diagnosis.evidence.responsiveness import Responsiveness, measure_responsiveness
from n8n_vitals.diagnosis.evidence.slot_account import SlotUse
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown, measure_slowdowns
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
    def hung_call_keeps_slot(self) -> bool:
        """A 1.x worker ends a run only between two nodes, so neither Stop nor a timeout ends a hung call."""
        return self.is_1x and not self.regular

    @cached_property
    def backlogs(self) -> list[Backlog]:
        """One for each queue that can be read now."""
        names = {"regular"} if self.regular and self.executions else {queue.name for queue in self.queues}
        return [
            Backlog(self, series) for name, series in queue_series(self.window, 0).items() if name in names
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
    def rising_failures(self) -> list[Failures]:
        return measure_failures(self)

    @cached_property
    def slowdowns(self) -> list[Slowdown]:
        return measure_slowdowns(self, self.responsiveness)

    @cached_property
    def slot_use(self) -> dict[str, SlotUse]:
        return {backlog.name: SlotUse(self, backlog, self.slowdowns) for backlog in self.backlogs}

    @cached_property
    def responsiveness(self) -> Responsiveness:
        return measure_responsiveness(self)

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
