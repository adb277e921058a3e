"""Draws weeks and nights in which nothing is wrong."""

from dataclasses import replace

from n8n_vitals.model.deployment import BacklogWindow
from tests.simulation.case import DEFAULT_INTERVAL_SECONDS, Case
from tests.simulation.deployments import between, draw_pace, draw_system, slowed
from tests.simulation.draws.draw import busy_workflow
from tests.simulation.system import DAY, HOUR, MONDAY, WEEK, Node, Workflow

WEEK_ROUNDS, NIGHT_ROUNDS = 500, 150
MOST_RUNS = 30_000
BATCH_AT = 2 * HOUR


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
        first = busy_workflow(random, system)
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


def week(random, kind, seed):
    pace, start = draw_pace(random, fastest=MOST_RUNS / WEEK), MONDAY + random.uniform(0, WEEK)
    return _healthy(random, kind, seed, pace, start, WEEK, WEEK / WEEK_ROUNDS, 10)


def night(random, kind, seed):
    """The minutes around the batch, at the default interval."""
    seconds = NIGHT_ROUNDS * DEFAULT_INTERVAL_SECONDS
    pace = draw_pace(random, 0.01, MOST_RUNS / seconds)
    start = MONDAY + random.randrange(7) * DAY + BATCH_AT - seconds / 4
    return _healthy(random, kind, seed, pace, start, seconds, DEFAULT_INTERVAL_SECONDS, 1)
