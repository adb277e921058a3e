"""Answers questions about failures and single runs. `model.run_log.RunLog` says what each gives."""

import heapq
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from n8n_vitals.history.run_log.coverage import COVERAGE, Coverage
from n8n_vitals.history.run_log.failures import CAUSE
from n8n_vitals.history.run_log.kept_runs import TRACE
from n8n_vitals.model.readings.executions import Execution, Trace
from n8n_vitals.model.run_log import Cause, FailureGroup, Failures, NotableRuns, Outcome

TREND_PARTS = 24
IDS_OF_GROUP = 3
SLACK_SECONDS = 0.001
"""A time that went through a URL may have lost its last digits."""

_SUMS = """
SELECT workflow_id, id, outcome, is_read, c.first_at, min(?2, max(at)),
       sum(count * (at <= ?2 AND (f.first_at > ?1 OR NOT ?4))),
       sum(count * (at > ?2 OR f.first_at <= ?1))
FROM failure_causes AS c CROSS JOIN failures AS f ON cause = id AND at > ?1 AND at <= ?2 + 86400
WHERE f.first_at <= ?2 AND (?3 IS NULL OR +workflow_id IN (SELECT value FROM json_each(?3)))
GROUP BY id
"""

_LEADING = """
SELECT workflow_id FROM failure_causes JOIN (
    SELECT cause FROM failures WHERE at > ?1 AND at <= ?2 AND (?3 IS NULL OR cause IN (
        SELECT id FROM failure_causes WHERE workflow_id IN (SELECT value FROM json_each(?3))
    )) GROUP BY cause ORDER BY sum(count) DESC, cause LIMIT ?4
) ON id = cause
"""


def _as_json(workflow_ids: frozenset[str] | None) -> str | None:
    return None if workflow_ids is None else json.dumps(list(workflow_ids))


@dataclass(slots=True)
class _Sum:
    """The runs of one cause in a range."""

    workflow_id: str
    id: int
    outcome: Outcome
    is_read: bool
    first_at: float
    last_at: float
    runs: int
    astride: int = 0
    """The runs of merged rows that lie partly outside the range."""

    @property
    def is_unread(self) -> bool:
        return not self.is_read and self.outcome == "failed"


def _reconcile(sums: list[_Sum], counted: Mapping[str, int], start: float, end: float) -> None:
    """Makes each workflow's groups add up to its count. A cause gets only runs that are surely its own."""
    left = dict(counted)
    for it in sums:
        if it.outcome != "continued" and it.workflow_id in left:
            left[it.workflow_id] -= it.runs
    short: dict[str, list[_Sum]] = {id: [] for id, runs in left.items() if runs > 0}
    for it in sums:
        if it.outcome != "continued" and it.workflow_id in short:
            short[it.workflow_id].append(it)
    for workflow_id, own in short.items():
        unplaced, astride = left[workflow_id], sum(it.astride for it in own)
        for it in own:
            surely = max(0, min(it.astride, left[workflow_id] - (astride - it.astride)))
            it.runs, unplaced = it.runs + surely, unplaced - surely
        if unread := next((it for it in own if it.is_unread), None):
            unread.runs += unplaced
        else:
            sums.append(_Sum(workflow_id, 0, "failed", False, start, end, unplaced))


class RunLogReader:
    def __init__(self, rows: Callable[..., list[Any]], values: Callable[..., list[Any]]) -> None:
        """Both run a query. `values` first takes the function that decodes its one column."""
        self._rows = rows
        self._values = values

    def coverage(self) -> Coverage:
        found = self._values(COVERAGE.validate_json, "SELECT data FROM state WHERE name = 'run_log'")
        return found[0] if found else Coverage()

    def begins_at(self) -> float | None:
        return next((start for start, _ in self.coverage().counted), None)

    def counted_seconds(self, start: float, end: float) -> float:
        return sum(max(0.0, min(end, until) - max(start, since)) for since, until in self.coverage().counted)

    def is_catching_up(self) -> bool:
        return self.coverage().catching_up

    def failures(
        self,
        start: float,
        end: float,
        workflow_ids: frozenset[str] | None = None,
        offset: int = 0,
        limit: int = 50,
        counted: Mapping[str, int] | None = None,
    ) -> Failures:
        sums, knows_before = self._sums(start, end, workflow_ids, counted), self._knows_before(start)
        new = {it.id for it in sums if knows_before and it.first_at > start and not it.is_unread}
        listed = heapq.nsmallest(
            offset + limit,
            sums,
            key=lambda it: (it.id not in new, it.outcome == "continued", -it.runs, -it.last_at, it.id),
        )
        by_outcome = Counter[Outcome]()
        for it in sums:
            by_outcome[it.outcome] += it.runs
        return Failures(
            self._groups(listed[offset:], sums, start, end),
            len(sums),
            len(new) if knows_before else None,
            len({it.workflow_id for it in sums}),
            dict(by_outcome),
            sum(it.runs for it in sums if it.is_unread),
        )

    def most_frequent_failures(
        self,
        start: float,
        end: float,
        workflow_ids: frozenset[str] | None,
        limit: int,
        counted: Mapping[str, int] | None = None,
    ) -> tuple[FailureGroup, ...]:
        # Thousands of groups would take longer to hand to Python than all the rest of a report.
        leading = self._rows(_LEADING, start, end + SLACK_SECONDS, _as_json(workflow_ids), limit)
        failing = {id: n for id, n in (counted or {}).items() if workflow_ids is None or id in workflow_ids}
        candidates = frozenset(
            [*(id for (id,) in leading), *heapq.nlargest(limit, failing, failing.__getitem__)]
        )
        sums = self._sums(start, end, candidates, counted)
        return self._groups(heapq.nsmallest(limit, sums, key=lambda it: (-it.runs, it.id)), sums, start, end)

    def _knows_before(self, start: float) -> bool:
        return (self.begins_at() or start) < start

    def _sums(
        self, start: float, end: float, workflow_ids: frozenset[str] | None, counted: Mapping[str, int] | None
    ) -> list[_Sum]:
        only = _as_json(workflow_ids)
        sums = [
            _Sum(*row) for row in self._rows(_SUMS, start, end + SLACK_SECONDS, only, counted is not None)
        ]
        if counted:
            chosen = {
                id: n for id, n in counted.items() if n and (workflow_ids is None or id in workflow_ids)
            }
            _reconcile(sums, chosen, start, end)
        return [it for it in sums if it.runs]

    def _groups(
        self, listed: Iterable[_Sum], sums: list[_Sum], start: float, end: float
    ) -> tuple[FailureGroup, ...]:
        knows_before, groups = self._knows_before(start), []
        with_unread = {it.workflow_id for it in sums if it.is_unread}
        for it in listed:
            stored = self._values(CAUSE.validate_json, "SELECT data FROM failure_causes WHERE id = ?", it.id)
            # Successful runs are only ever sampled.
            is_exact = it.outcome != "continued" and not (it.is_read and it.workflow_id in with_unread)
            is_new = it.first_at > start and not it.is_unread if knows_before else None
            groups.append(
                FailureGroup(
                    stored[0] if stored else Cause(it.workflow_id),
                    *(it.runs, it.first_at, it.last_at, is_new, is_exact),
                    self._trend(it.id, start, end + SLACK_SECONDS),
                    self._latest_ids(it.id, start, end + SLACK_SECONDS),
                )
            )
        return tuple(groups)

    def _trend(self, cause_id: int, start: float, end: float) -> tuple[int, ...]:
        counts = dict(
            self._rows(
                "SELECT min(?4 - 1, CAST((at - ?2) * ?4 / (?3 - ?2) AS INTEGER)), sum(count) FROM failures "
                "WHERE cause = ?1 AND at > ?2 AND at <= ?3 GROUP BY 1",
                *(cause_id, start, end, TREND_PARTS),
            )
        )
        return tuple(counts.get(part, 0) for part in range(TREND_PARTS))

    def _latest_ids(self, cause_id: int, start: float, end: float) -> tuple[int, ...]:
        rows = self._rows(
            "SELECT execution_id FROM failures WHERE cause = ? AND at > ? AND at <= ? "
            "AND +execution_id > 0 ORDER BY at DESC, execution_id DESC LIMIT ?",
            *(cause_id, start, end, IDS_OF_GROUP),
        )
        return tuple(dict.fromkeys(id for (id,) in rows))

    def trace(self, execution_id: int) -> tuple[float, Trace] | None:
        times = self._rows("SELECT at FROM kept_runs WHERE execution_id = ?", execution_id)
        traces = self._values(TRACE.unpack, "SELECT data FROM kept_runs WHERE execution_id = ?", execution_id)
        return (times[0][0], traces[0]) if times and traces else None

    def slowest_runs(self, start: float, end: float, limit: int) -> tuple[Execution, ...]:
        traces = self._values(
            TRACE.unpack,
            "SELECT data FROM (SELECT execution_id, max(seconds) AS longest FROM kept_runs WHERE at > ? AND "
            "at <= ? AND seconds IS NOT NULL GROUP BY workflow_id ORDER BY longest DESC LIMIT ?) "
            "JOIN kept_runs USING (execution_id) ORDER BY longest DESC",
            *(start, end + SLACK_SECONDS, limit),
        )
        return tuple(trace.execution for trace in traces)

    def notable_runs(self, workflow_id: str, start: float, end: float, limit: int = 5) -> NotableRuns:
        def first(condition: str, order: str) -> tuple[Execution, ...]:
            traces = self._values(
                TRACE.unpack,
                "SELECT data FROM (SELECT execution_id, at, seconds FROM kept_runs WHERE workflow_id = ? AND "
                f"at BETWEEN ? AND ? AND {condition} ORDER BY {order} DESC LIMIT ?) AS chosen "
                f"JOIN kept_runs USING (execution_id) ORDER BY chosen.{order} DESC, execution_id DESC",
                *(workflow_id, start, end + SLACK_SECONDS, limit),
            )
            return tuple(trace.execution for trace in traces)

        return NotableRuns(first("seconds IS NOT NULL", "seconds"), first("failed", "at"))
