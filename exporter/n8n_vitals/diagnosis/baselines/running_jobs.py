"""What running jobs show of durations: a lower bound, and an estimate for runs that leave no time."""

import math

from n8n_vitals.diagnosis.baselines import unsaved
from n8n_vitals.diagnosis.baselines.changes import (
    UNAFFECTED,
    Example,
    SlownessTest,
    slowness,
)
from n8n_vitals.diagnosis.baselines.responsiveness import RECENT_SECONDS
from n8n_vitals.diagnosis.baselines.service_times import add_evidence
from n8n_vitals.diagnosis.baselines.services import time_by_service
from n8n_vitals.diagnosis.baselines.usual import Sighting
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.baselines.whole_runs import observe_run, suspected_services
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import Queue


def observe_jobs(view: BaselineView, queue: Queue, at: float, weight: float) -> None:
    """A job's age is a lower bound on its duration. When a service slows, the quick runs finish first."""
    baselines = view.baselines
    in_doubt = consumers.in_doubt if (consumers := view.consumers.get(queue.name)) else ()
    for job in queue.active_jobs:
        workflow_id = view.workflow_of(job)
        if not workflow_id or job.execution_id is None or job.run_seconds is None:
            continue
        baseline = baselines.entry(workflow_id)
        baseline.queue, baseline.nested = queue.name, False
        sighting = baselines.running.setdefault(job.execution_id, Sighting(workflow_id, at, 0.0))
        sighting.at, sighting.age_seconds = at, job.run_seconds
        usual = baseline.usual
        if (
            sighting.ended
            or job.id in in_doubt
            or at - job.run_seconds < baselines.disturbed_at
            or job.run_seconds < usual.mean_seconds
            # The quick runs that would speak against it come late. Unless it is urgent, it waits for them.
            or (baseline.is_timed_late and not queue.waiting and job.run_seconds < RECENT_SECONDS)
        ):
            continue
        # A run that takes every branch is long without being slow.
        whole = sum(node.usual.typical_seconds for node in baseline.nodes.values()) + baseline.extra_seconds
        evidence = weight * slowness(
            job.run_seconds * min(1.0, ratio(usual.typical_seconds, whole) or 1.0), usual
        )
        if evidence > sighting.evidence:
            seen = Example(
                at,
                workflow_id,
                job.execution_id,
                seconds=job.run_seconds,
                usual_seconds=usual.typical_seconds,
                running=True,
            )
            for name in suspected_services(view, seen):
                add_evidence(view, name, evidence, seen, sighting.evidence)
            sighting.evidence = evidence

    for execution_id, sighting in list(baselines.running.items()):
        baseline = baselines.of(sighting.workflow_id)
        if sighting.at == at or baseline.queue != queue.name or len(queue.active_jobs) < queue.active:
            if abs(at - sighting.at) > view.paced(600):
                del baselines.running[execution_id]
            continue
        is_timed = baseline.has_rows or baseline.is_timed_late or execution_id in view.rows_finished
        if not is_timed and not sighting.ended:
            # It ended between two readings. A run that is shorter than that is halfway through when seen.
            seconds = sighting.age_seconds + min(sighting.age_seconds, (at - sighting.at) / 2)
            observe_run(
                view,
                Example(at, sighting.workflow_id, execution_id, seconds=seconds),
                calm=not queue.waiting,
                estimated=True,
            )
            sighting.ended = True
        patience = view.paced(unsaved.LATE_SECONDS if baseline.is_timed_late else RECENT_SECONDS)
        if sighting.ended or not sighting.evidence or abs(at - sighting.at) > patience:
            del baselines.running[execution_id]


def observe_unsighted(view: BaselineView, reading: ExecutionsReading, at: float) -> None:
    """Runs that leave no time are seldom sighted once they are quick again. That itself shows a recovery."""
    baselines = view.baselines
    sighted = {seen.workflow_id for seen in baselines.running.values()}
    for tally in reading.tallies if reading.elapsed_seconds and not view.backlogged else ():
        workflow_id, baseline = tally.workflow_id, baselines.of(tally.workflow_id)
        if baseline.has_rows or baseline.is_timed_late or workflow_id in sighted:
            continue
        tests: list[SlownessTest] = [baseline.run, *baseline.nodes.values()]
        tests += [baselines.service(name).slowness for name in time_by_service(view, workflow_id)]
        for test in tests:
            if (change := test.confirmed) and change.examples and workflow_id in change.workflows:
                chance = min(1 - UNAFFECTED, change.examples[-1].seconds / reading.elapsed_seconds)
                test.add(tally.succeeded * math.log(1 - chance), Example(at, workflow_id), 1)
