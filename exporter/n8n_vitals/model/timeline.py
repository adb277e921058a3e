"""One execution in detail, as it is fetched when somebody asks for it. It is never stored."""

from dataclasses import dataclass
from typing import Literal

from n8n_vitals.model.readings.executions import Execution, Trace


@dataclass(frozen=True, slots=True)
class RelatedRun:
    execution_id: int
    workflow_id: str | None = None


@dataclass(frozen=True, slots=True)
class NodeTimeline:
    name: str
    spans: tuple[tuple[float, float], ...]
    """The start stamp and the seconds of each of its runs, in order. Sub-nodes' time is included."""
    used_by: str | None = None
    """For a model or a tool: the node that called it."""
    sub_runs: tuple[RelatedRun, ...] = ()
    sub_run_count: int = 0
    """It may have started more sub-workflows than `sub_runs` lists."""


@dataclass(frozen=True, slots=True)
class Timeline:
    trace: Trace
    nodes: tuple[NodeTimeline, ...] = ()
    parent: RelatedRun | None = None
    retry_of: int | None = None
    retried_as: int | None = None
    """The retry that succeeded."""
    shift_seconds: float = 0.0
    """Added to a stamp, it gives the time on our own clock."""
    without_nodes: str | None = None
    """Why its nodes are unknown, as a sentence."""

    @property
    def execution(self) -> Execution:
        return self.trace.execution


@dataclass(frozen=True, slots=True)
class NotFetched:
    kind: Literal["missing", "limited", "unavailable"]
    message: str
