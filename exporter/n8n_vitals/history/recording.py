"""Reads a recording: a stretch of history as gzipped JSON lines. docs/history.md describes the format."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from n8n_vitals.history.codec import Codec
from n8n_vitals.history.ledger import Ledger
from n8n_vitals.history.writer import Tick
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.history import Change, Incident
from n8n_vitals.model.readings import Reading, Sample
from n8n_vitals.model.readings.executions import WorkflowsReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.run_log import FailureRecord
from n8n_vitals.model.snapshot import Snapshot

FORMAT = "n8n-vitals-recording"
VERSION = 1
MAX_FILE_BYTES = 250_000_000
MAX_UNPACKED_BYTES = 3_000_000_000
MAX_LINE_BYTES = 32_000_000


class RecordingError(Exception):
    """One line that says why a recording cannot be read or written."""


@dataclass(frozen=True, slots=True)
class Point:
    at: float
    values: dict[str, float]


@dataclass(frozen=True, slots=True)
class _Line:
    """One of these is set. A line of a kind that we do not know has none, and is passed over."""

    deployment: Deployment | None = None
    workflows: WorkflowsReading | None = None
    sample: Sample | None = None
    totals: Ledger | None = None
    report: Report | None = None
    fresh: tuple[str, ...] = ()
    """With a report: the kinds of reading that were fresh."""
    point: Point | None = None
    incident: Incident | None = None
    change: Change | None = None
    failures: FailureRecord | None = None


_LINE = Codec(_Line)


@dataclass(frozen=True, slots=True)
class Recording:
    ticks: list[Tick] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    @property
    def deployment(self) -> Deployment:
        return self.ticks[0].snapshot.deployment

    @property
    def samples(self) -> list[Sample]:
        return [sample for tick in self.ticks for sample in tick.samples]

    @property
    def reports(self) -> list[Report]:
        return [tick.snapshot.report for tick in self.ticks]


def read_recording(path: Path) -> Recording:
    """All of it, in memory. Each tick has the samples that led to its report."""
    recording = Recording()
    for entry in read_entries(path):
        match entry:
            case Tick():
                recording.ticks.append(entry)
            case Incident():
                recording.incidents.append(entry)
            case Change():
                recording.changes.append(entry)
    return recording


def read_entries(path: Path) -> Iterator[Tick | Ledger | Point | Incident | Change | FailureRecord]:
    """One entry at a time. A ledger comes before the tick that it belongs to."""
    deployment, workflows = None, WorkflowsReading()
    samples: list[Sample] = []
    latest: dict[str, Reading] = {}
    has_report = False
    for line in _lines(path):
        deployment, workflows = line.deployment or deployment, line.workflows or workflows
        if sample := line.sample:
            samples.append(
                replace(sample, reading=workflows) if isinstance(sample.reading, WorkflowsReading) else sample
            )
            if sample.reading:
                latest[sample.reading.kind] = sample.reading
        if line.report and deployment:
            fresh = {kind: latest[kind] for kind in line.fresh if kind in latest}
            yield Tick(Snapshot(line.report, deployment, fresh, workflows), tuple(samples))
            samples, has_report = [], True
        if entry := line.totals or line.point or line.incident or line.change or line.failures:
            yield entry
    if not has_report:
        raise RecordingError(f"{path} holds no report")


def _lines(path: Path) -> Iterator[_Line]:
    number = 1
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RecordingError(f"{path} is larger than a recording can be: {MAX_FILE_BYTES // 10**6} MB")
        with gzip.open(path) as file:
            _check_header(file, path)
            while text := file.readline(MAX_LINE_BYTES):
                number += 1
                if len(text) >= MAX_LINE_BYTES or file.tell() > MAX_UNPACKED_BYTES:
                    raise RecordingError(
                        f"{path} unpacks to more than a recording can hold, at line {number}"
                    )
                yield _LINE.from_json(text) or _Line()
    except gzip.BadGzipFile as error:
        if number > 1:
            raise RecordingError(f"{path} is damaged: {error}") from None
        raise RecordingError(
            f"{path} is not a recording: it is not gzip-compressed. `n8n-vitals export` writes one; "
            "if this one was unpacked, gzip it again"
        ) from None
    except (EOFError, zlib.error):
        raise RecordingError(f"{path} is cut off or damaged after line {number}; copy it again") from None
    except OSError as error:
        raise RecordingError(f"Cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise RecordingError(f"{path} is damaged at line {number}: {place} {first['msg']}") from None


def _check_header(file: IO[bytes] | gzip.GzipFile, path: Path) -> None:
    try:
        header = json.loads(file.readline(500))
    except ValueError:
        header = None
    if (
        not isinstance(header, dict)
        or header.get("format") != FORMAT
        or not isinstance(header.get("version"), int)
    ):
        raise RecordingError(f"{path} is not a recording; `n8n-vitals export` writes one")
    if header["version"] > VERSION:
        raise RecordingError(
            f"{path} has format {header['version']}, from a newer n8n-vitals; upgrade to open it"
        )
