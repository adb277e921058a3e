"""The Failures, execution and report pages on two weeks of history for 2,000 workflows."""

import random
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from lab.bench.figures import Row, Size, slowest, under
from n8n_vitals.history import schema
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.points import SERIES
from n8n_vitals.history.store import Store
from n8n_vitals.history.writer import Tick
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Reading, Sample
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.stored_runs import StoredRunsReading, StoredStretch
from n8n_vitals.model.report import Finding, Report
from n8n_vitals.model.snapshot import HistoryHealth, Snapshot
from n8n_vitals.model.units import counted
from n8n_vitals.outputs.publisher import Publisher
from n8n_vitals.replay import Replay
from n8n_vitals_cli.process import keep_pauses_short
from n8n_vitals_dashboard import Access, create_app

WORKFLOWS = 2000
DAY = 86400
DAYS = 14
STEP_SECONDS = 3600
"""One tick stands for this long, which takes minutes to write in place of hours."""
FAILURES_A_STEP = 150
STORED_RUNS = 200_000
MAX_PAGE_SECONDS = 0.1
MAX_HISTORY_MB = 200
REPEATS = 7

_IDS = [f"{random.Random(n).getrandbits(64):016x}" for n in range(WORKFLOWS)]
_LIST = WorkflowsReading(
    tuple(Workflow(id, f"Workflow {n}", True, tags=(f"team-{n % 10}",)) for n, id in enumerate(_IDS))
)


@dataclass(slots=True)
class _Shop:
    """Every workflow runs every hour. Failures are spread over them all, and the first runs most."""

    rng: random.Random
    last_id: int = 0

    def run(self, at: float, workflow_id: str, status: str) -> Execution:
        self.last_id += 1
        started = round(at - self.rng.uniform(1, 9), 3)
        return Execution(
            self.last_id, workflow_id, status, "webhook", started - 0.1, started, round(at, 3), 0.0
        )

    def trace(self, at: float, workflow_id: str, status: str) -> Trace:
        nodes = [
            NodeTrace(f"Step {n}", "n8n-nodes-base.set", seconds=round(self.rng.random(), 3))
            for n in range(12)
        ]
        if failed := status == "error":
            nodes[-1] = replace(nodes[-1], failed=True, code=self.rng.choice(("429", "503")), host="api.test")
        return Trace(self.run(at, workflow_id, status), 0.01, tuple(nodes), "node" if failed else None)

    def watched(self, at: float) -> list[Reading]:
        failing = self.rng.sample(_IDS, FAILURES_A_STEP)
        traces = [self.trace(at, id, "error") for id in failing]
        traces += [self.trace(at, _IDS[0], "success") for _ in range(4)]
        unread = set(failing[:20])

        def tally(id: str) -> Tally:
            runs, failed = self.rng.randint(5, 50), (id in failing) + (id in unread)
            waits = {self.rng.randint(0, 4): runs}
            return Tally(
                id, runs, failed, 0, 0, waits, runs * self.rng.random(), waits, runs * 2.5, runs * 900, at
            )

        counted = ExecutionsReading(elapsed_seconds=STEP_SECONDS, tallies=tuple(map(tally, _IDS)))
        return [counted, PayloadsReading(tuple(traces))]

    def stored(self, since: float, until: float, count: int) -> Reading:
        statuses = self.rng.choices(("success", "error"), (9, 1), k=count)
        runs = [
            self.run(self.rng.uniform(since + 1, until - 1), self.rng.choice(_IDS), it) for it in statuses
        ]
        return StoredRunsReading(StoredStretch(since, until, tuple(runs), (900,) * count))


def _tick(at: float, readings: list[Reading]) -> Tick:
    troubled = at // STEP_SECONDS % 6 == 0
    findings = (Finding("downstream_slow", "A service is slow.", key="downstream_slow", since=at),) * troubled
    report = Report("warning" if troubled else "ok", "none", at, findings=findings)
    samples = tuple(Sample(reading.kind, "postgres", at, reading=reading) for reading in readings)
    return Tick(Snapshot(report, Deployment(), {}, _LIST), samples)


def _ticks(shop: _Shop, end: float, watched_days: int, stored_runs: int) -> Iterator[Tick]:
    start = end - watched_days * DAY
    yield _tick(start, [ExecutionsReading()])
    if stretches := stored_runs // 1000:
        times = [start - (DAYS - watched_days) * DAY * n / stretches for n in range(stretches + 1)]
        for n in range(stretches):
            yield _tick(start + n + 1, [shop.stored(times[n + 1], times[n], 1000)])
    for at in range(int(start) + STEP_SECONDS, int(end) + 1, STEP_SECONDS):
        yield _tick(at, shop.watched(at))


def fill(directory: Path, end: float, watched_days: int, stored_runs: int) -> Store:
    shop, store = _Shop(random.Random(1)), Store(directory, DAYS, 5)
    tracker = IncidentTracker(end - DAYS * DAY)
    for tick in _ticks(shop, end, watched_days, stored_runs):
        store.write(replace(tick, incidents=tracker.update(tick.snapshot.report)[0]))
    writer = store.reader.writer
    with writer.db:
        for at in range(int(end) - watched_days * DAY, int(end), schema.COARSE):
            writer.write_point(schema.COARSE, at, {name: shop.rng.uniform(1, 50) for name in SERIES})
    return store


def page_rows(store: Store, end: float, history: str) -> Row:
    """In CPU time. Each request asks for a range of its own, so that no answer is reused."""
    source = Replay(Publisher().publish(_tick(end, []).snapshot, HistoryHealth()), store.reader)
    client = create_app(source, Access()).test_client()
    keep_pauses_short()
    [run, *_] = store.reader.run_log.notable_runs(_IDS[0], 0, end).slowest
    seconds = {}
    for name, path, days in (
        ("/failures", "/failures?", DAYS),
        ("/executions/<id>", f"/executions/{run.id}?", 1),
        ("/report", "/report?", 7),
        ("/report?tag=", "/report?tag=team-3&", 7),
        ("/api/v1/report", "/api/v1/report?", 7),
    ):
        times = []
        for repeat in range(REPEATS + 1):
            began = time.process_time()
            answer = client.get(f"{path}range={days * 24 - 2 * repeat}h")
            times.append(time.process_time() - began)
            if answer.status_code != 200:
                raise RuntimeError(f"{path} answered {answer.status}")
        # The first request also compiles the templates.
        seconds[f"`{name}`"] = median(times[1:])
    return slowest(f"CPU time of a page, {history}", seconds, MAX_PAGE_SECONDS)


def run(size: Size) -> Iterator[Row]:
    end = time.time() // STEP_SECONDS * STEP_SECONDS
    stored_runs = size.of(STORED_RUNS, 2000)
    for watched_days, stored in ((size.of(DAYS, 1), 0), (1, stored_runs)):
        history = f"first day, with {stored:,} stored runs" if stored else counted(watched_days, "day")
        with tempfile.TemporaryDirectory() as directory:
            store = fill(Path(directory), end, watched_days, stored)
            megabytes = sum(file.stat().st_size for file in Path(directory).iterdir()) / 1e6
            yield page_rows(store, end, history)
            store.close()
        yield under(f"Size of history, {history}", megabytes, MAX_HISTORY_MB, "MB")
