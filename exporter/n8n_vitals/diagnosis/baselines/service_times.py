"""What a timed run or call adds to the test and the curve of its service, and when it may be learned."""

from collections.abc import Iterable

from n8n_vitals.diagnosis.baselines.changes import (
    ESTABLISHED_RUNS,
    YOUNG_RUNS,
    Example,
)
from n8n_vitals.diagnosis.baselines.curves import SMALLEST_RISE
from n8n_vitals.diagnosis.baselines.lifetime import NEW_NORMAL_SECONDS
from n8n_vitals.diagnosis.baselines.services import COMPUTE, time_by_service
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.stats import Durations


def is_as_usual(view: BaselineView, workflow_id: str) -> bool:
    baselines = view.baselines
    services = (baselines.services.get(name) for name in time_by_service(view, workflow_id))
    return not baselines.of(workflow_id).run.suspected and not any(
        service and (service.slowness.confirmed or service.failures.confirmed) for service in services
    )


def may_learn(view: BaselineView, usual: Durations, services: Iterable[str | None]) -> bool:
    """A young baseline learns from every run, so it would follow even a slow rise. It stops for that, and
    for the calls that fill the slots just before the first job has to wait long."""
    if not YOUNG_RUNS <= usual.count < ESTABLISHED_RUNS:
        return True
    latest = (view.baselines.service(name).curve.latest for name in services if name)
    return not any(q.waiting for q in view.queues) and not any(
        now.is_slow(3) and view.now - now.since < NEW_NORMAL_SECONDS for now in latest
    )


def time_call(view: BaselineView, name: str, call: Example, usual: Durations, delay: float) -> None:
    """Not if the worker's own delay would count for much."""
    startup = view.baselines.startup.usual
    late = delay - (startup.long_seconds if startup.count else 0.0)
    if name == COMPUTE or late < SMALLEST_RISE * max(usual.typical_seconds, call.seconds):
        view.baselines.service(name).curve.time(call, usual, backlogged=view.backlogged)


def add_evidence(view: BaselineView, name: str, evidence: float, run: Example, counted: float) -> None:
    baselines = view.baselines
    test = baselines.service(name).slowness
    ended = test.add(
        evidence, run, test.among(len(baselines.services), 2 * baselines.failures.weekly_runs), counted
    )
    # A rare workflow need not show by its own runs that the service has recovered.
    for workflow_id in ended.workflows.keys() & baselines.workflows.keys() if ended else ():
        baseline = baselines.workflows[workflow_id]
        for timing in (baseline.run, *baseline.nodes.values()):
            if ended and timing.change and timing.change.last_bad_at <= ended.ended_at:
                timing.end()
