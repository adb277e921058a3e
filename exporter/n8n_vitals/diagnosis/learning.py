"""Teaches the baselines, in such a way that an incident does not become the norm.

Four things see to that. A run is learned only after a quarantine, by when a finding about it is open. Nothing
is learned of a workflow that a finding names, nor from runs that queued. Outliers are left out. And once a
baseline is established it takes one run a minute, so that it moves over days, whatever the traffic.
"""

from collections import Counter
from collections.abc import Iterable

from n8n_vitals.diagnosis.baselines import Baselines, NodeBaseline, WorkflowBaseline, node_key
from n8n_vitals.diagnosis.evidence.backlog import queue_series
from n8n_vitals.diagnosis.state import State
from n8n_vitals.diagnosis.stats import Spread, before_step_up
from n8n_vitals.diagnosis.window import Window
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    Past,
    PayloadsReading,
    Trace,
    WorkflowsReading,
)
from n8n_vitals.model.readings.storage import StorageReading

QUARANTINE_SECONDS = 25.0
YOUNG_RUNS = 4
"""A baseline with fewer runs skips the quarantine: a rough one is better than none."""
ESTABLISHED_RUNS = 60
MEMORY_RUNS = 2880
"""Two days, at one run a minute."""
QUEUED_SECONDS = 2.0
"""A run that waited longer ran beside a backlog."""
COLD_START_SECONDS = 0.6
OUTLIER_FACTOR = 1.5
MAX_NODES = 60
NEW_NORMAL_SECONDS = 3 * 86400
"""A slowdown that has lasted this long without a backlog is how things now are."""

LARGE_PAYLOAD_BYTES = 1_000_000
STARTS_KEPT = 30
SIZE_STEP_SECONDS = 600
SIZES_KEPT_SECONDS = 3 * 86400

SLOWS_EVERY_WORKFLOW = frozenset(
    {"worker_cpu_bound", "lock_contention", "pool_exhausted", "pooler_saturated", "n8n_disconnected"}
)
CONCERNS_ITS_WORKFLOW = frozenset(
    {"downstream_throttling", "downstream_failing", "downstream_slow", "slots_hung", "workflow_failing"}
)


def note(baselines: Baselines, sample: Sample) -> None:
    """Takes in what needs no quarantine."""
    match sample.reading:
        case BackfillReading(workflows=pasts):
            for past in pasts:
                _seed(baselines.entry(past.workflow_id), past)
        case ExecutionsReading() as reading:
            _note_outcomes(baselines, reading, sample.at)
            for run in reading.finished:
                if baselines.of(run.workflow_id).run.count < YOUNG_RUNS and _is_calm(run):
                    _learn_run(baselines.entry(run.workflow_id), run, sample.at)
        case PayloadsReading() as reading:
            _note_sizes(baselines, reading)
            for trace in sorted(reading.traces, key=lambda trace: trace.execution.id):
                baseline = baselines.entry(trace.execution.workflow_id)
                if _began_slowly(trace) and baseline.run.count <= YOUNG_RUNS:
                    baseline.run = Spread()
                if _traced_runs(baseline) < YOUNG_RUNS and _is_calm(trace.execution):
                    _learn_trace(baseline, trace, sample.at)
        case WorkflowsReading(workflows=workflows) if workflows:
            for workflow_id in baselines.workflows.keys() - {workflow.id for workflow in workflows}:
                if sample.at - max(baselines.of(workflow_id).rhythm.starts_at, default=sample.at) > 86400:
                    del baselines.workflows[workflow_id]
        case StorageReading(tables=tables) if tables:
            sizes = [point for point in baselines.sizes if 0 <= sample.at - point[0] <= SIZES_KEPT_SECONDS]
            if not sizes or sample.at - sizes[-1][0] >= SIZE_STEP_SECONDS:
                sizes.append((sample.at, sum(table.total_bytes for table in tables)))
            baselines.sizes = sizes


def learn(baselines: Baselines, window: Window, state: State, now: float) -> None:
    """Takes in the readings whose quarantine has ended."""
    since, until = min(baselines.learned_until, now), now - QUARANTINE_SECONDS
    baselines.learned_until = until
    findings = [track.suspicion.finding for track in state.tracks.values()]
    _accept_new_normals(baselines, state, now)
    if any(finding.id in SLOWS_EVERY_WORKFLOW for finding in findings):
        return
    frozen = {f.subject.get("workflow_id") for f in findings if f.id in CONCERNS_ITS_WORKFLOW}

    traces = (trace for _, reading in window.series(PayloadsReading, since - 10) for trace in reading.traces)
    cold = {trace.execution.id for trace in traces if _began_slowly(trace)}
    for at, executions in window.series(ExecutionsReading, since):
        if at > until:
            break
        for run in executions.finished:
            baseline = baselines.entry(run.workflow_id)
            due = _is_due(baseline.run.count, baseline.run_learned_at, at)
            if due and run.workflow_id not in frozen and _is_calm(run) and run.id not in cold:
                _learn_run(baseline, run, at)
        _learn_tallies(baselines, window, executions, at, frozen)
    for at, payloads in window.series(PayloadsReading, since):
        if at > until:
            break
        for trace in payloads.traces:
            baseline = baselines.entry(trace.execution.workflow_id)
            due = _is_due(_traced_runs(baseline), baseline.nodes_learned_at, at)
            if due and trace.execution.workflow_id not in frozen and _is_calm(trace.execution):
                _learn_trace(baseline, trace, at)


def _is_calm(run: Execution) -> bool:
    return run.status == "success" and run.wait_seconds is not None and run.wait_seconds < QUEUED_SECONDS


def _began_slowly(trace: Trace) -> bool:
    """A worker loads each node on first use, which adds seconds to its first runs but not to their nodes."""
    return (trace.startup_seconds or 0.0) > COLD_START_SECONDS


def _is_due(count: float, learned_at: float, at: float) -> bool:
    return count < ESTABLISHED_RUNS or not 0 <= at - learned_at < 60


def _traced_runs(baseline: WorkflowBaseline) -> float:
    return max((node.seconds.count for node in baseline.nodes.values()), default=0)


def _with(spread: Spread, seconds: float) -> Spread:
    """An outlier counts as if it were just at the edge: rare long runs widen the baseline, but slowly."""
    if spread.count >= YOUNG_RUNS:
        seconds = min(seconds, spread.long_seconds * OUTLIER_FACTOR)
    return spread.plus(seconds, MEMORY_RUNS)


def _learn_run(baseline: WorkflowBaseline, run: Execution, at: float) -> None:
    if run.run_seconds is not None:
        baseline.run, baseline.run_learned_at = _with(baseline.run, run.run_seconds), at


def _learn_trace(baseline: WorkflowBaseline, trace: Trace, at: float) -> None:
    baseline.nodes_learned_at = at
    for node in trace.nodes:
        if node.kind == "trigger" or node.code:
            continue
        # Re-inserting keeps the dict in order of last use, so that renamed nodes fall out first.
        usual = baseline.nodes.pop(node_key(node), NodeBaseline())
        seconds = _with(usual.seconds, node.seconds)
        baseline.nodes[node_key(node)] = NodeBaseline(
            seconds, usual.items + (node.items - usual.items) / seconds.count
        )
    for key in list(baseline.nodes)[:-MAX_NODES]:
        del baseline.nodes[key]


def _seed(baseline: WorkflowBaseline, past: Past) -> None:
    """From stored runs, leaving out those after a step up: we may have started during an incident."""
    rhythm = baseline.rhythm
    for hour in past.active_hours:
        rhythm.mark_hour(hour)
    if past.recent_starts_at:
        later = [at for at in rhythm.starts_at if at > past.recent_starts_at[-1] + 10]
        rhythm.starts_at = [*past.recent_starts_at, *later][-STARTS_KEPT:]

    traces = sorted(past.traces, key=lambda trace: trace.execution.id)
    if not baseline.succeeded and not baseline.failed:
        statuses = [trace.execution.status for trace in traces]
        while statuses and statuses[-1] != "success":
            statuses.pop()
        baseline.succeeded, baseline.failed = statuses.count("success"), statuses.count("error")
    calm = [
        trace for trace in traces if _is_calm(trace.execution) and trace.execution.run_seconds is not None
    ]
    if not calm or baseline.run.count > 2 * YOUNG_RUNS:
        return
    baseline.run, baseline.nodes = Spread(), {}
    usual = calm[: before_step_up([trace.execution.run_seconds or 0.0 for trace in calm])]
    # Quickest first, so that the limit on outliers bites on the start of a ramp that is no clean step.
    for trace in sorted(usual, key=lambda trace: trace.concurrency or 0):
        if not _began_slowly(trace) or all(map(_began_slowly, usual)):
            _learn_run(baseline, trace.execution, 0.0)
        _learn_trace(baseline, trace, 0.0)


def _note_outcomes(baselines: Baselines, reading: ExecutionsReading, at: float) -> None:
    for tally in reading.tallies:
        baseline = baselines.entry(tally.workflow_id)
        baseline.failures_running = 0 if tally.succeeded else baseline.failures_running + tally.failed
        if tally.succeeded or tally.failed:
            baseline.rhythm.starts_at = [*baseline.rhythm.starts_at, at][-STARTS_KEPT:]
            baseline.rhythm.mark_hour(int(at // 3600))


def _note_sizes(baselines: Baselines, reading: PayloadsReading) -> None:
    for workflow_id, size in reading.sizes.items():
        baseline = baselines.entry(workflow_id)
        baseline.payload_bytes = size
        large = size >= LARGE_PAYLOAD_BYTES
        baseline.large_payloads_running = baseline.large_payloads_running + 1 if large else 0


def _learn_tallies(
    baselines: Baselines, window: Window, reading: ExecutionsReading, at: float, frozen: Iterable[str | None]
) -> None:
    """Outcomes and occupancy fade by time, over about a day."""
    interval = window.deployment.interval_seconds
    nearby = [
        min(series, key=lambda point: abs(point[0] - at))[1]
        for series in queue_series(window, at - interval, at + interval).values()
    ]
    calm = bool(nearby) and all((queue.oldest_wait_seconds or 0) < QUEUED_SECONDS for queue in nearby)
    active = Counter(job.workflow_id for queue in nearby for job in queue.active_jobs if job.workflow_id)
    tallies = {tally.workflow_id: tally for tally in reading.tallies}
    fade = 1 - min(1.0, reading.elapsed_seconds / 86400)
    for workflow_id in (tallies.keys() | active.keys()) - set(frozen):
        baseline, tally = baselines.entry(workflow_id), tallies.get(workflow_id)
        succeeded, failed = (tally.succeeded, tally.failed) if tally else (0, 0)
        if baseline.failures_running < 3:
            baseline.succeeded = baseline.succeeded * fade + succeeded
            baseline.failed = baseline.failed * fade + failed
        if calm and 0 < reading.elapsed_seconds < 3 * interval:
            usual = baseline.occupancy
            usual.sightings = usual.sightings * fade + active[workflow_id]
            usual.job_seconds = usual.job_seconds * fade + active[workflow_id] * reading.elapsed_seconds
            usual.finished = usual.finished * fade + succeeded + failed


def _accept_new_normals(baselines: Baselines, state: State, now: float) -> None:
    if any(track.suspicion.finding.id == "backlog_growing" for track in state.tracks.values()):
        return
    for track in state.tracks.values():
        finding = track.suspicion.finding
        if finding.id == "downstream_slow" and now - track.first_seen_at > NEW_NORMAL_SECONDS:
            baseline = baselines.entry(finding.subject["workflow_id"])
            baseline.run, baseline.nodes = Spread(), {}
