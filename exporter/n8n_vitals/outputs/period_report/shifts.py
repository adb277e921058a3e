"""The workflows that changed most from one period to the next, leaving out what chance explains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from n8n_vitals.model.units import counted, duration, number, percent
from n8n_vitals.outputs.period_report.figures import WorkflowRow

Measure = Literal["failures", "run_time", "runs"]

LISTED_OF_EACH = 3
STANDARD_ERRORS = 3.5
"""Among 2,000 workflows that did not change, about one passes this by chance."""
FACTOR = 1.5
FEWEST_RUNS = 10
FEWEST_FAILURES = 3
FEWEST_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Shift:
    workflow_id: str
    workflow: str
    measure: Measure
    before: float
    now: float
    """Both: the ratio of failed runs, the mean seconds of a run, or the number of runs."""
    text: str


def largest_shifts(now: dict[str, WorkflowRow], before: dict[str, WorkflowRow], scale: float) -> list[Shift]:
    """`scale` is the counted time of this period over that of the one before."""
    found: dict[Measure, list[tuple[float, WorkflowRow, float, float]]] = {
        "failures": [],
        "run_time": [],
        "runs": [],
    }
    for id, row in (before | now).items():
        if row.known.has_counts and (id not in before or before[id].known.has_counts):
            for measure, weight, was, is_now in _shifts(now.get(id), before.get(id), scale):
                found[measure].append((weight, row, was, is_now))
    return [
        Shift(row.id, row.name, measure, was, is_now, _text(measure, was, is_now))
        for measure, shifts in found.items()
        for _, row, was, is_now in sorted(shifts, key=lambda it: (-it[0], it[1].id))[:LISTED_OF_EACH]
    ]


def _shifts(
    now: WorkflowRow | None, before: WorkflowRow | None, scale: float
) -> Iterator[tuple[Measure, float, float, float]]:
    """Each with its weight, which is how many runs or seconds it amounts to."""
    runs, expected = now.runs if now else 0, before.runs * scale if before else 0.0
    if _differ(runs, expected) and abs(runs - expected) >= STANDARD_ERRORS * math.sqrt(
        runs + expected * scale
    ):
        yield "runs", abs(runs - expected), expected, runs
    if now is None or before is None:
        return
    ratio, was = now.failed / now.runs, before.failed / before.runs
    if _differ(ratio, was) and (more := abs(ratio - was) * now.runs) >= FEWEST_FAILURES:
        pooled = (now.failed + before.failed) / (now.runs + before.runs)
        if abs(ratio - was) >= STANDARD_ERRORS * math.sqrt(
            pooled * (1 - pooled) * (1 / now.runs + 1 / before.runs)
        ):
            yield "failures", more, was, ratio
    if min(now.timed_runs, before.timed_runs) >= FEWEST_RUNS:
        mean, was = now.run_seconds / now.timed_runs, before.run_seconds / before.timed_runs
        if _differ(mean, was) and abs(mean - was) >= FEWEST_SECONDS:
            yield "run_time", abs(mean - was) * now.timed_runs, was, mean


def _differ(one: float, other: float) -> bool:
    return one != other and (one >= FACTOR * other or other >= FACTOR * one)


def _text(measure: Measure, before: float, now: float) -> str:
    direction = "up" if now > before else "down"
    if measure == "failures":
        return f"{percent(now)} of its runs failed, {direction} from {percent(before)}."
    if measure == "run_time":
        return f"A run took {duration(now)} on average, {direction} from {duration(before)}."
    if not now:
        return f"It did not run. In the period before it ran {counted(round(before), 'time')}."
    if not before:
        return f"It ran {counted(now, 'time')}, and not at all in the period before."
    return f"It ran {counted(now, 'time')}, {direction} from {number(round(before))}."
