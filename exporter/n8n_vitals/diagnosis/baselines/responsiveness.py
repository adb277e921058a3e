"""How quickly workers get going on a job, which they cannot when their event loop is busy."""

from dataclasses import dataclass

from n8n_vitals.diagnosis.baselines.changes import YOUNG_RUNS
from n8n_vitals.diagnosis.baselines.usual import Baselines
from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.diagnosis.stats import quantile
from n8n_vitals.model.readings.queue import QueueReading

RECENT_SECONDS = 25.0

SLOW_START_SECONDS = 0.35
"""A responsive worker needs 10 to 25 ms, or 260 ms over a 40 ms link; a busy event loop, 600 ms and more."""

EFFECT_ON_A_CALL = 3
"""A busy event loop adds to a call up to this many times what it adds to a start."""
EFFECT_ON_A_RUN = 10
"""The same for a whole run, which has several nodes."""


@dataclass(frozen=True, slots=True)
class Responsiveness:
    startup_seconds: float | None
    """The 90th percentile, from an execution's start to its first node's."""
    typical_startup_seconds: float | None
    delay_seconds: float | None
    """How far that is above the usual. Without payloads, it is inferred from the rows."""


def startups_are_fresh(view: View, baselines: Baselines) -> bool:
    startups = baselines.startups
    return len(startups) >= 3 and view.now - startups[-1][0] <= view.paced(RECENT_SECONDS)


def measure_responsiveness(view: View, baselines: Baselines) -> Responsiveness:
    timed, usual = baselines.startups, baselines.startup.usual
    startups = [seconds for _, seconds in timed]
    claims = _claims(view)
    # On a busy event loop, a start takes two to three times as long as marking the row as running.
    inferred = 2 * _recent_quantile(claims, 0.9) if claims else None
    if len(startups) < 3 or (inferred is not None and not startups_are_fresh(view, baselines)):
        return Responsiveness(None, None, inferred)
    slowest, typical = _recent_quantile(startups, 0.9), _recent_quantile(startups, 0.5)
    # A start is seen only when its run has finished, and the rows of running jobs tell sooner.
    delay = max(slowest, inferred or 0.0)
    allowed = usual.long_seconds if usual.count >= YOUNG_RUNS else 0.0
    typical = max(typical, quantile(claims, 0.5) or 0.0)
    return Responsiveness(slowest, typical, delay if delay > allowed else 0.0)


def _recent_quantile(oldest_first: list[float], fraction: float) -> float:
    """At a high pace, the latest few show a change before the others let it."""
    return max(quantile(some, fraction) or 0.0 for some in (oldest_first, oldest_first[-2 * YOUNG_RUNS :]))


def _claims(view: View) -> list[float]:
    """For each recent job, the time from being taken until its row was marked as running."""
    claims = {
        job.id: (run.started_stamp, run.started_stamp - job.taken_stamp)
        for reading in view.recent(QueueReading, RECENT_SECONDS)
        for queue in reading.queues
        for job in queue.active_jobs
        if job.taken_stamp and (run := view.rows.get(job.execution_id or 0)) and run.started_stamp
    }
    return [seconds for _, seconds in sorted(claims.values()) if seconds >= 0] + _unclaimed(view)


def _unclaimed(view: View) -> list[float]:
    """Lower bounds, from the jobs whose row is still new. Those of one worker may be of a dead one."""
    rows = view.window.last_success("executions")
    jobs = view.window.last_success("queue")
    if not (view.executions and rows and jobs):
        return []
    new = {run.id for run in view.executions.open if run.status == "new"}
    # A job's age depends on its worker's clock. Having seen it in two readings does not.
    earlier = view.recent(QueueReading, RECENT_SECONDS)[-2:-1]
    seen = {job.id for reading in earlier for queue in reading.queues for job in queue.active_jobs}
    active = (job for queue in view.queues for job in queue.active_jobs if job.id in seen)
    held = [job for job in active if job.execution_id in new and job.worker]
    if len({job.worker for job in held}) < min(2, sum(queue.workers or 2 for queue in view.queues)):
        return []
    rows_age_seconds = max(0.0, jobs.at - (rows.at - rows.duration_seconds))
    bounds = ((job.run_seconds or 0.0) - rows_age_seconds for job in held)
    return [seconds for seconds in bounds if seconds >= SLOW_START_SECONDS]
