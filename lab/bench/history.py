"""Two weeks of history, made by repeating ticks that `serve` recorded of a staged deployment."""

import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lab.bench.stage import Stage
from lab.processes import wait_for
from n8n_vitals.history import schema
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.points import SERIES, point_of
from n8n_vitals.history.recording import read_recording
from n8n_vitals.history.store import Store
from n8n_vitals.history.thinning import DAY, RECENT_SECONDS
from n8n_vitals.history.writer import ONSET_SECONDS, Tick
from n8n_vitals.model.readings.executions import ExecutionsReading

DAYS = 14
PER_SECOND = 200
"""Each of a thousand workflows then runs in nearly every tick."""
INTERVAL_SECONDS = 5
INCIDENT = range(2100, 2100 + ONSET_SECONDS)
"""Seconds into each day."""


def record(stage: Stage) -> tuple[list[Tick], list[Tick]]:
    """Ticks of calm traffic, and ticks of a backlog."""
    with stage.watched() as server:
        with stage.traffic(PER_SECOND):
            time.sleep(45)
        with stage.traffic(PER_SECOND, started_share=0.5):
            wait_for(lambda: server.status()["status"] in ("warning", "critical"), "a finding", 240, 1)
            time.sleep(20)
        server.export(path := server.folder / "recording.jsonl.gz")
        ticks = read_recording(path).ticks
    stage.drain()
    calm = [tick for tick in ticks[3:9] if tick.snapshot.report.status == "ok"]
    return calm, [tick for tick in ticks if tick.snapshot.report.status in ("warning", "critical")]


def fill(directory: Path, calm: Sequence[Tick], troubled: Sequence[Tick]) -> int:
    """Returns the most bytes that the directory held.

    Only the ticks that survive thinning are written, which takes minutes in place of hours.
    """
    rng, end = random.Random(1), time.time()
    start = (end - DAYS * DAY) // 1800 * 1800
    store, tracker, largest = Store(directory, DAYS, INTERVAL_SECONDS), IncidentTracker(start), 0
    writer, usual = store.reader.writer, point_of(calm[-1].snapshot)
    with writer.db:
        for second in range(int(start), int(end), schema.FINE):
            point = {name: usual.get(name, 1) * rng.uniform(0.5, 1.5) for name in SERIES}
            writer.write_point(schema.FINE, second, point | {"status_level": 0})
        writer.roll_up(schema.FINE, schema.COARSE, start, end)
    for at, covers_seconds in _kept_times(start, end):
        into_day = int((at - start) % DAY)
        tick = rng.choice(troubled if into_day in INCIDENT else calm)
        tick = _moved(tick, at, int(covers_seconds // INTERVAL_SECONDS), since=at - into_day + INCIDENT.start)
        store.write(replace(tick, incidents=tracker.update(tick.snapshot.report)[0]))
        largest = max(largest, sum(file.stat().st_size for file in directory.iterdir()))
    if store.health.message:
        raise RuntimeError(store.health.message)
    store.close()
    return largest


def _kept_times(start: float, end: float) -> Iterator[tuple[float, float]]:
    at = start
    while at <= end:
        near_onset = abs((at - start) % DAY - INCIDENT.start) <= ONSET_SECONDS
        coarse = 1800 if end - at > DAY else 300
        step = INTERVAL_SECONDS if end - at <= RECENT_SECONDS or near_onset else coarse - at % coarse
        yield at, step
        at += step


def _moved(tick: Tick, at: float, ticks: int, since: float) -> Tick:
    """At another time, and with the outcomes of so many ticks."""
    samples = [
        replace(
            s,
            at=at,
            reading=_times(s.reading, ticks) if isinstance(s.reading, ExecutionsReading) else s.reading,
        )
        for s in tick.samples
        if s.collector != "backfill"
    ]
    findings = tuple(replace(finding, since=min(since, at)) for finding in tick.snapshot.report.findings)
    report = replace(tick.snapshot.report, sampled_at=at, findings=findings)
    return Tick(replace(tick.snapshot, report=report), tuple(samples))


def _times(reading: ExecutionsReading, ticks: int) -> ExecutionsReading:
    if ticks == 1:
        return reading
    tallies = tuple(
        replace(
            tally,
            succeeded=tally.succeeded * ticks,
            failed=tally.failed * ticks,
            wait_buckets={bucket: count * ticks for bucket, count in tally.wait_buckets.items()},
            run_buckets={bucket: count * ticks for bucket, count in tally.run_buckets.items()},
        )
        for tally in reading.tallies
    )
    return replace(reading, elapsed_seconds=reading.elapsed_seconds * ticks, tallies=tallies)
