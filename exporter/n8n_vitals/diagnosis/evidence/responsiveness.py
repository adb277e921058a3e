"""How quickly workers get going on a job, which they cannot when their event loop is busy."""

from dataclasses import dataclass

from n8n_vitals.diagnosis.evidence.changes import YOUNG_RUNS
from n8n_vitals.diagnosis.stats import quantile
from n8n_vitals.diagnosis.view import View
from n8n_vitals.model.readings.queue import QueueReading

RECENT_SECONDS = 25.0

SLOW_START_SECONDS = 0.35
"""A responsive worker needs 10 to 25 ms, or 260 ms over a 40 ms link; a busy event loop, 600 ms and more."""

EFFECT_ON_A_CALL = 3
"""A busy event loop adds to a call up to this many times what it adds to a start."""


@dataclass(frozen=True, slots=True)
class Responsiveness:
    startup_seconds: float | None
    """The 90th percentile, from an execution's start to its first node's."""
    typical_startup_seconds: float | None
    delay_seconds: float | None
    """How far that is above the usual. Without payloads, it is inferred from the rows."""


def startups_are_fresh(view: View) -> bool:
    startups = view.baselines.startups
    return len(startups) >= 3 and view.now - startups[-1][0] <= view.paced(RECENT_SECONDS)


def measure_responsiveness(view: View) -> Responsiveness:
    timed, usual = view.baselines.startups, view.baselines.startup.usual
    startups = [seconds for _, seconds in timed]
    inferred = _inferred_delay(view)
    if len(startups) < 3 or (inferred is not None and not startups_are_fresh(view)):
        return Responsiveness(None, None, inferred)
    # At a high pace, the last reading alone shows a change before the others let it.
    slowest = max(quantile(some, 0.9) or 0.0 for some in (startups, startups[-2 * YOUNG_RUNS :]))
    # A start is seen only when its run has finished, and the rows of running jobs tell sooner.
    delay = max(slowest, inferred or 0.0)
    allowed = usual.long_seconds if usual.count >= YOUNG_RUNS else 0.0
    return Responsiveness(slowest, quantile(startups, 0.5), delay if delay > allowed else 0.0)


def _inferred_delay(view: View) -> float | None:
    claims = {
        job.id: run.started_stamp - job.taken_stamp
        for reading in view.recent(QueueReading, RECENT_SECONDS)
        for queue in reading.queues
        for job in queue.active_jobs
        if job.taken_stamp and (run := view.rows.get(job.execution_id or 0)) and run.started_stamp
    }
    # On a busy event loop, a start takes two to three times as long as marking the row as running.
    claim = quantile((seconds for seconds in claims.values() if seconds >= 0), 0.9)
    return None if claim is None else 2 * claim
