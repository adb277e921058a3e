"""Totals by workflow for the times when n8n-vitals was not watching, counted from n8n's stored runs.

Such a time is read backwards from its end, its origin, a stretch at a time. A stretch's row holds its runs,
and the sums from the origin back to its start. The totals from any moment are then one row's sums less some
of that row's runs: exact, and as quick for two weeks as for a minute.
"""

import operator
import sqlite3
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from sys import intern
from typing import Any

from pydantic_core import from_json, to_json

from n8n_vitals.model.history import Totals, WorkflowTotal
from n8n_vitals.model.readings.executions import BUCKETS_SECONDS
from n8n_vitals.model.readings.stored_runs import StoredStretch
from n8n_vitals.model.run_log import UNCOUNTED_MODES
from n8n_vitals.model.running_totals import NO_MODELS, shared

MAX_BYTES = 10_000_000
MAX_ROWS = 400
WORKFLOWS_PER_LINE = 500
"""Sums are stored and read in lines of so many, since decoding takes several times their size."""
PAUSE_SECONDS = 60
"""n8n puts a run aside for a wait longer than about this, and its row's times then include the pause."""

Run = tuple[float, str, str, bool, float | None, float | None, int]
"""When it stopped, its workflow and status, whether it held a slot, its wait, its run time and its bytes."""
Sum = tuple[str, list[Any]]
"""A workflow with the figures named below, then the wait histogram, then the run time histogram."""

_SUCCEEDED, _FAILED, _CRASHED, _CANCELED, _SLOT, _BYTES, _WAIT, _RUN, _WAITS = range(9)
_RUNS = _WAITS + len(BUCKETS_SECONDS) + 1
_WIDTH = _RUNS + len(BUCKETS_SECONDS) + 1
_COUNTS = {
    "success": [_SUCCEEDED],
    "error": [_FAILED],
    "crashed": [_FAILED, _CRASHED],
    "canceled": [_CANCELED],
    "timed_out": [_FAILED, _CANCELED],
}


def write(
    db: sqlite3.Connection, stretch: StoredStretch, since: float, until: float, pausing: Collection[str]
) -> None:
    """The part of a stretch between two times. `pausing` are the workflows that have a Wait node."""
    runs: list[Run] = []
    for run, size in zip(stretch.runs, stretch.stored_bytes, strict=True):
        at = round((run.stopped_stamp or 0) + stretch.shift_seconds, 3)
        wait, ran = run.wait_seconds, None if run.status == "crashed" else run.run_seconds
        if run.workflow_id in pausing and max(wait or 0, ran or 0) > PAUSE_SECONDS:
            wait = ran = None
        if since <= at <= until and run.mode not in UNCOUNTED_MODES:
            times = wait and round(wait, 3), ran and round(ran, 3)
            runs.append(
                (
                    at,
                    run.workflow_id,
                    "timed_out" if run.timed_out else run.status,
                    run.mode != "integrated",
                    *times,
                    size,
                )
            )
    later = db.execute("SELECT origin, sums FROM past_totals WHERE since = ?", [until]).fetchone()
    sums = _with(_unpack_sums(later[1]) if later else (), _sums_of(runs), 1)
    db.execute(
        "INSERT INTO past_totals VALUES (NULL, ?, ?, ?, ?, ?)",
        (later[0] if later else until, since, until, _pack([runs]), _pack(_in_lines(sums))),
    )


def expire(db: sqlite3.Connection, oldest: float, scale: float) -> None:
    db.execute(
        "DELETE FROM past_totals WHERE until < ? OR id IN (SELECT id FROM ("
        "SELECT id, row_number() OVER newest AS place, "
        "sum(length(runs) + length(sums)) OVER newest AS size FROM past_totals "
        "WINDOW newest AS (ORDER BY until DESC)) WHERE place > ? OR size > ?)",
        (oldest, MAX_ROWS, MAX_BYTES * scale),
    )


def moved(runs: bytes, move: Callable[[float], float]) -> bytes:
    return _pack([[(move(at), *rest) for at, *rest in from_json(zlib.decompress(runs))]])


def _pack(lines: Iterable[object]) -> bytes:
    return zlib.compress(b"\n".join(map(to_json, lines)))


def _in_lines(sums: Iterator[Sum]) -> Iterator[dict[str, list[Any]]]:
    while line := dict(islice(sums, WORKFLOWS_PER_LINE)):
        yield line


def _unpack_sums(blob: bytes) -> Iterator[Sum]:
    for line in zlib.decompress(blob).splitlines():
        yield from from_json(line).items()


def _sums_of(runs: Iterable[Run]) -> dict[str, list[Any]]:
    sums = defaultdict[str, list[Any]](lambda: [0] * _WIDTH)
    for _, workflow_id, status, in_slot, wait, ran, size in runs:
        figures = sums[workflow_id]
        for index in _COUNTS.get(status, ()):
            figures[index] += 1
        figures[_BYTES] += size
        for seconds, total, histogram in ((wait, _WAIT, _WAITS), (ran, _RUN, _RUNS)):
            if seconds is not None:
                figures[total] += seconds
                figures[histogram + bisect_left(BUCKETS_SECONDS, seconds)] += 1
        if in_slot and ran:
            figures[_SLOT] += ran
    return sums


def _with(sums: Iterable[Sum], others: dict[str, list[Any]], sign: int) -> Iterator[Sum]:
    """Adds or subtracts `others`, and uses them up. Workflows keep their order, and new ones come last."""
    for id, figures in sums:
        if other := others.pop(id, None):
            figures = _rounded(map(operator.add if sign > 0 else operator.sub, figures, other))
        yield id, figures
    for id, figures in others.items():
        yield id, _rounded(figures)


def _rounded(figures: Iterable[Any]) -> list[Any]:
    rounded = list(figures)
    for index in (_SLOT, _WAIT, _RUN):
        rounded[index] = round(rounded[index], 3)
    return rounded


def added_to(totals: Totals, start: float, end: float, rows: Callable[..., list[Any]]) -> Totals:
    """`rows` runs a query."""
    origins = rows(
        "SELECT origin, min(since) FROM past_totals GROUP BY 1 HAVING origin > ? AND min(since) < ?",
        start,
        end,
    )
    if not origins:
        return totals
    workflows, seconds = dict(totals.workflows), 0.0
    for origin, since in origins:
        seconds += min(end, origin) - max(start, since)
        after_end = _sums_since(max(end, since), origin, rows) if end < origin else iter(())
        for id, figures in _sums_since(max(start, since), origin, rows):
            later = next(after_end, None)  # It has the first of the same workflows, in the same order.
            within = list(map(operator.sub, figures, later[1])) if later else figures
            if any(within[:_SLOT]):
                workflows[intern(id)] = _plus(id, within, workflows.get(id))
    first = max(start, min(since for _, since in origins))
    return replace(
        totals,
        start=min(totals.start, first) if totals.observed_seconds else first,
        end=max(totals.end, min(end, origins[-1][0])),
        observed_seconds=totals.observed_seconds + seconds,
        stored_seconds=seconds,
        workflows=workflows,
    )


def _sums_since(at: float, origin: float, rows: Callable[..., list[Any]]) -> Iterator[Sum]:
    query = (
        "SELECT since, runs, sums FROM past_totals WHERE id = "
        "(SELECT id FROM past_totals WHERE origin = ? AND since <= ? ORDER BY since DESC LIMIT 1)"
    )
    for since, runs, stored in rows(query, origin, at):
        earlier = [run for run in from_json(zlib.decompress(runs)) if run[0] < at] if since < at else []
        yield from _with(_unpack_sums(stored), _sums_of(earlier), -1)


def _plus(workflow_id: str, figures: list[Any], total: WorkflowTotal | None) -> WorkflowTotal:
    waits, runs = shared(tuple(figures[_WAITS:_RUNS])), shared(tuple(figures[_RUNS:]))
    if total is None:
        counted = (intern(workflow_id), *figures[:_WAITS], waits, runs)
        return WorkflowTotal._make((*counted, None, NO_MODELS, 0, 0, 0.0))
    return WorkflowTotal(
        workflow_id,
        total.succeeded + figures[_SUCCEEDED],
        total.failed + figures[_FAILED],
        total.crashed + figures[_CRASHED],
        total.canceled + figures[_CANCELED],
        total.slot_seconds + figures[_SLOT],
        total.stored_bytes + figures[_BYTES],
        total.wait_sum_seconds + figures[_WAIT],
        total.run_sum_seconds + figures[_RUN],
        shared(tuple(map(operator.add, total.wait_buckets, waits))),
        shared(tuple(map(operator.add, total.run_buckets, runs))),
        total.last_success_at,
        total.models,
        total.unsaved_successes,
        total.unsaved_failures,
        total.traced,
    )
