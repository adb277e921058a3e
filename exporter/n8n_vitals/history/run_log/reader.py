"""Answers questions about failures and single runs. `model.run_log.RunLog` says what each gives."""

import json
from collections.abc import Callable
from typing import Any

from n8n_vitals.history.run_log.coverage import COVERAGE, Coverage
from n8n_vitals.history.run_log.failures import CAUSE
from n8n_vitals.history.run_log.kept_runs import TRACE
from n8n_vitals.model.readings.executions import Execution, Trace
from n8n_vitals.model.run_log import FailureGroup, Failures, NotableRuns

TREND_PARTS = 24
IDS_OF_GROUP = 3
SLACK_SECONDS = 0.001
"""A time that went through a URL may have lost its last digits."""

_IS_NEW = "c.first_at >= ?1 AND (c.is_read OR c.outcome != 'failed')"

_GROUP = f"""
SELECT data, first_at, (SELECT max(at) FROM failures WHERE cause = c.id AND at <= ?2), {_IS_NEW},
       EXISTS (
           SELECT 1 FROM failure_causes AS u CROSS JOIN failures ON cause = u.id AND at BETWEEN ?1 AND ?2
           WHERE u.workflow_id = c.workflow_id AND u.node IS NULL AND NOT u.is_read AND u.outcome = 'failed'
       )
FROM failure_causes AS c WHERE id = ?3
"""

# One row, since thousands of groups would take longer to hand to Python than to work out.
_GROUPS = f"""
WITH sums AS (
    SELECT id, workflow_id, outcome, sum(count) AS runs, max(at) AS last_at,
           NOT is_read AND outcome = 'failed' AS is_unread,
           ?4 AND {_IS_NEW} AS is_new
    FROM failure_causes AS c CROSS JOIN failures ON cause = id AND at BETWEEN ?1 AND ?2
    WHERE ?3 IS NULL OR +workflow_id IN (SELECT value FROM json_each(?3))
    GROUP BY id
), listed AS (
    SELECT * FROM sums ORDER BY is_new DESC, outcome = 'continued', runs DESC, last_at DESC, id
    LIMIT ?5 OFFSET ?6
)
SELECT (SELECT json_group_array(json_array(id, runs)) FROM listed),
       (SELECT json_group_object(outcome, runs)
        FROM (SELECT outcome, sum(runs) AS runs FROM sums GROUP BY 1)),
       count(*), total(is_new), count(DISTINCT workflow_id), total(runs * is_unread)
FROM sums
"""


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
    ) -> Failures:
        end += SLACK_SECONDS
        knows_before = (self.begins_at() or end) < start
        only = None if workflow_ids is None else json.dumps(list(workflow_ids))
        found = self._rows(_GROUPS, start, end, only, knows_before, limit, offset)
        if not found:
            return Failures()
        listed, by_outcome, group_count, new_count, workflow_count, unread = found[0]
        groups = self._groups(json.loads(listed), start, end)
        new_count = int(new_count) if knows_before else None
        return Failures(groups, group_count, new_count, workflow_count, json.loads(by_outcome), int(unread))

    def most_frequent_failures(
        self, start: float, end: float, workflow_ids: frozenset[str] | None, limit: int
    ) -> tuple[FailureGroup, ...]:
        end += SLACK_SECONDS
        counts = self._rows(
            "SELECT cause, sum(count) FROM failures WHERE at BETWEEN ?1 AND ?2 AND (?3 IS NULL OR cause IN "
            "(SELECT id FROM failure_causes WHERE workflow_id IN (SELECT value FROM json_each(?3)))) "
            "GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?4",
            *(start, end, None if workflow_ids is None else json.dumps(list(workflow_ids)), limit),
        )
        return self._groups(counts, start, end)

    def _groups(self, counts: list[tuple[int, int]], start: float, end: float) -> tuple[FailureGroup, ...]:
        knows_before, groups = (self.begins_at() or end) < start, []
        for id, count in counts:
            for data, first_at, last_at, is_new, some_unread in self._rows(_GROUP, start, end, id):
                cause = CAUSE.validate_json(data)
                # Successful runs are only ever sampled.
                is_exact = cause.outcome != "continued" and not (cause.is_read and some_unread)
                details = self._trend(id, start, end), self._latest_ids(id, start, end)
                new = bool(is_new) if knows_before else None
                groups.append(FailureGroup(cause, count, first_at, last_at or end, new, is_exact, *details))
        return tuple(groups)

    def _trend(self, cause_id: int, start: float, end: float) -> tuple[int, ...]:
        counts = dict(
            self._rows(
                "SELECT min(?4 - 1, CAST((at - ?2) * ?4 / (?3 - ?2) AS INTEGER)), sum(count) FROM failures "
                "WHERE cause = ?1 AND at BETWEEN ?2 AND ?3 GROUP BY 1",
                *(cause_id, start, end, TREND_PARTS),
            )
        )
        return tuple(counts.get(part, 0) for part in range(TREND_PARTS))

    def _latest_ids(self, cause_id: int, start: float, end: float) -> tuple[int, ...]:
        rows = self._rows(
            "SELECT execution_id FROM failures WHERE cause = ? AND at BETWEEN ? AND ? AND +execution_id > 0 "
            "ORDER BY at DESC, execution_id DESC LIMIT ?",
            *(cause_id, start, end, IDS_OF_GROUP),
        )
        return tuple(dict.fromkeys(id for (id,) in rows))

    def trace(self, execution_id: int) -> tuple[float, Trace] | None:
        times = self._rows("SELECT at FROM kept_runs WHERE execution_id = ?", execution_id)
        traces = self._values(TRACE.unpack, "SELECT data FROM kept_runs WHERE execution_id = ?", execution_id)
        return (times[0][0], traces[0]) if times and traces else None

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
