"""What n8n had stored before the simulation began, as the backfill would pick from it."""

import math
from bisect import bisect
from dataclasses import replace
from random import Random

from n8n_vitals.model.readings.executions import Past
from tests.simulation.caps import HOURS, RECENT_STARTS, STEPS_BACK_SECONDS, TRACES
from tests.simulation.model import OWN_ERROR, SERVER_ERROR, TRIPS_TO_START, NodeRun, Run
from tests.simulation.rows import trace_of
from tests.simulation.system import HOUR

FEW = 150
"""Up to this many runs of a workflow are drawn one by one. Of more, only those that are picked."""


def past_of(system, workflow, now, random, ids):
    """Its statistics reach back as far as the stored runs. For one workflow in three they hold an outage."""
    failing = sum(node.error_ratio**node.tries for node in workflow.nodes if not node.continues)
    stored = _stored(system, workflow, now, random, ids, failing)
    own = Random(f"statistics {workflow.id} {now}")
    runs = round(workflow.per_second * system.stored_seconds)
    ratio = min(1.0, failing + own.choice((0, 0, own.uniform(0, 0.05))))
    failed = min(runs, max(0, round(own.gauss(runs * ratio, math.sqrt(runs * ratio)))))
    return replace(stored, succeeded=runs - failed, failed=failed)


def _stored(system, workflow, now, random, ids, failing):
    oldest = now - system.stored_seconds
    share = 1.0 if workflow.saves_successes else failing
    rate = workflow.per_second * share
    if not rate:
        return Past(workflow.id)

    def before(at):
        """The start of a stored run before that time."""
        while at > oldest:
            if workflow.period_seconds:
                at = workflow.next_due(at - 0.5) - workflow.period_seconds
                kept = share
            else:
                at -= random.expovariate(rate)
                kept = system.rhythm(at)
            if random.random() < kept:
                break
        return at

    starts, at = [], now
    few = rate * system.stored_seconds <= FEW or workflow.batch > 1
    while (few or len(starts) < RECENT_STARTS) and (at := before(at)) > oldest:
        starts += [at + 0.02 * place for place in range(workflow.batch)]
    starts.sort()
    if not starts:
        return Past(workflow.id)
    hours = {int(start // HOUR) for start in starts}
    if at <= oldest:
        picked = {starts[bisect(starts, m + 0.001) - 1] for m in _moments(starts[0], starts[-1])}
    else:
        picked = {
            starts[bisect(starts, m + 0.001) - 1] if m >= starts[0] else before(m)
            for m in _moments(oldest + 1 / rate, starts[-1])
        }
        for hour in range(max(int(oldest // HOUR), int(now // HOUR) - HOURS + 1), int(starts[0] // HOUR)):
            if workflow.period_seconds and share == 1:
                ran = workflow.next_due(hour * HOUR - 1) < (hour + 1) * HOUR
            else:
                ran = random.random() > math.exp(-rate * HOUR * system.rhythm((hour + 0.5) * HOUR))
            if ran:
                hours.add(hour)
    traces = []
    for start in sorted(picked):
        run = _stored_run(system, workflow, start, random, next(ids))
        others = _others(system, workflow, share, start, random)
        if run.stopped < now:
            traces.append(trace_of(run, now, round(1 + others, 3)))
    return Past(workflow.id, tuple(traces), tuple(starts[-RECENT_STARTS:]), tuple(sorted(hours)))


def _moments(oldest, newest):
    back = [newest - seconds for seconds in STEPS_BACK_SECONDS if newest - seconds > oldest]
    even = TRACES - len(back)
    return back + [oldest + (newest - oldest) * i / (even - 1) for i in range(even)]


def _others(system, workflow, share, start, random):
    """How many stored runs of the same workflow overlapped one."""
    if workflow.period_seconds:
        overlap = max(0.0, workflow.mean_seconds / workflow.period_seconds - 1)
        return share * (min(workflow.batch, system.slots) - 1 + overlap)
    mean = share * workflow.per_second * system.rhythm(start) * workflow.mean_seconds
    return random.gammavariate(1.5 * mean, 1 / 1.5)


def _stored_run(system, workflow, start, random, execution_id):
    run = Run(workflow, workflow.draw_items(random), execution_id, status="success")
    run.created, run.started = start - 12 * system.round_trip_seconds, start
    run.startup_seconds = TRIPS_TO_START * system.round_trip_seconds + random.expovariate(200)
    chances = [node.error_ratio**node.tries for node in workflow.nodes]
    doomed = None
    if not workflow.saves_successes:
        fatal = [0 if node.continues else c for node, c in zip(workflow.nodes, chances, strict=True)]
        [doomed] = random.choices(workflow.nodes, fatal)
    for node, chance in zip(workflow.nodes, chances, strict=True):
        if node.triggers and not node.calls:
            continue
        seconds = node.draw_seconds(random, run.items) * (system.service_pace(start) if node.host else 1)
        fails = node is doomed or random.random() < chance
        pause = (node.tries - 1) * node.pause_seconds * fails
        error = (SERVER_ERROR if node.host else OWN_ERROR) if fails else None
        run.nodes.append(NodeRun(node, seconds + pause, error, pause))
        if fails and not node.continues:
            run.status = "error"
            break
    run.stopped = start + run.startup_seconds + sum(done.seconds for done in run.nodes)
    return run
