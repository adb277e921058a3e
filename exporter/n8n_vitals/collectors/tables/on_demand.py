"""Fetches one execution when somebody opens its page, between the collectors' own queries."""

import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from n8n_vitals.collectors.clock import N8nClock
from n8n_vitals.collectors.handover import LatestExecutions
from n8n_vitals.collectors.payloads.flatted import UndecodableError, parse_json
from n8n_vitals.collectors.payloads.nodes import Node, nodes_of
from n8n_vitals.collectors.payloads.timeline import timeline_of
from n8n_vitals.collectors.runner import CollectionError, CollectorRunner
from n8n_vitals.collectors.tables.base import NO_TIME, Tables
from n8n_vitals.collectors.tables.payloads import MAX_DEFINITION_BYTES, MAX_PAYLOAD_BYTES
from n8n_vitals.collectors.tables.tracker import FINISHED, OPEN, execution_of
from n8n_vitals.model.readings.executions import Trace
from n8n_vitals.model.timeline import NotFetched, Timeline
from n8n_vitals.model.units import size

BURST = 10
SECONDS_A_FETCH = 2.0
"""For all viewers together: `BURST` fetches at once, and then one in so many seconds."""
PATIENCE_SECONDS = 1.5
TURN_SECONDS = 0.25
"""How long a request waits for the connection, and for another request's fetch."""
CACHED_RUNS = 30
FINISHED_SECONDS = 600.0
OPEN_SECONDS = 10.0
"""Both: how long an answer is given again. An open page asks at every refresh."""


class ExecutionFetcher:
    def __init__(
        self,
        tables: Tables,
        runner: CollectorRunner,
        clock: N8nClock,
        latest: LatestExecutions,
        payloads: bool,
    ) -> None:
        self._tables = tables
        self._runner = runner
        self._clock = clock
        self._latest = latest
        self._reads_payloads = payloads
        self._fetching = threading.Lock()
        self._answers: dict[int, tuple[float, Timeline | NotFetched]] = {}
        self._restores = tables.restores
        self._allowance, self._allowed_at = float(BURST), time.monotonic()

    def fetch(self, execution_id: int) -> Timeline | NotFetched:
        """Safe from any thread."""
        if self._restores != self._tables.restores:
            self._restores, self._answers = self._tables.restores, {}
        expires_at, answer = self._answers.get(execution_id, (0.0, None))
        if answer and time.monotonic() < expires_at:
            return answer
        if self._latest.failure or not self._tables.has("execution_entity"):
            return NotFetched("unavailable", "n8n's database cannot be read at the moment.")
        busy = NotFetched("limited", "n8n-vitals limits how often it asks n8n's database. Try again shortly.")
        # Only one request waits for the connection, so that a slow database cannot hold up other pages.
        if not self._fetching.acquire(timeout=TURN_SECONDS):
            return answer or busy
        try:
            if not self._may_fetch() or not self._runner.lock.acquire(timeout=PATIENCE_SECONDS):
                return answer or busy
            try:
                answer = self._read(execution_id)
            except CollectionError as error:
                answer = NotFetched("unavailable", error.failure.message)
            finally:
                try:
                    self._runner.after_round()
                finally:
                    self._runner.lock.release()
            finished = isinstance(answer, Timeline) and answer.execution.status in FINISHED
            kept = [item for item in self._answers.items() if item[0] != execution_id][1 - CACHED_RUNS :]
            expires_at = time.monotonic() + (FINISHED_SECONDS if finished else OPEN_SECONDS)
            self._answers = dict([*kept, (execution_id, (expires_at, answer))])
            return answer
        finally:
            self._fetching.release()

    def _may_fetch(self) -> bool:
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._allowed_at) / SECONDS_A_FETCH)
        self._allowed_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def _read(self, execution_id: int) -> Timeline | NotFetched:
        tables, entity = self._tables, "execution_entity"
        allowed = tables.can_read("execution_data", "executionId", "data", "workflowData")
        rows = tables.query(
            "one_execution",
            id=execution_id,
            created=tables.column(entity, "e", "createdAt", NO_TIME),
            stored_at=tables.column(entity, "e", "storedAt", "db"),
            retry_of=tables.column(entity, "e", "retryOf"),
            retried_as=tables.column(entity, "e", "retrySuccessId"),
            sizes=tables.fragment("sizes_stored" if allowed and self._reads_payloads else "sizes_unknown"),
        )
        # n8n marks a run that it is not to save as deleted, and may never write its end.
        if not rows or (rows[0].deleted and rows[0].status in OPEN):
            return NotFetched("missing", "n8n has no such execution. It was pruned, or it was not saved.")
        row = rows[0]
        timeline = Timeline(Trace(execution_of(row, resumed=row.status in OPEN and row.stopped is not None)))
        if reason := self._why_not_read(row, allowed):
            timeline = replace(timeline, without_nodes=reason)
        else:
            timeline = self._with_nodes(timeline)
        retry_of, retried_as = (
            int(id) if str(id).isdecimal() else None for id in (row.retry_of, row.retried_as)
        )
        return replace(
            timeline, retry_of=retry_of, retried_as=retried_as, shift_seconds=self._clock.shift_seconds
        )

    def _why_not_read(self, row: Any, allowed: bool) -> str | None:
        if not self._reads_payloads:
            return "VITALS_READ_PAYLOADS is false, so n8n-vitals does not read the times of nodes."
        if not allowed:
            return "n8n-vitals may not read the table execution_data, which holds the times of nodes."
        if row.status in OPEN:
            return "n8n stores the times of nodes when the run ends."
        if not row.in_database:
            return "n8n stores this run's data outside its database, where n8n-vitals does not read it."
        if (row.payload_bytes or 0) > MAX_PAYLOAD_BYTES:
            limit = size(MAX_PAYLOAD_BYTES)
            return f"This run's data takes {size(row.payload_bytes)}, and n8n-vitals reads at most {limit}."
        return None

    def _with_nodes(self, timeline: Timeline) -> Timeline:
        ids = {timeline.execution.id}
        caps = {"max_payload": MAX_PAYLOAD_BYTES, "max_definition": MAX_DEFINITION_BYTES}
        for row in self._tables.readable_rows("payloads", ids=ids, define=ids, **caps):
            definitions: dict[str, Node] = {}
            with suppress(UndecodableError):
                definitions = nodes_of(parse_json(row.definition or ""))
            with suppress(UndecodableError):
                return timeline_of(timeline.execution, row.data, definitions)
        return replace(timeline, without_nodes="n8n has stored no readable data for this run.")
