"""Feeds each new reading to the baselines and their tests, before the tick is judged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from n8n_vitals.diagnosis.baselines import durations, edits, failures, lifetime, stored_runs, unsaved, work
from n8n_vitals.diagnosis.baselines.queue_log import QueueLog
from n8n_vitals.diagnosis.baselines.usual import Baselines
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.readings.queues import new_rows, queue_series
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    ExecutionsReading,
    PayloadsReading,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import Queue
from n8n_vitals.model.readings.storage import StorageReading

TEST_MODES = frozenset({"manual", "chat", "evaluation"})
"""A person is trying something out. Such runs say nothing of production."""

LARGE_PAYLOAD_BYTES = 1_000_000
SIZE_STEP_SECONDS = 600
SIZES_KEPT_SECONDS = 3 * 86400


def learn(view: BaselineView, samples: Sequence[Sample]) -> None:
    baselines = view.baselines
    readings = [(sample.at, sample.reading) for sample in samples]
    outcomes = [
        (at, replace(reading, finished=tuple(run for run in reading.finished if run.mode not in TEST_MODES)))
        for at, reading in readings
        if isinstance(reading, ExecutionsReading)
    ]
    payloads = [(at, reading) for at, reading in readings if isinstance(reading, PayloadsReading)]
    for at, reading in readings:
        if isinstance(reading, WorkflowsReading) and reading.workflows:
            edits.note_edits(view, reading, at)
            _note_rules(view, reading)
        elif isinstance(reading, BackfillReading):
            for past in reading.workflows:
                stored_runs.seed(view, past)
        elif isinstance(reading, StorageReading) and reading.tables:
            _note_storage(baselines, reading, at)
            baselines.tables.note(reading, at, view.deployment.data_tables_cap_bytes)
        elif isinstance(reading, PayloadsReading):
            baselines.tables.data_tables.note_refusals(reading, at)

    since = min((at for at, _ in readings), default=view.now)
    queues = [
        (at, queue)
        for series in queue_series(view.window, since - 3 * view.deployment.interval_seconds).values()
        for at, queue in series
        if at >= since
    ]
    for at, queue in queues:
        _log(view, queue, at)
    traces = [
        (at, trace)
        for at, reading in payloads
        for trace in reading.traces
        if trace.execution.mode not in TEST_MODES
    ]
    traces.sort(key=lambda entry: entry[1].execution.stopped_stamp or 0.0)
    lifetime.note_disturbance(view)
    unsaved.observe(view, outcomes, [reading for _, reading in payloads])
    durations.observe(view, queues, outcomes, traces)
    failures.observe(view, outcomes, traces)
    work.observe(view, readings, TEST_MODES)
    for at, executions in outcomes:
        for tally in executions.tallies:
            if tally.succeeded or tally.failed:
                baselines.entry(tally.workflow_id).rhythm.mark(at)
    for _, payload in payloads:
        _note_sizes(baselines, payload)

    edits.accept_edits(view, {t.workflow_id: t.succeeded for _, reading in outcomes for t in reading.tallies})
    touched = {tally.workflow_id for _, reading in outcomes for tally in reading.tallies}
    touched.update(baselines.changed, (trace.execution.workflow_id for _, trace in traces))
    baselines.changed = {workflow_id for workflow_id in touched if baselines.of(workflow_id).has_changed}
    lifetime.drop_stragglers(view)
    lifetime.expire(view)


def _log(view: BaselineView, queue: Queue, at: float) -> None:
    # The jobs of a worker that has gone stay active for a while. They hold none of the slots that there are.
    dead = consumers.in_doubt if (consumers := view.consumers.get(queue.name)) else frozenset()
    jobs = tuple(job for job in queue.active_jobs if job.id not in dead)
    progress = {
        job.id: view.baselines.of(view.workflow_of(job)).progress(job.run_seconds or 0.0) for job in jobs
    }
    log = view.baselines.queues.setdefault(queue.name, QueueLog())
    left = log.in_doubt - {job.id for job in queue.active_jobs}
    log.in_doubt, departed = set(dead), max(0, queue.departed - len(left))
    log.add(
        at,
        replace(
            queue,
            active=queue.active - len(queue.active_jobs) + len(jobs),
            active_jobs=jobs,
            departed=departed,
        ),
        progress,
        _open_seconds(view, queue),
    )


def _note_rules(view: BaselineView, reading: WorkflowsReading) -> None:
    rule_for = view.deployment.severity_rule
    workflows = reading.workflows if view.deployment.severity_rules else ()
    view.baselines.severity_rules = {
        w.id: rule for w in workflows if (rule := rule_for(w.id, w.name, w.tags))
    }


def _open_seconds(view: BaselineView, queue: Queue) -> float | None:
    """Only the ends of the queue are read, so the rows of new executions stand for the jobs that wait."""
    waiting: Counter[str | None] = Counter()
    if view.executions and len(view.queues) == 1:
        waiting.update(new_rows(view.executions))
    if len(queue.waiting_jobs) >= queue.waiting or not waiting.total():
        waiting = Counter(map(view.workflow_of, queue.waiting_jobs))
    seconds = 0.0
    for jobs, mix in (
        (queue.waiting, waiting),
        (queue.active, Counter(map(view.workflow_of, queue.active_jobs))),
    ):
        known = [(usual, n) for key, n in mix.items() if n and (usual := view.baselines.of(key).slot_seconds)]
        if jobs and 2 * sum(n for _, n in known) <= mix.total():
            return None
        seconds += jobs * ratio(sum(usual * n for usual, n in known), sum(n for _, n in known))
    return seconds


def _note_storage(baselines: Baselines, reading: StorageReading, at: float) -> None:
    sizes = [point for point in baselines.sizes if 0 <= at - point[0] <= SIZES_KEPT_SECONDS]
    if not sizes or at - sizes[-1][0] >= SIZE_STEP_SECONDS:
        sizes.append((at, reading.execution_bytes))
    baselines.sizes = sizes


def _note_sizes(baselines: Baselines, reading: PayloadsReading) -> None:
    for workflow_id, size in reading.sizes.items():
        baseline = baselines.entry(workflow_id)
        baseline.payload_bytes = size
        large = size >= LARGE_PAYLOAD_BYTES
        baseline.large_payloads_running = baseline.large_payloads_running + 1 if large else 0
