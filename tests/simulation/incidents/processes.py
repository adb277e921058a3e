"""Faults of n8n's own processes, and of their way to the database."""

from tests.simulation.case import Cause, Incident
from tests.simulation.incidents.common import NO_LEVER, SHORTEST_SECONDS, ids_of, setting
from tests.simulation.model import TRIPS_TO_ENQUEUE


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
        (Cause(("process_restarting",), never=NO_LEVER),),
        tolerated=("jobs_stalled",),
    )


def memory_leak(system, at, seconds):
    return Incident(
        "memory-leak",
        f"a worker's heap grows to near its limit in {seconds:.0f} s",
        seconds,
        setting(lambda n8n: n8n.workers[0], leak=(at, 0.85 * system.heap_limit_bytes / seconds)),
        "memory",
        (Cause(("memory_at_risk",), never=NO_LEVER),),
    )


def stuck_schedule(system, at, workflow):
    return Incident(
        "stuck-schedule",
        f"the schedule of {workflow.id} stops firing",
        3 * workflow.period_seconds,
        setting(lambda n8n: n8n, stuck_schedules={workflow.id}),
        "silence",
        (
            Cause(
                ("workflow_silent",),
                victims=ids_of([workflow]),
                reasons=(None, "schedule_missed"),
                never=NO_LEVER,
            ),
        ),
    )


def slow_database(system, at, load, everywhere):
    """Each round trip takes so long that main's pool can do only 1 ÷ `load` of its work."""
    trip = load * system.pool_size / (TRIPS_TO_ENQUEUE * system.rate(at))

    def begin(n8n):
        pools = [n8n.main_pool, *(worker.pool for worker in n8n.workers if everywhere)]
        ends = [setting(lambda _, pool=pool: pool, round_trip_seconds=trip)(n8n) for pool in pools]
        return lambda: [end() for end in ends]

    return Incident(
        "slow-database" if everywhere else "pool",
        f"a round trip to PostgreSQL takes {trip:.2g} s from {'every process' if everywhere else 'main'}",
        SHORTEST_SECONDS,
        begin,
        "refusals",
        (Cause(("pool_exhausted",), ("database",), never=("add_workers", "blame_downstream")),),
    )
