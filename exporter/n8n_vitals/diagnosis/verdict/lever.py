"""Would more slots finish more runs? The bottleneck, the advice and the scaling signal all read this answer.

It is yes only on evidence. That nothing else was found is no evidence.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from n8n_vitals.diagnosis.baselines.curves import DRIFT, SMALLEST_RISE
from n8n_vitals.diagnosis.baselines.queue_log import ENOUGH_JOBS
from n8n_vitals.diagnosis.evidence import experiments
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.notes import Intervention
from n8n_vitals.diagnosis.evidence.slot_account import EXPLAINS, MATTERS
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.diagnosis.verdict.causes import place
from n8n_vitals.diagnosis.verdict.lifecycle import Track
from n8n_vitals.diagnosis.verdict.mutes import mute_of
from n8n_vitals.model.report import SEVERITY_LEVELS, Answer, Lever
from n8n_vitals.model.units import duration

UNSEEN_RISE = 0.17
"""More workers are a cure only if a rise of this much in the runs' time would have been seen."""
LESSON_SECONDS = 900.0
"""A slow service, or a step that bought nothing, is put to a new trial after this long."""
BARE_LESSON_SECONDS = 400.0
"""The same for a step whose result no finding explains. That may have been chance."""
UNEXPLAINED_SECONDS = 90.0
"""For how long a backlog of slow runs is given to show its cause, before a trial is."""


@dataclass(frozen=True, slots=True)
class Decision:
    answer: Answer
    text: str
    blames_slots: bool = False
    """A shortage of slots may be named. Without a yes, it has a low confidence."""
    may_try: bool = False
    most_workers: int | None = None
    """More than these have bought nothing, or would only queue at a service."""
    is_slower: bool = False
    """Calls have surely slowed, so workers that were asked for and have not come are no longer wanted."""


def holder_of(context: DiagnosisContext, tracks: Iterable[Track]) -> Track | None:
    """The confirmed finding that keeps work from being done: it stops it, or else holds most slots."""

    def rank(track: Track) -> tuple[bool, bool, float, float, int, float]:
        detection = track.detection
        stops_at = math.inf if detection.holds in ("self", "downstream") else place(track)
        is_muted = mute_of(context, track.finding) is not None
        severity = SEVERITY_LEVELS[track.finding.severity]
        is_second = track.phase == "recovering" or (track.phase == "listed" and track.cause in holding)
        return is_muted, is_second, stops_at, -detection.share, -severity, place(track)

    holding = {t.finding.key: t for t in tracks if t.detection.holds and t.phase not in ("pending", "spent")}
    return min(holding.values(), key=rank, default=None)


def decide(
    context: DiagnosisContext, backlog: Backlog, tracks: Iterable[Track], before: Decision | None
) -> Decision:
    if backlog.queue.workers == 0:
        return Decision("yes", "No worker is connected.", bool(before and before.blames_slots))
    others = [
        track
        for track in tracks
        if track.finding.subject.get("queue", backlog.name) == backlog.name
        and FINDINGS[track.finding.id].short_of != "slots"
        # Once the workers are back, their backlog is like any other.
        and track.finding.id != "no_workers"
        and not (track.phase == "recovering" and track.detection.holds == "no_consumer")
    ]
    holder, step = holder_of(context, others), context.last_step_up(backlog)
    result = experiments.outcome(step) if step else None
    lacks_cores = holder is not None and FINDINGS[holder.finding.id].short_of == "cores"
    decision = _by_the_time_of_runs(context, backlog, before)
    # What a small step seemed to buy by chance does not outweigh calls that surely take their usual time.
    is_in_vain = (
        step
        and result not in ("pending", "helped")
        and (holder or decision.answer != "yes" or experiments.is_surely_short(step))
    )
    if step and is_in_vain and _still_holds(context, backlog, step, holder):
        told = experiments.described(context, step)
        most = None if backlog.is_draining else _enough_workers(context.steps_up(backlog))
        return Decision("no", f"{told.change}. {told.result}", most_workers=most)
    if holder and not lacks_cores:
        return _held(context, backlog, holder, before)
    if context.database_is_busy:
        return Decision("no", "Most slot time goes to n8n's own queries, and PostgreSQL is busy with them.")
    if context.executions is None:
        return Decision("unknown", "The database cannot be read, so the time of the runs is not known.")
    errors = 3.5 if before and before.answer == "yes" else 2.5
    is_slower = any(
        rise > max(SMALLEST_RISE, errors * error) for rise, error in context.slot_use[backlog.name].rises[:1]
    )
    if step and result == "helped" and _as_then(backlog, step) and (lacks_cores or not is_slower):
        told = experiments.described(context, step)
        return Decision(
            "yes",
            f"{told.change}. {told.result}",
            not lacks_cores,
            most_workers=_at_a_limit(context, backlog),
        )
    if lacks_cores:
        return Decision("unknown", "More workers help only if they bring cores of their own.", may_try=True)
    if any(t.phase == "pending" and t.detection.holds for t in others) or backlog.name in context.circles:
        text = "Something else may be holding the slots, and that is not settled yet."
        return Decision("unknown", text, decision.blames_slots and bool(before and before.blames_slots))
    return replace(decision, most_workers=_at_a_limit(context, backlog))


def _enough_workers(steps: Sequence[Intervention]) -> int | None:
    """Back through the steps that bought nothing, as far as one that bought something."""
    counts = []
    for done in reversed(steps):
        result = experiments.outcome(done)
        if result != "helped" and done.kind == "workers":
            counts.append(experiments.enough(done))
        if result in ("helped", "partly"):
            break
    return min(counts, default=None)


def _held(context: DiagnosisContext, backlog: Backlog, holder: Track, before: Decision | None) -> Decision:
    """A service that is slow may yet serve more calls at once, so no load is left waiting for it for good."""
    step = context.last_step_up(backlog)
    result = experiments.outcome(step) if step else None
    tried_at = max(holder.since, backlog.log.waiting_since or context.now, backlog.log.fleet_since)
    is_on_trial = (
        step and result == "pending" and not experiments.is_measured(step) and before and before.may_try
    )
    # Where the arrivals alone would fill the slots, only a trial can tell a slow service from a full one.
    is_open = context.slot_use[backlog.name].is_outnumbered and (
        holder.finding.reason is None
        or holder.finding.confidence == "low"
        or holder.detection.share < 2 * MATTERS
    )
    seconds = context.paced(UNEXPLAINED_SECONDS) if is_open else LESSON_SECONDS
    is_due = _has_lapsed(context, backlog, tried_at, seconds) or (
        result == "helped" and holder.finding.reason is None
    )
    is_slow = holder.finding.id == "downstream_slow" and holder.phase == "open"
    if is_slow and (is_on_trial or (is_due and not backlog.is_draining)):
        return Decision("unknown", "The service is slow, but it may serve more calls at once.", may_try=True)
    return Decision("no", f"{holder.finding.summary}.")


def _has_lapsed(context: DiagnosisContext, backlog: Backlog, since: float, seconds: float) -> bool:
    rates = backlog.log.between(since, context.now)
    return (
        context.now - since >= seconds
        and rates is not None
        and rates.departed >= ENOUGH_JOBS * min(5, seconds / 80)
    )


def _as_then(backlog: Backlog, step: Intervention) -> bool:
    """Whether a slot finishes about as much work as it did when that step was measured."""
    now = experiments.throughput(backlog.rates)
    then = step.before if backlog.queue.workers == step.old else step.after
    if (
        now is None
        or then is None
        or not (now.slots and then.slots and backlog.turned_over)
        or now.runs < ENOUGH_JOBS
    ):
        return True
    change = experiments.gain(then, now) - math.log(now.slots / then.slots)
    return abs(change) < 0.2 + 3 * math.hypot(now.chance, then.chance)


def _still_holds(
    context: DiagnosisContext, backlog: Backlog, step: Intervention, holder: Track | None
) -> bool:
    """The lesson lapses when the service or the load changes, or with time if nothing would show that."""
    is_visible = holder is not None and holder.detection.share >= EXPLAINS / 3
    seconds = LESSON_SECONDS if holder else BARE_LESSON_SECONDS
    is_recent = is_visible or not _has_lapsed(context, backlog, step.at, seconds)
    return is_recent and (backlog.queue.workers not in (step.old, step.new) or _as_then(backlog, step))


def _by_the_time_of_runs(context: DiagnosisContext, backlog: Backlog, before: Decision | None) -> Decision:
    use, rates, held = context.slot_use[backlog.name], backlog.rates, backlog.slot_seconds or 0.0
    pace, added = use.pace or 0.0, sum(use.added_shares.values())
    is_far_away = all((pool.busy_ratio or 0.0) < 0.5 for pool in context.pools)
    if is_far_away and use.database_seconds and pace + use.database_seconds / held >= 0.85:
        return Decision(
            "yes", "Runs take their usual time, and round trips to an idle database add the rest.", True
        )
    if lag := context.computing.lag_in(backlog):
        # A new worker brings a pool, and perhaps a core. A higher limit in one process brings neither.
        return Decision("unknown", lag, may_try=not context.regular)
    # A few long runs, or workers that are starting, may cast doubt on it for a while.
    was_named = any(FINDINGS[finding.id].short_of == "slots" for finding in context.open_findings.values())
    goes_on = was_named and added < EXPLAINS and (use.pace is None or pace >= 0.4)
    if (
        rates is None
        or not backlog.turned_over
        or rates.departed < min(ENOUGH_JOBS / 2, 2 * (backlog.slots or 1))
    ):
        if before and before.blames_slots and goes_on:
            return before
        usual = backlog.log.usual_slots(backlog.at) or 0.0
        if (backlog.slots or 0) < usual <= (backlog.slots or 0) + use.lost_slots:
            text = f"The usual load keeps {usual:.1f} slots busy, and the lost workers had room for it."
            return Decision("yes", text, True)
        is_short = use.is_outnumbered and added < MATTERS and pace >= 1 - EXPLAINS
        return Decision("unknown", "Too few runs have finished to tell.", goes_on or is_short)
    is_due = backlog.seconds >= context.paced(UNEXPLAINED_SECONDS) and not use.may_hold_retries
    if not use.rises or not backlog.usual_seconds:
        return Decision("unknown", "The usual time of the runs in the slots is not known.", goes_on, is_due)
    times = f"A job holds its slot for {duration(held)}, against {duration(backlog.usual_seconds)} usually"
    (by_calls, calls_error), (at_most, work_error) = use.rises
    by_work = at_most - use.rare_runs
    is_longer = by_calls > max(SMALLEST_RISE, 2 * calls_error) or by_work > min(
        0.5, max(0.1, 2.5 * work_error)
    )
    is_limited = any(
        s.limit and not s.is_faint and use.added_shares.get(s.service, 0.0) >= MATTERS / 2
        for s in context.slowdowns
    )
    # Just past a knee, calls take only a little longer. Two measures that agree on that forbid a yes.
    # Once they have, a sample in which one of them just falls short does not bring it back.
    errors = 1.5 if before and before.is_slower else 2.5
    agree = by_calls > max(DRIFT, calls_error) and by_work > max(DRIFT, errors * work_error)
    if agree or is_longer or is_limited or use.may_hold_retries:
        text = "Some calls take longer than usual, and it is not known why."
        return Decision("unknown", text, goes_on, is_due or goes_on, is_slower=agree)
    is_sure = by_calls + 1.5 * calls_error < UNSEEN_RISE or (
        at_most + 2 * work_error < UNSEEN_RISE and by_calls < calls_error / 2
    )
    is_sure = is_sure and by_work < max(0.1, 1.8 * work_error)
    if is_sure or (goes_on and before and before.answer == "yes" and by_calls < UNSEEN_RISE):
        return Decision("yes", f"{times}. Calls take no longer with every slot in use.", True)
    return Decision(
        "unknown", f"{times}. Too few runs are known to rule out a service that is at its limit.", True, True
    )


def _at_a_limit(context: DiagnosisContext, backlog: Backlog) -> int | None:
    """The workers with which a service would reach the limit that was measured earlier."""
    loads = (
        (limit, context.baselines.service(name).curve.latest.load)
        for name, limit in context.notes.limits.items()
    )
    room = min((limit.calls_at_once / load for limit, load in loads if load), default=None)
    if room is None or backlog.rates is None:
        return None
    return round(room * backlog.rates.mean_active / max(1, backlog.concurrency.value))


def as_reported(context: DiagnosisContext, backlog: Backlog, decision: Decision) -> Lever:
    """With the knee: the slots that would finish today's runs if none of them had to queue at a service."""
    rates, step, use = backlog.rates, context.last_step_up(backlog), context.slot_use[backlog.name]
    knee: tuple[float, float] | tuple[()] = ()
    if rates and use.pace and any(s.limit and s.service in use.limiting for s in context.slowdowns):
        knee = rates.mean_active * min(1.0, use.pace), rates.departures
    elif step and step.after and experiments.outcome(step) in ("nothing", "partly"):
        knee = (
            step.before.slots * math.exp(max(0.0, experiments.gain(step.before, step.after))),
            step.after.per_second,
        )
    return Lever(backlog.name, decision.answer, decision.text, *(round(value, 3) for value in knee))
