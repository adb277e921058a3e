"""Totals by workflow since history began.

History stores copies of them as time passes. The totals of any range are then the difference of two
copies, which costs the same for a minute as for two weeks, and stays exact when copies are thinned.
"""

import operator
import sys
from dataclasses import dataclass, field

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.history import Totals, WorkflowTotal
from n8n_vitals.model.model_use import ModelUse
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.running_totals import NO_MODELS, NO_RUNS, RunningTotals, increments, shared


@dataclass(slots=True)
class Ledger:
    at: float = 0.0
    observed_seconds: float = 0.0
    accounts: dict[str, RunningTotals] = field(default_factory=dict)

    def add(self, samples: tuple[Sample, ...], deployment: Deployment, at: float) -> None:
        self.at = at
        for sample in samples:
            if isinstance(sample.reading, ExecutionsReading):
                self.observed_seconds += sample.reading.elapsed_seconds
            for step in increments(sample.reading, deployment):
                if step.tally.workflow_id not in self.accounts:
                    self.accounts[sys.intern(step.tally.workflow_id)] = RunningTotals()
                self.accounts[step.tally.workflow_id].add(step, self.at)

    def forget(self, idle_since: float, existing: set[str]) -> None:
        """Drops deleted workflows once no stored range can show any run of theirs."""
        self.accounts = {
            id: account
            for id, account in self.accounts.items()
            if id in existing or (account.changed_at or 0) > idle_since
        }

    def since(self, earlier: "Ledger") -> Totals:
        """It empties both ledgers, so that the result can take their place in memory."""
        nothing = RunningTotals()
        workflows = {
            id: _difference(id, self.accounts.pop(id), earlier.accounts.pop(id, nothing))
            for id in list(self.accounts)
        }
        return Totals(
            earlier.at, self.at, max(0, self.observed_seconds - earlier.observed_seconds), workflows
        )


def _subtracted(now: tuple[int, ...], then: tuple[int, ...]) -> tuple[int, ...]:
    return NO_RUNS if now == then else now if then == NO_RUNS else shared(tuple(map(operator.sub, now, then)))


def _difference(workflow_id: str, now: RunningTotals, then: RunningTotals) -> WorkflowTotal:
    if now.succeeded < then.succeeded or now.failed < then.failed or now.slot_seconds < then.slot_seconds:
        then = RunningTotals()  # It was forgotten in between.
    figures = (
        workflow_id,
        now.succeeded - then.succeeded,
        now.failed - then.failed,
        now.crashed - then.crashed,
        now.canceled - then.canceled,
        now.slot_seconds - then.slot_seconds,
        now.stored_bytes - then.stored_bytes,
        now.wait_sum_seconds - then.wait_sum_seconds,
        now.run_sum_seconds - then.run_sum_seconds,
        _subtracted(now.wait_buckets, then.wait_buckets),
        _subtracted(now.run_buckets, then.run_buckets),
        now.last_success_at,
        {
            model: ModelUse(*figures).plus(ModelUse(*then.models.get(model, ())), -1)
            for model, figures in now.models.items()
            if figures[0] > then.models.get(model, [0])[0]
        }
        if now.models
        else NO_MODELS,
        now.unsaved_successes - then.unsaved_successes,
        now.unsaved_failures - then.unsaved_failures,
        now.traced - then.traced if now.traced else 0.0,
    )
    return tuple.__new__(WorkflowTotal, figures)  # Twice as quick as calling the class.
