"""Ticks and histories made of readings that spell out only what matters."""

import random
from dataclasses import replace
from pathlib import Path

from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.writer import Tick
from n8n_vitals.model.deployment import Deployment, Figure
from n8n_vitals.model.readings import Sample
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
from n8n_vitals.model.readings.queue import Job, Queue, QueueReading
from n8n_vitals.model.report import Finding, Flow, Report
from n8n_vitals.model.snapshot import Snapshot

T0 = 1_798_156_800.0
"""2026-12-25T00:00:00Z."""
HOUR, DAY = 3600, 86400

FORMATS = Path(__file__).with_name("formats")

DEPLOYMENT = Deployment()
NO_WORKFLOWS = WorkflowsReading()


def finding(id="capacity_exhausted", severity="warning", **fields):
    return Finding(**{"id": id, "key": id, "summary": f"Summary of {id}", "severity": severity} | fields)


def report(at, *findings, waiting=0, loads=(), **fields):
    loud = {f.severity for f in findings if f.muted is None}
    defaults = {
        "status": next((severity for severity in ("critical", "warning") if severity in loud), "ok"),
        "bottleneck": next((f.bottleneck for f in findings if f.bottleneck), "none"),
        "flows": (Flow("jobs", waiting, 2, Figure(10)),),
    }
    return Report(sampled_at=at, findings=findings, workflows=loads, **defaults | fields)


def tick(at, *readings, findings=(), workflows=NO_WORKFLOWS, deployment=DEPLOYMENT, **report_fields):
    """A tick in which these readings arrived, and are all that is fresh."""
    samples = tuple(
        Sample(r.kind, "redis" if r.kind in ("queue", "fleet", "redis") else "postgres", at, reading=r)
        for r in readings
    )
    fresh = {r.kind: r for r in readings if r.kind not in ("workflows", "backfill")}
    return Tick(Snapshot(report(at, *findings, **report_fields), deployment, fresh, workflows), samples)


def outcomes(**succeeded):
    """Five seconds in which each workflow finished so many runs of 0.2 s."""
    tallies = tuple(
        Tally(id, succeeded=count, run_buckets={2: count}, run_sum_seconds=0.2 * count)
        for id, count in succeeded.items()
    )
    return ExecutionsReading(elapsed_seconds=5.0, tallies=tallies)


def record(store, ticks):
    """Writes ticks as the monitor does, with their incidents."""
    tracker = None
    for one in ticks:
        tracker = tracker or IncidentTracker(one.snapshot.report.sampled_at, store.handover().open_incidents)
        store.write(replace(one, incidents=tracker.update(one.snapshot.report)[0]))
    return store


def leaves(value, path=()):
    """Every plain value in decoded JSON, by its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, item in items for place, leaf in leaves(item, (*path, key)).items()}


def many_workflows(count):
    rng = random.Random(count)
    return WorkflowsReading(
        tuple(Workflow(f"{rng.getrandbits(64):016x}", f"Workflow {n}", True, "v1") for n in range(count))
    )


def busy_tick(at, workflows, rng, findings=()):
    """Every workflow finishes runs: about 500 a second among 1,000."""
    ids = [workflow.id for workflow in workflows.workflows]

    def tally(id):
        runs, slow = rng.randint(1, 4), rng.randint(0, 1)
        waits = {rng.randint(0, 2): runs - slow, rng.randint(3, 6): slow}
        lasted = {rng.randint(2, 4): runs - slow, rng.randint(5, 8): slow}
        sums = rng.random() * runs, rng.random() * 3 * runs
        return Tally(id, runs, slow, 0, 0, waits, sums[0], lasted, sums[1], rng.randint(900, 9000) * runs, at)

    def run(number):
        created = round(at - 3 - rng.random(), 3)
        stamps = created, round(created + rng.random() / 9, 3), round(created + 1 + rng.random(), 3)
        return Execution(
            int(at - T0 + 99 * DAY) * 100 + number, rng.choice(ids), "success", "webhook", *stamps, 1.0
        )

    finished = tuple(map(run, range(200)))
    nodes = [
        ("Fetch", "call", "api.example.com"),
        ("Map", "compute", None),
        ("Save", "call", "db.example.com"),
    ]
    traces = tuple(
        Trace(
            one, 0.01, tuple(NodeTrace(n, "n8n-nodes-base.x", k, rng.random(), host=h) for n, k, h in nodes)
        )
        for one in finished[:20]
    )
    jobs = tuple(Job(n, n, rng.choice(ids), 100, rng.random(), rng.random(), worker="w") for n in range(100))
    return tick(
        at,
        QueueReading(
            (Queue(active=100, elapsed_seconds=5.0, arrived=2500, departed=2500, active_jobs=jobs),)
        ),
        ExecutionsReading(elapsed_seconds=5.0, tallies=tuple(map(tally, ids)), finished=finished),
        PayloadsReading(traces),
        findings=findings,
        workflows=workflows,
        waiting=rng.randint(0, 50),
    )
