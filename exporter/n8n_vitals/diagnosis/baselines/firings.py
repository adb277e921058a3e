"""When each trigger last started a run. n8n's stored runs and statistics tell it again after a restart."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    PayloadsReading,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.triggers import Trigger

LATE_SECONDS = 15.0
"""A run's count can be seen this much later than its end."""


@dataclass(slots=True)
class _Latest:
    counted_at: float = 0.0
    """When n8n last counted a run of the workflow, saved or not. That is at its end."""
    row_ended_at: float = 0.0
    by_mode: dict[str, float] = field(default_factory=dict)
    by_node: dict[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class Firings:
    latest: dict[str, _Latest] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    """The workflows that have run since someone last emptied this."""

    def observe(self, sample: Sample, shift_seconds: float) -> None:
        match reading := sample.reading:
            case ExecutionsReading():
                for tally in reading.tallies:
                    if at := sample.at if tally.succeeded or tally.failed else tally.last_run_at:
                        self._of(tally.workflow_id).counted_at = at
                for run in (*reading.open, *reading.finished):
                    self._started(run, (), sample.at, shift_seconds)
            case PayloadsReading():
                self._traced(reading.traces, sample.at, shift_seconds)
            case BackfillReading():
                self._traced((t for past in reading.workflows for t in past.traces), sample.at, shift_seconds)
            case WorkflowsReading(workflows=workflows) if workflows:
                for gone in self.latest.keys() - {workflow.id for workflow in workflows}:
                    del self.latest[gone]

    def has_run(self, workflow_id: str) -> bool:
        return workflow_id in self.latest

    def seen_at(self, workflow: Workflow, trigger: Trigger) -> float | None:
        """The start of the last run that is known to be this trigger's."""
        if (latest := self.latest.get(workflow.id)) is None:
            return None
        is_alone = sum(other.mode == trigger.mode for other in workflow.triggers or ()) == 1
        return latest.by_mode.get(trigger.mode) if is_alone else latest.by_node.get(trigger.node)

    def last_at(self, workflow: Workflow, trigger: Trigger) -> float | None:
        """For a workflow with one trigger, the runs that left no row count too."""
        seen_at, latest = self.seen_at(workflow, trigger), self.latest.get(workflow.id)
        if latest is None or len(workflow.triggers or ()) != 1 or "integrated" in latest.by_mode:
            return seen_at
        return seen_at if latest.counted_at <= latest.row_ended_at + LATE_SECONDS else latest.counted_at

    def _traced(self, traces: Iterable[Trace], now: float, shift_seconds: float) -> None:
        for trace in traces:
            nodes = [node.name for node in trace.nodes if node.kind == "trigger"]
            self._started(trace.execution, nodes[:1], now, shift_seconds)

    def _started(self, run: Execution, nodes: Iterable[str], now: float, shift_seconds: float) -> None:
        stamp = run.created_stamp or run.started_stamp
        if stamp is None or run.mode not in ("trigger", "webhook", "integrated") or run.is_trigger_error:
            return
        at, latest = min(now, stamp + shift_seconds), self._of(run.workflow_id)
        latest.row_ended_at = max(latest.row_ended_at, (run.stopped_stamp or stamp) + shift_seconds)
        for times, key in ((latest.by_mode, run.mode), *((latest.by_node, node) for node in nodes)):
            times[key] = max(at, min(now, times.get(key, at)))

    def _of(self, workflow_id: str) -> _Latest:
        self.changed.add(workflow_id)
        return self.latest.setdefault(workflow_id, _Latest())
