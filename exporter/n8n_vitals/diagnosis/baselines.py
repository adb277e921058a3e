"""What is usual in this deployment. It is stored with the history, so a new field needs a default."""

from dataclasses import dataclass, field

from n8n_vitals.diagnosis.stats import Spread
from n8n_vitals.model.readings.executions import NodeTrace

HOURS_KEPT = 15 * 24


def node_key(node: NodeTrace) -> str:
    """A node that is given another type starts a new baseline."""
    return f"{node.name}\n{node.type}"


@dataclass(slots=True)
class NodeBaseline:
    seconds: Spread = field(default_factory=Spread)
    items: float = 1.0


@dataclass(slots=True)
class Rhythm:
    """When a workflow runs."""

    starts_at: list[float] = field(default_factory=list)
    """Its latest sightings, oldest first. Runs within one reading count once."""
    last_hour: int = 0
    hours: int = 0
    """Bit n is set if it ran n hours before `last_hour`."""

    def mark_hour(self, hour: int) -> None:
        if hour > self.last_hour:
            self.hours = (self.hours << min(hour - self.last_hour, HOURS_KEPT)) & ((1 << HOURS_KEPT) - 1)
            self.last_hour = hour
        if self.last_hour - hour < HOURS_KEPT:
            self.hours |= 1 << (self.last_hour - hour)

    def ran_in(self, hour: int) -> bool:
        return hour <= self.last_hour and bool(self.hours >> (self.last_hour - hour) & 1)

    @property
    def first_hour(self) -> int:
        return self.last_hour - self.hours.bit_length() + 1


@dataclass(slots=True)
class Occupancy:
    """Slot time without rows or payloads: sightings among the active jobs, against finished runs."""

    sightings: float = 0.0
    job_seconds: float = 0.0
    finished: float = 0.0


@dataclass(slots=True)
class WorkflowBaseline:
    run: Spread = field(default_factory=Spread)
    nodes: dict[str, NodeBaseline] = field(default_factory=dict)
    occupancy: Occupancy = field(default_factory=Occupancy)
    succeeded: float = 0.0
    failed: float = 0.0
    failures_running: int = 0
    """Failures since its last success."""
    large_payloads_running: int = 0
    """Readings in a row in which it stored a large payload."""
    payload_bytes: int = 0
    rhythm: Rhythm = field(default_factory=Rhythm)
    run_learned_at: float = 0.0
    nodes_learned_at: float = 0.0


@dataclass(slots=True)
class Baselines:
    workflows: dict[str, WorkflowBaseline] = field(default_factory=dict)
    sizes: list[tuple[float, int]] = field(default_factory=list)
    """Bytes in the execution tables over the last days, oldest first."""
    learned_until: float = 0.0

    def of(self, workflow_id: str) -> WorkflowBaseline:
        """An empty baseline, not kept, for a workflow that has none."""
        return self.workflows.get(workflow_id) or WorkflowBaseline()

    def entry(self, workflow_id: str) -> WorkflowBaseline:
        if workflow_id not in self.workflows:
            self.workflows[workflow_id] = WorkflowBaseline()
        return self.workflows[workflow_id]
