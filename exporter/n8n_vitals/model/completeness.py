"""Which of a workflow's totals tell the truth, given the runs that n8n did not save."""

from collections.abc import Sequence
from typing import NamedTuple

from n8n_vitals.model.history import Totals, WorkflowTotal
from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.running_totals import RunningTotals
from n8n_vitals.model.snapshot import Snapshot

SMALL_PART = 0.1
"""Of a workflow's runs, so many may be missing from a figure. At the ends of a range a few always are."""

_AI_NODES = "@n8n/n8n-nodes-langchain."


class Completeness(NamedTuple):
    saves_successes: bool = True
    counts_successes: bool = True
    counts_failures: bool = True
    """Both: if not, there may have been more of them."""
    has_run_times: bool = True
    has_waits: bool = True
    """Both: if not, those that are known are mostly of failed runs."""
    has_data: bool = True
    """What the nodes of its successes did was there to be read."""
    has_model_calls: bool = True

    @property
    def has_counts(self) -> bool:
        return self.counts_successes and self.counts_failures


COMPLETE = Completeness()


def completeness(
    total: WorkflowTotal | None, totals: Totals, workflow: Workflow | None, snapshot: Snapshot
) -> Completeness:
    """We may not have been told n8n's settings, so the runs that were watched count as well."""
    saves = snapshot.saves_successes(workflow) and not (total and _discards_successes(total))
    saves_failures = not (workflow and not workflow.saves_failures) and not (
        total and total.unsaved_failures > SMALL_PART * total.failed
    )
    counts = saves or not totals.misses_unsaved_runs, saves_failures or not totals.misses_unsaved_runs
    if total is None or not (runs := total.succeeded + total.failed):
        return COMPLETE if saves and saves_failures else Completeness(saves, *counts)
    has_data = saves or runs - total.traced <= SMALL_PART * total.succeeded
    if workflow and workflow.steps is not None:
        calls_models = bool(total.models) or any(step.type.startswith(_AI_NODES) for step in workflow.steps)
    else:
        calls_models = bool(total.models) or not saves
    was_read = has_data and bool(total.models or total.traced >= (1 - SMALL_PART) * runs)
    failed_ratio = total.failed / runs if counts[0] else 0.0
    found = Completeness(
        saves,
        *counts,
        saves or _is_balanced(total.run_buckets, total.failed, failed_ratio),
        saves or _is_balanced(total.wait_buckets, total.failed, failed_ratio),
        has_data,
        was_read or not calls_models,
    )
    return COMPLETE if found == COMPLETE else found


def stand_for_all(buckets: Sequence[int], total: RunningTotals) -> bool:
    """Whether a histogram of runs that were all watched has its share of their successes."""
    return not _discards_successes(total) or _is_balanced(
        buckets, total.failed, total.failed / (total.succeeded + total.failed)
    )


def _discards_successes(total: WorkflowTotal | RunningTotals) -> bool:
    return total.unsaved_successes > SMALL_PART * total.succeeded


def _is_balanced(buckets: Sequence[int], failed: int, failed_ratio: float) -> bool:
    """Failed runs are taken to be in the histogram, since they are saved."""
    timed = sum(buckets)
    return timed > 0 and min(failed, timed) <= (failed_ratio + SMALL_PART) * timed
