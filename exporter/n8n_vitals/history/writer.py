"""Writes ticks into an open database, each in one transaction."""

import hashlib
import json
import math
import sqlite3
import zlib
from dataclasses import astuple, dataclass, replace

from n8n_vitals.history import codec, moving, totals, usuals
from n8n_vitals.history.incidents import no_later
from n8n_vitals.history.ledger import Ledger
from n8n_vitals.history.points import SERIES, point_of
from n8n_vitals.history.run_log.writer import RunLogWriter
from n8n_vitals.history.runs import RunPicker, prominent_workflows
from n8n_vitals.history.schema import COARSE, FINE, TICK, Keep
from n8n_vitals.history.workflow_lists import WorkflowLists
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.history import Change, Incident
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import WorkflowsReading
from n8n_vitals.model.snapshot import Snapshot

ONSET_SECONDS = 300
"""Every tick is kept for this long before and after an incident's start."""
FRESH_SECONDS = 900
"""No report rests on a sample that is older."""


@dataclass(frozen=True, slots=True)
class Tick:
    snapshot: Snapshot
    samples: tuple[Sample, ...] = ()
    """Those that arrived since the previous tick."""
    incidents: tuple[Incident, ...] = ()
    """Those that are open, have just ended, or have news of an experiment."""
    changes: tuple[Change, ...] = ()
    memory: str | None = None
    """The diagnosis's baselines and state, when it is time to store them."""


class Writer:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.workflow_lists = WorkflowLists(db)
        self._sample_ids: dict[str, int | None] = {}
        self._deployment: tuple[Deployment, int] | None = None
        self._onsets: set[str] = set()
        self._take_up()

    def _take_up(self) -> None:
        """All that holds a time."""
        self.ledger = totals.ledger_at(self.db, math.inf) or Ledger()
        self.run_log = RunLogWriter(self.db)
        self._runs = RunPicker()
        self._previous_at = 0.0
        self._onset_until = 0.0
        self._peaks: dict[float, tuple[Keep, set[str]]] = {}
        """Ticks that are the worst so far of open incidents: why else they are kept, and the incidents."""

    def write(self, tick: Tick, ledger: Ledger | None = None) -> None:
        """A recording gives `ledger`, as it stood after this tick, since its samples may be thinned."""
        snapshot, at = tick.snapshot, tick.snapshot.report.sampled_at
        self._stay_in_order(at)
        with self.db:
            self._close_earlier_process()
            self._keep_onsets(tick)
            keep = self._reason_to_keep(tick)
            self._write_samples(tick.samples, at, keep)
            self._write_report(snapshot, keep)
            self._release_passed_peaks(tick)
            self.write_point(TICK, at, point_of(snapshot))
            self.roll_up(TICK, FINE, at, at)
            self.roll_up(FINE, COARSE, at, at)
            self._write_runs(tick)
            usuals.write(self.db, snapshot)
            self.run_log.write(tick.samples, snapshot)

            self.ledger.add(tick.samples, snapshot.deployment, at)
            self.ledger = ledger or self.ledger
            if ledger or keep not in (Keep.RECENT, Keep.ONSET) or at // 60 != self._previous_at // 60:
                self.write_ledger(keep, at)
            for incident in tick.incidents:
                self.write_incident(no_later(incident, at))
            for change in tick.changes:
                self.write_change(change)
            if tick.memory is not None:
                self.write_memory(tick.memory)
        self._previous_at = at

    def _stay_in_order(self, at: float) -> None:
        (last_at,) = self.db.execute("SELECT max(at) FROM reports").fetchone()
        with self.db:
            if last_at is None or not (move := moving.needed(self.db, last_at, at)):
                return
            # A file from a release that did not keep this order may have stale copies in the future.
            stale = "DELETE FROM totals WHERE at > (SELECT at FROM totals ORDER BY id DESC LIMIT 1)"
            if self.db.execute(stale).rowcount:
                self._take_up()
            self.write_ledger(Keep.SPARSE, last_at)
            moving.apply(self.db, move)
        self._take_up()

    def _close_earlier_process(self) -> None:
        """One that was killed has not set aside a copy of its last totals, which thinning would take."""
        if not self._previous_at and self.ledger.at:
            kept = "UPDATE totals SET keep = max(keep, ?) WHERE at = ?"
            if not self.db.execute(kept, (Keep.SPARSE, self.ledger.at)).rowcount:
                self.write_ledger(Keep.SPARSE, self.ledger.at)

    def write_ledger(self, keep: Keep, at: float) -> None:
        row = at, keep, totals.pack(self.ledger)
        self.db.execute("INSERT INTO totals (at, keep, data) VALUES (?, ?, ?)", row)

    def write_memory(self, memory: str) -> None:
        self.db.execute("REPLACE INTO state VALUES ('diagnosis', ?)", [zlib.compress(memory.encode(), 1)])

    def write_incident(self, incident: Incident) -> None:
        row = incident.id, incident.started_at, incident.ended_at, codec.INCIDENT.pack(incident)
        self.db.execute("REPLACE INTO incidents VALUES (?, ?, ?, ?)", row)

    def end_incidents_other_than(self, known: tuple[Incident, ...]) -> None:
        """Those that ended while the file was out of use would stay open for good."""
        with self.db:
            for (blob,) in self.db.execute("SELECT data FROM incidents WHERE ended_at IS NULL").fetchall():
                stored = codec.INCIDENT.unpack(blob)
                if all(stored.id != incident.id for incident in known):
                    self.write_incident(replace(stored, ended_at=stored.last_seen_at))

    def write_change(self, change: Change) -> None:
        self.db.execute("INSERT INTO changes VALUES (?, ?, ?, ?)", astuple(change))

    def write_point(self, step: int, at: float, values: dict[str, float]) -> None:
        self.db.execute(
            f"REPLACE INTO points (step, at, {', '.join(SERIES)}) VALUES (?, ?{', ?' * len(SERIES)})",
            [step, at, *map(values.get, SERIES)],
        )

    def roll_up(self, source: int, step: int, start: float, end: float) -> None:
        """Works out afresh the points of `step` that the range touches."""
        aggregates = ", ".join(f"{how}({name})" for name, how in SERIES.items())
        self.db.execute(
            f"REPLACE INTO points (step, at, {', '.join(SERIES)}) "
            f"SELECT :step, CAST(at / :step AS INTEGER) * :step AS bucket, {aggregates} FROM points "
            "WHERE step = :source AND at >= :start AND at < :end GROUP BY bucket",
            {"source": source, "step": step, "start": start // step * step, "end": (end // step + 1) * step},
        )

    def _keep_onsets(self, tick: Tick) -> None:
        at = tick.snapshot.report.sampled_at
        alerting = {one.id for one in tick.incidents if one.alert_level > 1 and one.ended_at is None}
        if alerting - self._onsets:
            self._onset_until = at + ONSET_SECONDS
            # From a copy of the totals on, since those of each tick are worked out from the copy before it.
            sql = "SELECT coalesce(max(at), ?1) FROM totals WHERE at BETWEEN ?1 - 60 AND ?1"
            (since,) = self.db.execute(sql, [at - ONSET_SECONDS]).fetchone()
            # The first of the reports rests on samples that are older still.
            for table, lead in (("reports", 0), ("totals", 0), ("samples", 60)):
                self.db.execute(
                    f"UPDATE {table} SET keep = :keep WHERE at >= :since AND +keep < :keep",
                    {"keep": Keep.ONSET, "since": since - lead},
                )
            self._peaks |= {
                peak_at: (max(keep, Keep.ONSET), ids)
                for peak_at, (keep, ids) in self._peaks.items()
                if peak_at >= since
            }
        self._onsets = alerting

    def _reason_to_keep(self, tick: Tick) -> Keep:
        at = tick.snapshot.report.sampled_at
        return Keep.PEAK if any(incident.peak_at == at for incident in tick.incidents) else self._by_time(at)

    def _release_passed_peaks(self, tick: Tick) -> None:
        """While a backlog grows, tick after tick is the worst so far. Only the last is kept for good."""
        at, peaks = tick.snapshot.report.sampled_at, {it.id: it.peak_at for it in tick.incidents}
        for peak_at, (keep, ids) in list(self._peaks.items()):
            if not ids <= peaks.keys():  # One of them has ended, so that peak is final.
                del self._peaks[peak_at]
            elif all(peaks[id] != peak_at for id in ids):
                del self._peaks[peak_at]
                for table in ("reports", "totals"):
                    self.db.execute(f"UPDATE {table} SET keep = ?2 WHERE at = ?1", (peak_at, keep))
                self.db.execute(
                    "UPDATE samples SET keep = coalesce((SELECT max(report.keep) FROM reports AS report, "
                    "json_each(fresh) WHERE report.at BETWEEN ?1 AND ?1 + ?3 AND value = samples.id), ?2) "
                    "WHERE at = ?1",
                    (peak_at, keep, FRESH_SECONDS),
                )
        if ids := {id for id, peak_at in peaks.items() if peak_at == at}:
            self._peaks[at] = self._by_time(at), ids

    def _by_time(self, at: float) -> Keep:
        if at // 1800 != self._previous_at // 1800:
            return Keep.SPARSE
        if at <= self._onset_until:
            return Keep.ONSET
        return Keep.DAY if at // 300 != self._previous_at // 300 else Keep.RECENT

    def _write_samples(self, samples: tuple[Sample, ...], at: float, keep: Keep) -> None:
        for sample in samples:
            if isinstance(sample.reading, WorkflowsReading):
                # The list is large and seldom changes: the report's row points to one stored copy.
                sample = replace(sample, reading=WorkflowsReading())
            row = at, keep, codec.SAMPLE.pack(sample)
            id = self.db.execute("INSERT INTO samples (at, keep, data) VALUES (?, ?, ?)", row).lastrowid
            if sample.reading is not None:
                self._sample_ids[sample.reading.kind] = id

    def _write_report(self, snapshot: Snapshot, keep: Keep) -> None:
        fresh = {kind: id for kind, id in self._sample_ids.items() if kind in snapshot.readings}
        self.db.executemany(
            "UPDATE samples SET keep = ? WHERE id = ? AND keep < ?",
            [(keep, id, keep) for id in fresh.values()],
        )
        at = snapshot.report.sampled_at
        id = self.db.execute("SELECT coalesce(max(id), 0) + 1 FROM reports").fetchone()[0]
        self.db.execute(
            "INSERT INTO reports VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                *(id, at, keep),
                self._write_deployment(snapshot.deployment),
                self.workflow_lists.write(snapshot.workflows, id, at),
                json.dumps(fresh),
                codec.REPORT.pack(snapshot.report),
            ),
        )

    def _write_deployment(self, deployment: Deployment) -> int:
        if self._deployment is None or self._deployment[0] != deployment:
            data = codec.DEPLOYMENT.pack(deployment)
            digest = hashlib.sha256(data).digest()
            self.db.execute("INSERT OR IGNORE INTO documents (digest, data) VALUES (?, ?)", (digest, data))
            (id,) = self.db.execute("SELECT id FROM documents WHERE digest = ?", [digest]).fetchone()
            self._deployment = deployment, id
        return self._deployment[1]

    def _write_runs(self, tick: Tick) -> None:
        at = tick.snapshot.report.sampled_at
        involved = prominent_workflows(tick.snapshot) if at <= self._onset_until else set()
        self.db.executemany(
            "INSERT INTO runs (at, keep, workflow_id, data) VALUES (?, ?, ?, ?)",
            [
                (at, Keep.ONSET if id in involved else Keep.SPARSE, id, codec.RUNS.pack(runs))
                for id, runs in self._runs.pick(tick.samples, tick.snapshot)
            ],
        )
