"""Writes a stretch of history as a recording. It only reads, so `serve` may be running."""

import gzip
import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from n8n_vitals import __version__
from n8n_vitals.history import codec, schema, totals
from n8n_vitals.history.masking import Mask
from n8n_vitals.history.reader import UNREADABLE
from n8n_vitals.history.recording import FORMAT, VERSION, RecordingError
from n8n_vitals.history.run_log import failures
from n8n_vitals.history.workflow_lists import (
    CHANGES,
    WORKFLOWS_PER_LINE,
    WorkflowChanges,
    WorkflowLists,
    in_lines,
)
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading
from n8n_vitals.outputs.status import iso
from n8n_vitals.private_files import write_privately

DEFAULT_SECONDS = 2 * 3600
LINGER_SECONDS = 600
"""Longer than a report can rest on a reading that is no longer the latest."""

_INCIDENTS = "SELECT data FROM incidents WHERE started_at <= ?2 AND coalesce(ended_at, ?2) >= ?1"


@dataclass(frozen=True, slots=True)
class Stretch:
    start: float
    end: float
    reports: int


class _StoredTick(NamedTuple):
    id: int
    at: float
    deployment: int
    workflows: int
    fresh: str
    report: bytes


def export(
    directory: Path,
    output: Path,
    since: float | None = None,
    until: float | None = None,
    *,
    mask: bool = False,
) -> Stretch:
    """Without `since`, the last two hours that are stored up to `until`."""
    path = directory / schema.FILE_NAME
    try:
        if not path.is_file():
            raise RecordingError(f"There is no history in {directory}; pass the --data-dir that `serve` uses")
        if output.resolve().parent == path.resolve().parent and output.name.startswith(path.name):
            raise RecordingError("--output must not be the history itself")
        with closing(schema.open_for_reading(path)) as db:
            db.execute("BEGIN")  # Both passes of masking must see the same rows.
            stretch = _stretch(db, since, until)
            lines = _lines(db, stretch)
            if mask:
                lines = map(Mask(_lines_with_names(db, stretch)).apply, lines)
            _write(output, lines, masked=mask)
            return stretch
    except schema.NewerFormatError as error:
        raise RecordingError(f"{path} is from a newer n8n-vitals: {error}") from None
    except UNREADABLE as error:
        raise RecordingError(f"Cannot read {path}: {error}") from None
    except OSError as error:
        raise RecordingError(f"Cannot use {error.filename or output}: {error.strerror}") from None


def _write(output: Path, lines: Iterator[bytes], *, masked: bool) -> None:
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__, "masked": masked}
    with write_privately(output) as file:
        try:
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                packed.write(json.dumps(header).encode() + b"\n")
                for line in lines:
                    packed.write(line + b"\n")
            file.flush()
        except BaseException:
            if output.is_file() and not output.is_symlink():
                output.unlink()
            raise


def _stretch(db: sqlite3.Connection, since: float | None, until: float | None) -> Stretch:
    first, last = db.execute("SELECT min(at), max(at) FROM reports").fetchone()
    if first is None:
        raise RecordingError("The history is still empty")
    end = last if until is None else min(last, until)
    start = end - DEFAULT_SECONDS if since is None else since
    found = db.execute(
        "SELECT min(at), max(at), count(*) FROM reports WHERE at BETWEEN ? AND ?", (start, end)
    )
    stretch = Stretch(*found.fetchone())
    if not stretch.reports:
        raise RecordingError(
            f"No report is stored for that time; history reaches from {iso(first)} to {iso(last)}"
        )
    return stretch


def _line(kind: str, blob: bytes, more: str = "") -> bytes:
    return b'{"%s":%s%s}' % (kind.encode(), zlib.decompress(blob), more.encode())


def _lines(db: sqlite3.Connection, stretch: Stretch) -> Iterator[bytes]:
    span = stretch.start, stretch.end
    yield from _ticks(db, stretch)
    points = db.execute(
        "SELECT * FROM points WHERE step = ?3 AND at > ?1 - ?3 AND at <= ?2 ORDER BY at", (*span, schema.FINE)
    )
    names = [column[0] for column in points.description[2:]]
    for _, at, *figures in points:
        values = {
            name: round(value, 4) for name, value in zip(names, figures, strict=True) if value is not None
        }
        yield json.dumps({"point": {"at": at, "values": values}}, separators=(",", ":")).encode()
    deleted = db.execute("SELECT id, name FROM deleted_workflows WHERE at <= ?", [stretch.end])
    while rows := deleted.fetchmany(WORKFLOWS_PER_LINE):
        reading = WorkflowsReading(tuple(Workflow(*row) for row in rows))
        yield b'{"deleted_workflows":%s}' % codec.WORKFLOWS.to_json(reading)
    for (blob,) in db.execute(_INCIDENTS, span):
        yield _line("incident", blob)
    for row in db.execute("SELECT * FROM changes WHERE at BETWEEN ? AND ? ORDER BY at", span):
        yield json.dumps(
            {"change": dict(zip(("at", "kind", "text", "workflow_id"), row, strict=True))}
        ).encode()
    yield from (b'{"failures":%s}' % record for record in failures.records(db, *span))


def _lines_with_names(db: sqlite3.Connection, stretch: Stretch) -> Iterator[bytes]:
    """A finding can name a client that is gone by the start of the stretch, so this looks further back."""
    yield from _lines(db, replace(stretch, start=stretch.start - LINGER_SECONDS))
    for (blob,) in db.execute(_INCIDENTS, (stretch.start, stretch.end)):
        incident = codec.INCIDENT.unpack(blob)
        # Its finding is from its worst moment, and its levers are mostly from its last.
        for at in (incident.peak_at, *([incident.last_seen_at] if incident.levers else [])):
            if not stretch.start <= at <= stretch.end:
                yield from _ticks(db, replace(stretch, start=at - LINGER_SECONDS, end=at))


def _ticks(db: sqlite3.Connection, stretch: Stretch) -> Iterator[bytes]:
    previous = None
    reports = db.execute(
        "SELECT id, at, deployment, workflows, fresh, data FROM reports WHERE at BETWEEN ? AND ? ORDER BY at",
        (stretch.start, stretch.end),
    )
    for tick in map(_StoredTick._make, reports):
        if previous is None or previous.deployment != tick.deployment:
            (blob,) = db.execute("SELECT data FROM documents WHERE id = ?", [tick.deployment]).fetchone()
            yield _line("deployment", blob)
        yield from _workflows(db, tick, previous)

        if previous is None:
            # The first report also rests on samples from before the stretch.
            samples = db.execute(
                "SELECT data FROM samples WHERE at = ? OR id IN (SELECT value FROM json_each(?)) ORDER BY id",
                (tick.at, tick.fresh),
            )
        else:
            sql = "SELECT data FROM samples WHERE at > ? AND at <= ? ORDER BY id"
            samples = db.execute(sql, (previous.at, tick.at))
        yield from (_line("sample", blob) for (blob,) in samples)
        # Along unbroken ticks, a reader adds up the totals from the samples.
        if (previous is None or previous.id != tick.id - 1) and (ledger := totals.ledger_at(db, tick.at)):
            yield b'{"totals":%s}' % codec.LEDGER.to_json(ledger)
        yield _line("report", tick.report, f',"fresh":{json.dumps(list(json.loads(tick.fresh)))}')
        previous = tick


def _workflows(db: sqlite3.Connection, tick: _StoredTick, previous: _StoredTick | None) -> Iterator[bytes]:
    if previous and previous.workflows == tick.workflows and previous.id < tick.id:
        changes = db.execute(
            "SELECT data FROM workflow_changes WHERE document = ? AND report > ? AND report <= ? "
            "ORDER BY report",
            (tick.workflows, previous.id, tick.id),
        )
        yield from (_line("workflow_changes", blob) for (blob,) in changes)
        return
    first, *others = in_lines(WorkflowLists(db).read(tick.workflows, tick.id))
    yield b'{"workflows":%s}' % codec.WORKFLOWS.to_json(WorkflowsReading(first))
    yield from (b'{"workflow_changes":%s}' % CHANGES.to_json(WorkflowChanges(more)) for more in others)
