"""The worker count, for advice and autoscalers. Unlike queue length, it rises only when workers help."""

import math
from dataclasses import dataclass

from n8n_vitals.diagnosis.causes import CAUSES, Verdict
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.queue_log import ENOUGH_JOBS
from n8n_vitals.diagnosis.evidence.slot_account import TARGET_UTILISATION
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.state import Aim
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.report import Scale
from n8n_vitals.model.units import counted, duration, percent, rate

DRAIN_SECONDS = 300.0
"""The time within which more workers should clear a backlog, unless its runs take longer than that."""

STEP_DOWN_SECONDS = 300.0
"""One worker at a time, this far apart: n8n 2.x does not requeue the jobs of a worker that is killed."""

SETTLE_SECONDS = 45.0

STEADY_SECONDS = 90.0
"""For how long slots must have been nearly full, with no backlog, before workers are added ahead of one."""


@dataclass(frozen=True, slots=True)
class Need:
    slots: float
    workers: int
    text: str
    """The arithmetic that gives both."""


def need_of(context: DiagnosisContext, backlog: Backlog) -> Need | None:
    """The account's slots, with room to spare or to drain the backlog, whichever is more."""
    account = context.slot_use[backlog.name].account
    if account is None:
        return None
    busy, seconds, each = account.needed_slots, backlog.slot_seconds or 0.0, max(1, backlog.concurrency.value)
    within = max(context.paced(DRAIN_SECONDS), 2 * seconds)
    spare, draining = busy / TARGET_UTILISATION, busy + backlog.queue.waiting * seconds / within
    slots = round(max(spare, draining), 1)
    aim = (
        f"To drain the backlog in {duration(within)}"
        if draining > spare
        else f"To leave {percent(1 - TARGET_UTILISATION)} of them free"
    )
    text = (
        f"Jobs arrive at {rate(backlog.arrivals)} and hold a slot for {duration(seconds)} each, which keeps "
        f"{busy:g} slots busy. {aim}, it takes {slots:g} slots"
    )
    workers = math.ceil(slots / each)
    return Need(
        slots,
        workers,
        text if context.regular else f"{text}, or {counted(workers, 'worker')} with a concurrency of {each}",
    )


def room_for_workers(context: DiagnosisContext, backlog: Backlog) -> int | None:
    """How many workers this queue may have within the connection budget; never fewer than it has."""
    budget, workers = context.budget, backlog.queue.workers or 0
    if budget is None or budget.workers_that_fit is None:
        return None
    return max(1, workers + max(0, budget.workers_that_fit - budget.processes["worker"]))


def aim(context: DiagnosisContext, backlog: Backlog, verdict: Verdict) -> tuple[Aim, Scale] | None:
    """None when the right count is not known."""
    current = backlog.queue.workers
    if current is None or context.sessions is None or verdict.bottleneck == "unknown":
        return None
    found = _wanted(context, backlog, verdict, context.state.aims.get(backlog.name, Aim(current)), current)
    if found is None:
        return None
    wanted, reason = found
    workers = wanted.workers
    room = room_for_workers(context, backlog)
    if room is not None and workers > room:
        workers, reason = (
            room,
            f"{reason}. PostgreSQL has free connections for only {counted(room, 'worker')}",
        )
    lowest, highest = context.deployment.min_workers, context.deployment.max_workers
    if highest is not None and workers > highest:
        workers, reason = highest, f"{reason}. VITALS_MAX_WORKERS is {highest}"
    if workers < lowest:
        workers, reason = lowest, f"{reason}. VITALS_MIN_WORKERS is {lowest}"
    return Aim(workers, wanted.lower_since, wanted.holding), Scale(backlog.name, workers, current, reason)


def _wanted(
    context: DiagnosisContext, backlog: Backlog, verdict: Verdict, before: Aim, current: int
) -> tuple[Aim, str] | None:
    cause = next((finding for finding in verdict.findings if finding.bottleneck), None)
    if cause and cause.subject.get("queue", backlog.name) != backlog.name:
        cause = None
    if current == 0:
        return Aim(max(before.workers, int(backlog.queue.waiting > 0))), "No worker is connected"
    detected = [track.detection for track in verdict.tracks.values()]
    suspected = [
        d.finding.id for d in detected if d.finding.id in CAUSES and not FINDINGS[d.finding.id].workers_help
    ]
    helped = cause is not None and FINDINGS[cause.id].workers_help
    if helped and cause and cause.confidence == "low":
        return Aim(max(before.workers, current)), "It is not sure that more workers would help"
    if not helped and (cause or (suspected and backlog.present)):
        title = FINDING_TITLES[cause.id if cause else suspected[0]]
        held = before.workers if before.holding else current
        return Aim(held, holding=True), f"{title}, and more workers would not help"
    need = need_of(context, backlog)
    if need is None or not backlog.covers(9):
        return (
            (before, "Too few runs have finished to measure the load")
            if backlog.covers(9) or helped
            else None
        )
    if helped:
        return _raised(context, backlog, need, before.workers, current)
    if backlog.present:
        return Aim(max(before.workers, current)), "Jobs are waiting, and it is too soon to say why"
    if not suspected and _is_steadily_full(context, backlog) and need.workers > before.workers:
        return Aim(need.workers), need.text
    if need.workers >= before.workers:
        return Aim(max(before.workers, min(need.workers, current))), "The load fits the workers"
    reason = (
        f"The load would fit {counted(need.workers, 'worker')}, so the count falls by one every five minutes"
    )
    lower_since = before.lower_since or context.now
    if context.now - lower_since < max(STEP_DOWN_SECONDS, 2 * (backlog.slot_seconds or 0.0)):
        return Aim(before.workers, lower_since), reason
    return Aim(before.workers - 1, context.now), reason


def _raised(
    context: DiagnosisContext, backlog: Backlog, need: Need, asked: int, current: int
) -> tuple[Aim, str]:
    """Starting workers slow the others, and new ones take a while to show in the rates. Building on those
    rates would ask for ever more, so a step is seen through first, unless the load has far outgrown it."""
    asked, workers, reason = max(asked, 1), need.workers, need.text
    drains = backlog.drain_seconds is not None and backlog.drain_seconds <= context.paced(DRAIN_SECONDS)
    if drains and current >= asked:
        return Aim(current), "The backlog is draining with the workers that there are"
    if backlog.rates and backlog.rates.arrived < ENOUGH_JOBS and workers > 2 * current:
        workers, reason = 2 * current, f"{reason}. That rests on few jobs, so the count only doubles for now"
    settled = len({queue.workers for _, queue in backlog.last(context.paced(SETTLE_SECONDS))}) == 1
    if workers == asked or (workers > asked and (settled or workers >= 1.5 * asked)):
        return Aim(workers), reason
    return Aim(asked), f"{need.text}. {asked} were asked for a moment ago, and that count stays for now"


def _is_steadily_full(context: DiagnosisContext, backlog: Backlog) -> bool:
    """Whether the arrivals alone, at the usual pace and beyond chance, fill most of the slots."""
    seconds = context.paced(STEADY_SECONDS)
    rates = backlog.log.rates(lambda rates: rates.seconds >= seconds and rates.arrived >= 5 * ENOUGH_JOBS)
    if (
        rates is None
        or rates.seconds < seconds
        or not rates.arrived
        or backlog.concurrency.origin == "assumed"
    ):
        return False
    usual = min(rates.usual_seconds or 0.0, rates.slot_seconds or 0.0)
    busy = rates.arrivals * usual * (1 - 2 / math.sqrt(rates.arrived))
    return (
        busy > TARGET_UTILISATION * (backlog.slots or math.inf)
        and context.slot_use[backlog.name].at_usual_pace
    )
