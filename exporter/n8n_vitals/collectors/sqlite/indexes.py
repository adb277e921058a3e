"""Stands in for the indexes that n8n has on PostgreSQL but not on SQLite: by `waitTill`, and by workflow.

We may not add them to n8n's file, and a scan of its table would hold n8n up. So we go through the table once,
in short steps, and keep what the queries need in two tables of our own in-memory database.
"""

import time

from n8n_vitals.collectors.sqlite.link import SqliteLink
from n8n_vitals.collectors.tables.base import Sql, Tables

STEP_ROWS = 5000
BUDGET_SECONDS = 0.5
PAST_RUNS = 30_000
"""The newest runs, from which the first baselines are learned. By default n8n keeps 10,000."""
PAST_RUNS_A_WORKFLOW, MOST_PAST_RUNS = 5, 100_000
"""Thousands of workflows need more."""
MAX_UNFINISHED = 20_000


class MissingIndexes:
    def __init__(self, tables: Tables, link: SqliteLink) -> None:
        self._tables = tables
        self._link = link
        self._inode: int | None = None
        self._restores = self._top = self._unread_up_to = self._runs_wanted = 0

    def update(self) -> None:
        """Rows are found by id alone: SQLite has one writer, so ids appear in order."""
        [top] = self._tables.query("index_top")
        if self._link.file.inode != self._inode:
            self._inode = self._link.file.inode
            self._tables.restores += 1
        if self._tables.restores != self._restores or top.id < self._top:
            self._run("index_create")
            self._runs_wanted = max(PAST_RUNS, min(PAST_RUNS_A_WORKFLOW * self._workflows(), MOST_PAST_RUNS))
            self._restores, self._top, self._unread_up_to = self._tables.restores, top.id, top.id
        deadline = time.monotonic() + BUDGET_SECONDS
        self._run("index_forget", keep=MAX_UNFINISHED)
        while self._top < top.id and time.monotonic() < deadline:
            low, high = self._top + 1, min(top.id, self._top + STEP_ROWS)
            self._run("index_unfinished", low=low, high=high)
            self._top = high
        # The backfill starts after the first sample, so its runs cannot wait for a later one.
        while self._unread_up_to and (self._runs_wanted > 0 or time.monotonic() < deadline):
            self._read_older_rows()

    def _workflows(self) -> int:
        is_there = self._tables.has("workflow_entity")
        return int(self._tables.query("index_workflows")[0].workflows) if is_there else 0

    def _read_older_rows(self) -> None:
        [step] = self._tables.query("index_span", high=self._unread_up_to, rows=STEP_ROWS)
        if step.rows:
            self._run("index_unfinished", low=step.low, high=self._unread_up_to)
        if step.rows and self._runs_wanted > 0:
            created = self._tables.column("execution_entity", "e", "createdAt")
            self._run("index_runs", low=step.low, high=self._unread_up_to, created=created)
            self._runs_wanted -= step.rows
        self._unread_up_to = step.low - 1 if step.rows == STEP_ROWS else 0

    def _run(self, name: str, **values: int | Sql) -> None:
        self._link.execute(self._tables.fragment(name, **values))
