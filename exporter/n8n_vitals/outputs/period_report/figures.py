"""A period's figures, for each workflow and for all together."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache, reduce

from n8n_vitals.model.completeness import Completeness, completeness
from n8n_vitals.model.history import Totals
from n8n_vitals.model.model_use import ModelUse
from n8n_vitals.model.readings.executions import BUCKETS_SECONDS
from n8n_vitals.model.running_totals import NO_RUNS
from n8n_vitals.model.snapshot import Snapshot

_NO_USE = ModelUse()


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
    has_tokens: bool
    """If not, there may have been more."""
    known: Completeness

    @property
    def mean_run_seconds(self) -> float | None:
        return self.run_seconds / self.timed_runs if self.timed_runs else None


@dataclass(frozen=True, slots=True)
class Figures:
    counted_seconds: float
    runs: int
    succeeded: int
    failed: int
    counts_are_exact: bool
    """If not, those three are lower bounds."""
    success_ratio: float | None
    least_success_ratio: float | None
    """Where the ratio is unknown only because some successes went uncounted."""
    started_in_time_ratio: float | None
    started_in_time_is_exact: bool
    """If not, the ratio is a lower bound."""
    input_tokens: int | None
    output_tokens: int | None
    tokens_estimated: bool
    tokens_are_complete: bool
    """If not, they are lower bounds, and None where none were counted."""


def workflow_rows(
    totals: Totals, snapshot: Snapshot, names: dict[str, str], chosen: frozenset[str] | None
) -> dict[str, WorkflowRow]:
    """It empties `totals.workflows`, so that the rows can take their place in memory."""
    deployment = snapshot.deployment
    workflows, rows = {workflow.id: workflow for workflow in snapshot.workflows.workflows}, {}
    for id in list(totals.workflows):
        total = totals.workflows.pop(id)
        if (chosen is not None and id not in chosen) or not total.succeeded + total.failed:
            continue
        name = names.get(id)
        within, on_a_bound = _buckets_within(deployment.wait_limit_seconds(id, name))
        known = completeness(total, totals, workflows.get(id), snapshot)
        waits = total.wait_buckets if known.has_waits else NO_RUNS
        use = reduce(ModelUse.plus, total.models.values(), _NO_USE)
        rows[id] = WorkflowRow(
            id,
            name or id,
            total.succeeded,
            total.failed,
            total.succeeded + total.failed,
            sum(total.run_buckets) if known.has_run_times else 0,
            total.run_sum_seconds,
            sum(waits),
            sum(waits[:within]),
            0 if on_a_bound else waits[within],
            round(use.input_tokens),
            round(use.output_tokens),
            use.estimated_calls > 0,
            known.has_model_calls and not use.uncounted_calls,
            known,
        )
    return rows


@lru_cache
def _buckets_within(limit_seconds: float) -> tuple[int, bool]:
    return bisect_right(BUCKETS_SECONDS, limit_seconds), limit_seconds in BUCKETS_SECONDS


def summed(by_id: dict[str, WorkflowRow], totals: Totals) -> Figures:
    rows = by_id.values()
    timed = sum(row.timed_waits for row in rows)
    succeeded, failed = sum(row.succeeded for row in rows), sum(row.failed for row in rows)
    ratio = succeeded / (succeeded + failed) if rows else None
    is_exact = all(row.known.has_counts for row in rows)
    # Over a period that was mostly not watched, the bound would be true and say nothing.
    is_bound = all(row.known.counts_failures for row in rows) and (
        2 * totals.stored_seconds <= totals.observed_seconds
    )
    tokens = sum(row.input_tokens for row in rows), sum(row.output_tokens for row in rows)
    has_tokens = all(row.has_tokens for row in rows)
    return Figures(
        totals.observed_seconds,
        succeeded + failed,
        succeeded,
        failed,
        is_exact,
        ratio if is_exact else None,
        ratio if is_bound and not is_exact else None,
        sum(row.started_in_time for row in rows) / timed if timed else None,
        not any(row.maybe_in_time for row in rows),
        tokens[0] if has_tokens or any(tokens) else None,
        tokens[1] if has_tokens or any(tokens) else None,
        any(row.tokens_estimated for row in rows),
        has_tokens,
    )
