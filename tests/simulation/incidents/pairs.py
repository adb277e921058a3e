"""Two faults at once. The one that holds the slots must lead, and the other may be named beside it."""

from dataclasses import replace

from tests.simulation.incidents.common import ids_of, setting, together
from tests.simulation.incidents.failures import throttled
from tests.simulation.model import RATE_LIMIT


def both(kind, first, second, second_leads=lambda round_: False):
    [cause] = second.causes
    return replace(
        first,
        kind=kind,
        story=f"{first.story}; and {second.story}",
        begin=together(first.begin, second.begin),
        causes=(*first.causes, replace(cause, holds=second_leads)),
        second=cause,
        tolerated=first.tolerated + second.tolerated,
        speed_target=None,
    )


def overload_and_429(system, at, overload, tiny, host):
    """Another path of the same host refuses the tiny workflow's calls at once."""
    refusing = throttled(system, at, host, 1.0)
    second = replace(
        refusing,
        story=f"{host} answers only {tiny.id} with 429",
        begin=setting(
            lambda n8n: n8n.services[host], error=RATE_LIMIT, error_ratio=1.0, errors_only_for=tiny.id
        ),
        causes=(replace(refusing.causes[0], victims=ids_of([tiny])),),
        tolerated=(),
    )
    return both("overload-and-429", overload, second)


def overload_and_slow(system, at, overload, slow):
    """The slowdown may lead if it adds more slots than the traffic, or if the load would fit without it."""
    usual = system.busy_slots(at)

    def slowdown_leads(round_):
        load = round_.load
        unslowed = load.slots - load.slowed_slots
        return load.slowed_slots >= unslowed - usual or unslowed <= round_.workers * load.concurrency

    return both("overload-and-slow", overload, slow, slowdown_leads)


def slow_and_failing(slow, failing):
    """While no job waits, neither holds the slots, and either may lead."""
    return both("slow-and-failing", slow, failing, lambda round_: round_.waiting == 0)
