"""Draws services that slow down or have a limit."""

import math
from dataclasses import replace

from tests.simulation.deployments import between
from tests.simulation.draws.draw import BUSIEST
from tests.simulation.incidents import failures, limits, pairs, slowness
from tests.simulation.system import Node

BAND = (0.55, 0.85)
"""Of the free slots. A limit there slows the calls only a little, and yet no worker helps."""


def _busy_at_times(draw, factor, slowed_slots):
    """Most fleets have slots to spare. In half the cases, traffic is such that the slowdown uses them up."""
    if draw.size.random() < 0.5:
        growth = 1 + (factor - 1) * slowed_slots / draw.system.busy_slots(draw.at)
        draw.fill(min(0.7, between(draw.size, 1.3, 2.5) / growth))


def slow(draw):
    factor, host = between(draw.size, 3, 20), draw.slow_host()
    _busy_at_times(draw, factor, draw.system.calls_at_once(draw.at, host))
    return slowness.slow_service(draw.system, draw.at, host, factor)


def slow_4x(draw):
    return slowness.slow_service(draw.system, draw.at, draw.slow_host(), 4, "slow-4x")


def _share_of(draw, host):
    return draw.system.calls_at_once(draw.at, host) / draw.system.busy_slots(draw.at)


def mildly_slow(draw):
    """On a fleet so busy that the slowdown takes the load past the slots."""
    factor, host = between(draw.size, 1.2, 3), draw.slow_host()
    growth = 1 + (factor - 1) * _share_of(draw, host)
    ratio = min(BUSIEST, between(draw.random, 1.1, 1.6) / growth)
    if ratio * growth < 1.07 or not draw.fill(ratio):
        return None
    return slowness.slow_service(draw.system, draw.at, host, factor, "slow-mild")


def gradually_slow(draw):
    factor, host = between(draw.size, 2, 12), draw.slow_host()
    _busy_at_times(draw, factor, draw.system.calls_at_once(draw.at, host))
    ramp = between(draw.size, 0.7, 4) * slowness.slow_service(draw.system, draw.at, host, factor).seconds
    return slowness.slow_service(draw.system, draw.at, host, factor, "slow-gradual", ramp)


def slow_then_timeout(draw):
    """At the service's usual speed, the risen traffic would still fit the slots."""
    system, at, host = draw.system, draw.at, draw.slow_host()
    factor, load, callers = between(draw.size, 3, 8), between(draw.size, 1.3, 2), system.callers(host)
    incident = slowness.slow_then_timeout(system, at, host, factor, between(draw.size, 2, 6), load)
    risen = system.busy_slots(at, callers) * incident.more_per_second / system.rate(at, callers)
    return incident if system.busy_slots(at) + risen <= 0.8 * system.slots else None


def slow_and_failing(draw):
    system, slow_host, other = draw.system, draw.slow_host(), draw.host()
    if set(system.callers(slow_host)) & set(system.callers(other)):
        spared = [w for w in system.workflows if not any(node.host == slow_host for node in w.nodes)]
        if not spared:
            return None
        other = draw.host_of(max(spared, key=lambda workflow: workflow.per_second))
    # A run that fails early never reaches the slow call, so enough must be left that do.
    both = [w for w in system.callers(slow_host) if any(node.host == other for node in w.nodes)]
    if system.calls_at_once(draw.at, slow_host, both) > system.calls_at_once(draw.at, slow_host) / 2:
        return None
    first = slowness.slow_service(system, draw.at, slow_host, between(draw.size, 3, 20))
    return pairs.slow_and_failing(first, failures.failing(system, draw.at, other))


def waiting_code(draw):
    """The workflow's longest call is made from a Code node."""
    workflow = draw.workflow()
    longest = max((node for node in workflow.nodes if node.host), key=lambda node: node.seconds)
    code = Node("Code", longest.seconds, sigma=longest.sigma, outlier_ratio=longest.outlier_ratio)
    nodes = (code if node is longest else node for node in workflow.nodes if node.name != code.name)
    draw.system = draw.system.with_workflow(replace(workflow, nodes=tuple(nodes)))
    factor, seconds = between(draw.size, 3, 20), code.mean_seconds * (1 + workflow.most_items) / 2
    _busy_at_times(draw, factor, seconds * draw.system.rate(draw.at, [workflow]))
    [workflow] = [w for w in draw.system.workflows if w.id == workflow.id]
    return slowness.waiting_code(draw.system, draw.at, workflow, factor)


def overloaded_service(draw):
    system, host = draw.system, draw.slow_host()
    lanes = math.ceil(1.5 * system.calls_at_once(draw.at, host))
    if lanes <= system.slots / 3:
        return limits.overloaded_service(system, draw.at, host, lanes, between(draw.random, 1.3, 2.5))
    return None


def _rise(draw, kind, lanes_of, load):
    """In three cases of four the limit was there all along, with room for the busiest hour."""
    system, workflow, latent = draw.system, draw.workflow(), draw.size.random() < 0.75
    host = draw.host_of(workflow)
    chosen = system.callers(host) if draw.random.random() < 0.4 else [workflow]
    lanes = max(1, round(lanes_of(host, chosen)))
    peak = sum(w.per_second * w.seconds_at(host) for w in system.workflows)
    if lanes < (peak + 2 * math.sqrt(peak) if latent else system.calls_at_once(draw.at, host)):
        return None
    if latent:
        draw.system = replace(system, limit=(host, lanes))
    return limits.rise_into_limit(draw.system, draw.at, chosen, host, lanes, load, kind)


def limit_anywhere(draw):
    ratio, load = between(draw.size, 0.1, 10), between(draw.size, 1.2, 3)
    return _rise(draw, "limit-anywhere", lambda *_: ratio * draw.system.slots, load)


def limit_in_band(draw):
    """A run spends only part of its time in the service. In two cases of three the limit allows for that."""
    system, at, ratio, load = draw.system, draw.at, draw.size.uniform(*BAND), between(draw.size, 1.2, 2.5)
    in_part = draw.size.random() < 2 / 3

    def lanes_of(host, chosen):
        share = system.calls_at_once(at, host, chosen) / system.busy_slots(at, chosen) if in_part else 1.0
        return ratio * (system.calls_at_once(at, host) + share * (system.slots - system.busy_slots(at)))

    return _rise(draw, "limit-in-band", lanes_of, load)


def overload_to_limit(draw):
    """The service's knee lies above the slots and below the load, so workers help only up to it."""
    system, at, load = draw.system, draw.at, between(draw.size, 2, 4)
    knee = between(draw.size, 1.25, load / 1.15)

    def lanes_of(host, chosen):
        share = system.calls_at_once(at, host, chosen) / system.busy_slots(at, chosen)
        extra = load * system.slots - system.busy_slots(at)
        return (system.calls_at_once(at, host) + share * extra) * knee / load

    return _rise(draw, "overload-to-limit", lanes_of, load)


def limit_appears(draw):
    host, ratio, load = draw.slow_host(), draw.size.uniform(0.1, 0.75), between(draw.size, 1.15, 2.5)
    lanes = max(1, round(ratio * draw.system.slots * _share_of(draw, host)))
    if not draw.fill(min(BUSIEST, load * lanes / _share_of(draw, host) / draw.system.slots)):
        return None
    if draw.system.calls_at_once(draw.at, host) < 1.15 * lanes:
        return None
    return limits.limit_appears(draw.system, draw.at, host, lanes)


def hung(draw):
    return slowness.hung_service(draw.system, draw.at, draw.host())
