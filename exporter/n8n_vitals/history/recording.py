"""Reads a recording: a stretch of history as gzipped JSON lines. docs/history.md describes the format."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from n8n_vitals.history.ledger import Ledger
from n8n_vitals.history.workflow_lists import WorkflowChanges, with_changes
from n8n_vitals.history.writer import Tick
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.history import Change, Incident
from n8n_vitals.model.readings import Reading, Sample
from n8n_vitals.model.readings.executions import WorkflowsReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.run_log import FailureRecord
from n8n_vitals.model.snapshot import Snapshot

FORMAT = "n8n-vitals-recording"
VERSION = 2
MAX_FILE_BYTES = 250_000_000
MAX_UNPACKED_BYTES = 3_000_000_000
MAX_EXPANSION = 300
"""Times the file's size. A recording of an idle n8n, which compresses best, stays far below this."""
MAX_LINE_BYTES = 32_000_000
MAX_VALUES = 1_500_000
MAX_OBJECTS = 200_000
"""Both: in one line, and in all the samples of one report. They bound the memory, which bytes do not."""
MAX_WORKFLOWS = 100_000
MIN_LINE_BYTES = 100
"""What a shorter line counts as, since it takes as long to read."""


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
    workflow_changes: WorkflowChanges | None = None
    deleted_workflows: WorkflowsReading | None = None
    sample: Sample | None = None
    totals: Ledger | None = None
    report: Report | None = None
    fresh: tuple[str, ...] = ()
    """With a report: the kinds of reading that were fresh."""
    point: Point | None = None
    incident: Incident | None = None
    change: Change | None = None
    failures: FailureRecord | None = None


Entry = Tick | Ledger | WorkflowsReading | Point | Incident | Change | FailureRecord


def _failing_fast(schema: Any) -> Any:
    """pydantic otherwise keeps an error for every wrong item: a gigabyte for a line of a million zeros."""
    if isinstance(schema, list):
        return [_failing_fast(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: value if key == "default" else _failing_fast(value) for key, value in schema.items()}
    return copy | {"fail_fast": True} if schema.get("type") in ("list", "tuple", "dict") else copy


@cache
def _line_validator() -> SchemaValidator:
    return SchemaValidator(_failing_fast(TypeAdapter(_Line).core_schema))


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


def read_entries(path: Path) -> Iterator[Entry]:
    """One entry at a time. A ledger comes before its tick. A list of workflows is of deleted ones."""
    deployment, workflows = None, WorkflowsReading()
    samples: list[Sample] = []
    latest: dict[str, Reading] = {}
    has_report = False
    for line in _lines(path):
        deployment, workflows = line.deployment or deployment, line.workflows or workflows
        if line.workflow_changes:
            workflows = with_changes(workflows, [line.workflow_changes])
        if len(workflows.workflows) > MAX_WORKFLOWS:
            raise too_large(path, f"it has more than {MAX_WORKFLOWS:,} workflows")
        if line.deleted_workflows:
            yield line.deleted_workflows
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


def too_large(path: Path, why: str) -> RecordingError:
    return RecordingError(f"{path} unpacks to more than a recording can hold: {why}")


class _Limits:
    """Refuses a line before it is parsed, from counts that cost next to nothing."""

    def __init__(self, path: Path, file_bytes: int) -> None:
        self._path = path
        # A pipe has no size.
        self.bytes_left = min(MAX_UNPACKED_BYTES, 1_000_000 + MAX_EXPANSION * (file_bytes or MAX_FILE_BYTES))
        self._held = self._with_line = 0, 0, 0
        self._has_deployment = False

    def admit(self, text: bytes, number: int) -> None:
        self.bytes_left -= max(len(text), MIN_LINE_BYTES)
        size, values, objects = self._with_line = (
            self._held[0] + len(text),
            self._held[1] + text.count(b","),
            self._held[2] + text.count(b"{") + text.count(b"["),
        )
        if self.bytes_left < 0:
            why = f"more than {MAX_EXPANSION} times its size, or {MAX_UNPACKED_BYTES // 10**9} GB"
        elif size >= MAX_LINE_BYTES:
            why = f"more than {MAX_LINE_BYTES // 10**6} MB for one report"
        elif values > MAX_VALUES or objects > MAX_OBJECTS:
            why = f"more than {MAX_VALUES:,} values or {MAX_OBJECTS:,} objects for one report"
        else:
            return
        raise too_large(self._path, f"{why}, at line {number}")

    def note(self, line: _Line) -> None:
        """Samples stay in memory until their report comes."""
        self._has_deployment |= line.deployment is not None
        if line.report and self._has_deployment:
            self._held = 0, 0, 0
        elif line.sample:
            self._held = self._with_line


def _lines(path: Path) -> Iterator[_Line]:
    number = 1
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise RecordingError(f"{path} is larger than a recording can be: {MAX_FILE_BYTES // 10**6} MB")
        with gzip.open(path) as file:
            _check_header(file, path)
            limits = _Limits(path, size)
            while text := file.readline(min(MAX_LINE_BYTES, limits.bytes_left + 1)):
                number += 1
                limits.admit(text, number)
                if not text.isspace():
                    line = _line_validator().validate_json(text)
                    limits.note(line)
                    yield line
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
        first = error.errors(include_input=False)[0]
        fault = " ".join(f"{'.'.join(map(str, first['loc']))} {first['msg']}"[:300].split())
        raise RecordingError(f"{path} is damaged at line {number}: {fault}") from None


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
