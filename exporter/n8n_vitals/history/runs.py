"""Picks, from each tick, the finished runs that are filed under their workflow for its page."""

from collections import Counter, defaultdict, deque
from dataclasses import replace

from n8n_vitals.model.history import Runs
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    PayloadsReading,
    Trace,
)
from n8n_vitals.model.readings.queue import QueueReading
from n8n_vitals.model.snapshot import Snapshot

WORKFLOWS_PER_TICK = 25
EXECUTIONS_PER_ROW = 100
TURN_SECONDS = 6 * 3600
"""A workflow whose last turn is older counts as never having had one."""


class RunPicker:
    def __init__(self) -> None:
        self._picked_at: dict[str, float] = {}
        self._sightings: deque[tuple[float, Counter[str | None]]] = deque(maxlen=12)

    def pick(self, samples: tuple[Sample, ...], snapshot: Snapshot) -> list[tuple[str, Runs]]:
        now = snapshot.report.sampled_at
        self._sightings.append((now, _running(snapshot)))
        executions, traces = defaultdict[str, list[Execution]](list), defaultdict[str, list[Trace]](list)
        rows = []
        for sample in samples:
            match sample.reading:
                case ExecutionsReading(finished=finished):
                    for execution in finished:
                        executions[execution.workflow_id].append(execution)
                case PayloadsReading(traces=traced):
                    for trace in traced:
                        traces[trace.execution.workflow_id].append(self._with_concurrency(trace, now))
                case BackfillReading(workflows=pasts):
                    rows += [(past.workflow_id, Runs(traces=past.traces)) for past in pasts if past.traces]

        # Workflows take turns, so that a quiet one is always filed and a thousand busy ones cost little.
        prominent = prominent_workflows(snapshot)
        turn = sorted(
            {*executions, *traces}, key=lambda id: (id not in prominent, self._picked_at.get(id, 0), id)
        )
        while self._picked_at and next(iter(self._picked_at.values())) < now - TURN_SECONDS:
            del self._picked_at[next(iter(self._picked_at))]
        for id in turn[:WORKFLOWS_PER_TICK]:
            self._picked_at.pop(id, None)
            self._picked_at[id] = now
            rows.append((id, Runs(tuple(executions[id][-EXECUTIONS_PER_ROW:]), tuple(traces[id]))))
        return rows

    def _with_concurrency(self, trace: Trace, now: float) -> Trace:
        """The mean number of its workflow's runs in the sightings made while it ran, or in the last two."""
        run = trace.execution
        started_at = now - (run.age_seconds or 0) - (run.run_seconds or 0)
        counts = [running[run.workflow_id] for at, running in self._sightings if at >= started_at]
        if len(counts) < 2:
            counts = [running[run.workflow_id] for _, running in self._sightings][-2:]
        if trace.concurrency is not None or not any(running for _, running in self._sightings):
            return trace
        return replace(trace, concurrency=max(1.0, round(sum(counts) / len(counts), 2)))


def prominent_workflows(snapshot: Snapshot) -> set[str]:
    report = snapshot.report
    named = {finding.subject.get("workflow_id", "") for finding in report.findings[:5]}
    return named | {load.workflow_id for load in report.workflows[:5]}


def _running(snapshot: Snapshot) -> Counter[str | None]:
    """Jobs where there are any, since rows also count runs that lost their worker; else running rows."""
    running = Counter[str | None]()
    if queues := snapshot.reading(QueueReading):
        running.update(job.workflow_id for queue in queues.queues for job in queue.active_jobs)
    if executions := snapshot.reading(ExecutionsReading):
        with_jobs = set(running)
        for count in executions.open_counts:
            if count.status == "running" and count.workflow_id not in with_jobs:
                running[count.workflow_id] += count.count
    return running
