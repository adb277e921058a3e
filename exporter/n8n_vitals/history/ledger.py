"""Totals by workflow since history began.

History stores copies of them as time passes. The totals of any range are then the difference of two
copies, which costs the same for a minute as for two weeks, and stays exact when copies are thinned.
"""

import operator
import sys
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.history import Totals, WorkflowTotal
from n8n_vitals.model.model_use import ModelUse
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import BUCKETS_SECONDS, ExecutionsReading, Tally
from n8n_vitals.model.running_totals import NO_MODELS, NO_RUNS, Increment, RunningTotals, increments, shared


class StoredRun(NamedTuple):
    """A run that nobody watched, as history keeps it."""

    at: float
    workflow_id: str
    status: str
    """n8n's, or `timed_out`."""
    in_slot: bool
    wait_seconds: float | None
    run_seconds: float | None
    stored_bytes: int

    def increment(self) -> Increment:
        wait, ran = self.wait_seconds, self.run_seconds
        tally = Tally(
            self.workflow_id,
            succeeded=self.status == "success",
            failed=self.status in ("error", "crashed", "timed_out"),
            crashed=self.status == "crashed",
            canceled=self.status in ("canceled", "timed_out"),
            wait_buckets={} if wait is None else {bisect_left(BUCKETS_SECONDS, wait): 1},
            wait_sum_seconds=wait or 0.0,
            run_buckets={} if ran is None else {bisect_left(BUCKETS_SECONDS, ran): 1},
            run_sum_seconds=ran or 0.0,
            stored_bytes=self.stored_bytes,
        )
        return Increment(tally, tally.run_sum_seconds * self.in_slot)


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
                self._enter(step)

    def add_stored(self, runs: Iterable[StoredRun]) -> None:
        for run in runs:
            self._enter(run.increment())

    def _enter(self, step: Increment) -> None:
        if step.tally.workflow_id not in self.accounts:
            self.accounts[sys.intern(step.tally.workflow_id)] = RunningTotals()
        self.accounts[step.tally.workflow_id].add(step, self.at)

    def merge(self, stored: "Ledger") -> None:
        """Adds a ledger of stored runs. It changes no account, since the writer's ledger may share them."""
        for id, other in stored.accounts.items():
            self.accounts[id] = self.accounts[id].with_stored(other) if id in self.accounts else other

    def forget(self, idle_since: float, existing: set[str]) -> None:
        """Drops deleted workflows once no stored range can show any run of theirs."""
        self.accounts = {
            id: account
            for id, account in self.accounts.items()
            if id in existing or (account.changed_at or 0) > idle_since
        }

    def since(self, earlier: "Ledger", stored_seconds: float = 0.0) -> Totals:
        """It empties both ledgers, so that the result can take their place in memory."""
        nothing = RunningTotals()
        workflows = {
            id: _difference(id, self.accounts.pop(id), earlier.accounts.pop(id, nothing))
            for id in list(self.accounts)
        }
        watched_seconds = max(0, self.observed_seconds - earlier.observed_seconds)
        return Totals(earlier.at, self.at, watched_seconds + stored_seconds, workflows, stored_seconds)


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
