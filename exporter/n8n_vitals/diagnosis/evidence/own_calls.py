"""Calls from workflows to webhooks of n8n, counted at both ends.

A run's data shows that it started workflows, or that n8n called it, but not which workflow was at the other
end. So each workflow is left with only those calls that no other workflow can account for.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from statistics import fmean, pstdev
from typing import NamedTuple

from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.readings.executions import HTTP_REQUEST, ExecutionsReading, NodeTrace, Trace

FEWEST_RUNS = 2

Starts = Callable[[NodeTrace], int]


def sure_starts(node: NodeTrace) -> int:
    return node.started_runs


def possible_starts(node: NodeTrace) -> int:
    """A webhook with an answer of its own leaves no mark on its caller."""
    return node.started_runs or (node.items if node.type == HTTP_REQUEST and node.host is None else 0)


class Calls(NamedTuple):
    """Of one workflow, within a stretch of time."""

    finished: int
    received: float
    """Its new runs that n8n asked for. Where no run of it could be read, all of them may be."""
    started: float = 0.0
    node: str | None = None
    """The one that started most."""
    runs_read: int = 0


def count_calls(view: BaselineView, seconds: float, starts: Starts) -> dict[str, Calls]:
    readings = view.recent(ExecutionsReading, seconds)
    if len(readings) < 2 or readings[-1].open_counts_capped:
        return {}
    traces = defaultdict[str, list[Trace]](list)
    for trace in view.traces_within(seconds):
        if trace.nodes:
            traces[trace.execution.workflow_id].append(trace)
    finished = Counter[str]()
    for tally in (tally for reading in readings[1:] for tally in reading.tallies):
        finished[tally.workflow_id] += tally.succeeded + tally.failed
    arrived = finished + _open_runs(readings[-1]) - _open_runs(readings[0])
    return {
        key: _calls(finished[key], arrived[key], traces[key], starts)
        if traces[key]
        else Calls(finished[key], arrived[key] * _may_have_webhook(view, key))
        for key in finished.keys() | arrived.keys()
    }


def _may_have_webhook(view: BaselineView, workflow_id: str) -> bool:
    triggers = workflow.triggers if (workflow := view.workflows.get(workflow_id)) else None
    return triggers is None or any(trigger.kind == "webhook" for trigger in triggers)


def _open_runs(reading: ExecutionsReading) -> Counter[str]:
    runs = Counter[str]()
    for count in reading.open_counts:
        runs[count.workflow_id] += count.count
    return runs


def _calls(finished: int, arrived: int, traces: list[Trace], starts: Starts) -> Calls:
    started = Counter[str]()
    for node in (node for trace in traces for node in trace.nodes):
        started[node.name] += starts(node)
    return Calls(
        finished,
        arrived * fmean(trace.called_by_n8n for trace in traces),
        finished * started.total() / len(traces),
        max(started, key=started.__getitem__),
        len(traces),
    )


def feeding_each_other(calls: Mapping[str, Calls], among: Collection[str], least: float) -> dict[str, Calls]:
    """Those that make and receive at least so many calls for each of their runs, all within their group."""
    members = {
        key: it for key in among if (it := calls.get(key)) and it.finished and it.runs_read >= FEWEST_RUNS
    }
    while True:
        others = [it for key, it in calls.items() if key not in members]
        received, started = sum(it.received for it in others), sum(it.started for it in others)
        left = {
            key: it
            for key, it in members.items()
            if min(it.started - received, it.received - started) >= least * it.finished
        }
        if len(left) == len(members):
            return left
        members = left


class ChainGrowth(NamedTuple):
    """How many runs each run of a chain leads to after one round."""

    mean: float
    most: float
    """What chance leaves possible."""


def growth_of_chains(
    view: BaselineView, seconds: float, nodes: Mapping[str, str | None]
) -> ChainGrowth | None:
    """`nodes` has each workflow's calling node. A run that came from outside need not begin a chain."""
    calls: dict[str, list[int]] = {key: [] for key in nodes}
    for trace in view.traces_within(seconds):
        key = trace.execution.workflow_id
        if trace.called_by_n8n and nodes.get(key) and not trace.execution.failed:
            calls[key].append(sum(node.items for node in trace.nodes if node.name == nodes[key]))
    if not all(calls.values()):
        return None
    return ChainGrowth(
        math.prod(map(fmean, calls.values())),
        math.prod(fmean(each) + 2 * pstdev(each) / math.sqrt(len(each)) for each in calls.values()),
    )
