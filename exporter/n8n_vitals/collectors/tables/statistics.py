"""n8n's own counts of each workflow's runs. After the first reading, only those that changed are fetched."""

import time
from dataclasses import dataclass, replace
from sys import intern

from n8n_vitals import steady_time
from n8n_vitals.collectors.tables.base import Sql, Tables, identifier
from n8n_vitals.model.readings import Gap

MAX_UNFOLDED = 20_000
OVERLAP_SECONDS = 10.0
"""A count's time is taken before its commit."""

_NONE_UNFOLDED = Sql("SELECT ''::text, ''::text, now(), 1, 1 LIMIT 0")


@dataclass(frozen=True, slots=True)
class Statistics:
    counts: dict[bool, dict[str, int]]
    """By whether the runs succeeded, then by workflow."""
    all_failures: dict[str, int]
    """On 1.x these include the runs as a sub-workflow, and pauses too."""
    last_success_at: dict[str, float]
    last_ran_at: dict[str, float]
    errors: str
    """What its failures are: `exact` on 2.x; on 1.x `root_only`, or without rootCount `with_pauses`."""
    read_at: float


class StatisticsReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._known: Statistics | None = None
        self._asked_at = 0.0

    def read(self, gaps: list[Gap]) -> Statistics | None:
        tables = self._tables
        delta = "workflow_statistics_delta"
        needed = ["workflow_statistics", *([delta] if tables.has(delta, "id", "createdAt") else [])]
        denied = [table for table in needed if not tables.can_read(table, "workflowId", "name")]
        gaps += [tables.gap(table, "runs that are not saved may go uncounted") for table in denied]
        if "workflow_statistics" in denied or not tables.has("workflow_statistics", "count", "latestEvent"):
            return None
        errors = "exact"
        if tables.n8n_major == 1:
            errors = "root_only" if tables.can_read("workflow_statistics", "rootCount") else "with_pauses"
        unfolded = _NONE_UNFOLDED
        if delta in needed and not denied:
            unfolded = tables.fragment("statistics_delta", limit=MAX_UNFOLDED)

        began, is_whole = time.monotonic(), False
        if self._known is not None and self._known.errors == errors:
            read, is_whole = self._updated(self._known, unfolded, began - self._asked_at + OVERLAP_SECONDS)
        if not is_whole:  # As after a restore, a step of the clock, or the deletion of a workflow.
            read, _ = self._updated(Statistics({True: {}, False: {}}, {}, {}, {}, errors, 0), unfolded, None)
        self._known, self._asked_at = read, began
        return read

    def _updated(self, known: Statistics, unfolded: Sql, seconds: float | None) -> tuple[Statistics, bool]:
        """A copy with the counts of the last `seconds`, or with all, and whether it adds up to n8n's sum."""
        rows = self._tables.query(
            "statistics",
            error_count=identifier("rootCount" if known.errors == "root_only" else "count"),
            unfolded=unfolded,
            everything=seconds is None,
            seconds=round(seconds or 0),
        )
        read = replace(
            known,
            counts={succeeded: dict(counts) for succeeded, counts in known.counts.items()},
            all_failures=dict(known.all_failures),
            last_success_at=dict(known.last_success_at),
            last_ran_at=dict(known.last_ran_at),
            read_at=steady_time.now(),
        )
        total = None
        for row in rows:
            if row.total is not None:
                total = row.total
                continue
            # Interned, since the same ids are held in many places.
            workflow_id, at = intern(row.workflow_id), round(read.read_at - row.age, 3)
            read.counts[row.succeeded][workflow_id] = row.count
            before = min(read.read_at, read.last_ran_at.get(workflow_id, at))
            read.last_ran_at[workflow_id] = max(at, before)
            if row.succeeded and row.count:
                read.last_success_at[workflow_id] = at
            elif not row.succeeded:
                read.all_failures[workflow_id] = row.all_runs
        return read, total == sum(read.counts[True].values()) + sum(read.all_failures.values())
