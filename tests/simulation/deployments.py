"""Draws deployments, and reshapes them for the tests of properties."""

import math
from dataclasses import replace

from tests.simulation.system import DAY, HOUR, Node, System, Workflow

SLOWEST_PACE, FASTEST_PACE, COMMON_PACE = 1 / HOUR, 100.0, 0.05
"""Runs a second. Most deployments run a few times a minute."""
SHORTEST_RUN, LONGEST_RUN, COMMON_RUN = 0.1, 1200.0, 8.0
MOST_WORKFLOWS = 2000
MOST_BUSY_SLOTS = 300.0
KEPT_RUNS = 10_000
"""n8n's default for pruning, which runs once an hour."""

PERIODS = (60, 300, 900, HOUR, 6 * HOUR, DAY)


def between(random, low, high, common=None):
    """Evenly on a logarithmic scale, or most often near `common`."""
    if common is None:
        return math.exp(random.uniform(math.log(low), math.log(high)))
    return math.exp(random.triangular(*map(math.log, (low, high, min(max(common, low), high)))))


def draw_pace(random, slowest=SLOWEST_PACE, fastest=FASTEST_PACE):
    """One in five is drawn evenly, so that both ends of the range are met."""
    return between(random, slowest, fastest, COMMON_PACE if random.random() < 0.8 else None)


def draw_system(random, per_second, least_busy_slots=0.0):
    longest = min(LONGEST_RUN, MOST_BUSY_SLOTS / per_second)
    shortest = min(longest, max(SHORTEST_RUN, least_busy_slots / per_second))
    run_seconds = between(random, shortest, longest, COMMON_RUN if random.random() < 0.8 else None)
    count = round(between(random, 0.6, MOST_WORKFLOWS))
    hosts = [f"api{number}.example.com" for number in range(min(30, 1 + round(count**0.4)))]
    habits = {host: _draw_habits(random) for host in hosts}
    skew = random.uniform(0.0, 1.3)
    shares = [1 / rank**skew for rank in range(1, count + 1)]
    total = sum(shares)
    unsaved = random.choices((0.0, 0.3, 1.0), (0.6, 0.2, 0.2))[0]
    workflows = [
        _draw_workflow(random, f"w{number}", per_second * share / total, habits, unsaved)
        for number, share in enumerate(shares)
    ]
    factor = run_seconds * per_second / sum(w.per_second * w.mean_seconds for w in workflows)
    workflows = [_schedule_some(random, _with_length(w, w.mean_seconds * factor)) for w in workflows]
    concurrency = random.choice((5, 10, 10, 20))
    system = System(
        tuple(workflows),
        concurrency=concurrency,
        concurrency_told=random.random() < 0.5,
        n8n_major=random.choice((1, 2, 2)),
        round_trip_seconds=between(random, 0.0003, 0.0015),
        night_ratio=random.choice((1.0, random.uniform(0.1, 0.6), random.uniform(0.1, 0.6))),
        weekend_ratio=random.choice((1.0, random.uniform(0.2, 0.7))),
        daily_slowdown=random.uniform(0.0, 0.2),
        stored_seconds=min(14 * DAY, max(HOUR, KEPT_RUNS / per_second)),
    )
    return staffed(system, random.uniform(0.3, 0.7))


def staffed(system, utilisation):
    """With workers enough for the peak, and for chance on top of it."""
    busy = sum(w.per_second * w.mean_seconds for w in system.workflows if w.batch == 1)
    slots = max(busy / utilisation, busy + 3 * math.sqrt(busy) + 1)
    computing = sum(
        w.per_second * n.seconds * w.most_items for w in system.workflows for n in w.nodes if n.blocks
    )
    return replace(system, workers=math.ceil(max(slots / system.concurrency, computing / 0.2)))


def _draw_habits(random):
    """How one service behaves on a normal day."""
    return {
        "sigma": random.uniform(0.1, 0.8),
        "outlier_ratio": random.choice((0.0, 0.005, 0.02)),
        "error_ratio": random.choice((0.0, 0.0, between(random, 0.0005, 0.02))),
    }


def _draw_workflow(random, workflow_id, per_second, habits, unsaved):
    length = random.lognormvariate(0, 0.8)
    nodes = [Node("Prepare", random.uniform(0.001, 0.005), sigma=0.3, blocks=True)]
    popularity = [1 / rank for rank in range(1, len(habits) + 1)]
    for place, host in enumerate(random.choices(list(habits), popularity, k=random.choice((1, 1, 2, 3))), 1):
        handling = {"tries": 3 if random.random() < 0.15 else 1, "continues": random.random() < 0.05}
        nodes.append(Node(f"Call {place}", length * random.expovariate(1), host, **habits[host], **handling))
    if random.random() < 0.4:
        errors = random.choice((0.0, 0.0, 0.0, 0.005))
        nodes.append(Node("Code", length * random.uniform(0.01, 0.2), sigma=0.3, error_ratio=errors))
    return Workflow(
        workflow_id,
        per_second,
        tuple(nodes),
        saves_successes=random.random() >= unsaved,
        caller_waits=random.random() < 0.15,
        most_items=random.choice((3, 10)) if random.random() < 0.15 else 1,
    )


def _with_length(workflow, seconds):
    return slowed(workflow, min(LONGEST_RUN, max(SHORTEST_RUN, seconds)) / workflow.mean_seconds)


def slowed(workflow, factor):
    nodes = (n if n.blocks else replace(n, seconds=n.seconds * factor) for n in workflow.nodes)
    return replace(workflow, nodes=tuple(nodes))


def _schedule_some(random, workflow):
    period = min(PERIODS, key=lambda period: abs(math.log(period * workflow.per_second)))
    if random.random() < 0.25 and not workflow.caller_waits and 0.5 < period * workflow.per_second < 2:
        return workflow.scheduled(period, random.randrange(0, int(period), 60))
    return workflow


def stretched(system, factor):
    """The same deployment with every run and every gap longer. n8n's own overheads stay as they are."""
    workflows = (replace(slowed(w, factor), per_second=w.per_second / factor) for w in system.workflows)
    return replace(
        system,
        workflows=tuple(workflows),
        max_wait_seconds=system.max_wait_seconds * factor,
        stored_seconds=min(14 * DAY, system.stored_seconds * factor),
    )


def split(system, workflow_id, parts):
    """The same traffic, with one workflow's share spread over many copies of it."""
    [whole] = [w for w in system.workflows if w.id == workflow_id]
    copies = (replace(whole, id=f"{whole.id}-{n}", per_second=whole.per_second / parts) for n in range(parts))
    return replace(system, workflows=(*(w for w in system.workflows if w is not whole), *copies))
