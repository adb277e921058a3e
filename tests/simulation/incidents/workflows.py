"""Workflows that take the workers for themselves: by computing, or by starting their own runs."""

import math
from dataclasses import replace

from tests.simulation.case import Cause, Incident
from tests.simulation.incidents.common import NO_LEVER, NOT_A_SERVICE, ids_of, time_to_back_up
from tests.simulation.system import Node, Workflow

OWN_HOST = "n8n.example.com"
_CPU = Cause(("worker_cpu_bound",), ("self",), never=NOT_A_SERVICE)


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
        time_to_back_up(system, at, load, system.slots, length),
        begin,
        "backlog",
        (_CPU,),
    )


def new_cpu_bound(system, at, run_seconds, load, saves_successes=True):
    """A workflow with no past is published, and needs `load` times the workers' event loops."""
    nodes = (
        Node("Set", 0.3 * run_seconds, sigma=0.2, blocks=True),
        Node("Crypto", 0.7 * run_seconds, sigma=0.2, blocks=True),
    )
    workflow = Workflow("new", load * system.workers / run_seconds, nodes, saves_successes)

    def begin(n8n):
        n8n.edit(workflow)
        return n8n.add_traffic({workflow.id: workflow.per_second}).stop

    return Incident(
        "new-cpu-bound",
        f"a new workflow computes for {run_seconds:.2g} s a run, {load:.1f} times what the workers can",
        time_to_back_up(system, at, load, system.slots, run_seconds * system.concurrency),
        begin,
        "backlog",
        (_CPU,),
        more_per_second=workflow.per_second,
    )


def calling_itself(workflow, calls, **call):
    """With a last node that calls the workflow's own webhook."""
    notify = Node("Notify", 0.05, OWN_HOST, triggers=workflow.id, calls=calls, **call)
    return replace(workflow, nodes=(*(node for node in workflow.nodes if not node.triggers), notify))


def runaway(system, at, workflow, calls, url_readable, gets_default_answer=True):
    """An edit adds the calling node. If the workflow has one already, its input now makes it call."""
    edited = not any(node.triggers for node in workflow.nodes)
    call = {"url_readable": url_readable, "gets_default_answer": gets_default_answer}
    looping = replace(calling_itself(workflow, calls, **call), version=workflow.version + edited)
    length, growth = looping.mean_seconds, calls - 1
    filling = length / math.log(calls) * math.log1p(growth * system.slots / system.busy_slots(at, [workflow]))
    cause = Cause(
        ("workflow_runaway",),
        ("self",),
        victims=ids_of([workflow]),
        reasons=(None, "self_trigger"),
        never=NO_LEVER,
    )
    return Incident(
        "runaway" if url_readable else "runaway-hidden",
        f"{workflow.id} calls its own webhook {calls:.1f} times a run" + ", after an edit" * edited,
        filling + time_to_back_up(system, at, calls, system.slots, length),
        lambda n8n: n8n.edit(looping) or (lambda: n8n.edit(workflow)),
        "backlog",
        (cause,),
        more_per_second=calls * system.slots / length,
    )
