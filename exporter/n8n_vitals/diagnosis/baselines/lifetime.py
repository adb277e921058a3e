"""What ends a baseline or a change, other than good runs: a disturbance of all runs, or a long time."""

from n8n_vitals.diagnosis.baselines.changes import WEEK_SECONDS, ChangeTest, FailureTest
from n8n_vitals.diagnosis.baselines.curves import Curve
from n8n_vitals.diagnosis.baselines.services import COMPUTE
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.readings.clients import lively_clients, lock_waiters, n8n_clients
from n8n_vitals.diagnosis.readings.connections import LAG_SECONDS
from n8n_vitals.model.readings.connections import PoolerReading

NEW_NORMAL_SECONDS = 3 * 86400
"""A slowdown with no backlog, or a failure of some runs, that has lasted this long is how things now are."""

SERVICE_KEPT_SECONDS = 3 * WEEK_SECONDS
MAX_SERVICES = 2000


def _is_disturbed(view: BaselineView) -> bool:
    if any(view.failures(name) for name in ("queue", "sessions", "executions")):
        return True
    if any(consumers.abandoned for consumers in view.consumers.values()):
        return True
    if view.sessions and (
        lock_waiters(view.sessions) or len(lively_clients(view.sessions)) < len(n8n_clients(view.sessions))
    ):
        return True
    pooled = view.recent(PoolerReading, 12)
    return (
        any(use.saturated and (use.round_trip_seconds or 0.0) >= 0.01 for use in view.pools)
        or (view.enqueue_lag_seconds or 0.0) >= LAG_SECONDS
        or (len(pooled) > 1 and all(reading.clients_waiting for reading in pooled))
    )


def note_disturbance(view: BaselineView) -> None:
    """While the workers or the database hold up every run, the length of a run says nothing of a service."""
    if not _is_disturbed(view):
        return
    view.baselines.disturbed_at = view.now
    for service in view.baselines.services.values():
        change = service.slowness.change
        if change and not any(example.node for example in change.examples):
            service.slowness.change = None
    for workflow_id in view.baselines.changed:
        view.baselines.entry(workflow_id).run.end()


def drop_stragglers(view: BaselineView) -> None:
    """When a batch ends, its slowest runs finish last and in a row. That is no slowdown."""
    baselines = view.baselines
    tests = [service.slowness for service in baselines.services.values()]
    for workflow_id in baselines.changed:
        tests += [baselines.workflows[workflow_id].run, *baselines.workflows[workflow_id].nodes.values()]
    for test in tests:
        if (change := test.confirmed) and not change.settled:
            change.settled = change.bad >= 10 or not view.backlogged
            running = (
                s for s in baselines.running.values() if s.workflow_id in change.workflows and not s.ended
            )
            starts = [
                *(example.started_at for example in change.examples),
                *(s.at - s.age_seconds for s in running),
            ]
            if max(starts, default=0.0) < test.good_started_at:
                test.end()


def expire(view: BaselineView) -> None:
    baselines, now = view.baselines, view.now
    baselines.queues = {
        name: log
        for name, log in baselines.queues.items()
        if log.points and now - log.points[-1].at < WEEK_SECONDS
    }
    calm = not view.backlogged
    own = [baselines.workflows[workflow_id] for workflow_id in baselines.changed]
    tests = [service.failures for service in baselines.services.values()]
    tests += [test for baseline in own for test in (baseline.failures, baseline.skips)]
    for test in (baselines.failures, *tests):
        change = test.confirmed
        bearable = change and change.bad < change.runs * min(0.5, test.highest_usual)
        if change and bearable and now - change.since > NEW_NORMAL_SECONDS:
            test.failed, test.succeeded = change.bad, change.runs - change.bad
            test.end()
        elif change and _is_stale(test, now):
            test.end()
    for baseline in own:
        timings = (baseline.run, baseline.quick_ends, *baseline.nodes.values())
        spell = baseline.full_runs.confirmed if baseline.full_runs else None
        is_quick_now = spell is not None and now - spell.since > NEW_NORMAL_SECONDS
        if is_quick_now or (calm and any(_is_old(timing, now) for timing in timings)):
            baseline.forget_durations()
    for name, service in list(baselines.services.items()):
        if calm and _is_old(service.slowness, now) and (change := service.slowness.change):
            for workflow_id in change.workflows.keys() & baselines.workflows.keys():
                baselines.workflows[workflow_id].forget_durations()
            service.slowness.change, service.curve = None, Curve()
        # A workflow that fetches any URL it is given would otherwise fill the memory with hosts.
        kept_seconds = SERVICE_KEPT_SECONDS if len(baselines.services) < MAX_SERVICES else 3600
        last_at = max(service.failures.last_run_at, service.slowness.last_run_at, service.counted_at)
        if now - last_at > kept_seconds and name != COMPUTE and not service.failures.confirmed:
            del baselines.services[name]


def _is_stale(test: FailureTest, now: float) -> bool:
    return now - test.last_run_at > WEEK_SECONDS + 86400


def _is_old(test: ChangeTest, now: float) -> bool:
    return bool(test.confirmed and now - test.confirmed.since > NEW_NORMAL_SECONDS)
