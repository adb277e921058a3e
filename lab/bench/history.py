"""Two weeks of history, made by repeating ticks that `serve` recorded of a staged deployment."""

import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from lab.bench.figures import Size
from lab.bench.stage import Stage
from lab.processes import wait_for
from n8n_vitals.history import schema
from n8n_vitals.history import store as store_module
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.points import SERIES, point_of
from n8n_vitals.history.recording import read_recording
from n8n_vitals.history.store import Store
from n8n_vitals.history.thinning import DAY, RECENT_SECONDS
from n8n_vitals.history.writer import ONSET_SECONDS, Tick
from n8n_vitals.model.readings.executions import ExecutionsReading

DAYS = 14
WORKFLOWS = 2000
PER_SECOND = 20
MAX_MB = 200
INTERVAL_SECONDS = 5
INCIDENT = range(2100, 2100 + ONSET_SECONDS)
CYCLE_SECONDS = 3 * DAY
"""An incident comes so far into each cycle."""


@dataclass(frozen=True, slots=True)
class Filled:
    folder: Path
    workflows: int
    largest_bytes: int


def prepare(folder: Path, size: Size, workflows: int = WORKFLOWS) -> Filled:
    workflows = size.of(workflows, 100)
    with Stage(size.n8n, workflows=workflows) as stage:
        calm, troubled = record(stage)
    return Filled(folder, workflows, fill(folder, calm, troubled, size.of(1, 20)))


def record(stage: Stage) -> tuple[list[Tick], list[Tick]]:
    """Ticks of calm traffic, and ticks of a backlog."""
    with stage.watched({"VITALS_MAX_WAIT_SECONDS": "5"}, hurried=True) as server:
        with stage.traffic(PER_SECOND):
            time.sleep(40)
        calm_until = time.time()
        with stage.traffic(PER_SECOND, started_share=0.2):
            wait_for(lambda: server.status()["status"] in ("warning", "critical"), "a finding", 240, 1)
            time.sleep(INTERVAL_SECONDS)
        server.export(path := server.folder / "recording.jsonl.gz")
        ticks = read_recording(path).ticks
    # One list, as in a running n8n-vitals that has read every definition.
    workflows = ticks[-1].snapshot.workflows
    ticks = [replace(tick, snapshot=replace(tick.snapshot, workflows=workflows)) for tick in ticks]
    calm = [tick for tick in ticks if tick.snapshot.report.sampled_at < calm_until][-5:]
    return calm, [tick for tick in ticks if tick.snapshot.report.status in ("warning", "critical")]


def fill(directory: Path, calm: Sequence[Tick], troubled: Sequence[Tick], stride: int) -> int:
    """Returns the most bytes that the directory held.

    Only the ticks that survive thinning are written, and of those one in `stride`. They are thinned less
    often than in `serve`, which takes minutes in place of hours and can only make the file larger.
    """
    store_module.THIN_SECONDS = 3 * 3600
    rng, end = random.Random(1), time.time()
    start = (end - DAYS * DAY) // 1800 * 1800
    store, tracker, largest = Store(directory, DAYS, INTERVAL_SECONDS), IncidentTracker(start), 0
    writer, usual = store.reader.writer, point_of(calm[-1].snapshot)
    with writer.db:
        for second in range(int(start), int(end), schema.FINE * stride):
            point = {name: usual.get(name, 1) * rng.uniform(0.5, 1.5) for name in SERIES}
            writer.write_point(schema.FINE, second, point | {"status_level": 0})
        writer.roll_up(schema.FINE, schema.COARSE, start, end)
    for at, covers_seconds in islice(_kept_times(start, end), 0, None, stride):
        into_cycle = int((at - start) % CYCLE_SECONDS)
        tick = rng.choice(troubled if into_cycle in INCIDENT else calm)
        tick = _moved(tick, at, since=at - into_cycle + INCIDENT.start)
        tick = _spread(tick, int(covers_seconds // INTERVAL_SECONDS), rng)
        store.write(replace(tick, incidents=tracker.update(tick.snapshot.report)[0]))
        largest = max(largest, sum(file.stat().st_size for file in directory.iterdir()))
    if store.health.message:
        raise RuntimeError(store.health.message)
    store.close()
    return largest


def _kept_times(start: float, end: float) -> Iterator[tuple[float, float]]:
    at = start
    while at <= end:
        near_onset = abs((at - start) % CYCLE_SECONDS - INCIDENT.start) <= ONSET_SECONDS
        coarse = 1800 if end - at > DAY else 300
        step = INTERVAL_SECONDS if end - at <= RECENT_SECONDS or near_onset else coarse - at % coarse
        yield at, step
        at += step


def _moved(tick: Tick, at: float, since: float) -> Tick:
    samples = (replace(s, at=at) for s in tick.samples if s.collector not in ("backfill", "stored_runs"))
    findings = tuple(replace(finding, since=min(since, at)) for finding in tick.snapshot.report.findings)
    report = replace(tick.snapshot.report, sampled_at=at, findings=findings)
    return Tick(replace(tick.snapshot, report=report), tuple(samples))


def _spread(tick: Tick, ticks: int, rng: random.Random) -> Tick:
    """Gives the outcomes to workflows drawn at random, and multiplies them to stand for so many ticks."""
    workflows = tick.snapshot.workflows.workflows

    def spread(reading: ExecutionsReading) -> ExecutionsReading:
        chosen = rng.sample(workflows, min(len(workflows), len(reading.tallies)))
        tallies = tuple(
            replace(
                tally,
                workflow_id=workflow.id,
                succeeded=tally.succeeded * ticks,
                failed=tally.failed * ticks,
                wait_buckets={bucket: count * ticks for bucket, count in tally.wait_buckets.items()},
                run_buckets={bucket: count * ticks for bucket, count in tally.run_buckets.items()},
                wait_sum_seconds=tally.wait_sum_seconds * ticks * rng.uniform(0.5, 1.5),
                run_sum_seconds=tally.run_sum_seconds * ticks * rng.uniform(0.5, 1.5),
                last_success_at=tick.snapshot.report.sampled_at - rng.random(),
            )
            for tally, workflow in zip(reading.tallies, chosen, strict=False)
        )
        return replace(reading, elapsed_seconds=reading.elapsed_seconds * ticks, tallies=tallies)

    samples = (
        replace(s, reading=spread(s.reading)) if isinstance(s.reading, ExecutionsReading) else s
        for s in tick.samples
    )
    return replace(tick, samples=tuple(samples))
