"""What ends a baseline or a change, other than good runs: an edit, a deletion, or a long time."""

from heapq import nsmallest

from n8n_vitals.diagnosis.baselines import Baselines, node_key
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.changes import WEEK_SECONDS, Change, FailureTest, SlownessTest
from n8n_vitals.diagnosis.evidence.services import COMPUTE, service_of
from n8n_vitals.model.readings.executions import WorkflowsReading

NEW_NORMAL_SECONDS = 3 * 86400
"""A slowdown with no backlog, or a failure of some runs, that has lasted this long is how things now are."""

SERVICE_KEPT_SECONDS = 3 * WEEK_SECONDS
MAX_SERVICES = 2000
MAX_WORKFLOWS = 10_000
MAX_WITH_NODES = 3000
"""Only the workflows that ran last keep a baseline, and fewer still keep those of their nodes."""


def note_edits(context: DiagnosisContext, reading: WorkflowsReading, at: float) -> None:
    baselines = context.baselines
    for workflow in reading.workflows:
        baseline = baselines.workflows.get(workflow.id)
        if baseline is None:
            continue
        if baseline.version and workflow.version != baseline.version:
            baseline.edited_at = at
            baseline.forget_durations()
            steps = ((node_key(step), step) for step in workflow.steps or ())
            called = {service_of(context, workflow.id, key, step.kind, step.host) for key, step in steps}
            _withdraw(baselines, workflow.id, called)
        if baseline.active and not workflow.active:
            _withdraw(baselines, workflow.id, None)
        baseline.version, baseline.active = workflow.version, workflow.active
    for workflow_id in baselines.workflows.keys() - context.workflows.keys():
        baseline = baselines.workflows[workflow_id]
        if baseline.version:
            _withdraw(baselines, workflow_id, None)
            baseline.version = None
        if at - max(baseline.rhythm.starts_at, default=at) > 86400:
            del baselines.workflows[workflow_id]
    by_last_run = {key: baseline.rhythm.starts_at[-1:] for key, baseline in baselines.workflows.items()}
    for workflow_id in nsmallest(len(by_last_run) - MAX_WORKFLOWS, by_last_run, by_last_run.__getitem__):
        if workflow_id not in baselines.changed:
            del baselines.workflows[workflow_id]
    timed = [baseline for baseline in baselines.workflows.values() if baseline.nodes]
    for baseline in nsmallest(len(timed) - MAX_WITH_NODES, timed, lambda b: b.rhythm.starts_at[-1:]):
        baseline.nodes = {}


def _withdraw(baselines: Baselines, workflow_id: str, called: set[str | None] | None) -> None:
    """Ends the changes that rest on this workflow, since no run of it will speak against them.

    `called` has the services that it still calls after an edit, and is None if it runs no more."""
    baseline = baselines.workflows[workflow_id]
    for timing in (baseline.run, *baseline.nodes.values()):
        timing.end()
    for sighting in baselines.running.values():
        if sighting.workflow_id == workflow_id:
            sighting.evidence = 0.0
    for name, service in baselines.services.items():
        if _rests_on(service.slowness.change, workflow_id):
            service.slowness.change = None
        if name not in (called or ()) and _rests_on(service.failures.change, workflow_id):
            service.failures.end()
    blamed = (
        {example.service for example in baseline.failures.change.examples}
        if baseline.failures.change
        else set()
    )
    if called is None or blamed - called - {None}:
        baseline.failures.end()


def _rests_on(change: Change | None, workflow_id: str) -> bool:
    if change is None or workflow_id not in change.workflows:
        return False
    own = change.workflows.pop(workflow_id)
    change.examples = [example for example in change.examples if example.workflow_id != workflow_id]
    return not change.examples or sum(change.workflows.values()) < min(3, own)


def note_disturbance(context: DiagnosisContext) -> None:
    """While the workers or the database hold up every run, the length of a run says nothing of a service."""
    detections = [track.detection for track in context.state.tracks.values() if not track.recovering_since]
    if not any(
        d.lever in ("database", "no_consumer", "unknown") or d.finding.id == "jobs_stalled"
        for d in detections
    ):
        return
    context.baselines.disturbed_at = context.now
    for service in context.baselines.services.values():
        change = service.slowness.change
        if change and not any(example.node for example in change.examples):
            service.slowness.change = None
    for workflow_id in context.baselines.changed:
        context.baselines.entry(workflow_id).run.end()


def drop_stragglers(context: DiagnosisContext) -> None:
    """When a batch ends, its slowest runs finish last and in a row. That is no slowdown."""
    baselines = context.baselines
    if any(
        track.open and track.detection.finding.id == "downstream_slow"
        for track in context.state.tracks.values()
    ):
        return
    tests = [service.slowness for service in baselines.services.values()]
    for workflow_id in baselines.changed:
        tests += [baselines.workflows[workflow_id].run, *baselines.workflows[workflow_id].nodes.values()]
    for test in tests:
        if change := test.confirmed:
            running = (
                s for s in baselines.running.values() if s.workflow_id in change.workflows and not s.ended
            )
            starts = [
                *(example.started_at for example in change.examples),
                *(s.at - s.age_seconds for s in running),
            ]
            if max(starts, default=0.0) < test.good_started_at:
                test.end()


def expire(context: DiagnosisContext) -> None:
    baselines, now = context.baselines, context.now
    baselines.queues = {
        name: log
        for name, log in baselines.queues.items()
        if log.points and now - log.points[-1].at < WEEK_SECONDS
    }
    calm = not context.backlogged
    own = [baselines.workflows[workflow_id] for workflow_id in baselines.changed]
    tests = [service.failures for service in baselines.services.values()]
    for test in (baselines.failures, *tests, *(baseline.failures for baseline in own)):
        change = test.confirmed
        bearable = change and change.bad < change.runs * min(0.5, test.highest_usual)
        if change and bearable and now - change.since > NEW_NORMAL_SECONDS:
            test.failed, test.succeeded = change.bad, change.runs - change.bad
            test.end()
        elif change and _is_stale(test, now):
            test.end()
    for baseline in own:
        if calm and any(_is_old(timing, now) for timing in (baseline.run, *baseline.nodes.values())):
            baseline.forget_durations()
    for name, service in list(baselines.services.items()):
        if calm and _is_old(service.slowness, now) and (change := service.slowness.change):
            for workflow_id in change.workflows.keys() & baselines.workflows.keys():
                baselines.workflows[workflow_id].forget_durations()
            service.slowness.change = None
        # A workflow that fetches any URL it is given would otherwise fill the memory with hosts.
        kept_seconds = SERVICE_KEPT_SECONDS if len(baselines.services) < MAX_SERVICES else 3600
        last_at = max(service.failures.last_run_at, service.slowness.last_run_at, service.counted_at)
        if now - last_at > kept_seconds and name != COMPUTE and not service.failures.confirmed:
            del baselines.services[name]


def _is_stale(test: FailureTest, now: float) -> bool:
    return now - test.last_run_at > WEEK_SECONDS + 86400


def _is_old(test: SlownessTest, now: float) -> bool:
    return bool(test.confirmed and now - test.confirmed.since > NEW_NORMAL_SECONDS)
