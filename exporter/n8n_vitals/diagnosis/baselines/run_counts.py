"""What n8n's counts show without any time: which runs leave a row or data, and the slot time they take."""

from collections import defaultdict
from collections.abc import Sequence

from n8n_vitals.diagnosis.baselines.service_times import is_as_usual
from n8n_vitals.diagnosis.baselines.services import time_by_service
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.readings.queues import OUTSIDE_THE_QUEUE
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, Trace
from n8n_vitals.model.readings.queue import Queue

FEW_ROWS, FEW_TRACES = 90, 20
"""A reading with fewer has not met the collectors' caps, so what is not in it was not stored."""
REMEMBERED_RUNS = 300


def count_sightings(view: BaselineView, queue: Queue) -> None:
    """Before any age is judged: finished runs without their sightings would make the usual time too short."""
    for job in queue.active_jobs if queue.elapsed_seconds and not queue.waiting else ():
        workflow_id = view.workflow_of(job)
        if workflow_id and job.run_seconds is not None and is_as_usual(view, workflow_id):
            seen = view.baselines.entry(workflow_id).occupancy
            seen.sightings += 1
            seen.job_seconds += queue.elapsed_seconds


def count_runs(
    view: BaselineView, reading: ExecutionsReading, traces: Sequence[tuple[float, Trace]]
) -> set[str]:
    """What can be seen of each workflow's runs, and the work that they stand for. Returns their services."""
    baselines = view.baselines
    for service in () if reading.elapsed_seconds else baselines.services.values():
        service.curve.current = None  # Nothing was counted while we were not running.
    rows: defaultdict[str, list[Execution]] = defaultdict(list)
    for run in reading.finished:
        rows[run.workflow_id].append(run)
    traced = {t.execution.workflow_id for _, t in traces if t.nodes and t.execution.status == "success"}
    called = set()
    for tally in reading.tallies:
        if not (count := tally.succeeded + tally.failed):
            continue
        baseline, own = baselines.entry(tally.workflow_id), rows[tally.workflow_id]
        if any(run.status == "success" for run in own):
            baseline.without_row = 0
        elif len(reading.finished) < FEW_ROWS or not view.saves_successes(tally.workflow_id):
            baseline.without_row += tally.succeeded
        if tally.workflow_id in traced:
            baseline.without_trace = 0
        elif len(traces) < FEW_TRACES:
            baseline.without_trace += tally.succeeded
        if own:
            baseline.nested = all(run.mode in OUTSIDE_THE_QUEUE for run in own)
        if baseline.nested:
            continue
        for name, share in time_by_service(view, tally.workflow_id).items():
            service, seconds = baselines.service(name), share * baseline.usual.mean_seconds
            requests = sum(node.items for node in baseline.nodes.values() if node.host == name) or 1.0
            service.curve.count(tally.succeeded, requests, seconds, view.now)
            service.counted_at = view.now
            called.add(name)
        log = baselines.queues.get(baseline.queue or "") or next(iter(baselines.queues.values()), None)
        if log:
            timed = [run.run_seconds for run in own if run.run_seconds is not None]
            log.add_runs(count, tally.failed, baseline.slot_seconds, baseline.spread, timed)
            if log.waiting_since is None and is_as_usual(view, tally.workflow_id):
                seen = baseline.occupancy
                kept = min(1.0, 10 * REMEMBERED_RUNS / (seen.finished + count))
                seen.sightings, seen.job_seconds = kept * seen.sightings, kept * seen.job_seconds
                seen.finished = kept * seen.finished + count
                seen.interval_seconds = reading.elapsed_seconds or seen.interval_seconds
    return called
