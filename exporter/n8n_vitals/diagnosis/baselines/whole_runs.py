"""Feeds the times of whole runs to the baselines. They stand in for calls whose data n8n does not save."""

from n8n_vitals.diagnosis.baselines import quick_runs
from n8n_vitals.diagnosis.baselines.changes import (
    CLEARLY_SLOW,
    ESTABLISHED_RUNS,
    WEEK_SECONDS,
    YOUNG_RUNS,
    Example,
    Timing,
    slowness,
)
from n8n_vitals.diagnosis.baselines.responsiveness import EFFECT_ON_A_CALL
from n8n_vitals.diagnosis.baselines.service_times import add_evidence, is_as_usual, may_learn, time_call
from n8n_vitals.diagnosis.baselines.services import COMPUTE, time_by_service
from n8n_vitals.diagnosis.baselines.usual import Sighting, WorkflowBaseline
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.readings.executions import RunTime

SAME_START_SECONDS = 1.5
"""Insights keeps whole seconds."""


def observe_run(view: BaselineView, seen: Example, *, calm: bool, estimated: bool = False) -> bool:
    """A whole run stands in for its calls where those cannot be seen. Says whether it did."""
    baselines = view.baselines
    baseline = baselines.entry(seen.workflow_id)
    if estimated and not baseline.run.usual.count:
        baseline.is_estimated = True
    elif baseline.is_estimated and not estimated and not baseline.run.confirmed:
        # Sightings favour long runs, so real times take their place.
        baseline.run, baseline.is_estimated = Timing(), False
    usual = baseline.usual
    if seen.at - seen.seconds < baselines.disturbed_at and usual.count:
        return False
    seen = Example(
        seen.at,
        seen.workflow_id,
        seen.execution_id,
        seconds=seen.seconds,
        usual_seconds=usual.typical_seconds,
    )
    evidence = slowness(seen.seconds - baseline.extra_seconds, usual)
    services = time_by_service(view, seen.workflow_id)
    learn = calm and (not usual.count or is_as_usual(view, seen.workflow_id))
    learn = learn and may_learn(view, usual, services)
    if estimated:  # Long runs are the likeliest to be sighted. If they came first, they would be the usual.
        learn = learn and (evidence < CLEARLY_SLOW or baseline.run.usual.count >= YOUNG_RUNS)
    elif quick_runs.observe(view, seen, usual):
        learn = False
    _note_longest(baseline, seen)
    baseline.run.observe(evidence, seen, 3 * len(baselines.workflows), seen.seconds, learn=learn)
    if baseline.has_traces or not usual.count:
        return False
    # What the traces of failed runs have shown of a node, no trace of a success will take back.
    for node in baseline.nodes.values() if evidence < 0 else ():
        node.add(evidence, Example(seen.at, seen.workflow_id), 1)
    # An estimate from a sighting compares only with a baseline of such estimates.
    for name in services if not estimated or baseline.run.usual.count >= ESTABLISHED_RUNS else ():
        stretch = baselines.service(name).curve.current
        if not (baseline.is_timed_late and stretch and seen.at < stretch.since):
            time_call(view, name, seen, usual, view.responsiveness.delay_seconds or 0.0)
    sighting = baselines.running.get(seen.execution_id or 0) or Sighting("", 0.0, 0.0)
    counted, sighting.evidence, sighting.ended = sighting.evidence, 0.0, True
    for name in suspected_services(view, seen) if evidence > 0 else services:
        # A time that comes late may be from before the change that sightings have shown since.
        if evidence > 0 or not (change := baselines.service(name).slowness.change) or seen.at > change.since:
            add_evidence(view, name, evidence, seen, counted)
    return True


def _note_longest(baseline: WorkflowBaseline, run: Example) -> None:
    if baseline.run.change is None:
        kept = 0.5 ** (abs(run.at - baseline.run.last_run_at) / WEEK_SECONDS)
        baseline.longest_seconds = max(kept * baseline.longest_seconds, baseline.longest_lately_seconds)
        baseline.longest_lately_seconds = 0.0
    baseline.longest_lately_seconds = max(baseline.longest_lately_seconds, run.seconds)


def observe_late(view: BaselineView, run: RunTime, at: float) -> bool:
    """A run whose time comes without its id. If it was sighted, its age has given some of its evidence."""
    baselines, ended_at = view.baselines, at - run.age_seconds
    sighted = {
        execution_id: abs(seen.at - seen.age_seconds - (ended_at - run.seconds))
        for execution_id, seen in baselines.running.items()
        if seen.workflow_id == run.workflow_id and seen.evidence and seen.age_seconds <= run.seconds + 1
    }
    nearest = min(sighted, key=sighted.__getitem__, default=None)
    execution_id = nearest if nearest is not None and sighted[nearest] <= SAME_START_SECONDS else None
    calm = not view.backlogged and not any(queue.waiting for queue in view.queues)
    return observe_run(view, Example(ended_at, run.workflow_id, execution_id, seconds=run.seconds), calm=calm)


def suspected_services(view: BaselineView, run: Example) -> list[str]:
    """The services that a long run speaks against. None is blamed for what a busy worker explains."""
    delay = view.responsiveness.delay_seconds or 0.0
    own_delay = EFFECT_ON_A_CALL * delay > run.seconds - run.usual_seconds
    return [name for name in time_by_service(view, run.workflow_id) if name == COMPUTE or not own_delay]
