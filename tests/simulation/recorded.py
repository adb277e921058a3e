"""Rebuilds a recorded lab incident in the model, from its inputs: the calls and the services' times."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import mean, median

from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.readings.executions import ExecutionsReading, PayloadsReading, WorkflowsReading
from n8n_vitals.model.readings.queue import QueueReading
from tests.simulation.case import Case
from tests.simulation.incidents import capacity, failures, slowness
from tests.simulation.incidents.workflows import cpu_bound
from tests.simulation.playing import Round
from tests.simulation.system import Node, System, Workflow

RECORDINGS = Path(__file__).parents[1] / "recordings"

RETRIES = {"tries": 4, "pause_seconds": 2.0}
"""As the lab's one node with retries is set."""


@dataclass
class Recorded:
    facts: dict
    deployment: object
    rounds: list

    def readings(self, kind):
        return [s.reading for r in self.rounds for s in r.samples if isinstance(s.reading, kind)]

    def traces(self, *, after_onset):
        traces = (trace for reading in self.readings(PayloadsReading) for trace in reading.traces)
        return [t for t in traces if (t.execution.created_stamp > self.facts["onset_at"]) == after_onset]

    def seconds_of(self, node_name, *, after_onset):
        traces = self.traces(after_onset=after_onset)
        return [n.seconds for t in traces for n in t.nodes if n.name == node_name and not n.error_kind]


def load(name):
    """Up to its cure."""
    facts = json.loads((RECORDINGS / f"{name}.json").read_text())
    recording, rounds = read_recording(RECORDINGS / f"{name}.jsonl.gz"), []
    for tick in recording.ticks:
        queues = [q for s in tick.samples if isinstance(s.reading, QueueReading) for q in s.reading.queues]
        at = tick.snapshot.report.sampled_at
        if at <= (facts["cure_at"] or facts["stopped_at"]):
            depth, age = (queues[-1].waiting, queues[-1].oldest_wait_seconds) if queues else (None, None)
            rounds.append(Round(at, list(tick.samples), depth, age, 0))
    return Recorded(facts, recording.deployment, rounds)


def _arrivals(recorded):
    """Rows in the middle of a backlog are never seen. Their ids place them between their neighbours."""
    readings = recorded.readings(ExecutionsReading)
    seen = {e.id: (e.created_stamp, e.workflow_id) for r in readings for e in (*r.open, *r.finished)}
    late = [workflow_id for at, workflow_id in seen.values() if at > recorded.facts["onset_at"]]
    arrivals, random = list(seen.values()), Random(0)
    for low, high in pairwise(sorted(seen)):
        step = (seen[high][0] - seen[low][0]) / (high - low)
        arrivals += [(seen[low][0] + n * step, random.choice(late)) for n in range(1, high - low)]
    return tuple(sorted(arrivals))


def _system(recorded, arrivals):
    facts = recorded.facts
    definitions = {w.id: w for r in recorded.readings(WorkflowsReading) for w in r.workflows}
    runs = defaultdict(list)
    for trace in recorded.traces(after_onset=False):
        runs[trace.execution.workflow_id].append(trace)
    workflows = []
    for workflow_id, traces in runs.items():
        nodes = []
        for node in traces[0].nodes[1:]:
            seconds = median(recorded.seconds_of(node.name, after_onset=False)) or 0.001
            retries = RETRIES if node.retries else {}
            nodes.append(Node(node.name, seconds, node.host, blocks=node.kind == "compute", **retries))
        before = sum(w == workflow_id and at < facts["onset_at"] for at, w in arrivals)
        rate = before / (facts["onset_at"] - arrivals[0][0])
        waits = definitions[workflow_id].caller_waits
        workflows.append(Workflow(workflow_id, rate, tuple(nodes), caller_waits=waits))
    major = int(facts["n8n_version"][0])
    return System(tuple(workflows), facts["workers"], facts["concurrency"], True, major, stored_seconds=30.0)


def _owner(system, node_name):
    return next(w for w in system.workflows if any(node.name == node_name for node in w.nodes))


def _slow(recorded, system, at):
    before, after = (mean(recorded.seconds_of("Call warehouse", after_onset=flag)) for flag in (False, True))
    return slowness.slow_service(system, at, "warehouse.localhost", after / before)


def _cpu_bound(recorded, system, at):
    workflow = _owner(system, "Compare products")
    seconds = median(recorded.seconds_of("Compare products", after_onset=True))
    return cpu_bound(system, at, workflow, seconds * workflow.per_second / system.workers)


def _failing(recorded, system, at):
    traces = recorded.traces(after_onset=True)
    calls = [node for trace in traces for node in trace.nodes if node.host == "erp.localhost"]
    return failures.failing(system, at, "erp.localhost", mean(node.failed for node in calls))


def _admits_two(_, system, at):
    def begin(n8n):
        n8n.services["carrier.localhost"].admits = 2
        return lambda: None

    return replace(failures.throttled(system, at, "carrier.localhost", 0.5), begin=begin)


def _more_calls(_, system, at):
    """They are among the recorded arrivals already."""
    overload = capacity.overload(system, at, [_owner(system, "Render PDF")], 1.3)
    return replace(overload, begin=lambda n8n: lambda: None)


FAULTS = {
    "overload-1.123.81-seed1": _more_calls,
    "slow-1.123.81-seed1": _slow,
    "hung-1.123.81-seed1": lambda _, system, at: slowness.hung_service(system, at, "warehouse.localhost"),
    "no-workers-1.123.81-seed1": lambda _, system, at: capacity.no_workers(system, at),
    "cpu-bound-1.123.81-seed1-busy-host": _cpu_bound,
    "throttling-retries-1.123.81-seed1": _admits_two,
    "failing-1.123.81-seed1": _failing,
}


def rebuilt(recorded, fault):
    onset, arrivals = recorded.facts["onset_at"], _arrivals(recorded)
    system = _system(recorded, arrivals)
    incident = replace(fault(recorded, system, onset), seconds=recorded.rounds[-1].at - onset + 0.01)
    times = tuple(round_.at for round_ in recorded.rounds)
    return Case(
        "recorded",
        system,
        incident,
        onset,
        warm_up_seconds=onset - times[0],
        arrivals=arrivals,
        sampled_at=times,
    )
