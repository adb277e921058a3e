"""A period's figures, for each workflow and for all together."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache, reduce

from n8n_vitals.model.history import Totals, WorkflowTotal
from n8n_vitals.model.model_use import ModelUse
from n8n_vitals.model.readings.executions import BUCKETS_SECONDS
from n8n_vitals.model.snapshot import Snapshot


@dataclass(slots=True)
class WorkflowRow:
    id: str
    name: str
    succeeded: int
    failed: int
    runs: int
    timed_runs: int
    """Those whose run time is known."""
    run_seconds: float
    timed_waits: int
    started_in_time: int
    maybe_in_time: int
    """Their wait is known only to a histogram bucket that the limit falls in."""
    input_tokens: int
    output_tokens: int
    tokens_estimated: bool
    lacks_successes: bool
    """Part of the period was counted from stored runs, and n8n does not save this workflow's successes."""

    @property
    def mean_run_seconds(self) -> float | None:
        return self.run_seconds / self.timed_runs if self.timed_runs else None


@dataclass(frozen=True, slots=True)
class Figures:
    counted_seconds: float
    runs: int
    succeeded: int
    failed: int
    success_ratio: float | None
    started_in_time_ratio: float | None
    started_in_time_is_exact: bool
    """If not, the ratio is a lower bound."""
    input_tokens: int
    output_tokens: int
    tokens_estimated: bool


def workflow_rows(
    totals: Totals, snapshot: Snapshot, names: dict[str, str], chosen: frozenset[str] | None
) -> dict[str, WorkflowRow]:
    """It empties `totals.workflows`, so that the rows can take their place in memory."""
    deployment = snapshot.deployment
    misses_unsaved_runs, rows = totals.misses_unsaved_runs, {}
    known = (
        {workflow.id: workflow for workflow in snapshot.workflows.workflows} if misses_unsaved_runs else {}
    )
    for id in list(totals.workflows):
        total = totals.workflows.pop(id)
        if (chosen is not None and id not in chosen) or not total.succeeded + total.failed:
            continue
        name = names.get(id)
        within, on_a_bound = _buckets_within(deployment.wait_limit_seconds(id, name))
        rows[id] = WorkflowRow(
            id,
            name or id,
            total.succeeded,
            total.failed,
            total.succeeded + total.failed,
            sum(total.run_buckets),
            total.run_sum_seconds,
            sum(total.wait_buckets),
            sum(total.wait_buckets[:within]),
            0 if on_a_bound else total.wait_buckets[within],
            *(_tokens(total) if total.models else (0, 0, False)),
            misses_unsaved_runs and not snapshot.saves_successes(known.get(id)),
        )
    return rows


@lru_cache
def _buckets_within(limit_seconds: float) -> tuple[int, bool]:
    return bisect_right(BUCKETS_SECONDS, limit_seconds), limit_seconds in BUCKETS_SECONDS


def _tokens(total: WorkflowTotal) -> tuple[int, int, bool]:
    use = reduce(ModelUse.plus, total.models.values())
    return round(use.input_tokens), round(use.output_tokens), use.estimated_calls > 0


def summed(by_id: dict[str, WorkflowRow], totals: Totals) -> Figures:
    rows = by_id.values()
    whole = [row for row in rows if not row.lacks_successes]
    judged, timed = sum(row.runs for row in whole), sum(row.timed_waits for row in rows)
    succeeded, failed = sum(row.succeeded for row in rows), sum(row.failed for row in rows)
    return Figures(
        totals.observed_seconds,
        succeeded + failed,
        succeeded,
        failed,
        sum(row.succeeded for row in whole) / judged if judged else None,
        sum(row.started_in_time for row in rows) / timed if timed else None,
        not any(row.maybe_in_time for row in rows),
        sum(row.input_tokens for row in rows),
        sum(row.output_tokens for row in rows),
        any(row.tokens_estimated for row in rows),
    )
