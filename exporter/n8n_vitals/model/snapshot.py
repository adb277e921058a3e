"""One tick, as the diagnosis issued it and as it is published."""

from dataclasses import dataclass, field
from typing import Literal, TypeVar

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Reading
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.triggers import TriggerState
from n8n_vitals.model.usual import Usual

R = TypeVar("R", bound=Reading)

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One tick: the report as it was issued, and the readings that were fresh then."""

    report: Report
    deployment: Deployment
    readings: dict[str, Reading] = field(default_factory=dict)
    """By kind. Stale ones are left out, and so are `workflows` and `backfill`."""
    workflows: WorkflowsReading = field(default_factory=WorkflowsReading)
    """The last that was read, however old: for names and definitions."""
    triggers: tuple[TriggerState, ...] | None = None
    """Every published trigger, the worst first. They are not stored, so for a past moment this is None,
    and there is only the report's summary."""
    usuals: dict[str, Usual] = field(default_factory=dict)
    """Of the workflows that have just run, on their way into history. Pages ask history for them."""

    def reading(self, kind: type[R]) -> R | None:
        return next((reading for reading in self.readings.values() if isinstance(reading, kind)), None)

    def saves_successes(self, workflow: Workflow | None) -> bool:
        own = workflow.saves_successes if workflow else None
        return self.deployment.saves_successes if own is None else own

    def workflow_names(self) -> dict[str, str]:
        return {workflow.id: workflow.name for workflow in self.workflows.workflows}


@dataclass(frozen=True, slots=True)
class HistoryHealth:
    state: Literal["ok", "unwritable", "full", "damaged", "newer", "in_use"] = "ok"
    message: str | None = None
    """Unless `ok`: what is wrong and what to do."""
    size_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class ReceiverHealth:
    name: str
    """Its service and its place in the settings. It holds no part of the URL."""
    setting: str
    problem: str | None = None
    """Why its last request failed, if it did."""
    failing_since: float | None = None
    waiting: int | None = None
    """Incidents and reports that it has yet to hear of. None for the heartbeat."""
    sent: int = 0
    failed: int = 0


@dataclass(frozen=True, slots=True)
class Publication:
    """The latest tick, with the answers that are rendered once for all who ask."""

    snapshot: Snapshot
    history: HistoryHealth
    status_json: bytes
    metrics: bytes
    metrics_gzip: bytes
    receivers: tuple[ReceiverHealth, ...] = ()
