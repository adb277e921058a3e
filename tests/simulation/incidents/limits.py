"""Services that serve only so many calls at once. The rest wait in the service's own line."""

from dataclasses import replace

from tests.simulation.case import Cause, Incident
from tests.simulation.incidents.capacity import too_few_slots
from tests.simulation.incidents.common import length_of, more_traffic, of_service, time_to_back_up, together


def _limiting(host, lanes):
    return lambda n8n: n8n.limit(host, lanes) or (lambda: n8n.limit(host, None))


def _limit_binds(round_):
    load, workers = round_.load, round_.workers
    return load.waits_for_limit(workers) or not load.a_step_buys(workers)


def _slots_bind(round_):
    """Around the knee both hold: calls have begun to wait, and a worker would still add something."""
    load, workers = round_.load, round_.workers
    return load.a_step_buys(workers) or not load.waits_for_limit(workers)


def _saturated(system, host, reasons=("saturated",)):
    return Cause(("downstream_slow",), ("downstream",), reasons=reasons, **of_service(system, host, True))


def _time_to_saturate(system, at, load, per_second):
    """`per_second` runs can finish. The excess first fills the slots, and only then the queue."""
    filling = system.slots / (per_second * (load - 1))
    return filling + time_to_back_up(system, at, load, system.slots, system.slots / per_second / 2)


def rise_into_limit(system, at, workflows, host, lanes, load, kind="limit-anywhere"):
    """More runs arrive, until they need `load` times the slots or the service's limit, whichever is first.

    The limit appears with them, unless it is the deployment's own `limit`.
    """
    rate, length = system.rate(at, workflows), length_of(system, at, workflows)
    call_seconds = system.calls_at_once(at, host, workflows) / rate
    for_slots = (load * system.slots - system.busy_slots(at)) / length
    extra = min(for_slots, (load * lanes - system.calls_at_once(at, host)) / call_seconds)
    seconds = time_to_back_up(system, at, load, system.slots, length)
    if extra < for_slots:
        seconds = _time_to_saturate(system, at, load, (system.rate(at) + extra) / load)
    bound = "that" if extra < for_slots else "the slots"
    traffic = more_traffic(system, at, workflows, extra)
    slots = too_few_slots(system, at, system.slots, workflows, extra * length)
    return Incident(
        kind,
        f"{host} {'has always served' if system.limit else 'now serves'} {lanes} calls at once, and "
        f"{extra:.3g} more runs a second arrive, {load:.1f} times {bound}",
        seconds,
        traffic if system.limit else together(_limiting(host, lanes), traffic),
        "backlog",
        (replace(_saturated(system, host), holds=_limit_binds), replace(slots, holds=_slots_bind)),
        more_per_second=extra,
    )


def overloaded_service(system, at, host, lanes, load):
    """More runs arrive than the service can serve, and its limit is far below the slots."""
    callers = system.callers(host)
    rate = system.rate(at, callers)
    served = lanes / (system.calls_at_once(at, host, callers) / rate)
    extra = load * served - rate
    shortage = too_few_slots(system, at, system.slots, callers, extra * length_of(system, at, callers))
    return Incident(
        "slow-under-load",
        f"{host} serves {lanes} calls at a time and gets {load:.1f} times what it can serve",
        max(2 * system.max_wait_seconds, 40 / served + 2 * system.slots / (served * (load - 1))),
        together(_limiting(host, lanes), more_traffic(system, at, callers, extra)),
        "slowness",
        (replace(_saturated(system, host), holds=_limit_binds), replace(shortage, holds=_slots_bind)),
        more_per_second=extra,
    )


def limit_appears(system, at, host, lanes):
    """The traffic stays as it was, so the finding need not say that the service is saturated."""
    load = system.calls_at_once(at, host) / lanes
    return Incident(
        "limit-appears",
        f"{host} now serves only {lanes} calls at once, and gets {load:.1f} times that",
        _time_to_saturate(system, at, load, system.rate(at) / load),
        _limiting(host, lanes),
        "slowness or backlog",
        (_saturated(system, host, ("saturated", None)),),
    )
