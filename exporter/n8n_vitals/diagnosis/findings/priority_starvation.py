"""Jobs whose caller waits for the answer go first, and can keep the others from ever starting."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    key_of,
    need_executions,
    need_queues,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.readings.queue import CALLER_WAITING
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration


def _side_by_side(backlog: Backlog) -> tuple[float, float]:
    """The oldest wait of jobs without a waiting caller, and of those with one."""
    waits = backlog.queue.oldest_wait_by_priority
    background = max(
        (seconds for priority, seconds in waits.items() if priority > CALLER_WAITING), default=0.0
    )
    return background, waits.get(CALLER_WAITING, 0.0)


def _is_starved(context: DiagnosisContext, backlog: Backlog) -> bool:
    """Background jobs get under half the turns that they need, while jobs with a caller come and go.

    If those are falling behind too, and outnumber it, the shortage of slots is the larger fact."""
    background, callers = _side_by_side(backlog)
    series, rates = backlog.last(context.paced(20)), backlog.rates_over(context.paced(20))
    growing = context.is_growing(backlog)
    if background < (10 if growing else 25) or not backlog.covers(9) or rates is None or rates.departed < 3:
        return False
    began_at, first = series[0]
    before = max((s for p, s in first.oldest_wait_by_priority.items() if p > CALLER_WAITING), default=0.0)
    # The oldest job ages by a second a second, less the share of its class's arrivals that is served.
    ageing = 0.0 if context.open_finding(key_of("priority_starvation", backlog)) else 0.5 if growing else 0.8
    stuck = background - before > ageing * (backlog.at - began_at)
    taken = [job.priority for _, queue in series for job in queue.active_jobs]
    overtaken = ratio(taken.count(CALLER_WAITING), len(taken)) >= 0.7
    ahead = backlog.queue.waiting_by_priority.get(CALLER_WAITING, 0)
    callers_cope = callers < 3 or callers - first.oldest_wait_by_priority.get(CALLER_WAITING, 0.0) < 1.5
    return (
        stuck
        and overtaken
        and callers < background / 3
        and (callers_cope or ahead <= backlog.queue.waiting / 2)
    )


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    for backlog in need_queues(context):
        was_open = context.open_finding(key_of("priority_starvation", backlog))
        if context.open_finding(key_of("capacity_exhausted", backlog)) and not was_open:
            continue  # The same shortage has been named already, with the same cure.
        goes_on = was_open and context.is_growing(backlog)
        if not goes_on and not _is_starved(context, backlog):
            continue
        queue = backlog.queue
        starved = Counter(context.workflow_of(j) for j in queue.waiting_jobs if j.priority != CALLER_WAITING)
        ahead = Counter(context.workflow_of(j) for j in queue.active_jobs if j.priority == CALLER_WAITING)
        if not starved or not ahead:
            continue
        victim, winner = starved.most_common(1)[0][0], ahead.most_common(1)[0][0]
        limit = context.deployment.wait_limit_seconds(victim, context.name_of(victim))
        if _side_by_side(backlog)[0] >= limit / 5 or context.is_growing(backlog):
            yield Detection(
                harming(_finding(context, backlog, victim, context.name_of(winner)), starved),
                "self",
                leads_to=frozenset({"shortage"}),
            )


def _finding(context: DiagnosisContext, backlog: Backlog, victim: str | None, winner: str) -> Finding:
    (background, callers), name = _side_by_side(backlog), context.name_of(victim)
    return Finding(
        id="priority_starvation",
        key=key_of("priority_starvation", backlog),
        since=backlog.at - backlog.seconds,
        summary=f"Jobs of {winner} keep overtaking those of {name}",
        subject=context.subject(victim, queue=backlog.name),
        evidence=(
            Evidence(
                f"A job of {name} has waited {duration(background)}",
                "starved_wait_seconds",
                background,
                "seconds",
            ),
            Evidence(
                f"Jobs of {winner} go first, because a caller waits for their answer. They wait at most "
                f"{duration(callers)}",
                "caller_wait_seconds",
                callers,
                "seconds",
            ),
        ),
        do=(
            f"If the callers of {winner} need no result, set its Webhook node to respond immediately. Its "
            "jobs then wait in line with the others.",
        ),
        avoid=("Do not start the waiting executions again: they are still queued, and would run twice.",),
        execution_ids=tuple(j.execution_id for j in backlog.queue.waiting_jobs[:10] if j.execution_id),
    )


FINDING = FindingType(
    id="priority_starvation",
    when="Jobs with a waiting caller hold 70% of the slots and barely wait, while background jobs get "
    "under half the turns that they need.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
    short_of="slots",
)
