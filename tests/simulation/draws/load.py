"""Draws overloads, lost workers, and workflows that take the workers for themselves."""

import math

from tests.simulation.deployments import between
from tests.simulation.incidents import capacity, failures, pairs, slowness, workflows
from tests.simulation.system import Node, Workflow


def overload(draw):
    return capacity.overload(draw.system, draw.at, draw.workflows(), between(draw.random, 1.3, 3))


def gradual_overload(draw):
    chosen, load = draw.workflows(), between(draw.size, 1.3, 3)
    ramp = between(draw.size, 0.7, 4) * capacity.overload(draw.system, draw.at, chosen, load).seconds
    return capacity.overload(draw.system, draw.at, chosen, load, ramp)


def lost_workers(draw):
    system = draw.system
    left = math.floor(system.busy_slots(draw.at) / between(draw.random, 1.3, 3) / system.concurrency)
    return capacity.lost_workers(system, draw.at, left) if left else None


def overload_and_429(draw):
    workflow, load = draw.workflow(), between(draw.size, 1.3, 3)
    host = draw.host_of(workflow)
    rate = between(draw.size, 0.02, 0.2) * draw.system.slots / workflow.mean_seconds
    tiny = Workflow("tiny", rate, (Node("Look up", 0.01 * workflow.mean_seconds, host, sigma=0.3),))
    system = draw.system = draw.system.with_workflow(tiny)
    return pairs.overload_and_429(
        system, draw.at, capacity.overload(system, draw.at, [workflow], load), tiny, host
    )


def overload_and_broken(draw):
    system, at, busy, broken = draw.system, draw.at, draw.workflow(), draw.workflow()
    if busy is broken:
        return None
    first = capacity.overload(system, at, [busy], between(draw.size, 1.5, 3))
    return pairs.both("overload-and-broken", first, failures.broken_workflow(system, at, broken))


def overload_and_slow(draw):
    slow = slowness.slow_service(draw.system, draw.at, draw.slow_host(), between(draw.size, 1.2, 2))
    return pairs.overload_and_slow(draw.system, draw.at, overload(draw), slow)


def cpu_bound(draw):
    system, workflow, load = draw.system, draw.workflow(), between(draw.random, 1.3, 2.5)
    # A longer block would cost the worker its locks, which is another incident.
    if load * system.slots / system.rate(draw.at, [workflow]) <= 40:
        return workflows.cpu_bound(system, draw.at, workflow, load)
    return None


def new_cpu_bound(draw):
    system = draw.system
    seconds, load = between(draw.size, 0.1, 40 / system.concurrency), between(draw.size, 1.3, 2.5)
    return workflows.new_cpu_bound(system, draw.at, seconds, load, draw.workflow().saves_successes)


def runaway(draw, url_readable):
    workflow, calls = draw.workflow(), between(draw.size, 1.1, 2)
    if workflow.period_seconds or workflow.caller_waits:
        return None
    if draw.size.random() < 0.5:
        workflow = workflows.calling_itself(workflow, 0.0, url_readable=url_readable)
        draw.system = draw.system.with_workflow(workflow)
    gets_default_answer = draw.size.random() < 0.6
    return workflows.runaway(draw.system, draw.at, workflow, calls, url_readable, gets_default_answer)
