"""Runs that are far older than usual, or past their timeout, and do not finish."""

from collections.abc import Iterable, Sequence

from n8n_vitals.diagnosis.baselines.responsiveness import EFFECT_ON_A_CALL
from n8n_vitals.diagnosis.baselines.services import COMPUTE, time_by_service
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown
from n8n_vitals.model.readings.executions import RUNNER_TYPES
from n8n_vitals.model.readings.queue import Job

HUNG_SECONDS = 28.0
"""A frozen worker shows by its locks within this time, and looks the same until then."""
HUNG_FACTOR = 25
"""Times the usual duration. Below it, runs that wait for a service count as slow."""
TIMEOUT_GRACE_SECONDS = 3
"""n8n needs a moment to end a run that has timed out."""


def live_jobs(view: BaselineView, backlog: Backlog) -> list[Job]:
    return [job for job in backlog.queue.active_jobs if job.id not in view.consumers[backlog.name].in_doubt]


def hung_jobs(view: BaselineView, backlog: Backlog, slowdowns: Sequence[Slowdown]) -> list[Job]:
    hung = [job for job in live_jobs(view, backlog) if _is_hung(view, backlog, job, slowdowns)]
    return hung + _behind_the_same_service(view, backlog, hung)


def is_past_timeout(view: BaselineView, job: Job) -> bool:
    limit = view.timeout_seconds(view.workflow_of(job))
    return bool(limit and (job.run_seconds or 0.0) > limit + TIMEOUT_GRACE_SECONDS)


def is_overdue(view: BaselineView, job: Job) -> bool:
    """A workflow may switch the default timeout off, and a last node may outlast one on every day."""
    if not is_past_timeout(view, job):
        return False
    workflow_id = view.workflow_of(job) or ""
    usual, workflow = view.baselines.of(workflow_id).usual, view.workflows.get(workflow_id)
    if usual.count:
        return (job.run_seconds or 0.0) > 2 * usual.long_seconds
    return bool(workflow and workflow.timeout_seconds)


def may_wait_for_a_runner(view: BaselineView, workflow_ids: Iterable[str], seconds: float) -> bool:
    """Each has a Code node, and no Code node has been served in that time. Until n8n gives up on a task,
    a run that waits for a runner looks like one that waits for a service."""
    if not view.has_runners or not all(
        any(s.type in RUNNER_TYPES for s in view.steps_of(w)) for w in workflow_ids
    ):
        return False
    nodes = (node for trace in view.traces_within(seconds / 2) for node in trace.nodes)
    return not any(node.type in RUNNER_TYPES and not node.error_kind for node in nodes)


def _behind_the_same_service(view: BaselineView, backlog: Backlog, hung: list[Job]) -> list[Job]:
    """Short runs show first that a service does not answer. Long runs that call it are then hung as well."""
    if len(hung) < 3:
        return []
    shared = set.intersection(*(set(time_by_service(view, view.workflow_of(job) or "")) for job in hung))
    return [
        job
        for job in live_jobs(view, backlog)
        if job not in hung
        and (shared - {COMPUTE}) & time_by_service(view, view.workflow_of(job) or "").keys()
        and (job.run_seconds or 0.0)
        > max(HUNG_SECONDS, view.baselines.of(view.workflow_of(job)).usual.long_seconds)
    ]


def _is_hung(view: BaselineView, backlog: Backlog, job: Job, slowdowns: Sequence[Slowdown]) -> bool:
    age = job.run_seconds or 0.0
    if age < max(view.paced(HUNG_SECONDS), EFFECT_ON_A_CALL * (view.responsiveness.delay_seconds or 0.0)):
        return False
    if is_overdue(view, job):
        return True
    workflow_id = view.workflow_of(job) or ""
    baseline, services = view.baselines.of(workflow_id), time_by_service(view, workflow_id)
    # Where runs do finish, after about as long or while this one waits, the service is slow and not hung.
    finished = [e for s in slowdowns if s.service in services for e in s.change.examples if not e.running]
    if age <= 1.5 * max([baseline.run.recent_seconds, *(example.seconds for example in finished)]):
        return False
    if any(e.node and view.now - e.at < max(age / 4, 2 * e.seconds) for e in finished):
        return False
    if not baseline.usual.count:
        is_long = age >= view.deployment.max_wait_seconds / 2 or may_wait_for_a_runner(
            view, [workflow_id], age
        )
        return backlog.present and is_long
    factor = HUNG_FACTOR if services.keys() - {COMPUTE} else HUNG_FACTOR / 3
    return age >= max(factor * baseline.usual.typical_seconds, 2 * baseline.usual.long_seconds)
