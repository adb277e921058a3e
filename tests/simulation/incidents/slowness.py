"""Calls that take longer however many there are, or that never end."""

from dataclasses import replace

from tests.simulation.case import Cause, Incident
from tests.simulation.incidents.common import (
    NOT_CAPACITY,
    SHORTEST_SECONDS,
    gradually,
    ids_of,
    length_of,
    more_traffic,
    of_service,
    setting,
    time_for,
    time_to_back_up,
    together,
)

RAMP_STEPS = 100
NOT_SATURATED = (None,)


def _time_to_hurt(system, at, workflows, added_slots, least_load=1.3):
    """The seconds that a slowdown needs to do harm, and the load as a multiple of the slots."""
    rate = system.rate(at, workflows)
    length = length_of(system, at, workflows) + added_slots / rate
    load = (system.busy_slots(at) + added_slots) / system.slots
    seconds = time_for(30, rate / max(1.0, load), 1.5 * length)
    if load > least_load:
        seconds = max(seconds, time_to_back_up(system, at, load, system.slots, length))
    return seconds, load


def _slowing(host, factor, ramp_seconds):
    def begin(n8n):
        service = n8n.services[host]
        for step in range(1, RAMP_STEPS + 1):
            slowdown = 1 + (factor - 1) * step / RAMP_STEPS
            n8n.after(
                ramp_seconds * step / RAMP_STEPS, lambda now=slowdown: setattr(service, "slowdown", now)
            )
        return lambda: setattr(service, "slowdown", 1.0)

    return begin if ramp_seconds else setting(lambda n8n: n8n.services[host], slowdown=factor)


def slow_service(system, at, host, factor, kind="slow", ramp_seconds=0.0):
    """Below 3-fold, a backlog may be its only harm."""
    callers, mild = system.callers(host), factor < 3
    added = (factor - 1) * system.calls_at_once(at, host, callers)
    seconds, load = _time_to_hurt(system, at, callers, added, 1.05 if mild else 1.3)
    cause = Cause(
        ("downstream_slow",), ("downstream",), reasons=NOT_SATURATED, **of_service(system, host, True)
    )
    return Incident(
        kind,
        f"{host} takes {factor:.1f} times as long for {len(callers)} workflows, {load:.1f} times the slots"
        + gradually(ramp_seconds),
        ramp_seconds + seconds,
        _slowing(host, factor, ramp_seconds),
        "slowness or backlog" if mild or ramp_seconds else "slowness",
        (cause,),
        speed_target="slowdown" if factor == 4 and not ramp_seconds else None,
    )


def slow_then_timeout(system, at, host, factor, timeout_factor, load):
    """Someone gives the slow nodes a timeout. Then traffic rises, until all need `load` times the slots."""
    slow, callers = slow_service(system, at, host, factor), system.callers(host)
    rate, added = system.rate(at, callers), (factor - 1) * system.calls_at_once(at, host, callers)
    length = length_of(system, at, callers) + added / rate
    extra = max(0.2 * rate, (load * system.slots - system.busy_slots(at) - added) / length)
    edited_after = time_for(20, rate, length) / 2
    risen_after = 2 * edited_after

    def set_timeouts(n8n):
        for workflow in callers:
            nodes = tuple(
                replace(n, timeout_seconds=timeout_factor * factor * n.seconds) if n.host == host else n
                for n in workflow.nodes
            )
            n8n.edit(replace(workflow, nodes=nodes, version=n8n.workflows[workflow.id].version + 1))

    def follow_up(n8n):
        ends = []
        n8n.after(edited_after, lambda: set_timeouts(n8n))
        n8n.after(risen_after, lambda: ends.append(more_traffic(system, at, callers, extra)(n8n)))
        return lambda: [end() for end in ends]

    # Calls that time out are the same service's fault, and so is a finding that says so.
    failing = Cause(("downstream_failing",), ("downstream",), **of_service(system, host))
    return Incident(
        "slow-then-timeout",
        f"{slow.story}; a timeout is set at +{edited_after:.0f} s, and {extra:.3g} more runs a second arrive "
        f"from +{risen_after:.0f} s",
        risen_after + time_to_back_up(system, at, load, system.slots, length),
        together(slow.begin, follow_up),
        "backlog",
        (*slow.causes, replace(failing, holds=lambda round_: round_.damage.with_errors >= 15)),
        tolerated=failing.findings,
        more_per_second=extra,
    )


def waiting_code(system, at, workflow, factor):
    """A workflow's Code node waits for an API that has become slow. It takes no CPU, and shows no host."""
    usual = sum(n.mean_seconds for n in workflow.nodes if not n.host and not n.blocks)
    added = (factor - 1) * usual * (1 + workflow.most_items) / 2 * system.rate(at, [workflow])
    seconds, load = _time_to_hurt(system, at, [workflow], added)
    cause = Cause(
        ("downstream_slow",),
        ("downstream",),
        victims=ids_of([workflow]),
        workflow_will_do=True,
        reasons=NOT_SATURATED,
        never=(*NOT_CAPACITY, "blame_cpu"),
    )
    return Incident(
        "code-waits",
        f"the Code node of {workflow.id} waits {factor:.1f} times as long, {load:.1f} times the slots",
        seconds,
        setting(lambda n8n: n8n, slow_code={workflow.id: factor}),
        "slowness or backlog",
        (cause,),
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
        filling + max(SHORTEST_SECONDS, 20 * length_of(system, at, callers)),
        begin,
        "hanging",
        (
            Cause(
                ("slots_hung",),
                ("downstream", "self"),
                **of_service(system, host) | {"workflow_will_do": True},
            ),
        ),
        tolerated=("downstream_slow",),
    )
