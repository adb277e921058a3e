"""Tells executions that timed out from those that a person stopped. n8n calls both `canceled`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.payloads import BUDGET_BYTES, MAX_TRACES, Tracer
from n8n_vitals.model.readings.executions import Execution, Workflow

TOLERANCE_SECONDS = 0.5
"""The worker starts its timer a moment before it sets `startedAt`."""


class Timeouts:
    def __init__(self, default_seconds: int | None, tracer: Tracer | None) -> None:
        self._default_seconds = default_seconds
        self._tracer = tracer
        self._own_seconds: dict[str, int] = {}

    def note(self, workflows: Iterable[Workflow]) -> None:
        self._own_seconds = {w.id: w.timeout_seconds for w in workflows if w.timeout_seconds}

    def by_duration(self, run: Execution) -> Execution:
        """Marks a canceled run that lasted as long as its workflow may."""
        limit = self._own_seconds.get(run.workflow_id, self._default_seconds)
        reached = limit and run.status == "canceled" and (run.run_seconds or 0) >= limit - TOLERANCE_SECONDS
        return replace(run, timed_out=True) if reached else run

    def marked(self, runs: list[Execution]) -> list[Execution]:
        """Also asks the payloads, since we may not have been told the deployment's EXECUTIONS_TIMEOUT."""
        runs = [self.by_duration(run) for run in runs]
        unclear = [
            run for run in runs if run.status == "canceled" and run.started_stamp and not run.timed_out
        ]
        if unclear and self._tracer and self._tracer.allowed:
            # The outcomes of this reading must not be lost to a query that only refines them.
            with suppress(CollectionError):
                traces = self._tracer.trace(unclear[:MAX_TRACES], BUDGET_BYTES).traces
                timed_out = {id for id, trace in traces.items() if trace.execution.timed_out}
                return [replace(run, timed_out=True) if run.id in timed_out else run for run in runs]
        return runs
