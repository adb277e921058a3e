"""The outline of one execution: where its time went, node by node, and how it failed."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from n8n_vitals.collectors.payloads.errors import category_of, code_of, requested_host
from n8n_vitals.collectors.payloads.flatted import UndecodableError, Value, label, parse_flatted
from n8n_vitals.collectors.payloads.nodes import MAX_NODES, Node, describe
from n8n_vitals.model.readings.executions import Execution, NodeTrace, Trace

MAX_RUNS = 5000
MAX_ITEMS = 5000
"""Node runs, and output items searched for errors, in one execution."""

MAX_TRACED_NODES = 40

PAUSE_SECONDS = 30.0
"""Time in no node that, in a workflow with a Wait node, can only be a pause."""


@dataclass(slots=True)
class _Run:
    start: float
    seconds: float
    own_seconds: float
    task: Value


def trace_of(execution: Execution, payload: str, definitions: Mapping[str, Node]) -> Trace:
    """Raises UndecodableError unless `payload` is an execution's data."""
    result = parse_flatted(payload)["resultData"]
    if not result.is_object:
        raise UndecodableError
    run_data, error = result["runData"], result["error"]
    runs = _runs(run_data)
    failed_name = _failed_node(result, runs)
    if failed_name is not None:
        runs.setdefault(failed_name, [])
    # With no definition a node's kind is unknown, and calling it a call would blame a service for it.
    nodes = {name: definitions.get(name) or Node(kind="compute") for name in runs}
    if failed_name is not None and failed_name not in definitions and _is_node(error["node"]):
        nodes[failed_name] = describe(error["node"])
    _take_out_sub_nodes(runs, nodes)

    traces = []
    items_left = MAX_ITEMS
    for name, node in nodes.items():
        errors = [run.task["error"] for run in runs[name] if run.task["error"]]
        if name == failed_name:
            errors.insert(0, error)
        if node.kind == "call" and node.continues:
            for item in _output_items(runs[name], items_left):
                items_left -= 1
                errors += [e for e in (item["json"]["error"], item["error"], item["json"]["details"]) if e]
        traces.append(_node_trace(name, node, runs[name], run_data, errors, failed=name == failed_name))

    if _has_paused(execution, runs, nodes):
        execution = replace(execution, resumed=True)
    category = None
    if error and execution.status != "success":
        failed = None if failed_name is None else nodes[failed_name]
        category = category_of(error, failed, started=execution.started_stamp is not None)
    return Trace(execution, _startup_seconds(execution, runs), _most_telling(traces), category)


def _runs(run_data: Value) -> dict[str, list[_Run]]:
    runs: dict[str, list[_Run]] = {}
    left = MAX_RUNS
    for name, tasks in run_data.members(MAX_NODES):
        for task in tasks.elements(left):
            left -= 1
            start_ms, run_ms = task["startTime"].number, task["executionTime"].number
            if start_ms is not None and run_ms is not None:
                seconds = max(0.0, run_ms / 1000)
                runs.setdefault(name, []).append(_Run(start_ms / 1000, seconds, seconds, task))
    for node_runs in runs.values():
        node_runs.sort(key=lambda run: run.start)
    return runs


def _failed_node(result: Value, runs: Mapping[str, list[_Run]]) -> str | None:
    if not result["error"]:
        return None
    # An error from a sub-workflow names a node of that workflow, which has no run here.
    named, last = result["error"]["node"]["name"].text, result["lastNodeExecuted"].text
    for name in (named, last):
        if name in runs and runs[name][-1].task["error"]:
            return name
    return named if named and _is_node(result["error"]["node"]) else None


def _is_node(value: Value) -> bool:
    """Code can throw any object, so an error's `node` may be customers' data."""
    return bool(re.fullmatch(r"[\w@/.-]*n8n-nodes[\w-]*\.\w+|CUSTOM\.\w+", value["type"].text[:200]))


def _take_out_sub_nodes(runs: Mapping[str, list[_Run]], nodes: Mapping[str, Node]) -> None:
    """A sub-node's run counts against its parent only if it ran inside it; newer agents run tools outside."""
    for name, node in nodes.items():
        for parent in node.parents:
            parent_runs = runs.get(parent, []) if parent != name else []
            for run in runs[name] if parent_runs else ():
                index = bisect_right(parent_runs, run.start, key=lambda outer: outer.start) - 1
                if index >= 0 and run.start < (outer := parent_runs[index]).start + outer.seconds:
                    outer.own_seconds = max(0.0, outer.own_seconds - run.seconds)


def _output_items(runs: list[_Run], limit: int) -> list[Value]:
    items: list[Value] = []
    for run in runs:
        # The error output is the last one.
        for output in reversed(list(run.task["data"]["main"].elements(4))):
            items += output.elements(limit - len(items))
    return items


def _input_items(task: Value, run_data: Value) -> int:
    source = task["source"][0]
    previous = run_data[source["previousNode"].text][int(source["previousNodeRun"].number or 0)]
    return max(1, len(previous["data"]["main"][int(source["previousNodeOutput"].number or 0)]))


def _node_trace(
    name: str, node: Node, runs: list[_Run], run_data: Value, errors: list[Value], *, failed: bool
) -> NodeTrace:
    code = host = None
    if node.kind == "call":
        codes = Counter(filter(None, map(code_of, errors)))
        if codes:
            code = code_of(errors[0]) if failed else "429" if "429" in codes else None
            code = code or codes.most_common(1)[0][0]
        host = next(filter(None, map(requested_host, errors[:10])), node.host)
    once = node.runs_once or bool(node.parents)
    return NodeTrace(
        name=label(name),
        type=node.type,
        kind=node.kind,
        seconds=round(sum(run.own_seconds for run in runs), 3),
        runs=max(1, len(runs)),
        items=max(1, len(runs) if once else sum(_input_items(run.task, run_data) for run in runs)),
        host=host,
        code=code,
        failed=failed,
        retries=node.retries,
    )


def _most_telling(traces: list[NodeTrace]) -> tuple[NodeTrace, ...]:
    """In their order of execution."""
    ranked = sorted(traces, key=lambda t: (t.failed, bool(t.code), t.kind == "call", t.seconds), reverse=True)
    kept = {id(trace) for trace in ranked[:MAX_TRACED_NODES]}
    return tuple(trace for trace in traces if id(trace) in kept)


def _has_paused(execution: Execution, runs: Mapping[str, list[_Run]], nodes: Mapping[str, Node]) -> bool:
    """After a pause n8n 1.x overwrites `startedAt`, and 2.x keeps it."""
    started, run_seconds = execution.started_stamp, execution.run_seconds
    if started is None or run_seconds is None or not any(node.kind == "sleep" for node in nodes.values()):
        return False
    every_run = [run for node_runs in runs.values() for run in node_runs]
    if execution.mode != "retry" and any(run.start < started - 1 for run in every_run):
        return True
    return run_seconds - sum(run.own_seconds for run in every_run) > PAUSE_SECONDS


def _startup_seconds(execution: Execution, runs: Mapping[str, list[_Run]]) -> float | None:
    started = execution.started_stamp
    if started is None or execution.resumed:
        return None
    starts = [run.start for node_runs in runs.values() for run in node_runs if run.start >= started - 0.001]
    return round(max(0.0, min(starts) - started), 3) if starts else None
