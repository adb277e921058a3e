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

# One row, since thousands of groups would take longer to hand to Python than to work out.
_GROUPS = """
WITH sums AS (
    SELECT id, workflow_id, outcome, sum(count) AS runs, max(at) AS last_at,
           NOT is_read AND outcome = 'failed' AS is_unread,
           ?4 AND c.first_at >= ?1 AND (is_read OR outcome != 'failed') AS is_new
    FROM failure_causes AS c CROSS JOIN failures ON cause = id AND at BETWEEN ?1 AND ?2
    WHERE ?3 IS NULL OR +workflow_id IN (SELECT value FROM json_each(?3))
    GROUP BY id
), listed AS (
    SELECT * FROM sums ORDER BY ?5 AND is_new DESC, outcome = 'continued', runs DESC, last_at DESC, id
    LIMIT ?6 OFFSET ?7
)
SELECT (SELECT json_group_array(json_array(
            id, runs, last_at, is_new, workflow_id IN (SELECT workflow_id FROM sums WHERE is_unread)
        )) FROM listed),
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
        *,
        new_first: bool = True,
    ) -> Failures:
        end += SLACK_SECONDS
        knows_before = (self.begins_at() or end) < start
        only = None if workflow_ids is None else json.dumps(list(workflow_ids))
        found = self._rows(_GROUPS, start, end, only, knows_before, new_first, limit, offset)
        if not found:
            return Failures()
        listed, by_outcome, group_count, new_count, workflow_count, unread = found[0]
        groups = [
            FailureGroup(
                cause,
                count,
                first_at,
                last_at,
                bool(is_new) if knows_before else None,
                # Successful runs are only ever sampled.
                is_exact=cause.outcome != "continued" and not (cause.is_read and some_unread),
                trend=self._trend(id, start, end),
                execution_ids=self._latest_ids(id, start, end),
            )
            for id, count, last_at, is_new, some_unread in json.loads(listed)
            for first_at, data in self._rows("SELECT first_at, data FROM failure_causes WHERE id = ?", id)
            for cause in [CAUSE.validate_json(data)]
        ]
        new_count = int(new_count) if knows_before else None
        return Failures(
            tuple(groups), group_count, new_count, workflow_count, json.loads(by_outcome), int(unread)
        )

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
