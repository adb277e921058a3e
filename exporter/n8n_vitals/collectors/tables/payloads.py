"""Outlines a bounded sample of the payloads that n8n stores."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from n8n_vitals.collectors.handover import LatestExecutions, StoredRun
from n8n_vitals.collectors.payloads.flatted import UndecodableError, parse_json
from n8n_vitals.collectors.payloads.nodes import Node, nodes_of
from n8n_vitals.collectors.payloads.trace import trace_of
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import Tables
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import Execution, PayloadsReading, Trace

MAX_TRACES = 24
MAX_PAYLOAD_BYTES = 2_500_000
BUDGET_BYTES = 4_000_000
MAX_DEFINITION_BYTES = 1_000_000
CACHED_DEFINITIONS = 100


@dataclass(slots=True)
class Traced:
    traces: dict[int, Trace] = field(default_factory=dict)
    undecodable: int = 0
    fetched_bytes: int = 0


class Tracer:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._definitions: dict[int, dict[str, Node]] = {}
        """By a hash of the workflow's copy, which is the same for every run of one version."""

    @property
    def allowed(self) -> bool:
        return self._tables.can_read("execution_data", "executionId", "data", "workflowData")

    def trace(
        self, executions: Sequence[Execution], budget_bytes: int, *, with_events: bool = False
    ) -> Traced:
        """In the order given, as many as fit the budget. Sizes are known before anything is fetched."""
        result = Traced()
        if not executions:
            return result
        caps = {"max_payload": MAX_PAYLOAD_BYTES, "max_definition": MAX_DEFINITION_BYTES}
        rows = self._tables.readable_rows("payload_sizes", ids={e.id for e in executions}, **caps)
        sizes = {row.id: row for row in rows}
        if len(self._definitions) > CACHED_DEFINITIONS:
            self._definitions.clear()
        chosen: dict[int, Execution] = {}
        unknown: dict[int, int] = {}
        for execution in executions:
            if (size := sizes.get(execution.id)) is None:
                continue
            is_new = (
                size.digest is not None
                and size.digest not in self._definitions
                and size.digest not in unknown
            )
            cost = size.payload_bytes + (size.definition_bytes if is_new else 0)
            if result.fetched_bytes + cost <= budget_bytes:
                result.fetched_bytes += cost
                chosen[execution.id] = execution
                if is_new:
                    unknown[size.digest] = execution.id
        if not chosen:
            return result
        rows = self._tables.readable_rows("payloads", ids=set(chosen), define=set(unknown.values()), **caps)
        result.undecodable = len(chosen) - len(rows)
        for row in rows:
            if row.definition is not None:
                self._definitions[sizes[row.id].digest] = _nodes(row.definition)
        for row in rows:
            try:
                nodes = self._definitions.get(sizes[row.id].digest, {})
                result.traces[row.id] = trace_of(chosen[row.id], row.data, nodes, with_event=with_events)
            except UndecodableError:
                result.undecodable += 1
        return result


class PayloadsCollector:
    name = "payloads"

    def __init__(self, tables: Tables, tracer: Tracer, latest: LatestExecutions) -> None:
        self._tables = tables
        self._tracer = tracer
        self._latest = latest
        self._unread: Counter[str] = Counter()
        self._hollow: set[str] = set()
        """The workflows whose successes were last seen to leave a row with no node's data in it. n8n writes
        that data for an unsaved run only after a webhook in queue mode, or if it is told to save progress."""

    def collect(self, gaps: list[Gap]) -> PayloadsReading:
        if failure := self._latest.failure:
            raise CollectionError(failure.kind, failure.message)
        runs, self._latest.finished = self._latest.finished, []
        sizes: dict[str, int] = {}
        for run in runs:
            if run.payload_bytes:
                workflow_id = run.execution.workflow_id
                sizes[workflow_id] = max(sizes.get(workflow_id, 0), run.payload_bytes)
        stored = [run for run in runs if run.in_database]
        elsewhere = len(runs) - len(stored)
        if elsewhere:
            message = "n8n stores payloads outside its database, so time by node and error codes are unknown."
            gaps.append(Gap("payload_storage", message, "N8N_EXECUTION_DATA_STORAGE_MODE=database, in n8n"))
        if not self._tracer.allowed:
            gaps.append(self._tables.gap("execution_data", "time by node, hosts and error codes are unknown"))
            return PayloadsReading(sizes=sizes, stored_elsewhere=elsewhere)

        small = [run for run in stored if (run.payload_bytes or 0) <= MAX_PAYLOAD_BYTES]
        traced = self._tracer.trace(self._in_turn(small)[:MAX_TRACES], BUDGET_BYTES, with_events=True)
        empty = self._take_out_empty(stored, traced)
        without_data = Counter(run.workflow_id for run in empty.values() if run.status == "success")
        without_data.update(self._latest.rowless_successes)
        self._latest.unread = [
            run for run in stored if run.execution.id not in traced.traces and run.execution.id not in empty
        ]
        return PayloadsReading(
            traces=tuple(trace for _, trace in sorted(traced.traces.items())),
            sizes=sizes,
            too_large=len(stored) - len(small),
            undecodable=traced.undecodable,
            stored_elsewhere=elsewhere,
            weights=self._weights(self._latest.unread, traced),
            without_data=dict(without_data),
        )

    def _seems_empty(self, run: StoredRun) -> bool:
        return not run.is_saved and run.execution.workflow_id in self._hollow

    def _in_turn(self, runs: list[StoredRun]) -> list[Execution]:
        """Last comes one run of each hollow workflow, to notice when that has changed."""
        probes = {run.execution.workflow_id: run.execution for run in runs if self._seems_empty(run)}
        others = [run.execution for run in runs if not self._seems_empty(run)]
        return _shared_out(others) + _shared_out(list(probes.values()))

    def _take_out_empty(self, runs: list[StoredRun], traced: Traced) -> dict[int, Execution]:
        """By id, read or not. As a trace, each would pass for a run that called nothing and met no error."""
        empty = {}
        for id, trace in list(traced.traces.items()):
            if trace.execution.status in ("success", "unknown") and trace.nodes:
                self._hollow.discard(trace.execution.workflow_id)
            elif trace.execution.status in ("success", "unknown"):
                self._hollow.add(trace.execution.workflow_id)
                empty[id] = traced.traces.pop(id).execution
        unread = (run for run in runs if run.execution.id not in traced.traces)
        return empty | {run.execution.id: run.execution for run in unread if self._seems_empty(run)}

    def _weights(self, unread: list[StoredRun], traced: Traced) -> dict[str, float]:
        """Runs of a workflow that had no turn in one reading are made up for by its next traces."""
        self._unread.update(
            run.execution.workflow_id for run in unread if 0 < (run.payload_bytes or 0) <= MAX_PAYLOAD_BYTES
        )
        read = Counter(trace.execution.workflow_id for trace in traced.traces.values())
        return {
            w: round(1 + self._unread.pop(w) / count, 3) for w, count in read.items() if w in self._unread
        }


def _shared_out(executions: list[Execution]) -> list[Execution]:
    """One of each workflow in turn, at random within it."""
    by_workflow = defaultdict(list)
    for execution in random.sample(executions, len(executions)):
        by_workflow[execution.workflow_id].append(execution)
    turns = zip_longest(*(group[:MAX_TRACES] for group in by_workflow.values()))
    return [execution for turn in turns for execution in turn if execution is not None]


def _nodes(definition: str) -> dict[str, Node]:
    try:
        return nodes_of(parse_json(definition))
    except UndecodableError:
        return {}
