"""Answers questions about failures and single runs. `model.run_log.RunLog` says what each gives."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from n8n_vitals.history.run_log.coverage import COVERAGE, Coverage
from n8n_vitals.history.run_log.failures import CAUSE
from n8n_vitals.history.run_log.kept_runs import TRACE
from n8n_vitals.model.readings.executions import Execution, Trace
from n8n_vitals.model.run_log import FailureGroup, Failures, NotableRuns, Outcome

TREND_PARTS = 24
IDS_OF_GROUP = 3
SLACK_SECONDS = 0.001
"""A time that went through a URL may have lost its last digits."""


class _Sum(NamedTuple):
    id: int
    workflow_id: str
    outcome: Outcome
    is_read: bool
    first_at: float
    last_at: float
    runs: int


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
        rows = self._rows(
            "SELECT id, workflow_id, outcome, is_read, c.first_at, max(at), sum(count) "
            "FROM failure_causes AS c CROSS JOIN failures ON cause = id AND at BETWEEN ? AND ? GROUP BY id",
            *(start, end),
        )
        sums = [_Sum(*row) for row in rows if workflow_ids is None or row[1] in workflow_ids]
        runs, unread = Counter[Outcome](), Counter[str]()
        for it in sums:
            runs[it.outcome] += it.runs
            if not it.is_read and it.outcome == "failed":
                unread[it.workflow_id] += it.runs
        knows_before = (self.begins_at() or end) < start

        def is_new(it: _Sum) -> bool:
            return knows_before and it.first_at >= start and (bool(it.is_read) or it.outcome != "failed")

        sums.sort(
            key=lambda it: (
                new_first and not is_new(it),
                it.outcome == "continued",
                -it.runs,
                -it.last_at,
                it.id,
            )
        )
        groups = [
            FailureGroup(
                cause,
                it.runs,
                it.first_at,
                it.last_at,
                is_new(it) if knows_before else None,
                # Successful runs are only ever sampled.
                is_exact=it.outcome != "continued" and not (it.is_read and unread[it.workflow_id]),
                trend=self._trend(it.id, start, end),
                execution_ids=self._latest_ids(it.id, start, end),
            )
            for it in sums[offset : offset + limit]
            for cause in self._values(
                CAUSE.validate_json, "SELECT data FROM failure_causes WHERE id = ?", it.id
            )
        ]
        return Failures(
            tuple(groups),
            len(sums),
            sum(map(is_new, sums)) if knows_before else None,
            len({it.workflow_id for it in sums}),
            dict(runs),
            unread.total(),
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
