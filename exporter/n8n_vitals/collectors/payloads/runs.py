"""The runs of each node in a payload: their times, and the errors that they hold."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

from n8n_vitals.collectors.payloads.errors import Classified, StoredError, classify
from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.nodes import MAX_NODES, Node

MAX_RUNS = 5000
MAX_ITEMS = 5000
"""Node runs, and output items searched for errors, in one execution."""
MAX_CLASSIFIED = 50
"""Errors of one node. The rest are only counted."""

_ERROR_ITEM_KEYS = {"error", "message", "description", "details", "item"}


@dataclass(slots=True)
class Run:
    start: float
    seconds: float
    own_seconds: float
    """Without the sub-nodes that ran inside it."""
    task: Value
    sub_node_failed: bool = False

    @property
    def end(self) -> float:
        return self.start + self.seconds


Runs = dict[str, list[Run]]
"""By node name, in the order of their start."""


def runs_of(run_data: Value) -> Runs:
    runs: Runs = {}
    left = MAX_RUNS
    for name, tasks in run_data.members(MAX_NODES):
        for task in tasks.elements(left):
            left -= 1
            start_ms, run_ms = task["startTime"].number, task["executionTime"].number
            if start_ms is not None and run_ms is not None:
                seconds = max(0.0, run_ms / 1000)
                runs.setdefault(name, []).append(Run(start_ms / 1000, seconds, seconds, task))
    for node_runs in runs.values():
        node_runs.sort(key=lambda run: run.start)
    return runs


def take_out_sub_nodes(runs: Runs, nodes: Mapping[str, Node]) -> None:
    """A sub-node's run counts against its parent only if it ran inside it; newer agents run tools outside."""
    for name, node in nodes.items():
        for parent in node.parents:
            parent_runs = runs.get(parent, []) if parent != name else []
            for run in runs[name] if parent_runs else ():
                index = bisect_right(parent_runs, run.start, key=lambda outer: outer.start) - 1
                if index >= 0 and run.start <= (outer := parent_runs[index]).end:
                    outer.own_seconds = max(0.0, outer.own_seconds - run.seconds)
                    outer.sub_node_failed |= bool(run.task["error"])


class ErrorFinder:
    """Finds the errors of one execution's nodes, within one budget of items for all of them."""

    def __init__(self) -> None:
        self._items_left = MAX_ITEMS
        self._closer_looks_left = 4 * MAX_CLASSIFIED

    def errors_in(self, run: Run, node: Node) -> list[StoredError]:
        if run.task["error"]:
            return [StoredError(run.task["error"])]
        if not node.continues or node.kind in ("trigger", "sleep"):
            return []
        errors = []
        # The error output is the last one.
        outputs = list(run.task["data"]["main"].elements(4))
        for output in reversed(outputs):
            for item in output.elements(self._items_left):
                self._items_left -= 1
                certain = node.has_error_output and output is outputs[-1] and len(outputs) > 1
                if error := self._error_in(item, node, certain=certain):
                    errors.append(error)
        return errors

    def _error_in(self, item: Value, node: Node, *, certain: bool) -> StoredError | None:
        """A field called `error` may be the service's own data, or have come in with the input."""
        fields = item["json"]
        candidates = (fields["error"], item["error"], fields["details"])
        errors = [StoredError(value, fields["message"].text) for value in candidates if value]
        if errors and self._closer_looks_left:
            self._closer_looks_left -= 1
            for error in errors:
                if classify(error, node) != Classified("own"):
                    return error
        bare = fields["error"] and {key for key, _ in fields.members(6)} <= _ERROR_ITEM_KEYS
        return errors[0] if errors and (certain or bare or item["error"]) else None


def input_items(task: Value, run_data: Value) -> int:
    source = task["source"][0]
    previous = run_data[source["previousNode"].text][int(source["previousNodeRun"].number or 0)]
    return max(1, len(previous["data"]["main"][int(source["previousNodeOutput"].number or 0)]))
