"""Open executions, and what was created and finished since the previous reading."""

import random
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, TypeVar

from n8n_vitals import steady_time
from n8n_vitals.collectors.clock import N8nClock
from n8n_vitals.collectors.handover import LatestExecutions, QueuedExecutions, StoredRun
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import Tables, stamp_of
from n8n_vitals.collectors.tables.insights import Insights
from n8n_vitals.collectors.tables.outcomes import Key, Outcomes
from n8n_vitals.collectors.tables.statistics import Statistics, StatisticsReader
from n8n_vitals.collectors.tables.timeouts import Timeouts
from n8n_vitals.collectors.tables.tracker import Changes, Ledger, execution_of
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.executions import (
    BUCKETS_SECONDS,
    NO_BUCKETS,
    Execution,
    ExecutionsReading,
    OpenCount,
    RunTime,
    Tally,
)
from n8n_vitals.model.run_log import UNCOUNTED_MODES

T = TypeVar("T")

MAX_FINISHED = 100
MAX_RUNNING = 100
MIN_SUB_WORKFLOWS = 20
NEW_AT_EACH_END = 20
MAX_OVERDUE = 20
MAX_WAITING = 5000
OVERDUE_SECONDS = 60.0
MAX_JOBS_WITHOUT_ROW = 50
CLOCKS_APART_SECONDS = 120
"""Up to this, a schedule is given the benefit of the doubt."""


class ExecutionsCollector:
    name = "executions"

    def __init__(
        self,
        tables: Tables,
        clock: N8nClock,
        queued: QueuedExecutions,
        latest: LatestExecutions,
        timeouts: Timeouts,
        *,
        read_payloads: bool,
    ) -> None:
        self._tables = tables
        self._clock = clock
        self._queued = queued
        self._latest = latest
        self._timeouts = timeouts
        self._ledger = Ledger(tables, clock, read_payloads=read_payloads)
        self._statistics = StatisticsReader(tables)
        self._outcomes = Outcomes()
        self._insights = Insights(tables, clock)
        self._rows_ahead = Counter[Key]()
        self._rowless_since: dict[int, float] = {}
        self._announced_last_successes = False

    def collect(self, gaps: list[Gap]) -> ExecutionsReading:
        self._latest.finished, self._latest.rowless_successes = [], {}
        try:
            self._tables.require_executions()
            statistics = self._statistics.read(gaps)
            late = {"late_seconds": OVERDUE_SECONDS - self._clock.offset}
            waiting = self._tables.query("waiting", limit=MAX_WAITING, **late)
            overdue = []
            if any(row.overdue for row in waiting):
                overdue = self._tables.query("overdue", limit=MAX_OVERDUE, **late)
            jobs_seen_at, jobs = self._queued.latest
            changes = self._ledger.update(jobs.keys())
        except CollectionError as error:
            self._latest.failure = error.failure
            raise
        if abs(self._clock.shift_seconds) > CLOCKS_APART_SECONDS:
            gaps.append(_clock_gap(self._clock.shift_seconds))
        finished = [self._aged(execution, execution.stopped_stamp) for execution, _ in changes.finished]
        finished = self._timeouts.marked(finished)
        ran = [e for e in finished if not e.is_trigger_error]
        outcomes = self._outcomes.count(statistics, changes, ran, is_restoring=self._ledger.is_restoring)
        # n8n's statistics leave these out.
        outcomes.update((e.workflow_id, False) for e in finished if e.is_trigger_error)
        outcomes.update(
            (e.workflow_id, False) for e in finished if e.timed_out and e.mode not in UNCOUNTED_MODES
        )
        outcomes = outcomes if changes.elapsed_seconds else Counter()
        finished = _with_outcomes_in_doubt(finished, changes.discarded, outcomes)
        runs = [(run, row) for run, (_, row) in zip(finished, changes.finished, strict=True)]
        rowless = self._rowless(outcomes, finished)
        run_times = self._insights.run_times(rowless, changes.elapsed_seconds, gaps)
        counts = Counter(map(attrgetter("workflow_id", "status", "mode"), self._ledger.open.values()))
        self._hand_over(runs, rowless, counts, statistics)
        counts.update({(row.workflow_id, "waiting", row.mode): row.count for row in waiting})
        return ExecutionsReading(
            n8n_major=self._tables.n8n_major,
            open_counts=tuple(OpenCount(*key, count) for key, count in sorted(counts.items())),
            open_counts_capped=self._ledger.untracked is not None
            or sum(r.count for r in waiting) >= MAX_WAITING,
            open=(
                *self._open(),
                *(self._aged(execution_of(row), stamp_of(row.wait_till)) for row in overdue),
            ),
            overdue_waits=sum(row.overdue for row in waiting),
            elapsed_seconds=changes.elapsed_seconds,
            created=changes.created,
            ids_lost=changes.ids_lost,
            shift_seconds=self._clock.shift_seconds,
            tallies=self._tallies(changes, runs, run_times, outcomes, statistics),
            outcomes_exact=self._outcomes.exact,
            finished=_even_sample(sorted(finished, key=attrgetter("id"))),
            run_times=_even_sample(run_times),
            jobs_without_row=self._jobs_without_row(jobs_seen_at, jobs, changes.workflow_by_id),
            n8n_running=self._tables.n8n_running(),
        )

    def _aged(self, execution: Execution, since: float | None, at_least: float = 0.0) -> Execution:
        age = None if since is None else max(self._clock.age(since), round(at_least, 3))
        return replace(execution, age_seconds=age)

    def _rowless(self, outcomes: Counter[Key], finished: list[Execution]) -> Counter[Key]:
        """The runs that were counted without a row. A discarded row can come a reading before its count."""
        rowless, seen = outcomes - self._rows_ahead, Counter[Key]()
        production = (run for run in finished if run.mode not in UNCOUNTED_MODES)
        for run in sorted(production, key=lambda run: run.status == "unknown"):
            if run.status == "unknown":  # It may have been counted as either.
                seen[run.workflow_id, rowless[run.workflow_id, False] <= seen[run.workflow_id, False]] += 1
            elif run.failed or run.status == "success":
                seen[run.workflow_id, not run.failed] += 1
        self._rows_ahead = seen - rowless
        return rowless - seen

    def _hand_over(
        self,
        runs: list[tuple[Execution, Any]],
        rowless: Counter[Key],
        counts: Counter[tuple[str, str, str]],
        statistics: Statistics | None,
    ) -> None:
        latest = self._latest
        latest.failure = None
        latest.finished = [
            StoredRun(run, row.payload_bytes, row.in_database, not row.deleted) for run, row in runs
        ]
        latest.rowless_successes = {w: count for (w, succeeded), count in rowless.items() if succeeded}
        latest.busy_workflows = list(dict.fromkeys(key[0] for key, _ in counts.most_common()))
        latest.last_ran = statistics.last_ran_at if statistics else {}
        latest.succeeded = statistics.counts[True] if statistics else {}
        latest.failed = statistics.all_failures if statistics else {}

    def _open(self) -> list[Execution]:
        by_age = sorted(self._ledger.open.values(), key=attrgetter("id"))
        new = [e for e in by_age if e.status == "new"]
        if len(new) > 2 * NEW_AT_EACH_END:
            del new[NEW_AT_EACH_END:-NEW_AT_EACH_END]
        running = sorted((e for e in by_age if e.status == "running"), key=_since)
        # A fan-out must not crowd out the executions that hold slots.
        nested = [e for e in running if e.mode == "integrated"]
        in_slots = [e for e in running if e.mode != "integrated"]
        in_slots = in_slots[: MAX_RUNNING - min(len(nested), MIN_SUB_WORKFLOWS)]
        running = sorted(in_slots + nested[: MAX_RUNNING - len(in_slots)], key=_since)
        now, seen_since = time.monotonic(), self._ledger.seen_since
        return [self._aged(e, _since(e) or None, now - seen_since[e.id]) for e in new + running]

    def _tallies(
        self,
        changes: Changes,
        runs: list[tuple[Execution, Any]],
        run_times: list[RunTime],
        outcomes: Counter[Key],
        statistics: Statistics | None,
    ) -> tuple[Tally, ...]:
        now = round(steady_time.now(), 3)
        stored = statistics.last_success_at if statistics else {}
        last_success = {} if self._announced_last_successes else dict(stored)
        last_run = {e.workflow_id: now for e in changes.paused if e.mode != "manual"}
        if statistics and not self._announced_last_successes:
            last_run = statistics.last_ran_at | last_run
        self._announced_last_successes |= statistics is not None
        for workflow_id, succeeded in outcomes:
            if succeeded:
                earliest = round(now - changes.elapsed_seconds, 3)
                last_success[workflow_id] = max(stored.get(workflow_id, now), earliest)
        rows, times = defaultdict(list), defaultdict(list)
        for execution, row in runs:
            rows[execution.workflow_id].append((execution, row))
        for run in run_times:
            times[run.workflow_id].append(run.seconds)
        workflows = {*rows, *times, *last_success, *last_run, *(workflow_id for workflow_id, _ in outcomes)}
        return tuple(
            _tally(w, rows.get(w, []), times.get(w, []), outcomes, last_success.get(w), last_run.get(w))
            for w in sorted(workflows)
        )

    def _jobs_without_row(
        self, jobs_seen_at: float, jobs: Mapping[int, str | None], rows: Mapping[int, str]
    ) -> tuple[int, ...]:
        """A job that has ended may lose its row at once, so it counts only if seen again afterwards."""
        now = time.monotonic()
        foreign = [
            i for i, workflow_id in jobs.items() if i not in rows or workflow_id not in (None, rows[i])
        ]
        self._rowless_since = {i: self._rowless_since.get(i, now) for i in foreign}
        confirmed = sorted(i for i, since in self._rowless_since.items() if since < jobs_seen_at)
        return tuple(confirmed[:MAX_JOBS_WITHOUT_ROW])


def _clock_gap(ahead_seconds: float) -> Gap:
    side = "ahead of" if ahead_seconds > 0 else "behind"
    message = f"The clock of n8n-vitals is {side} n8n's, so schedules are judged at the wrong times."
    return Gap("clock", message, "Synchronise the clocks of n8n-vitals, n8n and its database, as with NTP.")


def _since(execution: Execution) -> float:
    """A start before the creation can only come from a worker whose clock is behind."""
    return max(execution.created_stamp or 0.0, execution.started_stamp or 0.0)


def _with_outcomes_in_doubt(
    finished: list[Execution], discarded: set[int], outcomes: Counter[Key]
) -> list[Execution]:
    """Where more failures were counted than have a row, any discarded run may be one of them."""
    failed = Counter(run.workflow_id for run in finished if run.failed)
    return [
        replace(run, status="unknown")
        if run.id in discarded and outcomes[run.workflow_id, False] > failed[run.workflow_id]
        else run
        for run in finished
    ]


def _even_sample(runs: list[T]) -> tuple[T, ...]:
    """In order. At random, because a fixed stride would fall in step with workflows that alternate."""
    places = random.sample(range(len(runs)), min(len(runs), MAX_FINISHED))
    return tuple(runs[place] for place in sorted(places))


def _histogram(times: Iterable[float | None]) -> tuple[dict[int, int], float]:
    known = [round(seconds, 3) for seconds in times if seconds is not None]
    if not known:
        return NO_BUCKETS, 0.0
    return dict(Counter(bisect_left(BUCKETS_SECONDS, seconds) for seconds in known)), round(sum(known), 3)


def _tally(
    workflow_id: str,
    runs: list[tuple[Execution, Any]],
    rowless_seconds: list[float],
    outcomes: Counter[Key],
    last_success_at: float | None,
    last_run_at: float | None,
) -> Tally:
    production = [execution for execution, _ in runs if execution.mode != "manual"]
    wait_buckets, wait_sum = _histogram(e.wait_seconds for e in production)
    # A crashed run is stopped when n8n notices, which may be hours later.
    timed = [e.run_seconds for e in production if e.status != "crashed"]
    run_buckets, run_sum = _histogram(timed + rowless_seconds)
    saved = [execution for execution, row in runs if not row.deleted]
    return Tally(
        workflow_id,
        succeeded=outcomes[workflow_id, True],
        failed=outcomes[workflow_id, False],
        trigger_errors=sum(e.is_trigger_error for e in production),
        crashed=sum(e.status == "crashed" for e in production),
        canceled=sum(e.status == "canceled" for e in production),
        wait_buckets=wait_buckets,
        wait_sum_seconds=wait_sum,
        run_buckets=run_buckets,
        run_sum_seconds=run_sum,
        stored_bytes=sum(row.stored_bytes for _, row in runs if not row.deleted),
        unsaved_successes=max(0, outcomes[workflow_id, True] - sum(e.status == "success" for e in saved)),
        unsaved_failures=max(0, outcomes[workflow_id, False] - sum(e.failed for e in saved)),
        last_success_at=last_success_at,
        last_run_at=last_run_at,
    )
