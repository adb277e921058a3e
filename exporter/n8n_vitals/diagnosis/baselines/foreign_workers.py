"""Failures that workers cause because their settings differ from those of the other processes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.diagnosis.readings.window import Window
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import ExecutionsReading, PayloadsReading, Trace

MISSING_NODE = "missing_node:"
MAX_KEPT = 20
FORGOTTEN_SECONDS = 24 * 3600

GOOD_RUNS_A_WORKER = 8
"""One bad worker among N takes none of 8 × N runs with a chance of about 1 in 3,000."""


@dataclass(slots=True)
class Failures:
    first_at: float
    last_at: float
    count: int = 0
    execution_ids: list[int] = field(default_factory=list)
    nodes: list[tuple[str, str]] = field(default_factory=list)
    """The workflows and nodes that failed, where only a run of that node can fail."""
    good_between: int = 0
    """Runs that would have failed in the same way on such a worker, between the first and last failure."""
    good_since: int = 0
    workflows: dict[str, bool] = field(default_factory=dict)
    """Those that failed, unless any would. With each, whether it was published."""
    version: float | None = None
    """Of the missing node type, if the worker has other versions of it."""

    def concerns(self, workflow_id: str) -> bool:
        return not (self.workflows or self.nodes) or workflow_id in self.workflows

    def would_show_in(self, trace: Trace) -> bool:
        workflow_id = trace.execution.workflow_id
        ran = [(workflow_id, node.name) for node in trace.nodes if not node.error_kind]
        if any(workflow_id == failed_in for failed_in, _ in self.nodes):
            return any(node in self.nodes for node in ran)
        return bool(trace.nodes) and self.concerns(workflow_id)


def _case_of(trace: Trace) -> str | None:
    if trace.missing_type:
        return MISSING_NODE + trace.missing_type
    if trace.error in ("execution_not_found", "encryption_key"):
        return trace.error
    # A retry may be of an execution whose files have rightly been removed.
    lacks_a_file = any(node.error_kind == "missing_file" for node in trace.nodes)
    return "missing_file" if lacks_a_file and trace.execution.mode != "retry" else None


@dataclass(slots=True)
class ForeignWorkerLog:
    failures: dict[str, Failures] = field(default_factory=dict)
    """By kind of error. Each missing node type is a kind of its own."""

    def observe(self, sample: Sample, workers: int, window: Window) -> None:
        reading = sample.reading
        traces = reading.traces if isinstance(reading, PayloadsReading) else ()
        if not self.failures and not any(map(_case_of, traces)):
            return
        view = View(window, sample.at)
        self._see_runs(traces, view)
        for tally in reading.tallies if isinstance(reading, ExecutionsReading) else ():
            if not view.saves_successes(tally.workflow_id):
                for failures in self.failures.values():
                    failures.good_since += tally.succeeded * failures.concerns(tally.workflow_id)
        self.failures = {
            kind: failures
            for kind, failures in self.failures.items()
            if failures.good_since < GOOD_RUNS_A_WORKER * max(2, workers)
            and sample.at - failures.last_at < FORGOTTEN_SECONDS
            and not _all_unpublished(failures, view)
        }

    def _see_runs(self, traces: Sequence[Trace], view: View) -> None:
        """Manual runs may stay on main. A sub-workflow stays on its parent's worker, so both count once."""
        passed_on = {
            _case_of(t) for t in traces if any(n.failed and n.kind == "subworkflow" for n in t.nodes)
        }
        for trace in sorted(traces, key=lambda trace: trace.execution.id):
            run, case = trace.execution, _case_of(trace)
            if run.mode == "manual":
                continue
            is_child = run.mode == "integrated"
            if case and is_child and case in passed_on:
                if case in self.failures:
                    self.failures[case].workflows.setdefault(run.workflow_id, True)
            elif case:
                self._failed(case, trace, view)
            if run.failed or view.saves_successes(run.workflow_id):
                for kind, failures in self.failures.items():
                    if kind != case and (not is_child or run.workflow_id in failures.workflows):
                        failures.good_since += failures.would_show_in(trace)

    def _failed(self, case: str, trace: Trace, view: View) -> None:
        failures, run = self.failures.setdefault(case, Failures(view.now, view.now)), trace.execution
        failures.last_at = view.now
        failures.count += 1
        failures.good_between += failures.good_since
        failures.good_since = 0
        failures.execution_ids = [*failures.execution_ids, run.id][-MAX_KEPT:]
        failures.version = trace.missing_version
        if case != "execution_not_found":
            workflow = view.workflows.get(run.workflow_id)
            failures.workflows[run.workflow_id] = bool(workflow and workflow.active)
        failed = [(run.workflow_id, n.name) for n in trace.nodes if n.failed or n.error_kind == case]
        failures.nodes = list(dict.fromkeys([*failures.nodes, *failed]))[-MAX_KEPT:]


def _all_unpublished(failures: Failures, view: View) -> bool:
    """Then no run is to come that could fail, or show that the worker has been mended."""
    if not failures.workflows or not view.workflows or not all(failures.workflows.values()):
        return False
    return not any(key in view.workflows and view.workflows[key].active for key in failures.workflows)
