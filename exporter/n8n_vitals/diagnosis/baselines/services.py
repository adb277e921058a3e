"""Which services a workflow spends its time in."""

from collections import defaultdict

from n8n_vitals.diagnosis.baselines.responsiveness import startups_are_fresh
from n8n_vitals.diagnosis.baselines.usual import name_and_type, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.readings.executions import NodeKind

COMPUTE = "(compute)"
"""Stands for the workers themselves, whose nodes are tested together like the calls to a service."""

CALLS_ANY_HOST = ("httpRequest", "httpRequestTool", "toolHttpRequest", "graphql", "rssFeedRead")
MAX_DEPTH = 3


def service_of(
    view: BaselineView, workflow_id: str, key: str, kind: NodeKind | None, host: str | None
) -> str | None:
    """For a node's key. None for time that is no service's: a pause, a sub-workflow, or this n8n's queue."""
    name, node_type = name_and_type(key)
    if kind != "call":
        return COMPUTE if kind == "compute" else None
    if any(step.calls_webhook and step.name == name for step in view.steps_of(workflow_id)):
        return None
    shares_nothing = not node_type or node_type.endswith(CALLS_ANY_HOST)
    return host or (service_of_node(workflow_id, name) if shares_nothing else node_type)


def service_of_node(workflow_id: str, name: str | None) -> str:
    """Of a node that may call any host, where no host is known."""
    return f"{workflow_id}/{name}"


def time_by_service(view: BaselineView, workflow_id: str, depth: int = 0) -> dict[str, float]:
    """The parts of a usual run, with those of its sub-workflows. Without traces, each step has the same."""
    if workflow_id in view.service_shares:
        return view.service_shares[workflow_id]
    steps, workflow = view.steps_of(workflow_id), view.workflows.get(workflow_id)
    known = view.baselines.of(workflow_id).nodes
    nodes = [
        (key, n.kind, n.host, n.usual.mean_seconds * n.usual.count) for key, n in known.items() if n.kind
    ]
    # Where only failed runs are saved, their traces end early.
    if not any(seconds for *_, seconds in nodes) or (steps and not view.baselines.of(workflow_id).has_traces):
        keys = ((node_key(step), step) for step in steps)
        nodes = [(key, s.kind, s.host or (known[key].host if key in known else None), 1.0) for key, s in keys]
    total = sum(seconds for *_, seconds in nodes)
    shares: defaultdict[str, float] = defaultdict(float)
    if not nodes and workflow and workflow.steps is not None:
        shares[COMPUTE] = 1.0
    elif (
        nodes
        and not view.baselines.of(workflow_id).has_traces
        and not startups_are_fresh(view, view.baselines)
    ):
        shares[COMPUTE] = 0.0  # Any node may keep a worker busy, and nothing shows that none does.
    for key, kind, host, seconds in nodes:
        if service := service_of(view, workflow_id, key, kind, host):
            shares[service] += seconds / total
        elif kind == "subworkflow" and depth < MAX_DEPTH:
            child = next((s.target_workflow_id for s in steps if s.name == name_and_type(key)[0]), None)
            for service, share in time_by_service(view, child, depth + 1).items() if child else ():
                shares[service] += share * seconds / total
    view.service_shares[workflow_id] = dict(shares)
    return view.service_shares[workflow_id]
