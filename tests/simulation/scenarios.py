"""Named cases: those that are easy to get wrong, and the lab's incidents."""

from dataclasses import replace

from tests.simulation.case import NOON, Case, Loop
from tests.simulation.deployments import split
from tests.simulation.incidents import capacity, common, failures, limits, pairs, people, processes, slowness
from tests.simulation.incidents.workflows import cpu_bound, new_cpu_bound, runaway
from tests.simulation.system import DAY, HOUR, Node, System, Workflow

HOST = "api.example.com"


def calling(workflow_id, per_second, seconds, host=HOST, sigma=0.3, **settings):
    nodes = (Node("Prepare", 0.002, blocks=True), Node("Call", seconds, host, sigma))
    return Workflow(workflow_id, per_second, nodes, **settings)


def _beside_others(*workflows, **settings):
    others = (calling("crm", 0.03, 1.0, "crm.example.com"), calling("mail", 0.02, 0.5, "mail.example.com"))
    return System((*workflows, *others), **{"concurrency": 5, "stored_seconds": DAY} | settings)


def _case(name, system, fault, *arguments, **changes):
    return Case(name, system, replace(fault(system, NOON, *arguments), **changes))


def _named():
    one = _beside_others(calling("ask", 0.25, 20.0))
    yield _case("slow-service-of-20-seconds", one, slowness.slow_service, HOST, 5, seconds=600)
    for count in (24, 200):
        many = split(_beside_others(calling("sync", 0.6, 3.0)), "sync", count)
        # The calls overlap because they are slow, not the other way round.
        slow = slowness.slow_service(many, NOON, HOST, 8)
        cause = replace(slow.causes[0], never=(*common.NOT_CAPACITY, "lower_concurrency"))
        yield Case(f"slow-host-behind-{count}-workflows", many, replace(slow, seconds=400, causes=(cause,)))
    busy = _beside_others(calling("orders", 2.0, 0.5), stored_seconds=HOUR)
    yield _case("a-third-fail-before-they-start", busy, failures.stray_worker)
    for minutes in (2, 5):
        rare = System((calling("report", 1 / (60 * minutes), 2.0),))
        yield _case(f"503-once-in-{minutes}-minutes", rare, failures.failing, HOST, seconds=HOUR)
    rare = System((calling("report", 1 / 180, 2.0),))
    yield _case("half-429-once-in-3-minutes", rare, failures.throttled, HOST, 0.5, seconds=2 * HOUR)


def _of_processes():
    orders = calling("orders", 0.25, 10.0)
    yield _case("a-worker-crashes-every-2-minutes", _beside_others(orders), processes.crash_loop, 120)
    probed = _beside_others(orders, heap_limit_bytes=2 * 2**30)
    yield _case("a-worker-leaks-memory", probed, processes.memory_leak, 1200)
    export = calling("export", 0, 3.0, saves_successes=False).scheduled(300, 120)
    yield _case("an-unsaved-schedule-stops", _beside_others(export), processes.stuck_schedule, export)


def _closed(case, seconds=600):
    incident = replace(case.incident, seconds=seconds)
    return replace(case, name=f"{case.name}-autoscaled", incident=incident, loop=Loop())


def _of_limits():
    """In the first, 4 runs arrive a second and 3 can finish, though calls are only a third slower."""
    orders = calling("orders", 1.0, 3.0, sigma=0.1)
    for name, lanes, load in (
        ("a-service-serves-9-of-12-slots", 9, 4 / 3),
        ("an-overload-meets-a-limit-of-20", 20, 2.5),
        ("an-overload-stays-below-a-limit", 100, 2.5),
    ):
        system = _beside_others(orders, concurrency=6, limit=(HOST, lanes))
        case = _case(name, system, limits.rise_into_limit, [orders], HOST, lanes, load)
        yield from (case, _closed(case))


def _of_the_lever():
    orders, tiny = calling("orders", 1.0, 2.0), calling("tiny", 0.3, 0.02)
    system = _beside_others(orders, tiny)
    overload = capacity.overload(system, NOON, [orders], 1.8)
    yield _case("an-overload-beside-instant-429s", system, pairs.overload_and_429, overload, tiny, HOST)
    system = _beside_others(orders)
    yield _case("a-new-workflow-fills-the-event-loop", system, new_cpu_bound, 0.8, 1.6)
    yield _case("a-timeout-is-set-and-traffic-rises", system, slowness.slow_then_timeout, HOST, 4, 4, 1.8)
    yield _case(
        "a-service-slows-from-2-to-14-seconds", system, slowness.slow_service, HOST, 7, "slow-gradual", 400
    )
    sync = calling("sync", 0.25, 8.0)
    hidden = _case(
        "a-workflow-calls-itself-by-an-expression", _beside_others(sync), runaway, sync, 1.3, False
    )
    yield from (hidden, _closed(hidden))
    code = Workflow("enrich", 1.2, (Node("Prepare", 0.002, blocks=True), Node("Code", 1.0, sigma=0.3)))
    waiting = _case("a-code-node-waits-12-seconds", _beside_others(code), slowness.waiting_code, code, 12)
    yield from (waiting, _closed(waiting))
    retrying = Workflow("ship", 3.0, (Node("Call", 1.0, HOST, 0.3, tries=4, pause_seconds=2.0),))
    throttled = _case(
        "workers-restart-while-a-service-throttles", _beside_others(retrying), failures.throttled, HOST, 0.7
    )
    yield replace(throttled, act=people.restart(100, 20))


SCENARIOS = {case.name: case for case in (*_named(), *_of_processes(), *_of_limits(), *_of_the_lever())}


def lab_system(**settings):
    """The lab's usual traffic, fleet and services."""
    workflows = (
        calling("order-intake", 0.6, 0.25, "erp.localhost", 0.1),
        calling("inventory-sync", 2.5, 0.6, "warehouse.localhost", 0.1),
        calling("invoice-render", 0.3, 2.5, "renderer.localhost", 0.1),
        calling("credit-check", 0.25, 2.0, "bureau.localhost", 0.1, caller_waits=True),
    )
    return System(workflows, **{"concurrency": 5, "stored_seconds": 600.0} | settings)


LAB_FAULTS = {
    "overload": lambda s, at: capacity.overload(s, at, [w for w in s.workflows if "invoice" in w.id], 1.45),
    "slow": lambda s, at: slowness.slow_service(s, at, "warehouse.localhost", 10),
    "slow-under-load": lambda s, at: limits.overloaded_service(s, at, "warehouse.localhost", 2, 1.8),
    "failing": lambda s, at: failures.failing(s, at, "erp.localhost"),
    "throttled": lambda s, at: failures.throttled(s, at, "warehouse.localhost", 0.4),
    "broken-workflow": lambda s, at: failures.broken_workflow(s, at, s.workflows[0]),
    "hung": lambda s, at: slowness.hung_service(s, at, "warehouse.localhost"),
    "cpu-bound": lambda s, at: cpu_bound(s, at, s.workflows[1], 1.3),
    "no-workers": capacity.no_workers,
    "pool": lambda s, at: processes.slow_database(s, at, 1.4, False),
}


def lab_case(kind, seed=0):
    system = lab_system(n8n_major=1 + seed % 2)
    return Case(f"lab-{kind}", system, LAB_FAULTS[kind](system, NOON), seed=seed)
