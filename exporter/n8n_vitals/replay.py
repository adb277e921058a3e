"""A recording, offered to the dashboard as if it were live and time stood still."""

import math
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib.resources import as_file, files
from pathlib import Path

from n8n_vitals.diagnosis.assessor import Assessor
from n8n_vitals.history import schema
from n8n_vitals.history.incidents import IncidentTracker, as_known_during
from n8n_vitals.history.ledger import Ledger
from n8n_vitals.history.reader import Reader
from n8n_vitals.history.recording import MAX_WORKFLOWS, Entry, Point, RecordingError, read_entries, too_large
from n8n_vitals.history.writer import Tick, Writer
from n8n_vitals.model.history import Change, History, Incident
from n8n_vitals.model.readings.executions import WorkflowsReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.run_log import FailureRecord
from n8n_vitals.model.snapshot import HistoryHealth, Publication, Snapshot
from n8n_vitals.model.timeline import NotFetched
from n8n_vitals.outputs.publisher import Publisher


@dataclass(frozen=True, slots=True)
class Replay:
    publication: Publication
    history: History
    is_replay: bool = True
    silences: None = None
    name: str = ""

    def now(self) -> float:
        return self.publication.snapshot.report.sampled_at

    def latest(self) -> Publication:
        return self.publication

    def fetch_execution(self, execution_id: int) -> NotFetched:
        return NotFetched("missing", "A recording holds a summary of some of the runs, and no more.")


def open_replay(path: Path, at: float | None = None, path_prefix: str = "") -> Replay:
    """With `at`, what came later is left out. Reports are served as issued, not worked out again."""
    return _open(path, read_entries(path), at, path_prefix)


def _open(path: Path, entries: Iterable[Entry], at: float | None, path_prefix: str) -> Replay:
    writer, publisher = Writer(schema.open_temporary()), Publisher(path_prefix)
    try:
        last = _load(path, entries, math.inf if at is None else at, writer, publisher)
        publication = publisher.publish(last, HistoryHealth())
    except (ValueError, LookupError, ArithmeticError, OSError, sqlite3.IntegrityError) as error:
        raise RecordingError(f"{path} is damaged: it holds an impossible figure ({error})") from None
    return Replay(publication, Reader(writer, last.deployment.interval_seconds, lambda error: None))


def open_example(at: float | None = None, path_prefix: str = "") -> Replay:
    """It is there to show what this version says, so its samples are diagnosed anew."""
    with as_file(files("n8n_vitals") / "history" / "example.jsonl.gz") as path:
        return _open(path, diagnosed_anew(read_entries(path)), at, path_prefix)


def diagnosed_anew(entries: Iterable[Entry]) -> Iterator[Entry]:
    """With the reports and incidents that the samples lead to now, in place of the recorded ones."""
    assessor = tracker = None
    for entry in entries:
        if isinstance(entry, Tick):
            at = entry.snapshot.report.sampled_at
            assessor = assessor or Assessor(entry.snapshot.deployment)
            tracker = tracker or IncidentTracker(at)
            snapshot = assessor.assess(entry.samples, at)
            yield replace(entry, snapshot=snapshot, incidents=tracker.update(snapshot.report)[0])
        elif not isinstance(entry, Incident):
            yield entry


def _load(
    path: Path, entries: Iterable[Entry], until: float, writer: Writer, publisher: Publisher
) -> Snapshot:
    first_at, last, ledger = math.inf, None, None
    failures: list[FailureRecord] = []
    for entry in entries:
        match entry:
            case Ledger():
                ledger = entry
            case Tick(snapshot) if snapshot.report.sampled_at <= until:
                writer.write(entry, ledger)
                if len(writer.ledger.accounts) > MAX_WORKFLOWS:
                    raise too_large(path, f"it has more than {MAX_WORKFLOWS:,} workflows")
                publisher.counters.add(entry.samples, snapshot)
                first_at, last, ledger = min(first_at, snapshot.report.sampled_at), snapshot, None
            case WorkflowsReading():
                writer.workflow_lists.write_deleted(entry.workflows, 0)
            case Point() if entry.at + schema.FINE <= until:
                writer.write_point(schema.FINE, entry.at, entry.values)
            case Incident() if last and entry.started_at <= until:
                if incident := _within(entry, first_at, last.report):
                    writer.write_incident(incident)
            case Change() if entry.at <= until:
                writer.write_change(entry)
            case FailureRecord():
                failures.append(entry)
    if last is None:
        raise RecordingError(f"{path} begins after the time that was asked for")
    writer.roll_up(schema.FINE, schema.COARSE, first_at, last.report.sampled_at)
    if failures:
        writer.run_log.failures.restore(failures, first_at, last.report.sampled_at)
    writer.db.commit()
    return last


def _within(incident: Incident, start: float, last: Report) -> Incident | None:
    known = as_known_during(incident, -math.inf, last.sampled_at, lambda _: last)
    return known and replace(known, peak_at=max(known.peak_at, start))
