"""Turns a seed into a case. The seed's remainder gives the kind, so every 100 seeds hold the same mix."""

import math
from dataclasses import replace
from random import Random

from n8n_vitals.model.deployment import BacklogWindow
from tests.simulation import incidents
from tests.simulation.case import DEFAULT_INTERVAL_SECONDS, Case
from tests.simulation.deployments import between, draw_pace, draw_system, slowed
from tests.simulation.model import SERVER_ERROR
from tests.simulation.playing import is_valid, play
from tests.simulation.system import DAY, HOUR, MONDAY, WEEK, Node, Workflow

INCIDENT_ROUNDS, WARM_UP_ROUNDS = 64, 12
WEEK_ROUNDS, NIGHT_ROUNDS = 500, 150
MOST_RUNS = 30_000
MOST_RUNS_SAMPLED_COARSELY = 8000
LONGEST_INCIDENT_SECONDS = 2 * DAY
BATCH_AT = 2 * HOUR


def _host(random, system, at, weight=lambda workflow, host: 1.0):
    """The more a host is used, the likelier it is chosen."""
    [workflow] = random.choices(system.workflows, [w.per_second for w in system.workflows])
    hosts = [node.host for node in workflow.nodes if node.host]
    return random.choices(hosts, [weight(workflow, host) for host in hosts])[0]


def _slow_host(random, system, at):
    return _host(random, system, at, Workflow.seconds_at)


def _workflow(random, system):
    return random.choices(system.workflows, [w.per_second for w in system.workflows])[0]


def _faultless(workflows):
    return not any(node.error_ratio for workflow in workflows for node in workflow.nodes)


def _overload(random, system, at):
    workflows = system.workflows if random.random() < 0.4 else [_workflow(random, system)]
    return incidents.overload(system, at, workflows, between(random, 1.3, 3))


def _lost_workers(random, system, at):
    left = math.floor(system.busy_slots(at) / between(random, 1.3, 3) / system.concurrency)
    return incidents.lost_workers(system, at, left) if left else None


def _slow(random, system, at):
    return incidents.slow_service(system, at, _slow_host(random, system, at), between(random, 3, 20))


def _overloaded_service(random, system, at):
    host = _slow_host(random, system, at)
    at_once = system.rate(at, None, lambda workflow: workflow.seconds_at(host))
    lanes = math.ceil(1.5 * at_once)
    if lanes <= system.slots / 3:
        return incidents.overloaded_service(system, at, host, lanes, between(random, 1.3, 2.5))
    return None


def _failing_partly(random, system, at):
    host = _host(random, system, at)
    callers = system.callers(host)
    plain = all(node.tries == 1 for w in callers for node in w.nodes if node.host == host)
    faultless = not any(node.error_ratio for w in callers for node in w.nodes if node.host == host)
    ratio = 0.1 if faultless and (plain or len(callers) > 5) else random.uniform(0.3, 0.7)
    return incidents.failing(system, at, host, ratio)


def _broken_partly(random, system, at):
    workflow = _workflow(random, system)
    return incidents.broken_workflow(system, at, workflow, 0.1) if _faultless([workflow]) else None


def _cpu_bound(random, system, at):
    workflow, load = _workflow(random, system), between(random, 1.3, 2.5)
    # A longer block would cost the worker its locks, which is another incident.
    if load * system.slots / system.rate(at, [workflow]) <= 40:
        return incidents.cpu_bound(system, at, workflow, load)
    return None


def _errors(error, kind):
    return lambda random, system, at: incidents.service_errors(
        system, at, _host(random, system, at), error, 1.0, kind
    )


KINDS = {
    # In how many seeds of 100; the slowest pace; the fewest busy slots; the fault.
    "overload": (10, 1 / 600, 0.5, _overload),
    "lost-workers": (5, 1 / 60, 8, _lost_workers),
    "no-workers": (3, None, 0, lambda random, system, at: incidents.no_workers(system, at)),
    "slow": (9, None, 0, _slow),
    "slow-4x": (
        9,
        None,
        0,
        lambda r, s, at: incidents.slow_service(s, at, _slow_host(r, s, at), 4, "slow-4x"),
    ),
    "slow-under-load": (6, 1 / 600, 0.3, _overloaded_service),
    "failing": (
        7,
        None,
        0,
        lambda r, s, at: incidents.failing(
            s, at, _host(r, s, at), 1.0, r.choice((SERVER_ERROR, incidents.REFUSED))
        ),
    ),
    "failing-partly": (6, None, 0, _failing_partly),
    "throttled": (
        6,
        None,
        0,
        lambda r, s, at: incidents.throttled(s, at, _host(r, s, at), r.uniform(0.3, 0.7)),
    ),
    "quota": (3, None, 0, _errors(incidents.QUOTA, "quota")),
    "credentials": (4, None, 0, _errors(incidents.CREDENTIALS, "credentials")),
    "broken-workflow": (5, None, 0, lambda r, s, at: incidents.broken_workflow(s, at, _workflow(r, s))),
    "broken-partly": (4, None, 0, _broken_partly),
    "stray-worker": (2, None, 0, lambda random, system, at: incidents.stray_worker(system, at)),
    "cpu-bound": (4, 0.2, 0, _cpu_bound),
    "hung": (4, None, 0, lambda r, s, at: incidents.hung_service(s, at, _host(r, s, at))),
    "pool": (2, 2.0, 0, lambda r, s, at: incidents.slow_database(s, at, between(r, 1.2, 2), False)),
    "slow-database": (2, 2.0, 0, lambda r, s, at: incidents.slow_database(s, at, between(r, 1.2, 2), True)),
    "healthy-week": (3, None, 0, None),
    "healthy-night": (6, None, 0, None),
}

_MIX = [kind for kind, (share, *_) in KINDS.items() for _ in range(share)]
Random(0).shuffle(_MIX)


def kind_of(seed):
    return _MIX[seed % len(_MIX)]


def generate(seed, interval_seconds=None):
    """A case and its play. A draw that does no harm, or is not healthy when it should be, is drawn again."""
    kind, random = kind_of(seed), Random(f"case {seed}")
    while True:
        draw = {"healthy-week": _healthy_week, "healthy-night": _healthy_night}.get(kind, _incident)
        if case := draw(random, kind, seed):
            played = play(case)
            if not is_valid(case, played):
                continue
            if interval_seconds is None:
                return case, played
            case = replace(case, interval_seconds=interval_seconds)
            return case, play(case)


def _incident(random, kind, seed):
    _, slowest, least_busy_slots, fault = KINDS[kind]
    pace = draw_pace(random, slowest) if slowest else draw_pace(random)
    system = draw_system(random, pace, least_busy_slots)
    while random.random() > system.rhythm(onset := MONDAY + random.uniform(0, WEEK)):
        pass
    incident = fault(random, system, onset)
    if incident is None or incident.seconds > LONGEST_INCIDENT_SECONDS:
        return None
    interval = max(DEFAULT_INTERVAL_SECONDS, incident.seconds / INCIDENT_ROUNDS)
    runs = (system.rate(onset) + incident.more_per_second) * incident.seconds
    if runs > (MOST_RUNS if interval < 2 * DEFAULT_INTERVAL_SECONDS else MOST_RUNS_SAMPLED_COARSELY):
        return None
    # Only failures are followed to their end, since they leave no backlog to drain first.
    recovers = incident.harm == "failures" and runs < 2000 and random.random() < 0.3
    return Case(
        kind,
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


def _with_batch(random, system):
    """A batch at 02:00. One that makes jobs wait past their limit is declared, as the docs ask."""
    length = between(random, 0.5, 20)
    free = system.slots - sum(w.per_second * w.mean_seconds for w in system.workflows)
    declared = random.random() < 0.5
    drain = between(random, 150, 400) if declared else random.uniform(10, 50)
    runs = min(1000, max(system.slots, round(drain * free / length)))
    hosts = sorted({node.host for w in system.workflows for node in w.nodes if node.host})
    nodes = (Node("Export", length, random.choice(hosts), sigma=0.3),)
    batch = Workflow("nightly", 0.0, nodes).scheduled(DAY, BATCH_AT, runs)
    window = BacklogWindow(tuple(range(7)), int(BATCH_AT / 60) - 5, int(BATCH_AT / 60) + 55)
    return replace(
        system, workflows=(*system.workflows, batch), backlog_windows=(window,) if declared else ()
    )


def _edits(random, system, start, seconds, count):
    """An edit makes a workflow's runs up to twice as fast or as slow, as far as the slots allow."""
    edits, latest = [], {}
    spare = 0.8 * system.slots - sum(w.per_second * w.mean_seconds for w in system.workflows)
    for at in sorted(start + random.uniform(0, seconds) for _ in range(count)):
        first = _workflow(random, system)
        factor = random.choice((1.0, between(random, 0.5, 2)))
        if (added := (factor - 1) * first.per_second * first.mean_seconds) > spare:
            factor = 1.0
        elif added > 0:
            spare -= added
        latest[first.id] = latest.get(first.id, 1) + 1
        edits.append((at, replace(slowed(first, factor), version=latest[first.id])))
    return tuple(edits)


def _healthy(random, kind, seed, pace, start, seconds, interval, edits):
    system = draw_system(random, pace)
    return Case(
        kind,
        _with_batch(random, system),
        None,
        start,
        seed,
        interval,
        warm_up_seconds=0.0,
        after_seconds=seconds,
        edits=_edits(random, system, start, seconds, edits),
    )


def _healthy_week(random, kind, seed):
    pace, start = draw_pace(random, fastest=MOST_RUNS / WEEK), MONDAY + random.uniform(0, WEEK)
    return _healthy(random, kind, seed, pace, start, WEEK, WEEK / WEEK_ROUNDS, 10)


def _healthy_night(random, kind, seed):
    """The minutes around the batch, at the default interval."""
    seconds = NIGHT_ROUNDS * DEFAULT_INTERVAL_SECONDS
    pace = draw_pace(random, 0.01, MOST_RUNS / seconds)
    start = MONDAY + random.randrange(7) * DAY + BATCH_AT - seconds / 4
    return _healthy(random, kind, seed, pace, start, seconds, DEFAULT_INTERVAL_SECONDS, 1)
