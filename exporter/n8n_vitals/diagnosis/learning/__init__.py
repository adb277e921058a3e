"""Feeds each new reading to the baselines and their tests, before the tick is judged."""

from collections.abc import Sequence
from dataclasses import replace

from n8n_vitals.diagnosis.baselines import Baselines
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.backlog import queue_series
from n8n_vitals.diagnosis.evidence.queue_log import QueueLog
from n8n_vitals.diagnosis.learning import durations, failures, lifetime, stored_runs
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    ExecutionsReading,
    PayloadsReading,
    WorkflowsReading,
)
from n8n_vitals.model.readings.storage import StorageReading

TEST_MODES = frozenset({"manual", "chat", "evaluation"})
"""A person is trying something out. Such runs say nothing of production."""

LARGE_PAYLOAD_BYTES = 1_000_000
SIZE_STEP_SECONDS = 600
SIZES_KEPT_SECONDS = 3 * 86400


def learn(context: DiagnosisContext, samples: Sequence[Sample]) -> None:
    baselines = context.baselines
    readings = [(sample.at, sample.reading) for sample in samples]
    outcomes = [
        (at, replace(reading, finished=tuple(run for run in reading.finished if run.mode not in TEST_MODES)))
        for at, reading in readings
        if isinstance(reading, ExecutionsReading)
    ]
    payloads = [(at, reading) for at, reading in readings if isinstance(reading, PayloadsReading)]
    for at, reading in readings:
        if isinstance(reading, WorkflowsReading) and reading.workflows:
            lifetime.note_edits(context, reading, at)
        elif isinstance(reading, BackfillReading):
            for past in reading.workflows:
                stored_runs.seed(context, past)
        elif isinstance(reading, StorageReading) and reading.tables:
            _note_storage(baselines, reading, at)

    since = min((at for at, _ in readings), default=context.now)
    queues = [
        (at, queue)
        for series in queue_series(context.window, since - 3 * context.deployment.interval_seconds).values()
        for at, queue in series
        if at >= since
    ]
    for at, queue in queues:
        aim = context.state.aims.get(queue.name)
        baselines.queues.setdefault(queue.name, QueueLog()).add(at, queue, aim.workers if aim else None)

    traces = [
        (at, trace)
        for at, reading in payloads
        for trace in reading.traces
        if trace.execution.mode not in TEST_MODES
    ]
    traces.sort(key=lambda entry: entry[1].execution.stopped_stamp or 0.0)
    lifetime.note_disturbance(context)
    durations.observe(context, queues, outcomes, traces)
    failures.observe(context, outcomes, traces)
    for at, executions in outcomes:
        for tally in executions.tallies:
            if tally.succeeded or tally.failed:
                baselines.entry(tally.workflow_id).rhythm.mark(at)
    for _, payload in payloads:
        _note_sizes(baselines, payload)

    touched = {tally.workflow_id for _, reading in outcomes for tally in reading.tallies}
    touched.update(baselines.changed, (trace.execution.workflow_id for _, trace in traces))
    baselines.changed = {workflow_id for workflow_id in touched if baselines.of(workflow_id).has_changed}
    lifetime.drop_stragglers(context)
    lifetime.expire(context)


def _note_storage(baselines: Baselines, reading: StorageReading, at: float) -> None:
    sizes = [point for point in baselines.sizes if 0 <= at - point[0] <= SIZES_KEPT_SECONDS]
    if not sizes or at - sizes[-1][0] >= SIZE_STEP_SECONDS:
        sizes.append((at, sum(table.total_bytes for table in reading.tables)))
    baselines.sizes = sizes


def _note_sizes(baselines: Baselines, reading: PayloadsReading) -> None:
    for workflow_id, size in reading.sizes.items():
        baseline = baselines.entry(workflow_id)
        baseline.payload_bytes = size
        large = size >= LARGE_PAYLOAD_BYTES
        baseline.large_payloads_running = baseline.large_payloads_running + 1 if large else 0
