"""Turns a seed into a case."""

from dataclasses import replace
from itertools import count
from random import Random

from tests.simulation.autoscalers import play_out
from tests.simulation.case import DEFAULT_INTERVAL_SECONDS, Case, Loop
from tests.simulation.deployments import between, draw_pace, draw_system
from tests.simulation.draws import healthy
from tests.simulation.draws.draw import Draw, busy_workflow
from tests.simulation.harms import is_valid
from tests.simulation.incidents import people
from tests.simulation.kinds import KINDS, kind_of
from tests.simulation.levers import lag_seconds
from tests.simulation.playing import play
from tests.simulation.system import DAY, MONDAY, WEEK

INCIDENT_ROUNDS, LOOP_ROUNDS, WARM_UP_ROUNDS = 64, 128, 12
MOST_RUNS = 30_000
MOST_RUNS_SAMPLED_COARSELY = 8000
MOST_RUNS_IN_A_LOOP = 12_000
LONGEST_INCIDENT_SECONDS = 2 * DAY
LONGEST_LOOP_INTERVAL_SECONDS = 60.0
"""The product's own longest. With rarer samples, the sampling would decide how fast the fleet grows."""

ATTEMPTS_A_SIZE = 40
LOOP_RATIO, ACT_RATIO = 0.75, 0.3
LOOP_STEPS = 4
"""One to notice the fault, and three to act on it."""

_HEALTHY = {"healthy-week": healthy.week, "healthy-night": healthy.night}


def generate(seed, interval_seconds=None):
    """A case and its play."""
    case, played = _valid(kind_of(seed), seed, plain=False)
    if interval_seconds:
        case, played = replace(case, interval_seconds=interval_seconds), None
    return case, played or play_out(case)


def pinned(kind, seed):
    """A case of that kind with no loop and no people. It stays the same when the mix of kinds changes."""
    return _valid(kind, seed, plain=True)


def _valid(kind, seed, plain):
    """A draw that does no harm, or is not healthy when it should be, is drawn again.

    A case is given its loop only after that, and then comes without a play.
    """
    random = Random(f"case {seed}")
    closes = not plain and KINDS[kind].scaled and Random(f"closes {seed}").random() < LOOP_RATIO
    for attempt in count():
        if kind in _HEALTHY:
            case = _HEALTHY[kind](random, kind, seed)
        else:
            case = _incident(random, Random(f"size {seed} {attempt // ATTEMPTS_A_SIZE}"), kind, seed)
        if case is None:
            continue
        case = replace(case, one_stream=True) if plain else _with_people(case)
        may_close = (
            closes and not case.fleet_changes and case.interval_seconds <= 2 * LONGEST_LOOP_INTERVAL_SECONDS
        )
        played = play(case, read=not may_close)
        if is_valid(case, played):
            return (_with_loop(case, played), None) if may_close else (case, played)
    raise AssertionError("unreachable")


def _incident(random, size, name, seed):
    kind = KINDS[name]
    system = draw_system(random, draw_pace(random, kind.slowest_pace), kind.least_busy_slots)
    while random.random() > system.rhythm(onset := MONDAY + random.uniform(0, WEEK)):
        pass
    draw = Draw(random, size, system, onset)
    incident, system = kind.draw(draw), draw.system
    if incident is None or incident.seconds > LONGEST_INCIDENT_SECONDS:
        return None
    interval = max(DEFAULT_INTERVAL_SECONDS, incident.seconds / INCIDENT_ROUNDS)
    runs = (system.rate(onset) + incident.more_per_second) * incident.seconds
    if runs > (MOST_RUNS if interval < 2 * DEFAULT_INTERVAL_SECONDS else MOST_RUNS_SAMPLED_COARSELY):
        return None
    # Only failures are followed to their end, since they leave no backlog to drain first.
    recovers = incident.harm == "failures" and runs < 2000 and random.random() < 0.3
    return Case(
        name,
        system,
        incident,
        onset,
        seed,
        interval,
        warm_up_seconds=WARM_UP_ROUNDS * interval,
        earlier_seconds=_earlier_seconds(system),
        after_seconds=1.5 * incident.seconds if recovers else 0.0,
    )


def _earlier_seconds(system):
    """Unsaved runs leave no past to read, so such a deployment has been watched for a while."""
    unsaved = [w for w in system.workflows if not w.saves_successes]
    if not unsaved:
        return 0.0
    runs = min(2000, max(200, 20 * len(system.workflows)))
    return max(150.0, min(WEEK, runs / sum(w.per_second for w in system.workflows)))


def _with_people(case):
    random = Random(f"people {case.seed}")
    if case.incident is None or random.random() >= ACT_RATIO:
        return case
    after = random.uniform(0.3, 0.6) * case.incident.seconds
    known = {workflow.id for workflow in case.system.workflows}
    struck = sorted(case.incident.causes[0].victims & known) or [busy_workflow(random, case.system).id]
    acts = [people.harmless_edit(after, struck)]
    if KINDS[case.name].fleet_is_free:
        acts += [
            people.restart(after, random.uniform(10, 40)),
            people.more_workers(after, between(random, 1.2, 2)),
        ]
    return replace(case, act=random.choice(acts))


def _with_loop(case, played):
    """Lengthened for the steps. It stays open if no job waits, or if it would take too long to play."""
    random, incident = Random(f"loop {case.seed}"), case.incident
    during = [round_ for round_ in played.rounds if round_.load]
    loop = Loop(random.uniform(15, 90))
    if case.act is None and random.random() < 0.15:
        loop = replace(loop, poll_seconds=random.uniform(60, 120), by_hand=True)
    short_at = next((round_.at for round_ in during if _is_short(round_)), None)
    if short_at is None or not during[-1].waiting:
        return case
    lag = lag_seconds(replace(case, interval_seconds=DEFAULT_INTERVAL_SECONDS), during[-1])
    steps = LOOP_STEPS * (loop.startup_seconds + loop.poll_seconds + lag)
    seconds = max(incident.seconds, max(incident.fixed_fleet_seconds, short_at - case.onset) + steps)
    interval = max(DEFAULT_INTERVAL_SECONDS, seconds / LOOP_ROUNDS)
    runs = (case.system.rate(case.onset) + incident.more_per_second) * seconds
    if interval > LONGEST_LOOP_INTERVAL_SECONDS or runs > MOST_RUNS_IN_A_LOOP:
        return case
    timing = {"interval_seconds": interval, "warm_up_seconds": WARM_UP_ROUNDS * interval}
    return replace(case, incident=replace(incident, seconds=seconds), loop=loop, **timing)


def _is_short(round_):
    load = round_.load
    return round_.waiting > 0 and (load.futile or load.slots > load.served(round_.workers))
