"""Six simulated weeks, in which workflows come and go: memory and the history file level off."""

import gc
import random
import sys

import pytest

from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Step,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import FleetReading, Instance
from n8n_vitals.monitor import Monitor
from n8n_vitals.settings import load_settings
from tests.diagnosis.watch import HEALTHY, SOURCES, n8n_client, queue, sessions
from tests.runtime.builders import DAY, HOUR, T0

WEEKS = 6
WORKFLOWS = 30
NEW_WORKFLOWS_A_DAY = 8
TICKS_A_DAY = [*range(0, DAY, 3 * HOUR), *range(DAY - 120, DAY - 30, 10)]
"""The last nine are an incident, in which no worker is connected."""


def workflows_on(day):
    """Each has a node and a host of its own, and is edited every day."""
    first = day * NEW_WORKFLOWS_A_DAY
    return tuple(
        Workflow(f"w{n}", f"Flow {n}", True, f"v{day}", steps=(Step(f"Call {n}", host=f"h{n}.example"),))
        for n in range(first, first + WORKFLOWS)
    )


def samples_at(day, second, rng):
    """Also the processes and their addresses are new every day."""
    now, workflows, stopped = T0 + day * DAY + second, workflows_on(day), second > DAY - HOUR
    traces = []
    for number, workflow in enumerate(rng.sample(workflows, 0 if stopped else 12)):
        failed, took, (step,) = rng.random() < 0.1, rng.uniform(1, 2), workflow.steps
        stamps = now - took - 0.1, now - took, now
        run = Execution(
            int(now) * 20 + number, workflow.id, "error" if failed else "success", "webhook", *stamps
        )
        node = NodeTrace(step.name, kind="call", seconds=took, host=step.host, failed=failed)
        traces.append(Trace(run, 0.01, (node,), "node" if failed else None))
    tallies = tuple(
        Tally(t.execution.workflow_id, int(not t.error), int(bool(t.error)), last_success_at=now)
        for t in traces
    )
    finished = tuple(trace.execution for trace in traces)
    readings = {reading.kind: reading for reading in HEALTHY}
    for reading in (
        queue(workers=0, waiting=50, oldest_wait_seconds=600.0)
        if stopped
        else queue(arrived=12, departed=12),
        FleetReading(
            1, 0, 0 if stopped else 2, instances=(Instance(f"worker-{day}", "worker", started_stamp=day),)
        ),
        sessions(n8n=[n8n_client(3 * day + number) for number in range(3)]),
        ExecutionsReading(2, elapsed_seconds=5, created=len(traces), tallies=tallies, finished=finished),
        PayloadsReading(tuple(traces)),
        WorkflowsReading(workflows),
        BackfillReading(done=True),
    ):
        readings[reading.kind] = reading
    return now, tuple(
        Sample(kind, SOURCES.get(kind, "postgres"), now, reading=r) for kind, r in readings.items()
    )


@pytest.mark.long
def test_memory_and_the_history_file_level_off(nowhere, tmp_path, monkeypatch, caplog):
    caplog.set_level("ERROR", logger="n8n_vitals")  # Captured lines would look like a leak.
    clock, rng, blocks, sizes = [T0], random.Random(1), [], []
    monkeypatch.setattr(Monitor, "now", lambda self: clock[0])
    monitor = Monitor(load_settings(nowhere | {"VITALS_INTERVAL_SECONDS": "5"}), tmp_path)
    monkeypatch.setattr(monitor._store, "submit", monitor._store.write)
    for day in range(7 * WEEKS):
        for second in TICKS_A_DAY:
            clock[0], samples = samples_at(day, second, rng)
            monitor.tick(samples)
        if day % 7 == 6:
            gc.collect()
            blocks.append(sys.getallocatedblocks())
            sizes.append(monitor.latest().history.size_bytes)
    incidents = monitor.history.incidents(clock[0] - 7 * DAY, clock[0])
    monitor.stop()

    assert caplog.records == []
    assert sum(incident.finding.id == "no_workers" for incident in incidents) >= 7
    assert sizes[0] < 0.7 * sizes[3]
    assert sizes[-1] <= 1.03 * sizes[3], sizes
    # In the last two weeks 112 workflows came and went. To keep anything of each takes at least two blocks.
    assert blocks[-1] - blocks[3] < 2 * 14 * NEW_WORKFLOWS_A_DAY, blocks
