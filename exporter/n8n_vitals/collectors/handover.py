"""What one collector passes to another."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from n8n_vitals.model.readings import Failure
from n8n_vitals.model.readings.executions import Execution


class QueuedExecutions:
    """From the queue to the executions collector, across threads: the executions that were seen as jobs."""

    def __init__(self) -> None:
        self.latest: tuple[float, Mapping[int, str | None]] = (0.0, {})
        """When the look began, on the monotonic clock, and workflow ids by execution id."""

    def publish(self, began: float, workflow_by_execution: Mapping[int, str | None]) -> None:
        self.latest = (began, workflow_by_execution)


@dataclass(frozen=True, slots=True)
class StoredRun:
    execution: Execution
    payload_bytes: int | None
    """Uncompressed."""
    in_database: bool
    is_saved: bool = True
    """If not, it is waiting to be deleted."""


@dataclass(slots=True)
class LatestExecutions:
    """From the executions collector to those that follow it in its runner."""

    finished: list[StoredRun] = field(default_factory=list)
    rowless_successes: Mapping[str, int] = field(default_factory=dict)
    """By workflow: those that were counted, and whose rows were gone."""
    unread: list[StoredRun] = field(default_factory=list)
    """Those of `finished` that the sample of payloads left out."""
    busy_workflows: list[str] = field(default_factory=list)
    """Those with open executions, the most first."""
    last_ran: dict[str, float] = field(default_factory=dict)
    succeeded: Mapping[str, int] = field(default_factory=dict)
    failed: Mapping[str, int] = field(default_factory=dict)
    """Both: runs of all time, by workflow."""
    failure: Failure | None = None
