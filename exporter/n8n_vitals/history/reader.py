"""Answers the dashboard's questions from the database."""

import json
import math
import sqlite3
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

from pydantic import ValidationError

from n8n_vitals.history import codec, totals, unwatched, usuals
from n8n_vitals.history.incidents import as_known_during, at_its_worst
from n8n_vitals.history.ledger import Ledger
from n8n_vitals.history.points import SERIES, USED_RATIOS
from n8n_vitals.history.run_log.reader import RunLogReader
from n8n_vitals.history.schema import COARSE, FINE, TICK
from n8n_vitals.history.writer import Writer
from n8n_vitals.model.history import Change, Incident, Runs, Series, Totals
from n8n_vitals.model.readings.executions import Execution, Trace
from n8n_vitals.model.report import Report
from n8n_vitals.model.run_log import Interval
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.usual import Usual

T = TypeVar("T")

MAX_EXECUTIONS = 500
MAX_TRACES = 300
LONGEST_GAP_SECONDS = 1900
"""A little more than the time between the ticks that are kept longest."""
_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)

_PEAKS = f"""
SELECT {", ".join(f"max({ratio})" for ratio in USED_RATIOS.values())} FROM (
    SELECT * FROM points WHERE step = {COARSE} AND at BETWEEN ?1 AND ?2 - {COARSE}
    UNION ALL SELECT * FROM points WHERE step = {FINE} AND at BETWEEN ?1 AND min(?2 - {FINE}, (
        SELECT coalesce(max(at), ?1) + {COARSE} FROM points
        WHERE step = {COARSE} AND at BETWEEN ?1 AND ?2 AND slots > 0 AND slots_used_ratio IS NULL
    ))
    UNION ALL SELECT * FROM points WHERE step = {FINE} AND at BETWEEN max(?1, ?2 - {COARSE}) AND ?2 - {FINE}
    UNION ALL SELECT * FROM points WHERE step = {TICK} AND at BETWEEN ?1 AND min(?1 + {FINE}, ?2)
    UNION ALL SELECT * FROM points WHERE step = {TICK} AND at BETWEEN max(?1, ?2 - {FINE}) AND ?2 + 0.001
)
"""
"""Only points that lie wholly within the range: finer ones at its ends, and where a peak is missing."""

UNREADABLE = (sqlite3.Error, zlib.error, ValidationError, json.JSONDecodeError)


@dataclass(frozen=True, slots=True)
class Handover:
    """What a process takes over from the one before it."""

    memory: str | None
    open_incidents: list[Incident]
    last: Snapshot | None
    counted: tuple[Interval, ...]
    """The times whose runs are in the run log."""


class Reader:
    """Shares the writer's connection: whoever writes, or swaps the writer, holds `lock`."""

    def __init__(
        self, writer: Writer, interval_seconds: float, on_error: Callable[[Exception], None]
    ) -> None:
        self.writer = writer
        self.lock = threading.RLock()
        self._interval_seconds = interval_seconds
        self._on_error = on_error
        self._last_totals: tuple[object, Totals] | None = None
        self.run_log = RunLogReader(self._rows, self._values)

    def _guarded(self, read: Callable[[], T]) -> T | None:
        with self.lock:
            try:
                return read()
            except (sqlite3.Error, zlib.error) as error:
                self._on_error(error)
            except ValidationError:
                pass  # Its checksum is right, so the file is sound: only this value is lost.
            return None

    def _rows(self, sql: str, *parameters: object) -> list[Any]:
        return self._guarded(lambda: self.writer.db.execute(sql, parameters).fetchall()) or []

    def _values(self, unpack: Callable[[bytes], T], sql: str, *parameters: object) -> list[T]:
        return [value for (blob,) in self._rows(sql, *parameters) if (value := self._decoded(unpack, blob))]

    def _decoded(self, unpack: Callable[[bytes], T], blob: bytes) -> T | None:
        return self._guarded(lambda: unpack(blob))

    def span(self) -> tuple[float, float] | None:
        rows = self._rows(
            "SELECT (SELECT min(at) FROM reports), (SELECT min(at) FROM points WHERE step = ?), "
            "(SELECT max(at) FROM reports)",
            COARSE,
        )
        if not rows or rows[0][0] is None:
            return None
        first, first_point, last = rows[0]
        return min(first, (first_point or first) + COARSE), last

    def at(self, time: float) -> Snapshot | None:
        rows = self._rows(
            "SELECT report.data, deployment.data, report.workflows, fresh, report.id FROM reports AS report "
            "JOIN documents AS deployment ON deployment.id = report.deployment "
            "JOIN documents AS workflows ON workflows.id = report.workflows "
            "WHERE at BETWEEN ? AND ? ORDER BY at DESC LIMIT 1",
            time - LONGEST_GAP_SECONDS,
            # A time that went through a URL may have lost its last digits.
            time + 0.001,
        )
        if not rows:
            return None
        report = self._decoded(codec.REPORT.unpack, rows[0][0])
        deployment = self._decoded(codec.DEPLOYMENT.unpack, rows[0][1])
        workflows = self._guarded(lambda: self.writer.workflow_lists.read(rows[0][2], rows[0][4]))
        if not (report and deployment and workflows):
            return None
        samples = self._values(
            codec.SAMPLE.unpack,
            "SELECT data FROM samples WHERE id IN (SELECT value FROM json_each(?))",
            rows[0][3],
        )
        return Snapshot(
            report, deployment, {s.reading.kind: s.reading for s in samples if s.reading}, workflows
        )

    def series(self, names: Sequence[str], start: float, end: float, max_points: int = 400) -> Series:
        aggregates = "".join(f", {SERIES[name]}({name})" for name in names)
        # A gap takes an entry of its own, but only in place of at least one that is missing.
        wanted = (end - start) / max(1, max_points - 2)
        step: float = next((step for step in _STEPS if step >= wanted), math.ceil(wanted / COARSE) * COARSE)
        if wanted <= self._interval_seconds * 0.9 and self._covers(TICK, FINE, start, end):
            step = self._interval_seconds
            rows = self._rows(
                f"SELECT at{aggregates} FROM points WHERE step = ? AND at BETWEEN ? AND ? GROUP BY at",
                TICK,
                start,
                end,
            )
        else:
            source = FINE if step < COARSE and self._covers(FINE, COARSE, start, end) else COARSE
            step = max(step, source)
            rows = self._rows(
                f"SELECT max(?1, CAST(at / ?3 AS INTEGER) * ?3) AS bucket{aggregates} FROM points "
                "WHERE step = ?4 AND at > ?1 - ?4 AND at <= ?2 GROUP BY bucket",
                *(start, end, step, source),
            )

        longest = max(1.5 * step, 2.5 * self._interval_seconds)
        table: list[Sequence[Any]] = []
        for row in rows:
            if table and row[0] - table[-1][0] > longest:
                table.append((table[-1][0] + step, *[None] * len(names)))
            table.append(row)
        times, *columns = zip(*table, strict=True) if table else [()] * (len(names) + 1)
        return Series(tuple(map(float, times)), dict(zip(names, columns, strict=True)), step)

    def _covers(self, finer: int, coarser: int, start: float, end: float) -> bool:
        """Whether the finer points, which are kept less long, still tell all that the coarser ones do."""
        count = (
            "SELECT count(DISTINCT CAST(at / ?4 AS INTEGER)) FROM points "
            "WHERE step = {} AND at >= ?1 AND at < ?2"
        )
        rows = self._rows(
            f"SELECT ({count.format('?3')}) >= ({count.format('?4')})",
            *(start // coarser * coarser, (end // coarser + 1) * coarser, finer, coarser),
        )
        return bool(rows and rows[0][0])

    def peaks(self, start: float, end: float) -> dict[str, float]:
        rows = self._rows(_PEAKS, start, end)
        return {
            limit: peak
            for row in rows
            for limit, peak in zip(USED_RATIOS, row, strict=True)
            if peak is not None
        }

    def workflow_totals(self, start: float, end: float) -> Totals:
        return self._guarded(lambda: self._totals(start, end)) or Totals(start, end)

    def _totals(self, start: float, end: float) -> Totals:
        """The last answer is kept, since everyone who has a page open asks the same at each tick."""
        db = self.writer.db
        tick = "(SELECT max(at) FROM reports WHERE at <= ? + 0.001)"
        stored = db.execute(f"SELECT {tick}, {tick}, (SELECT max(id) FROM past_totals)", (start, end))
        ends = ((time // 60, unwatched.counted_from(db, time)) for time in (start, end))
        question = self.writer, *ends, *stored.fetchone()
        if self._last_totals is None or self._last_totals[0] != question:
            self._last_totals = None  # So that two are not held at once.
            later = self._ledger_at_end(end)
            self._last_totals = question, unwatched.between(db, self._ledger_at_start(start, later), later)
        return self._last_totals[1]

    def totals_and_before(self, start: float, end: float) -> tuple[Totals, Totals]:
        earliest = 2 * start - end

        def both() -> tuple[Totals, Totals]:
            self._last_totals = None  # So that three are not held at once.
            last = self._ledger_at_end(end)
            middle = self._ledger_at_start(start, last)
            # The earlier period is only compared with, so it need not begin at an exact tick.
            first = self._ledger_at_start(earliest, middle, exact=end - start < 900)
            before = unwatched.between(self.writer.db, first, _spare(middle))
            return unwatched.between(self.writer.db, middle, last), before

        return self._guarded(both) or (Totals(start, end), Totals(earliest, start))

    def _ledger_at_end(self, end: float) -> Ledger:
        db, latest = self.writer.db, self.writer.ledger
        ledger = _spare(latest) if latest.at <= end + 0.001 else totals.ledger_at(db, end) or Ledger()
        if not 0 < ledger.at <= end + 0.001 or unwatched.counted_from(db, end) is not None:
            ledger.at = end
        return ledger

    def _ledger_at_start(self, start: float, later: Ledger, *, exact: bool = True) -> Ledger:
        """At the nearest time that totals are known for, unless that would leave nothing of the range."""
        db = self.writer.db
        unwatched_from = unwatched.counted_from(db, start)
        ledger = totals.ledger_at(db, start, nearest=unwatched_from is None, exact=exact)
        if ledger and ledger.at >= later.at:
            ledger = totals.ledger_at(db, start)
        ledger = ledger or _spare(later)
        ledger.at = min(unwatched_from or ledger.at, later.at)
        return ledger

    def deleted_workflow_names(self) -> dict[str, str]:
        return dict(self._rows("SELECT id, name FROM deleted_workflows"))

    def usual(self, workflow_id: str, time: float) -> Usual:
        return next(iter(self._values(codec.USUAL.unpack, usuals.AT, workflow_id, time + 0.001)), Usual())

    def workflow_runs(self, workflow_id: str, start: float, end: float) -> Runs:
        executions: dict[int, Execution] = {}
        traces: dict[int, Trace] = {}
        sql = "SELECT data FROM runs WHERE workflow_id = ? AND at BETWEEN ? AND ? ORDER BY at DESC LIMIT 500"
        for (blob,) in self._rows(sql, workflow_id, start, end + 0.001):
            runs = self._decoded(codec.RUNS.unpack, blob) or Runs()
            executions.update((execution.id, execution) for execution in runs.executions)
            traces.update((trace.execution.id, trace) for trace in runs.traces)
            if len(traces) >= MAX_TRACES or len(executions) >= 10 * MAX_EXECUTIONS:
                break
        return Runs(
            tuple(executions[id] for id in sorted(executions)[-MAX_EXECUTIONS:]),
            tuple(traces[id] for id in sorted(traces)[-MAX_TRACES:]),
        )

    def incidents(self, start: float, end: float, limit: int = 200) -> list[Incident]:
        return self._values(
            _incident,
            "SELECT data FROM incidents WHERE started_at <= ? AND (ended_at IS NULL OR ended_at >= ?) "
            "ORDER BY started_at DESC LIMIT ?",
            *(end, start, limit),
        )

    def incidents_as_of(
        self, start: float, end: float, limit: int = 200, *, only_within: bool = False
    ) -> list[Incident]:
        since, at = start if only_within else -math.inf, cache(self._report_at)
        known = (as_known_during(it, since, end + 0.001, at) for it in self.incidents(start, end, limit))
        return [incident for incident in known if incident]

    def _report_at(self, time: float) -> Report | None:
        sql = "SELECT data FROM reports WHERE at BETWEEN ? AND ? ORDER BY at DESC LIMIT 1"
        return next(
            iter(self._values(codec.REPORT.unpack, sql, time - LONGEST_GAP_SECONDS, time + 0.001)), None
        )

    def incident(self, incident_id: str) -> Incident | None:
        found = self._values(_incident, "SELECT data FROM incidents WHERE id = ?", incident_id)
        return found[0] if found else None

    def changes(self, start: float, end: float, limit: int = 200) -> list[Change]:
        sql = "SELECT * FROM changes WHERE at BETWEEN ? AND ? ORDER BY at DESC LIMIT ?"
        return [Change(*row) for row in self._rows(sql, start, end, limit)]

    def handover(self) -> Handover:
        memory = self._values(zlib.decompress, "SELECT data FROM state WHERE name = 'diagnosis'")
        still_open = self._values(codec.INCIDENT.unpack, "SELECT data FROM incidents WHERE ended_at IS NULL")
        span = self.span()
        return Handover(
            memory[0].decode() if memory else None,
            still_open,
            self.at(span[1]) if span else None,
            self.run_log.coverage().counted,
        )


def _spare(ledger: Ledger) -> Ledger:
    """A difference uses up its ledgers."""
    return replace(ledger, accounts=dict(ledger.accounts))


def _incident(blob: bytes) -> Incident:
    return at_its_worst(codec.INCIDENT.unpack(blob))
