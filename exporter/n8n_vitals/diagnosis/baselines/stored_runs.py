"""First baselines from the runs that n8n has stored. We may have started in the middle of an incident."""

from collections import defaultdict
from itertools import dropwhile

from n8n_vitals.diagnosis.baselines.changes import ESTABLISHED_OUTCOMES, LOWEST_RATIO, YOUNG_RUNS, FailureTest
from n8n_vitals.diagnosis.baselines.durations import (
    MAX_NODES,
    began_slowly,
    did_not_queue,
    timed_nodes,
    working_seconds,
)
from n8n_vitals.diagnosis.baselines.failures import calls_of, skip_of
from n8n_vitals.diagnosis.baselines.usual import STARTS_KEPT, NodeBaseline, WorkflowBaseline, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.stats import Durations, step_up
from n8n_vitals.model.readings.executions import NodeTrace, Past, Trace

INCIDENT_SECONDS = 86400
"""Durations that stepped up longer ago than this are the usual ones by now."""


def seed(view: BaselineView, past: Past) -> None:
    baseline = view.baselines.entry(past.workflow_id)
    rhythm = baseline.rhythm
    if past.recent_starts_at:
        later = [at for at in rhythm.starts_at if at > past.recent_starts_at[-1] + 10]
        rhythm.starts_at = [*past.recent_starts_at, *later][-STARTS_KEPT:]
    if workflow := view.workflows.get(past.workflow_id):
        baseline.version, baseline.active = baseline.version or workflow.version, workflow.active
        baseline.steps = workflow.steps

    traces = sorted(past.traces, key=lambda trace: trace.execution.id)
    if traces:
        baseline.nested = traces[-1].execution.mode == "integrated"
    if baseline.run.usual.count < YOUNG_RUNS and baseline.edited_at is None and not baseline.run.suspected:
        _seed_durations(view, baseline, traces)
        if past.run_times:
            seconds = [run.seconds for run in past.run_times]
            baseline.run.usual = Durations.of(seconds[: step_up(seconds)])
        baseline.is_estimated &= not (past.run_times or traces)
    if baseline.failures.succeeded + baseline.failures.failed < len(traces) / 2:
        _seed_failures(view, baseline, traces)
    _lengthen(baseline.failures, past)


def _lengthen(test: FailureTest, past: Past) -> None:
    """A few stored runs cannot tell one failure in ten from none, and the counts of all time can.

    Those may hold an old outage, or be from before an edit, so they count only where the two agree."""
    known, runs = test.succeeded + test.failed, past.succeeded + past.failed
    weight = min(runs, ESTABLISHED_OUTCOMES)
    if weight <= known or test.change:
        return
    ratio = past.failed / runs
    if ratio <= test.usual_ratio + 2 * LOWEST_RATIO and test.failed <= 2 * ratio * known + 0.5:
        test.failed, test.succeeded = weight * ratio, weight * (1 - ratio)


def _seed_failures(view: BaselineView, baseline: WorkflowBaseline, traces: list[Trace]) -> None:
    """Without the failures at the end, and without those of the last hours if the runs before had none."""
    traces = [*dropwhile(lambda trace: trace.execution.status != "success", reversed(traces))]
    old = [trace for trace in traces if (trace.execution.age_seconds or 0) > INCIDENT_SECONDS / 8]
    skipped = []
    for trace in old if len(old) >= YOUNG_RUNS else traces:
        succeeded = trace.execution.status == "success"
        baseline.failures.succeeded += succeeded
        baseline.failures.failed += not succeeded
        calls = calls_of(view, trace, view.now)
        skipped += [skip_of(calls) is not None] * succeeded
        for name, error in calls.items():
            service = view.baselines.service(name)
            service.failures.succeeded += error is None
            service.failures.failed += error is not None
            service.counted_at = service.counted_at or view.now
    for skips in dropwhile(bool, skipped):
        baseline.skips.succeeded += not skips
        baseline.skips.failed += skips


def _seed_durations(view: BaselineView, baseline: WorkflowBaseline, traces: list[Trace]) -> None:
    calm = [t for t in traces if did_not_queue(t.execution) and t.execution.status == "success"]
    if step := step_up([trace.execution.run_seconds or 0.0 for trace in calm]):
        recent = (calm[step].execution.age_seconds or 0.0) < INCIDENT_SECONDS
        calm = calm[:step] if recent else calm[step:]
    if not calm:
        return
    baseline.forget_durations()
    warm = [trace for trace in calm if not began_slowly(view, trace)] or calm
    baseline.run.usual = Durations.of(trace.execution.run_seconds or 0.0 for trace in warm)
    startup = view.baselines.startup
    if startup.usual.count < YOUNG_RUNS:
        startups = Durations.of(t.startup_seconds for t in warm if t.startup_seconds is not None)
        startup.usual = startup.usual.merged(startups)
    runs: defaultdict[str, list[NodeTrace]] = defaultdict(list)
    for node in (node for trace in calm for node in timed_nodes(baseline, trace)):
        runs[node_key(node)].append(node)
    for key, nodes in list(runs.items())[-MAX_NODES:]:
        baseline.nodes[key] = NodeBaseline(
            usual=Durations.of(map(working_seconds, nodes)),
            kind=nodes[-1].kind,
            host=next((node.host for node in reversed(nodes) if node.host), None),
            items=sum(node.items for node in nodes) / len(nodes),
            runs=sum(node.runs for node in nodes) / len(nodes),
        )
