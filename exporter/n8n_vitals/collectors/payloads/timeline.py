"""When each node of one execution ran, and which other executions it is related to."""

import re
from collections.abc import Iterator, Mapping

from n8n_vitals.collectors.payloads.flatted import Value, label, parse_flatted
from n8n_vitals.collectors.payloads.nodes import Node
from n8n_vitals.collectors.payloads.runs import MAX_ITEMS, runs_of
from n8n_vitals.collectors.payloads.trace import trace_of
from n8n_vitals.model.readings.executions import Execution
from n8n_vitals.model.timeline import NodeTimeline, RelatedRun, Timeline

MAX_SUB_RUNS = 10
"""Listed for each node."""


def timeline_of(execution: Execution, payload: str, definitions: Mapping[str, Node]) -> Timeline:
    """Raises UndecodableError unless `payload` is an execution's data."""
    trace = trace_of(execution, payload, definitions)
    root = parse_flatted(payload)
    parent = _related(root["parentExecution"])
    nodes = []
    for name, runs in runs_of(root["resultData"]["runData"]).items():
        tasks = [run.task for run in runs]
        node = definitions.get(name) or Node(kind="compute")
        sub_runs = dict.fromkeys(_sub_runs(tasks)) if node.kind == "subworkflow" else {}
        counted = sum(int(task["metadata"]["subExecutionsCount"].number or 0) for task in tasks)
        parent = parent or _related(tasks[0]["metadata"]["parentExecution"])
        nodes.append(
            NodeTimeline(
                label(name),
                tuple((run.start, run.seconds) for run in runs if run.start),
                label(node.parents[0]) if node.parents else None,
                tuple(sub_runs)[:MAX_SUB_RUNS],
                max(counted, len(sub_runs)),
            )
        )
    # n8n stores no run for the node that a timeout struck, but the trace has worked out its time.
    for struck in trace.nodes if trace.execution.timed_out else ():
        if struck.failed and all(node.name != struck.name for node in nodes):
            start = (execution.stopped_stamp or 0.0) - struck.seconds
            nodes.append(NodeTimeline(struck.name, ((start, struck.seconds),)))
    return Timeline(trace, tuple(nodes), parent)


def _sub_runs(tasks: list[Value]) -> Iterator[RelatedRun]:
    """n8n notes one on the node's run, on each output item where it ran once for each, or on the error."""
    for task in tasks:
        items = task["data"]["main"][0].elements(MAX_ITEMS // len(tasks))
        places = [holder["metadata"]["subExecution"] for holder in (task, *items)]
        yield from filter(None, map(_related, (*places, task["error"], task["error"]["errorResponse"])))


def _related(value: Value) -> RelatedRun | None:
    """Only what has the shape of n8n's ids, since a payload can hold anything."""
    execution_id, workflow_id = value["executionId"].text, value["workflowId"].text
    if not re.fullmatch("[1-9][0-9]{0,14}", execution_id):
        return None
    return RelatedRun(
        int(execution_id), workflow_id if re.fullmatch("[A-Za-z0-9_-]{1,36}", workflow_id) else None
    )
