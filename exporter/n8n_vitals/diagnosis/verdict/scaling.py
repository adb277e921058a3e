"""The worker count, for advice and autoscalers. Unlike queue length, it rises only when workers help."""

import math
from dataclasses import dataclass, replace

from n8n_vitals.diagnosis.baselines.queue_log import ENOUGH_JOBS, Rates
from n8n_vitals.diagnosis.evidence import experiments
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.slot_account import TARGET_UTILISATION
from n8n_vitals.diagnosis.evidence.waits import is_growing
from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.diagnosis.verdict.lever import Decision
from n8n_vitals.model.report import Scale
from n8n_vitals.model.units import counted, duration, percent, rate

DRAIN_SECONDS = 300.0
"""The time within which more workers should clear a backlog, unless its runs take longer than that."""

STEP_DOWN_SECONDS = 300.0
"""One worker at a time, this far apart: n8n 2.x does not requeue the jobs of a worker that is killed."""

EARLY_SECONDS = 10.0
"""For how long a backlog must have grown before workers are added, if it is sure that they help."""

START_SECONDS = 60.0
"""The time that workers are given to come, before a small change in the load changes the count."""

STEADY_SECONDS = 90.0
"""For how long slots must have been nearly full, with no backlog, before workers are added ahead of one."""


@dataclass(frozen=True, slots=True)
class Aim:
    """The scaling signal of one queue. It is stored, so a new field needs a default."""

    workers: int
    lower_since: float | None = None
    holding: bool = False
    trial: bool = False
    asked_at: float = 0.0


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
    within = max(DRAIN_SECONDS, 2 * seconds)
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
    cores = min(
        context.workers,
        math.ceil(context.loop_shares.total() * context.workers / TARGET_UTILISATION),
    )
    if len(context.backlogs) == 1 and not context.regular and cores > workers:
        return Need(slots, cores, f"Nodes that compute keep {counted(cores, 'worker')} busy")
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


def trial_size(count: int) -> int:
    return count + max(1, count // 4)


def aim(
    context: DiagnosisContext, backlog: Backlog, decision: Decision, before: Aim | None
) -> tuple[Aim, Scale] | None:
    """None when the right count is not known."""
    current = backlog.queue.workers
    if current is None or context.sessions is None:
        return None
    found = _wanted(context, backlog, decision, before or Aim(current), current)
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
    scale = Scale(backlog.name, workers, current, reason, wanted.trial and workers >= current > 0)
    asked_at = before.asked_at if before and before.workers == workers else context.now
    return replace(wanted, workers=workers, asked_at=asked_at), scale


def _wanted(
    context: DiagnosisContext, backlog: Backlog, decision: Decision, before: Aim, current: int
) -> tuple[Aim, str] | None:
    if current == 0:
        return replace(
            before, workers=max(before.workers, int(backlog.queue.waiting > 0))
        ), "No worker is connected"
    if decision.answer == "no":
        return _held(context, backlog, decision, before, current)
    need, is_short = need_of(context, backlog), context.is_growing(backlog)
    if need is None or not backlog.covers(9):
        return (
            (before, "Too few runs have finished to measure the load")
            if backlog.covers(9) or is_short
            else None
        )
    if decision.answer == "yes" and (is_short or _is_outgrown(context, backlog)):
        return _raised(context, backlog, decision, need, before, current)
    if is_short:
        return _tried(context, backlog, decision, before, current)
    if backlog.present:
        return replace(
            before, workers=max(before.workers, current)
        ), "Jobs are waiting, and it is too soon to say why"
    if decision.answer == "yes" and _is_steadily_full(context, backlog) and need.workers > before.workers:
        return _raised(context, backlog, decision, need, before, current)
    if need.workers >= before.workers:
        return Aim(max(before.workers, min(need.workers, current))), "The load fits the workers"
    reason = (
        f"The load would fit {counted(need.workers, 'worker')}, so the count falls by one every five minutes"
    )
    lower_since = before.lower_since or context.now
    if context.now - lower_since < max(STEP_DOWN_SECONDS, 2 * (backlog.slot_seconds or 0.0)):
        return Aim(before.workers, lower_since), reason
    return Aim(before.workers - 1, context.now), reason


def _restored(backlog: Backlog, before: Aim, current: int) -> int:
    """With the workers that are restarting or were lost. One that was asked for as a trial is neither."""
    return max(current, min(before.workers, backlog.log.workers_before) * (not before.trial))


def _held(
    context: DiagnosisContext, backlog: Backlog, decision: Decision, before: Aim, current: int
) -> tuple[Aim, str]:
    """At the count from before any restart, or at the one that a step up has shown to be enough."""
    step = context.last_step_up(backlog)
    workers = _restored(backlog, before, current)
    if before.holding and not (step and experiments.outcome(step) == "helped"):
        workers = before.workers
    elif before.trial and step and experiments.outcome(step) == "pending":
        workers = step.old
    if decision.most_workers:
        # Until the step is taken back, each further run tells more exactly how many are enough.
        is_standing = step is not None and not step.ended and current == step.new
        workers = min(current if is_standing else workers, decision.most_workers)
    return Aim(workers, holding=True), f"More workers would not help. {decision.text.removesuffix('.')}"


def _tried(
    context: DiagnosisContext, backlog: Backlog, decision: Decision, before: Aim, current: int
) -> tuple[Aim, str] | None:
    """One small step at a time. The next waits until it is known what the last one bought."""
    step, reason = context.last_step_up(backlog), decision.text.removesuffix(".")
    restored = _restored(backlog, before, current)
    is_pending = (
        step is not None and not experiments.is_measured(step) and experiments.outcome(step) == "pending"
    )
    is_awaited = (
        before.workers > current and decision.blames_slots and not (before.trial or decision.is_slower)
    )
    if is_pending or is_awaited:
        return replace(
            before, workers=max(before.workers, current) if decision.blames_slots else restored
        ), reason
    if decision.may_try and restored == current and not _drains_in_time(backlog):
        return Aim(trial_size(current), trial=True), reason
    is_named = decision.blames_slots or decision.may_try or before.holding or before.workers > current
    return (Aim(restored), reason) if is_named else None


def _drains_in_time(backlog: Backlog) -> bool:
    return backlog.drain_seconds is not None and backlog.drain_seconds <= DRAIN_SECONDS


def _raised(
    context: DiagnosisContext, backlog: Backlog, decision: Decision, need: Need, before: Aim, current: int
) -> tuple[Aim, str]:
    """Starting workers slow the others, and new ones take a while to show in the rates. Building on those
    rates would ask for ever more, so a step is seen through first, unless the load has far outgrown it."""
    asked, workers, reason = max(before.workers, 1), need.workers, need.text
    if decision.most_workers is not None and workers > max(current, decision.most_workers):
        if decision.most_workers <= current:
            text = "A service is near the limit that was measured for it, but its calls are not slower yet."
            tried = _tried(context, backlog, Decision("unknown", text, True, True), before, current)
            return tried or (before, text)
        workers = decision.most_workers
        reason += f". With more than {workers}, a service would be past the limit that was measured for it"
    if _drains_in_time(backlog) and current >= asked:
        return Aim(current), "The backlog is draining with the workers that there are"
    if backlog.inflow and backlog.inflow.arrived < ENOUGH_JOBS and workers > 2 * current:
        workers, reason = 2 * current, f"{reason}. That rests on few jobs, so the count only doubles for now"
    step = context.last_step_up(backlog)
    if (
        step
        and experiments.outcome(step) != "helped"
        and not (experiments.is_measured(step) or (backlog.turned_over and step.after))
    ):
        least_rise = 1.5 if current < asked else math.inf
    else:
        is_awaited = context.now - before.asked_at < START_SECONDS or context.workers_are_starting
        least_rise = 1.25 if current < asked and is_awaited else experiments.SMALLEST_STEP
    is_too_many = current < asked and backlog.turned_over and max(current, workers) * 1.3 < asked
    if is_too_many or workers == asked or workers >= asked * least_rise:
        return Aim(max(workers, min(asked, current))), reason
    return Aim(asked), f"{need.text}. {asked} were asked for a moment ago, and that count stays for now"


def _is_outgrown(context: DiagnosisContext, backlog: Backlog) -> bool:
    """A backlog that is too young to be a finding, and that arrivals keep feeding."""
    wait = context.waits[backlog.name].tightest
    grows = wait is not None and is_growing(context, backlog, wait, context.paced(EARLY_SECONDS))
    return grows and _surely_busy(backlog.inflow, backlog.arrivals) > (backlog.slots or math.inf)


def _is_steadily_full(context: DiagnosisContext, backlog: Backlog) -> bool:
    seconds = context.paced(STEADY_SECONDS)
    rates = backlog.log.rates(lambda rates: rates.seconds >= seconds and rates.arrived >= 5 * ENOUGH_JOBS)
    if rates is None or rates.seconds < seconds or backlog.concurrency.origin == "assumed":
        return False
    return _surely_busy(rates, rates.arrivals) > TARGET_UTILISATION * (backlog.slots or math.inf)


def _surely_busy(rates: Rates | None, arrivals: float) -> float:
    """At the usual pace, or at the present one if that is quicker."""
    if rates is None:
        return 0.0
    return rates.surely_filled(arrivals, min(rates.usual_seconds or 0.0, rates.slot_seconds or 0.0))
