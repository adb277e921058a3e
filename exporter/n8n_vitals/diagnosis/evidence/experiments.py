"""Every change of the fleet, the pool or a busy workflow is an experiment, whoever made it.

The runs that finish after it are compared with those before. A step up in slots should raise them in
proportion, and the part of that gain which came says whether slots were the limit.
"""

import math
from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.queue_log import ENOUGH_JOBS, Rates
from n8n_vitals.diagnosis.baselines.restarts import COMEBACK_SECONDS
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.notes import Intervention, Notes, Throughput
from n8n_vitals.model.report import Experiment, ExperimentKind, Outcome
from n8n_vitals.model.units import counted, percent, rate

KEPT = 8
SLOTS = ("workers", "concurrency")
SMALLEST_STEP = 1.12
"""What a smaller one buys is lost in chance."""
NOTHING, ENOUGH = 0.1, 0.8
"""Parts of the expected gain. Below the first a step bought nothing, and from the second it helped."""
DECISIVE_RUNS = 120
"""After so many, the outcome is taken as it looks."""


def follow(view: BaselineView, backlog: Backlog, notes: Notes) -> None:
    own = [done for done in notes.interventions if done.queue == backlog.name]
    for done in (done for done in own if not done.ended):
        if view.workers_are_starting and view.loop_shares.total() < 0.5:
            done.settled_at, done.after = max(done.settled_at, backlog.at), None
        done.after = throughput(backlog.log.between(done.settled_at, backlog.at)) or done.after
        done.has_helped = done.after is not None and outcome(done) == "helped"
        done.drained = done.backlogged and not backlog.queue.waiting and not _fills_new_slots(backlog, done)
        done.ended = done.drained or (done.after is not None and done.after.runs >= 10 * DECISIVE_RUNS)
    for kind, old, new, workflow_id, since in _changes(view, backlog, notes):
        last = own[-1] if own else None
        if (
            last
            and (last.kind, last.workflow_id) == (kind, workflow_id)
            and _goes_on(view, backlog, last, new)
        ):
            done = last
        else:
            # New workers may take the whole backlog before the next sample.
            waited = backlog.series[-2:][0][1].oldest_wait_seconds or 0.0
            began = backlog.log.waiting_since or since - max(
                waited, view.paced(120) * (waited < view.paced(10))
            )
            start = max(began, since - view.paced(900))
            settled = backlog.log.between(max(start, last.settled_at if last else 0.0), since)
            before = throughput(settled or backlog.log.between(start, since), least=0)
            if before is None:
                continue
            done = Intervention(
                backlog.name,
                kind,
                backlog.at,
                before,
                backlog.present or waited >= view.paced(10),
                old,
                new,
                workflow_id,
            )
            for earlier in own:
                earlier.ended |= outcome(earlier) != "pending" or earlier.at < backlog.at
            own.append(done)
            notes.interventions = [*notes.interventions, done][-KEPT:]
        # The runs that were in the slots must leave first, and a process that starts slows the others.
        turn = (backlog.slot_seconds or 0.0) * max(1.0, new / max(1, done.old))
        done.new, done.after, done.settled_at = new, None, backlog.at + max(view.paced(4), turn)
        done.ended = done.drained = done.has_helped = False


def _goes_on(view: BaselineView, backlog: Backlog, last: Intervention, new: int) -> bool:
    """Workers start one by one, a restart goes down and up, and an unclear trial is made larger."""
    same_way = (new - last.new) * (last.new - last.old) > 0
    return (
        outcome(last) == "pending"
        and not last.ended
        and (same_way or backlog.at - last.at < view.paced(COMEBACK_SECONDS / 2))
    )


def _fills_new_slots(backlog: Backlog, done: Intervention) -> bool:
    """Then the queue may be empty only because its jobs now wait at a service."""
    return backlog.queue.active > 1.2 * done.before.slots and outcome(done) != "helped"


def _changes(
    view: BaselineView, backlog: Backlog, notes: Notes
) -> Iterator[tuple[ExperimentKind, int, int, str | None, float]]:
    """Each with its old and new value, its workflow, and the last time that is surely before it."""
    known, previous_at = notes.settings.setdefault(backlog.name, {}), backlog.series[-2:][0][0]
    values: dict[ExperimentKind, int | None] = {
        "workers": backlog.queue.workers,
        "concurrency": backlog.concurrency.value if backlog.concurrency.origin != "assumed" else None,
        "pool": view.pool_size.value,
    }
    # A setting that only seems new, because we have learned it, comes with no restart.
    restarts = [stop.at for stop in view.logs.restarts.stops if view.now - stop.at < COMEBACK_SECONDS]
    for kind, value in values.items():
        if value is not None and (old := known.get(kind, value)) != value and (kind == "workers" or restarts):
            yield kind, old, value, None, previous_at if kind == "workers" else min(restarts)
        if value is not None:
            known[kind] = value
    for workflow_id, listed_at in view.edited.items():
        if backlog.holders.get(workflow_id, 0.0) >= 0.1 or workflow_id in view.baselines.changed:
            yield "workflow", 0, 0, workflow_id, listed_at


def throughput(rates: Rates | None, least: int = ENOUGH_JOBS // 2) -> Throughput | None:
    if rates is None or rates.seconds <= 0 or rates.departed < least:
        return None
    steady = rates.departed >= rates.mean_active > 1 and rates.finished_seconds > 0
    finished = rates.mean_active / rates.finished_seconds if steady else rates.departures
    if rates.pace and rates.usual_seconds and rates.departed < 3 * rates.mean_active > 3:
        finished, steady = rates.mean_active * min(1.1, rates.pace) / rates.usual_seconds, True
    failed = rates.failed_ratio
    chance = math.sqrt(
        rates.chance**2 + (failed / max(0.05, 1 - failed) + (not steady)) / (rates.departed + 1)
    )
    return Throughput(
        finished * (1 - failed),
        rates.mean_active,
        chance,
        rates.departed,
        rates.usual_seconds,
        failed,
        rates.arrivals,
    )


def gain(before: Throughput, after: Throughput) -> float:
    """The logarithm of the rise in finished work. A long run counts for more than a short one."""
    weight = after.usual_seconds / before.usual_seconds if after.usual_seconds and before.usual_seconds else 1
    return math.log((after.per_second * min(3.0, max(1 / 3, weight)) + 1e-6) / (before.per_second + 1e-6))


def is_step_up(done: Intervention) -> bool:
    return done.kind in SLOTS and done.new >= SMALLEST_STEP * done.old > 0 and done.backlogged


def outcome(done: Intervention) -> Outcome:
    before, after = done.before, done.after
    if done.drained and (after is None or is_step_up(done)):
        return "helped"
    if after is None or after.runs < min(after.slots, DECISIVE_RUNS):
        return "pending"
    gained, error = gain(before, after), math.hypot(before.chance, after.chance)
    is_clear, is_final = abs(gained) > max(0.1, 2.5 * error), after.runs >= DECISIVE_RUNS
    if is_clear and gained < 0:
        return "worse"
    if not is_step_up(done):
        return "helped" if is_clear or done.drained else "nothing" if is_final or error < 0.15 else "pending"
    expected = max(0.05, math.log(max(1.0, after.slots) / max(1.0, before.slots)))
    if _arrivals_followed(before, after):
        return "nothing"
    if gained >= ENOUGH * expected or gained + 2.5 * error > expected:
        if gained - 1.5 * error * (not done.has_helped) > expected / 2:
            return "helped"
        # Chance hides the answer. Unless it looks like nothing, a larger step will have to show it.
        if not is_final or gained > expected / 4:
            return "pending"
    # Runs that took their usual time before the step were short of any knee, so it has bought something.
    was_usual = before.per_second * (before.usual_seconds or 0.0) >= 0.97 * before.slots
    return "partly" if gained > max(NOTHING * expected, 1.5 * error * (not was_usual)) else "nothing"


def is_measured(done: Intervention) -> bool:
    """More runs would add little to what is known of it."""
    return done.ended or (done.after is not None and done.after.runs >= DECISIVE_RUNS)


def is_surely_short(done: Intervention) -> bool:
    before, after = done.before, done.after
    if after is None or _arrivals_followed(before, after):
        return after is not None
    error = math.hypot(before.chance, after.chance)
    return gain(before, after) + 2.5 * error < math.log(max(1.0, after.slots) / max(1.0, before.slots))


def _arrivals_followed(before: Throughput, after: Throughput) -> bool:
    """Then the runs make the work, and the backlog grows all the faster."""
    if not before.arrivals_per_second or after.arrivals_per_second <= after.per_second:
        return False
    risen, gained = math.log(after.arrivals_per_second / before.arrivals_per_second), gain(before, after)
    return (
        risen > 3 * math.sqrt(1 / (before.runs + 1) + 1 / after.runs) and 0.8 * gained < risen < 1.3 * gained
    )


def enough(done: Intervention) -> int:
    """For a step up that did not help in full: the lowest count or concurrency that does as well."""
    if done.after is None or outcome(done) != "partly":
        return done.old
    # A knee is rounded, and too few workers cost more than one too many.
    gained = gain(done.before, done.after) + math.hypot(done.before.chance, done.after.chance, 0.05)
    return min(done.new, math.ceil(done.old * math.exp(gained)))


def described(view: BaselineView, done: Intervention) -> Experiment:
    change = {
        "workers": f"Workers went from {done.old} to {done.new}",
        "concurrency": f"The concurrency went from {done.old} to {done.new}",
        "pool": f"The pool size went from {done.old} to {done.new}",
        "workflow": f"{view.name_of(done.workflow_id)} was changed",
    }[done.kind]
    if done.kind == "workers" and done.old == done.new:
        change = f"{counted(done.new, 'worker was', 'workers were')} restarted"
    after = done.after.per_second if done.after else None
    return Experiment(
        done.queue, done.kind, done.at, change, outcome(done), _result(done), done.before.per_second, after
    )


def _result(done: Intervention) -> str:
    before, after, result = done.before, done.after, outcome(done)
    if done.kind == "workers" and not done.new:
        return "No run can finish without a worker."
    if done.drained and result == "helped":
        return "The backlog has drained since."
    if after is None or result == "pending":
        return (
            "Too few runs finished to tell what that did."
            if done.ended
            else "It is too early to tell what that did."
        )
    failing = max(before.failed_ratio, after.failed_ratio) >= 0.05
    verb, now = "succeed" if failing else "finish", rate(after.per_second)
    since = f"then {verb}ed" if done.ended else f"now {verb}"
    text = f"Runs {since} at {now}, against {rate(before.per_second)} before"
    if is_step_up(done) and _arrivals_followed(before, after):
        text += ", but arrivals have risen as much"
    elif result == "nothing":
        text = f"Runs still {verb} at {now}"
    if after.failed_ratio >= 0.05:
        text += f", and {percent(after.failed_ratio)} fail"
    if is_step_up(done) and result != "helped":
        text += f", so go back to {enough(done)}" if enough(done) < done.new else ", and more would not help"
    return f"{text}."
