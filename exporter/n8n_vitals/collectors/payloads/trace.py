"""The outline of one execution: where its time went, node by node, and how it failed."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from n8n_vitals.collectors.payloads.errors import (
    Classified,
    StoredError,
    category_of,
    classify,
    digest_of,
    is_stop,
    is_timeout,
    requested_host,
)
from n8n_vitals.collectors.payloads.events import event_digest
from n8n_vitals.collectors.payloads.flatted import UndecodableError, Value, label, parse_flatted
from n8n_vitals.collectors.payloads.model_calls import model_call
from n8n_vitals.collectors.payloads.nodes import Node, describe
from n8n_vitals.collectors.payloads.outlets import layout_of, outlets_of
from n8n_vitals.collectors.payloads.own_calls import is_called_by_n8n, started_runs
from n8n_vitals.collectors.payloads.runs import (
    MAX_CLASSIFIED,
    ErrorFinder,
    Run,
    Runs,
    input_items,
    runs_of,
    take_out_sub_nodes,
)
from n8n_vitals.collectors.payloads.shortfalls import with_shortfalls
from n8n_vitals.model.readings.executions import HTTP_REQUEST, ErrorCategory, Execution, NodeTrace, Trace

MAX_TRACED_NODES = 40

PAUSE_SECONDS = 30.0
"""Time in no node that, in a workflow with a Wait node, can only be a pause."""


@dataclass(frozen=True, slots=True)
class _Failure:
    """What ended the execution."""

    name: str
    """Of the node that it is put down to."""
    error: StoredError
    classified: Classified
    origin: Node
    """The node that raised it: that same node, or a node of the sub-workflow that it ran."""


def trace_of(
    execution: Execution, payload: str, definitions: Mapping[str, Node], *, with_event: bool = True
) -> Trace:
    """Raises UndecodableError unless `payload` is an execution's data. The event is a quarter of the cost."""
    result = parse_flatted(payload)["resultData"]
    if not result.is_object:
        raise UndecodableError
    error = StoredError(result["error"])
    runs = runs_of(result["runData"])
    if _has_timed_out(execution, error, runs):
        execution = replace(execution, timed_out=True)
    failed_name = (
        _struck_node(execution, runs, definitions) if execution.timed_out else _failed_node(result, runs)
    )
    if failed_name is not None:
        runs.setdefault(failed_name, [])
    # With no definition a node's kind is unknown, and calling it a call would blame a service for it.
    nodes = {name: definitions.get(name) or Node(kind="compute") for name in runs}
    if failed_name is not None and failed_name not in definitions and _is_node(error.value["node"]):
        nodes[failed_name] = describe(error.value["node"])
    take_out_sub_nodes(runs, nodes)

    failure = None
    if failed_name is not None and execution.timed_out:
        failure = _Failure(failed_name, error, Classified("execution_timeout"), nodes[failed_name])
    elif failed_name is not None and execution.status != "canceled":
        failure = _failure(failed_name, error, runs, nodes)
    finder = ErrorFinder()
    traces = [
        _node_trace(name, nodes, runs[name], result["runData"], finder, failure, execution) for name in nodes
    ]
    if _has_paused(execution, runs, nodes):
        execution = replace(execution, resumed=True)
    trigger = next((runs[n][0].task for n in runs if nodes[n].kind == "trigger" and runs[n]), Value(None))
    succeeded = execution.status == "success"
    trace = Trace(
        execution,
        _startup_seconds(execution, runs),
        _most_telling(traces),
        _category(execution, error, failure),
        event=event_digest(trigger) if with_event else None,
        outlets=outlets_of(runs, definitions) if succeeded else (),
        layout=layout_of(definitions) if succeeded else 0,
        called_by_n8n=is_called_by_n8n(trigger),
    )
    return trace if succeeded else with_shortfalls(trace, error.message, payload, definitions)


def _category(execution: Execution, error: StoredError, failure: _Failure | None) -> ErrorCategory | None:
    if execution.timed_out:
        return "timeout"
    if not error.value or execution.status in ("success", "canceled"):
        return None
    origin = failure.origin if failure else None
    return category_of(error, origin, started=execution.started_stamp is not None)


def _failed_node(result: Value, runs: Runs) -> str | None:
    if not result["error"]:
        return None
    # An error from a sub-workflow names a node of that workflow, which has no run here.
    named, last = result["error"]["node"]["name"].text, result["lastNodeExecuted"].text
    for name in (last, named):
        if name in runs and runs[name][-1].task["error"]:
            return name
    return named if named and _is_node(result["error"]["node"]) else None


def _has_timed_out(execution: Execution, error: StoredError, runs: Runs) -> bool:
    """For a timeout a 2.x worker stores no error, or that of the node it broke off. A Stop has its own."""
    if execution.status != "canceled":
        return False
    # A sub-workflow is also canceled along with its parent, for whichever reason.
    return is_timeout(error) or (bool(runs) and not is_stop(error) and execution.mode != "integrated")


def _struck_node(execution: Execution, runs: Runs, definitions: Mapping[str, Node]) -> str | None:
    """The node that was running when the execution timed out. Adds its run, if n8n did not store that."""
    if not runs or execution.stopped_stamp is None:
        return None
    name, last = max(((name, node_runs[-1]) for name, node_runs in runs.items()), key=lambda it: it[1].end)
    broken_off = [n for n in runs if runs[n][-1].task["executionStatus"].text == "canceled"]
    unexplained = execution.stopped_stamp - last.end
    if broken_off or unexplained < last.seconds / 2:
        return broken_off[0] if broken_off else name
    outputs = definitions[name].successors if name in definitions else ()
    following = {n for index, names in enumerate(outputs) if last.task["data"]["main"][index] for n in names}
    if len(following) != 1:
        return None
    struck = following.pop()
    runs.setdefault(struck, []).append(Run(last.end, unexplained, unexplained, Value(None)))
    return struck


def _failure(name: str, error: StoredError, runs: Runs, nodes: Mapping[str, Node]) -> _Failure:
    """An agent or a chain fails with its model's error, so the failure is put down to the model."""
    for _ in range(len(nodes)):
        passed_on = (
            (sub_name, sub_error)
            for sub_name, node in nodes.items()
            if name in node.parents and runs[sub_name]
            if (sub_error := StoredError(runs[sub_name][-1].task["error"])).value
            and (sub_error.message in error.messages or set(sub_error.messages) & set(error.messages))
        )
        if (found := next(passed_on, None)) is None:
            break
        name, error = found
    origin = nodes[name]
    if origin.kind == "subworkflow" and _is_node(error.value["node"]):
        origin = describe(error.value["node"])
    return _Failure(name, error, classify(error, origin), origin)


def _is_node(value: Value) -> bool:
    """Code can throw any object, so an error's `node` may be customers' data."""
    return bool(re.fullmatch(r"[\w@/.-]*n8n-nodes[\w-]*\.\w+|CUSTOM\.\w+", value["type"].text[:200]))


def _node_trace(
    name: str,
    nodes: Mapping[str, Node],
    runs: list[Run],
    run_data: Value,
    finder: ErrorFinder,
    failure: _Failure | None,
    execution: Execution,
) -> NodeTrace:
    node = nodes[name]
    errors: list[StoredError] = []
    pause_seconds = 0.0
    for run in runs:
        found = finder.errors_in(run, node)
        if node.retries and node.pause_seconds and (found or run.sub_node_failed):
            pause_seconds += node.pause_seconds * min(node.tries - 1, run.own_seconds // node.pause_seconds)
        # What a parent only passes on is its sub-node's error, and is counted there.
        if not run.sub_node_failed:
            errors += found
    if execution.status == "canceled":
        errors = []  # Those of the nodes that were broken off are no failure of theirs.
    calls = [call for run in runs if (call := model_call(run.task, node))]
    paused = node.waits_for_person and not errors
    once = node.runs_once or bool(node.parents)
    trace = NodeTrace(
        name=label(name),
        type=node.type,
        kind="sleep" if paused else node.kind,
        seconds=round(sum(run.own_seconds for run in runs), 3),
        runs=max(1, len(runs)),
        items=max(1, len(runs) if once else sum(input_items(run.task, run_data) for run in runs)),
        host=next((call.host for call in calls if call.host), node.host),
        credential=node.credential,
        retries=node.retries or any(nodes[parent].retries for parent in node.parents if parent in nodes),
        retry_pause_seconds=round(pause_seconds, 3),
        language=node.language,
        model=calls[-1].model if calls else node.model,
        input_tokens=sum(call.input_tokens for call in calls),
        output_tokens=sum(call.output_tokens for call in calls),
        tokens_estimated=any(call.estimated for call in calls),
        failed_calls=len(errors),
        in_loop=node.in_loop,
        started_runs=started_runs(runs) if node.type == HTTP_REQUEST else 0,
    )
    if failure is not None and failure.name == name:
        origin = failure.origin
        trace = replace(
            trace,
            host=trace.host or origin.host,
            credential=trace.credential or origin.credential,
            failed=True,
            failed_calls=max(1, len(errors)),
        )
        return _with_error(trace, failure.error, failure.classified)
    if not errors:
        return trace
    classified = [classify(error, node) for error in errors[:MAX_CLASSIFIED]]
    # A service that refuses some items tells more than a 404 for the others.
    counts = Counter(classified)
    chosen = max(counts, key=lambda c: (c.kind in ("rate_limit", "quota"), c.kind != "own", counts[c]))
    return _with_error(trace, errors[classified.index(chosen)], chosen)


def _with_error(trace: NodeTrace, error: StoredError, classified: Classified) -> NodeTrace:
    host = requested_host(error) if trace.kind == "call" else None
    digest = digest_of(error, classified)
    return replace(
        trace, host=host or trace.host, code=classified.code, error_kind=classified.kind, error_digest=digest
    )


def _most_telling(traces: list[NodeTrace]) -> tuple[NodeTrace, ...]:
    """In their order of execution."""
    if len(traces) <= MAX_TRACED_NODES:
        return tuple(traces)
    ranked = sorted(
        traces,
        key=lambda t: (
            t.failed,
            t.kind == "trigger",
            bool(t.error_kind),
            bool(t.model),
            t.kind == "call",
            t.seconds,
        ),
        reverse=True,
    )
    kept = {id(trace) for trace in ranked[:MAX_TRACED_NODES]}
    return tuple(trace for trace in traces if id(trace) in kept)


def _has_paused(execution: Execution, runs: Runs, nodes: Mapping[str, Node]) -> bool:
    """After a pause n8n 1.x overwrites `startedAt`, and 2.x keeps it."""
    if any(nodes[name].waits_for_person and not run.task["error"] for name in runs for run in runs[name]):
        return True
    started, run_seconds = execution.started_stamp, execution.run_seconds
    if started is None or run_seconds is None or not any(node.kind == "sleep" for node in nodes.values()):
        return False
    every_run = [run for node_runs in runs.values() for run in node_runs]
    if execution.mode != "retry" and any(run.start < started - 1 for run in every_run):
        return True
    return run_seconds - sum(run.own_seconds for run in every_run) > PAUSE_SECONDS


def _startup_seconds(execution: Execution, runs: Runs) -> float | None:
    started = execution.started_stamp
    if started is None or execution.resumed:
        return None
    starts = [run.start for node_runs in runs.values() for run in node_runs if run.start >= started - 0.001]
    return round(max(0.0, min(starts) - started), 3) if starts else None
