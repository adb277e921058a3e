"""The worker count for an autoscaler. Unlike queue length, it rises only when more workers would help."""

import math

from n8n_vitals.diagnosis.advice import TARGET_UTILISATION, room_for_workers, workers_needed
from n8n_vitals.diagnosis.causes import CAUSES, Verdict
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.backlog import ENOUGH_JOBS, Backlog
from n8n_vitals.diagnosis.findings import FINDING_TITLES, FINDINGS
from n8n_vitals.diagnosis.state import Aim
from n8n_vitals.model.report import Scale
from n8n_vitals.model.units import duration, number, rate

STEP_DOWN_SECONDS = 300.0
"""One worker at a time, this far apart: n8n 2.x does not requeue the jobs of a worker that is killed."""

SETTLE_SECONDS = 45.0

STEADY_SECONDS = 90.0
"""For how long slots must have been nearly full, with no backlog, before workers are added ahead of one."""

HELPED_BY_WORKERS = {kind.id for kind in FINDINGS.values() if kind.workers_help}


def aim(context: DiagnosisContext, backlog: Backlog, verdict: Verdict) -> tuple[Aim, Scale] | None:
    """None when the right count is not known."""
    current = backlog.queue.workers
    if current is None or context.sessions is None or verdict.bottleneck == "unknown":
        return None
    before = context.state.aims.get(backlog.name, Aim(current))
    found = _wanted(context, backlog, verdict, before, current)
    if found is None:
        return None
    wanted, reason = found
    workers = wanted.workers
    room = room_for_workers(context, backlog)
    if room is not None and workers > max(room, 1):
        workers, reason = max(room, 1), f"{reason}, but the connection budget has room for only {room}"
    lowest, highest = context.deployment.min_workers, context.deployment.max_workers
    if highest is not None and workers > highest:
        workers, reason = highest, f"{reason}, but VITALS_MAX_WORKERS is {highest}"
    if workers < lowest:
        workers, reason = lowest, f"{reason}, but VITALS_MIN_WORKERS is {lowest}"
    return Aim(workers, wanted.lower_since, wanted.holding), Scale(backlog.name, workers, current, reason)


def _wanted(
    context: DiagnosisContext, backlog: Backlog, verdict: Verdict, before: Aim, current: int
) -> tuple[Aim, str] | None:
    cause = next((finding for finding in verdict.findings if finding.bottleneck), None)
    if cause and cause.subject.get("queue", backlog.name) != backlog.name:
        cause = None
    if current == 0:
        return Aim(max(before.workers, int(backlog.queue.waiting > 0))), "No worker is connected"
    suspected = [
        track.suspicion.finding.id
        for track in verdict.tracks.values()
        if track.suspicion.finding.id in CAUSES and track.suspicion.finding.id not in HELPED_BY_WORKERS
    ]
    helped = cause is not None and cause.id in HELPED_BY_WORKERS
    if not helped and (cause or (suspected and backlog.present)):
        title = FINDING_TITLES[cause.id if cause else suspected[0]]
        held = before.workers if before.holding else current
        return Aim(held, holding=True), f"{title}, and more workers would not help"
    needed = workers_needed(backlog)
    if helped and cause:
        return Aim(_raised(backlog, needed or 0, before.workers, current)), _because(cause.id, backlog)
    if needed is None or not backlog.covers(9):
        return (before, "Too little has finished to measure the load") if backlog.covers(9) else None
    if backlog.present:
        return Aim(max(before.workers, current)), "Jobs are waiting, and it is too soon to say why"
    steady = _steady_need(context, backlog)
    if steady is not None and steady > before.workers and not suspected:
        return Aim(steady), f"Slots have been more than {TARGET_UTILISATION:.0%} full"
    if max(needed, steady or 0) >= before.workers:
        return Aim(before.workers), "The load fits the workers"
    lower_since = before.lower_since or context.now
    if context.now - lower_since < STEP_DOWN_SECONDS:
        return Aim(before.workers, lower_since), f"The load would fit {needed}; stepping down slowly"
    return Aim(before.workers - 1, context.now), f"The load would fit {needed}; stepping down slowly"


def _because(finding_id: str, backlog: Backlog) -> str:
    title = FINDING_TITLES[finding_id]
    if backlog.rates is None or backlog.slot_seconds is None:
        return title
    busy = number(backlog.rates.arrivals * backlog.slot_seconds)
    return (
        f"{title}: {rate(backlog.rates.arrivals)} × {duration(backlog.slot_seconds)} keeps {busy} slots "
        f"busy, and a worker has {backlog.concurrency.value}"
    )


def _raised(backlog: Backlog, needed: int, asked: int, current: int) -> int:
    """Starting workers slow the others, and new ones take a while to show in the rates. Building on those
    rates would ask for ever more, so a step is seen through first, unless the load has far outgrown it."""
    if backlog.rates and backlog.rates.arrived < 2 * ENOUGH_JOBS:
        needed = min(needed, 2 * current)
    settled = current >= asked and len({queue.workers for _, queue in backlog.last(SETTLE_SECONDS)}) == 1
    if settled:
        return max(needed, asked, current + backlog.rising)
    return needed if needed >= 1.5 * asked else asked


def _steady_need(context: DiagnosisContext, backlog: Backlog) -> int | None:
    """The workers that the last minutes' busy slots call for, if runs took their usual time."""
    rates = backlog.rates_over(STEADY_SECONDS)
    if rates is None or not backlog.covers(STEADY_SECONDS):
        return None
    if sum(load.share for load in context.loads_of(backlog) if load.pace != "normal") > 0.2:
        return None
    if backlog.concurrency.origin == "assumed":
        return None
    return math.ceil(rates.mean_active / TARGET_UTILISATION / backlog.concurrency.value)
