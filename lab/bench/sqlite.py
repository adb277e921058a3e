"""A real n8n on a SQLite file of a million executions, at full load, with and without n8n-vitals."""

import random
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil

from lab import install
from lab.bench.figures import Row, cpu_seconds, resident_mb
from lab.processes import wait_for
from lab.sqlite import SqliteLab
from lab.vitals import Vitals
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.readings import Sample

EXECUTIONS = 1_000_000
CALLERS = 4
WORKFLOW = "credit-check"
PAIRS = 120
MAX_LOSS = 0.02

_FILL = """
PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;
CREATE TEMP TABLE ids AS SELECT id FROM workflow_entity;
WITH RECURSIVE runs (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM runs WHERE n < {count}),
     timed (n, day) AS (SELECT n, julianday('now') - ({count} - n + 60) / 86400.0 FROM runs)
INSERT INTO execution_entity ("workflowId", finished, mode, status, "createdAt", "startedAt", "stoppedAt")
SELECT (SELECT id FROM ids WHERE rowid = 1 + n % (SELECT count(*) FROM ids)), 1, 'webhook', 'success',
       strftime('%Y-%m-%d %H:%M:%f', day), strftime('%Y-%m-%d %H:%M:%f', day),
       strftime('%Y-%m-%d %H:%M:%f', day + 0.8 / 86400)
FROM timed;
INSERT INTO execution_data ("executionId", "workflowData", data)
SELECT id, '{{"nodes":[]}}', '[{{"resultData":"1"}},{{"runData":"2"}},{{}},"' || hex(zeroblob(200)) || '"]'
FROM execution_entity;
"""


@dataclass(frozen=True, slots=True)
class Stretch:
    seconds: float
    runs: int


def run() -> Iterator[Row]:
    for version in install.N8N_VERSIONS:
        with SqliteLab(version, {"EXECUTIONS_DATA_PRUNE": "false"}) as lab:
            with closing(sqlite3.connect(lab.n8n.database)) as connection:
                connection.executescript(_FILL.format(count=EXECUTIONS))
            lab.n8n.start()
            lab.downstream.hurry()
            lab.traffic.callers(WORKFLOW, CALLERS)
            wait_for(lambda: lab.traffic.answers.total() >= 30, "n8n to warm up", timeout=120)
            with lab.vitals() as vitals:
                yield from _measure(f"n8n {version} on SQLite", lab, vitals)


def _measure(name: str, lab: SqliteLab, vitals: Vitals) -> Iterator[Row]:
    """n8n-vitals is frozen for every other second, at a moment when it has the file closed.

    It catches up when it is thawed, so it does all its usual work, its first pass through the table included.
    The frozen seconds show what n8n manages alone. Whatever else the machine does hits both kinds alike.
    """
    began, cpu = time.monotonic(), cpu_seconds(vitals.process.pid)
    pairs = []
    for _ in range(PAIRS):
        watched = _stretch(lab, vitals)
        pairs.append((watched, _stretch(lab)))
        vitals.thaw()
    seconds, cpu = time.monotonic() - began, cpu_seconds(vitals.process.pid) - cpu

    refused = lab.traffic.answers.total() - lab.traffic.answers[f"{WORKFLOW} 200"]
    busy = lab.n8n.log.read_text().count("SQLITE_BUSY")
    figure = f"{busy} in its log, and {refused} of {lab.traffic.answers.total():,} calls failed"
    yield Row(f"{name}: SQLITE_BUSY", figure, "None", not busy and not refused)
    losses = sorted(_loss(random.choices(pairs, k=PAIRS)) for _ in range(2000))
    figure = (
        f"{_loss(pairs):.1%} of {_rate([alone for _, alone in pairs]):.1f} executions a second "
        f"(95% interval {losses[50]:.1%} to {losses[-50]:.1%})"
    )
    yield Row(f"{name}: throughput lost", figure, f"Under {MAX_LOSS:.0%}", losses[-50] < MAX_LOSS)
    samples = _samples(vitals)
    failed = sum(sample.failure is not None for sample in samples)
    reading = sum(sample.duration_seconds for sample in samples)
    figure = f"{reading / seconds:.1%} of the time, waits for n8n included; {failed} of {len(samples)} failed"
    yield Row(f"{name}: reading", figure)
    yield Row(f"{name}: process", f"{resident_mb(vitals):.0f} MB, {cpu / seconds:.1%} of a core")


def _stretch(lab: SqliteLab, vitals: Vitals | None = None) -> Stretch:
    """One second. With `vitals`, it goes on until that can be frozen."""
    began, before = time.monotonic(), lab.traffic.answers.total()
    time.sleep(1)
    while vitals is not None:
        vitals.freeze()
        if not _has_open(vitals, lab.n8n.database):
            break
        vitals.thaw()
        time.sleep(0.05)
    return Stretch(time.monotonic() - began, lab.traffic.answers.total() - before)


def _samples(vitals: Vitals) -> list[Sample]:
    vitals.export(path := vitals.folder / "recording.jsonl.gz")
    return [sample for tick in read_recording(path).ticks for sample in tick.samples]


def _has_open(vitals: Vitals, path: Path) -> bool:
    process = psutil.Process(vitals.process.pid)
    wait_for(lambda: process.status() == psutil.STATUS_STOPPED, "n8n-vitals to freeze", every=0.001)
    return any(file.path == str(path) for file in process.open_files())


def _rate(stretches: Sequence[Stretch]) -> float:
    return sum(stretch.runs for stretch in stretches) / sum(stretch.seconds for stretch in stretches)


def _loss(pairs: Sequence[tuple[Stretch, Stretch]]) -> float:
    return 1 - _rate([stretch for pair in pairs for stretch in pair]) / _rate([alone for _, alone in pairs])
