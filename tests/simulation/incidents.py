"""The faults. Each takes a deployment and a time, and says what it does and what is then true."""

import math
from dataclasses import replace

import simpy

from tests.simulation.case import Incident
from tests.simulation.model import RATE_LIMIT, SERVER_ERROR, TRIPS_TO_ENQUEUE, Error
from tests.simulation.system import Node

SHORTEST_SECONDS = 240.0
"""Long enough for a warning's alert to fire."""

NOT_CAPACITY = ("add_workers", "raise_pool")
NOT_A_SERVICE = ("blame_downstream", "raise_pool")
NO_LEVER = ("add_workers", "raise_pool", "blame_downstream")

QUOTA, CREDENTIALS, REFUSED = (
    Error("quota", "429"),
    Error("credentials", "401"),
    Error("network", "ECONNREFUSED"),
)


def _ids(workflows):
    return frozenset(workflow.id for workflow in workflows)


def _length(system, at, workflows):
    return system.busy_slots(at, workflows) / system.rate(at, workflows)


def _time_for(bad_runs, per_second, run_seconds):
    return max(SHORTEST_SECONDS, bad_runs / per_second + 2 * run_seconds)


def _time_to_back_up(system, at, load, slots, run_seconds):
    """Until the slots have filled, and then jobs wait for most of their limit, with some 40 in line."""
    limit = system.max_wait_seconds
    line = 40 * run_seconds / (slots * (load - 1))
    return max(2 * limit, 2 * run_seconds + max(0.75 * limit / (1 - 1 / load), line, 3 * run_seconds))


def _set(find, **values):
    """A fault that changes attributes of one part of the model."""

    def begin(n8n):
        part = find(n8n)
        before = {name: getattr(part, name) for name in values}
        for name, value in values.items():
            setattr(part, name, value)
        return lambda: [setattr(part, name, value) for name, value in before.items()]

    return begin


def _more_traffic(system, at, workflows, per_second, seconds):
    total = system.rate(at, workflows)
    rates = {w.id: per_second * system.rate(at, [w]) / total for w in workflows}
    return lambda n8n: n8n.add_traffic(rates, until=n8n.env.now + seconds) or (lambda: None)


def _too_few_slots(system, at, slots, extra_urgent_slots=0.0):
    """Callers who wait go first. If they take most slots, starvation is as true as a shortage."""
    urgent = system.busy_slots(at, [w for w in system.workflows if w.caller_waits]) + extra_urgent_slots
    return ("capacity_exhausted", *(["priority_starvation"] if urgent >= 0.7 * slots else []))


def overload(system, at, workflows, load):
    """More runs of these workflows arrive, until all need `load` times the slots that there are."""
    length = _length(system, at, workflows)
    extra = load * system.slots - system.busy_slots(at)
    seconds = _time_to_back_up(system, at, load, system.slots, length)
    urgent = system.busy_slots(at, [w for w in workflows if w.caller_waits]) / system.busy_slots(
        at, workflows
    )
    return Incident(
        "overload",
        f"{len(workflows)} workflows get {extra / length:.3g} more runs a second, {load:.1f} times the slots",
        seconds,
        _more_traffic(system, at, workflows, extra / length, seconds),
        "backlog",
        _too_few_slots(system, at, system.slots, extra * urgent),
        ("self",),
        more_per_second=extra / length,
        never=NOT_A_SERVICE,
    )


def _leave(system, workers):
    return lambda n8n: n8n.scale_to(workers) or (lambda: n8n.scale_to(system.workers))


def lost_workers(system, at, left):
    slots = left * system.concurrency
    return Incident(
        "lost-workers",
        f"{left} of {system.workers} workers are left",
        _time_to_back_up(system, at, system.busy_slots(at) / slots, slots, _length(system, at, None)),
        _leave(system, left),
        "backlog",
        _too_few_slots(system, at, slots),
        ("self",),
        never=NOT_A_SERVICE,
    )


def no_workers(system, at):
    return Incident(
        "no-workers",
        "every worker stops",
        max(SHORTEST_SECONDS, 2 * system.max_wait_seconds, 6 / system.rate(at)),
        _leave(system, 0),
        "wait",
        ("no_workers",),
        ("no_consumer",),
        never=NOT_A_SERVICE,
    )


def _of_service(system, host):
    return {"host": host, "victims": _ids(system.callers(host)), "never": NOT_CAPACITY}


def slow_service(system, at, host, factor, kind="slow"):
    callers = system.callers(host)
    rate = system.rate(at, callers)
    added = (factor - 1) * system.rate(at, callers, lambda workflow: workflow.seconds_at(host))
    length = _length(system, at, callers) + added / rate
    load = (system.busy_slots(at) + added) / system.slots
    seconds = _time_for(30, rate / max(1.0, load), 1.5 * length)
    if load > 1.3:
        seconds = max(seconds, _time_to_back_up(system, at, load, system.slots, length))
    return Incident(
        kind,
        f"{host} takes {factor:.1f} times as long for {len(callers)} workflows, {load:.1f} times the slots",
        seconds,
        _set(lambda n8n: n8n.services[host], slowdown=factor),
        "slowness",
        ("downstream_slow",),
        ("downstream",),
        speed_target="slowdown" if factor == 4 else None,
        **_of_service(system, host),
    )


def overloaded_service(system, at, host, lanes, load):
    """More runs arrive than the service can serve, so its calls wait in its own line."""
    callers = system.callers(host)
    rate = system.rate(at, callers)
    call_seconds = system.rate(at, callers, lambda workflow: workflow.seconds_at(host)) / rate
    served = lanes / call_seconds
    seconds = max(
        2 * system.max_wait_seconds,
        40 / served + 2 * system.slots / (served * (load - 1)),
    )
    traffic = _more_traffic(system, at, callers, load * served - rate, seconds)

    def begin(n8n):
        n8n.services[host].lanes = simpy.Resource(n8n.env, lanes)
        traffic(n8n)
        return lambda: setattr(n8n.services[host], "lanes", None)

    return Incident(
        "slow-under-load",
        f"{host} serves {lanes} calls at a time and gets {load:.1f} times what it can serve",
        seconds,
        begin,
        "slowness",
        ("downstream_slow",),
        ("downstream",),
        more_per_second=load * served - rate,
        **_of_service(system, host),
    )


def _visible_failure(workflow, host, ratio):
    """The chance that a run shows the error: retries hide some, and so does going on in an unsaved run."""
    seen = [n for n in workflow.nodes if n.host == host and (workflow.saves_successes or not n.continues)]
    return 1 - math.prod(1 - ratio**node.tries for node in seen)


def service_errors(system, at, host, error, ratio, kind):
    callers = system.callers(host)
    bad_rate = system.rate(at, callers, lambda workflow: _visible_failure(workflow, host, ratio))
    throttling = error.kind in ("rate_limit", "quota")
    expected = {"findings": ("downstream_throttling" if throttling else "downstream_failing",)}
    expected |= {"bottlenecks": ("downstream",), "reason": error.kind if throttling else None}
    if error == CREDENTIALS:
        expected = {"findings": ("workflow_failing",), "reason": "credentials"}
    return Incident(
        kind,
        f"{host} answers {ratio:.0%} of calls with {error.code} ({error.kind}) for {len(callers)} workflows",
        _time_for(12 if ratio == 1 else 25, max(bad_rate, 1e-9), _length(system, at, callers)),
        _set(lambda n8n: n8n.services[host], error=error, error_ratio=ratio),
        "failures",
        speed_target={1.0: "total", 0.1: "tenth"}.get(ratio),
        # Retries make the calls that succeed slower.
        tolerated=("downstream_slow",) if any(n.tries > 1 for w in callers for n in w.nodes) else (),
        **expected,
        **_of_service(system, host),
    )


def failing(system, at, host, ratio=1.0, error=SERVER_ERROR):
    return service_errors(system, at, host, error, ratio, "failing" if ratio == 1 else "failing-partly")


def throttled(system, at, host, ratio):
    return service_errors(system, at, host, RATE_LIMIT, ratio, "throttled")


def broken_workflow(system, at, workflow, ratio=1.0):
    def begin(n8n):
        n8n.broken[workflow.id] = ratio
        return n8n.broken.clear

    return Incident(
        "broken-workflow" if ratio == 1 else "broken-partly",
        f"{ratio:.0%} of the runs of {workflow.id} fail in its first node",
        _time_for(12 if ratio == 1 else 25, ratio * system.rate(at, [workflow]), 0.0),
        begin,
        "failures",
        ("workflow_failing",),
        victims=_ids([workflow]),
        never=NO_LEVER,
        speed_target={1.0: "total", 0.1: "tenth"}.get(ratio),
    )


def stray_worker(system, at):
    """A worker on another database takes its turn of the jobs, and fails each before it starts."""

    def begin(n8n):
        n8n.scale_to(system.workers + 1)
        stray = n8n.workers[-1]
        stray.fails_jobs = True
        return lambda: n8n.workers.remove(stray)

    return Incident(
        "stray-worker",
        f"one of {system.workers + 1} workers fails every job before it starts",
        _time_for(25, system.rate(at) / (system.workers + 1), 0.0),
        begin,
        "failures",
        ("workflow_failing", "fleet_mismatch"),
        never=NO_LEVER,
    )


def cpu_bound(system, at, workflow, load):
    """A workflow's first node comes to need `load` times the workers' event loops."""
    seconds = load * system.workers / system.rate(at, [workflow])
    heavy = Node(workflow.nodes[0].name, seconds * 2 / (1 + workflow.most_items), sigma=0.2, blocks=True)

    def begin(n8n):
        n8n.edit(replace(workflow, nodes=(heavy, *workflow.nodes[1:])))
        return lambda: n8n.edit(workflow)

    length = workflow.mean_seconds + seconds * system.concurrency
    return Incident(
        "cpu-bound",
        f"{workflow.id} computes for {seconds:.2g} s a run, {load:.1f} times what the workers can",
        _time_to_back_up(system, at, load, system.slots, length),
        begin,
        "backlog",
        ("worker_cpu_bound",),
        ("self",),
        never=NOT_A_SERVICE,
    )


def hung_service(system, at, host):
    def begin(n8n):
        service = n8n.services[host]
        service.answers_again = event = n8n.env.event()
        return lambda: (setattr(service, "answers_again", None), event.succeed())

    callers = system.callers(host)
    filling = (system.slots + 10) / system.rate(at, callers)
    return Incident(
        "hung",
        f"{host} takes calls from {len(callers)} workflows and never answers",
        filling + max(SHORTEST_SECONDS, 20 * _length(system, at, callers)),
        begin,
        "hanging",
        ("slots_hung",),
        ("downstream", "self"),
        tolerated=("downstream_slow",),
        **_of_service(system, host),
    )


def crash_loop(system, at, every_seconds):
    crashes = 6

    def begin(n8n):
        for number in range(crashes):
            n8n.after(number * every_seconds, lambda: n8n.crash(max(n8n.workers, key=lambda w: w.number)))
        return lambda: None

    return Incident(
        "crash-loop",
        f"a worker is killed every {every_seconds:.0f} s",
        crashes * every_seconds,
        begin,
        "crashes",
        ("process_restarting",),
        tolerated=("jobs_stalled",),
        never=NO_LEVER,
    )


def memory_leak(system, at, seconds):
    return Incident(
        "memory-leak",
        f"a worker's heap grows to near its limit in {seconds:.0f} s",
        seconds,
        _set(lambda n8n: n8n.workers[0], leak=(at, 0.85 * system.heap_limit_bytes / seconds)),
        "memory",
        ("memory_at_risk",),
        never=NO_LEVER,
    )


def stuck_schedule(system, at, workflow):
    return Incident(
        "stuck-schedule",
        f"the schedule of {workflow.id} stops firing",
        3 * workflow.period_seconds,
        _set(lambda n8n: n8n, stuck_schedules={workflow.id}),
        "silence",
        ("workflow_silent",),
        victims=_ids([workflow]),
        reason="schedule_missed",
        never=NO_LEVER,
    )


def slow_database(system, at, load, everywhere):
    """Each round trip takes so long that main's pool can do only 1 ÷ `load` of its work."""
    trip = load * system.pool_size / (TRIPS_TO_ENQUEUE * system.rate(at))

    def begin(n8n):
        pools = [n8n.main_pool, *(worker.pool for worker in n8n.workers if everywhere)]
        ends = [_set(lambda _, pool=pool: pool, round_trip_seconds=trip)(n8n) for pool in pools]
        return lambda: [end() for end in ends]

    return Incident(
        "slow-database" if everywhere else "pool",
        f"a round trip to PostgreSQL takes {trip:.2g} s from {'every process' if everywhere else 'main'}",
        SHORTEST_SECONDS,
        begin,
        "refusals",
        ("pool_exhausted",),
        ("database",),
        never=("add_workers", "blame_downstream"),
    )
