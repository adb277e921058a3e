"""Too few slots for the work: more of it arrives, or workers go."""

from tests.simulation.case import Cause, Incident
from tests.simulation.incidents.common import (
    NOT_A_SERVICE,
    SHORTEST_SECONDS,
    gradually,
    length_of,
    more_traffic,
    time_to_back_up,
)


def too_few_slots(system, at, slots, workflows=(), extra_slots=0.0):
    """Callers who wait go first. If they take most slots, starvation is as true as a shortage."""
    urgent = system.busy_slots(at, [w for w in system.workflows if w.caller_waits])
    if workflows:
        share = system.busy_slots(at, [w for w in workflows if w.caller_waits]) / system.busy_slots(
            at, workflows
        )
        urgent += extra_slots * share
    findings = ("capacity_exhausted", *(["priority_starvation"] if urgent >= 0.7 * slots else []))
    return Cause(findings, ("self",), never=NOT_A_SERVICE)


def overload(system, at, workflows, load, ramp_seconds=0.0):
    """More runs of these workflows arrive, until all need `load` times the slots that there are."""
    length = length_of(system, at, workflows)
    extra = load * system.slots - system.busy_slots(at)
    return Incident(
        "overload-gradual" if ramp_seconds else "overload",
        f"{len(workflows)} workflows get {extra / length:.3g} more runs a second, {load:.1f} times the slots"
        + gradually(ramp_seconds),
        ramp_seconds + time_to_back_up(system, at, load, system.slots, length),
        more_traffic(system, at, workflows, extra / length, ramp_seconds),
        "backlog",
        (too_few_slots(system, at, system.slots, workflows, extra),),
        more_per_second=extra / length,
    )


def _leave(system, workers):
    return lambda n8n: n8n.scale_to(workers) or (lambda: n8n.scale_to(system.workers))


def lost_workers(system, at, left):
    """Their machines are gone, so nothing can replace them until the loss has done its harm."""
    slots = left * system.concurrency
    seconds = time_to_back_up(system, at, system.busy_slots(at) / slots, slots, length_of(system, at, None))
    return Incident(
        "lost-workers",
        f"{left} of {system.workers} workers are left",
        seconds,
        _leave(system, left),
        "backlog",
        (too_few_slots(system, at, slots),),
        fixed_fleet_seconds=seconds,
    )


def no_workers(system, at):
    return Incident(
        "no-workers",
        "every worker stops",
        max(SHORTEST_SECONDS, 2 * system.max_wait_seconds, 6 / system.rate(at)),
        _leave(system, 0),
        "wait",
        (Cause(("no_workers",), ("no_consumer",), never=NOT_A_SERVICE),),
    )
