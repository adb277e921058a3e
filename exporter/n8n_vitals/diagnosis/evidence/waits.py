"""How long jobs have waited, against the limits and expected-backlog windows of their workflows."""

import math
from collections import Counter
from dataclasses import dataclass

from n8n_vitals.diagnosis.baselines.queue_log import ENOUGH_JOBS
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.backlog import RATE_SECONDS, Backlog
from n8n_vitals.diagnosis.readings.queues import new_rows
from n8n_vitals.model.readings.executions import ExecutionsReading

GROWTH_PART_OF_LIMIT = 0.225
"""A backlog must grow for this part of the wait limit, and for half a minute, before it is a finding."""


@dataclass(frozen=True, slots=True)
class Wait:
    workflow_id: str | None
    seconds: float
    limit_seconds: float
    expected: bool


@dataclass(frozen=True, slots=True)
class Waits:
    waits: tuple[Wait, ...]
    """The longest known wait of each workflow that has a job waiting, the longest first."""
    counts: Counter[str]
    """Waiting jobs by workflow."""

    @property
    def tightest(self) -> Wait | None:
        """The wait that is nearest its limit; one in an expected-backlog window only if all are."""
        return max(self.waits, key=lambda w: (not w.expected, w.seconds / w.limit_seconds), default=None)

    @property
    def expected(self) -> bool:
        return bool(self.waits) and all(wait.expected for wait in self.waits)

    @property
    def most_waiting(self) -> str | None:
        return self.counts.most_common(1)[0][0] if self.counts else None


def measure_waits(view: BaselineView, backlog: Backlog) -> Waits:
    queue = backlog.queue
    if not queue.waiting:
        return Waits((), Counter())
    longest: dict[str | None, float] = {}
    for job in queue.waiting_jobs:
        workflow_id = view.workflow_of(job)
        longest[workflow_id] = max(longest.get(workflow_id, 0.0), job.age_seconds or 0.0)
    counts = Counter(filter(None, map(view.workflow_of, queue.waiting_jobs)))
    if view.executions and len(view.queues) <= 1 and (rows := new_rows(view.executions)):
        counts = rows
        for workflow_id, seconds in _passed_over(view).items():
            longest.setdefault(workflow_id, min(seconds, backlog.oldest_seconds))
    waits = [
        Wait(
            workflow_id,
            seconds,
            view.deployment.wait_limit_seconds(workflow_id, view.name_of(workflow_id)),
            view.deployment.expects_backlog(view.now, workflow_id, view.name_of(workflow_id)),
        )
        for workflow_id, seconds in (longest or {None: backlog.oldest_seconds}).items()
    ]
    return Waits(tuple(sorted(waits, key=lambda wait: -wait.seconds)), counts)


def _passed_over(view: BaselineView) -> dict[str, float]:
    """Only the ends of the queue are read. For a workflow in the middle, this is a lower bound on its wait:
    how long it has had `new` rows and finished nothing."""
    seconds: dict[str, float] = {}
    stuck: set[str] | None = None
    for at, reading in reversed(view.window.series(ExecutionsReading, 0)):
        rows = set(new_rows(reading))
        stuck = rows if stuck is None else stuck & rows
        seconds.update(dict.fromkeys(stuck, view.now - at))
        stuck -= {tally.workflow_id for tally in reading.tallies if tally.succeeded or tally.failed}
        if not stuck:
            break
    return seconds


def misses_limit(backlog: Backlog, wait: Wait) -> bool:
    """A job has waited past its limit, or the last in line will, even at the best pace that chance allows."""
    if wait.seconds >= wait.limit_seconds:
        return True
    rates, ahead = backlog.rates, backlog.next_wait_seconds
    if (
        not rates
        or not ahead
        or not backlog.turned_over
        or rates.departed < ENOUGH_JOBS
        or backlog.seconds < RATE_SECONDS
    ):
        return False
    newest_seconds = min((job.age_seconds or 0.0 for job in backlog.queue.waiting_jobs), default=0.0)
    return newest_seconds + ahead / (1 + 3 / math.sqrt(rates.departed)) >= wait.limit_seconds


def is_growing(view: BaselineView, backlog: Backlog, wait: Wait, seconds: float | None = None) -> bool:
    """For `seconds`, or else for as long as the wait limit suggests."""
    if misses_limit(backlog, wait):
        return True
    if wait.seconds <= 1.5 * backlog.log.usual_wait_seconds(view.now, wait.limit_seconds):
        return False  # A batch that comes every night, and drains in time.
    return backlog.rises(seconds or max(RATE_SECONDS, GROWTH_PART_OF_LIMIT * wait.limit_seconds))
