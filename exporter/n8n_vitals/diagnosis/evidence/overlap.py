"""Duration against concurrency: how many runs of a workflow were under way when each traced run began."""

from bisect import bisect_right
from dataclasses import dataclass

from n8n_vitals.diagnosis.evidence.load import Load
from n8n_vitals.diagnosis.view import View
from n8n_vitals.model.readings.executions import BackfillReading, ExecutionsReading, Trace


@dataclass(frozen=True, slots=True)
class Overlap:
    trace: Trace
    in_flight: float
    """Itself included."""


def overlaps(view: View, load: Load) -> list[Overlap]:
    """In the order in which the runs began. Stored runs from before our start are among them at first."""
    spans = {
        run.id: (run.started_stamp, run.stopped_stamp)
        for _, reading in view.window.series(ExecutionsReading, 0)
        for run in (*reading.open, *reading.finished)
        if run.workflow_id == load.workflow_id and run.started_stamp and not run.resumed
    }
    running = {run.id for run in view.executions.open} if view.executions else set()
    known = [(start, stop) for run_id, (start, stop) in spans.items() if stop or run_id in running]
    starts = sorted(start for start, _ in known)
    stops = sorted(stop for _, stop in known if stop)
    found = [
        Overlap(trace, trace.concurrency)
        for _, reading in view.window.series(BackfillReading, view.now - 300)
        for past in reading.workflows
        if past.workflow_id == load.workflow_id
        for trace in past.traces
        if trace.concurrency
    ]
    for _, trace in view.traces.get(load.workflow_id, []):
        if began := trace.execution.started_stamp:
            found.append(Overlap(trace, max(1, bisect_right(starts, began) - bisect_right(stops, began))))
    return sorted(found, key=lambda overlap: overlap.trace.execution.started_stamp or 0)
