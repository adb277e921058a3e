"""Feeds each reading's durations to the baselines in the right order, and times the nodes of saved runs."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from n8n_vitals.diagnosis.baselines.changes import (
    FIRST_RUNS,
    YOUNG_RUNS,
    Example,
    slowness,
)
from n8n_vitals.diagnosis.baselines.curves import STRETCH_SECONDS
from n8n_vitals.diagnosis.baselines.responsiveness import EFFECT_ON_A_CALL, RECENT_SECONDS
from n8n_vitals.diagnosis.baselines.run_counts import FEW_TRACES, REMEMBERED_RUNS, count_runs, count_sightings
from n8n_vitals.diagnosis.baselines.running_jobs import observe_jobs, observe_unsighted
from n8n_vitals.diagnosis.baselines.service_times import add_evidence, may_learn, time_call
from n8n_vitals.diagnosis.baselines.services import COMPUTE, service_of, time_by_service
from n8n_vitals.diagnosis.baselines.usual import NodeBaseline, WorkflowBaseline, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.baselines.whole_runs import observe_late, observe_run
from n8n_vitals.diagnosis.stats import Durations, log_seconds, ratio
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, NodeTrace, Trace
from n8n_vitals.model.readings.queue import Queue

QUEUED_SECONDS = 2.0
"""A run that waited longer ran beside a backlog, so it is not learned."""
COLD_START_SECONDS = 0.6
TRIVIAL_SECONDS = 0.02
TRIVIAL = Durations(YOUNG_RUNS, log_seconds(TRIVIAL_SECONDS / 2), 1.0, TRIVIAL_SECONDS / 2)
MAX_NODES = 60
MORE_ITEMS = 1.25
"""A node that gets more than this many times its usual items may take longer in proportion."""


def did_not_queue(run: Execution) -> bool:
    if run.run_seconds is None:
        return False
    return (run.wait_seconds or 0.0) < max(QUEUED_SECONDS, run.run_seconds / 10)


def began_slowly(view: BaselineView, trace: Trace) -> bool:
    """A worker loads each node on first use, which adds seconds to its first runs but not to their nodes."""
    usual = view.baselines.startup.usual
    allowed = usual.long_seconds if usual.count else 0.0
    return (trace.startup_seconds or 0.0) > max(COLD_START_SECONDS, allowed)


def working_seconds(node: NodeTrace) -> float:
    return max(0.0, node.seconds - node.retry_pause_seconds)


def timed_nodes(baseline: WorkflowBaseline, trace: Trace) -> Iterator[NodeTrace]:
    """Those that need a baseline. A node that was trivial until now starts from a trivial one."""
    for node in trace.nodes:
        if node.kind == "compute" and not node.error_kind and (key := node_key(node)) not in baseline.nodes:
            bit = 1 << zlib.crc32(key.encode(errors="replace")) % 512
            if node.seconds < TRIVIAL_SECONDS:
                baseline.trivial_nodes |= bit
                continue
            if baseline.trivial_nodes & bit and baseline.run.usual.count >= FIRST_RUNS:
                baseline.nodes[key] = NodeBaseline(usual=TRIVIAL, kind="compute")
        if node.kind != "trigger" and not node.error_kind:
            yield node


def observe(
    view: BaselineView,
    queues: Sequence[tuple[float, Queue]],
    outcomes: Sequence[tuple[float, ExecutionsReading]],
    traces: Sequence[tuple[float, Trace]],
) -> None:
    _note_startups(view, traces)
    for _, queue in queues:
        count_sightings(view, queue)
    called = {name for _, reading in outcomes for name in count_runs(view, reading, traces)}
    for at, trace in traces:
        _observe_nodes(view, trace, at)
    scored = len(traces)
    cold = {trace.execution.id for _, trace in traces if began_slowly(view, trace)}
    for at, reading in outcomes:
        for run in reading.finished:
            if run.status == "success" and run.run_seconds is not None and run.id not in cold:
                seen = Example(at, run.workflow_id, run.id, seconds=run.run_seconds)
                scored += observe_run(view, seen, calm=did_not_queue(run))
        for late in reading.run_times:
            scored += late.succeeded and observe_late(view, late, at)
        observe_unsighted(view, reading, at)
    # Every running job is seen, and only a sample of the finished ones. Both must weigh the same.
    finished = sum(t.succeeded + t.failed for _, reading in outcomes for t in reading.tallies)
    weight = min(1.0, ratio(max(scored, FEW_TRACES), finished) or 1.0)
    for at, queue in queues:
        observe_jobs(view, queue, at, weight)
    steady_since = max((log.steady_since for log in view.baselines.queues.values()), default=0.0)
    for name in called:
        view.baselines.service(name).curve.advance(view.now, steady_since, view.paced(STRETCH_SECONDS))


def _note_startups(view: BaselineView, traces: Sequence[tuple[float, Trace]]) -> None:
    baselines = view.baselines
    for at, trace in traces:
        if (seconds := trace.startup_seconds) is not None and not trace.execution.resumed:
            baselines.startups.append((at, seconds))
            learn = did_not_queue(trace.execution) and not began_slowly(view, trace)
            run = Example(at, "", seconds=seconds, usual_seconds=baselines.startup.usual.typical_seconds)
            baselines.startup.observe(0.0, run, 1, seconds, learn=learn)
    recent = sum(view.now - at <= view.paced(RECENT_SECONDS) for at, _ in baselines.startups)
    del baselines.startups[: -max(recent, YOUNG_RUNS)]


def _observe_nodes(view: BaselineView, trace: Trace, at: float) -> None:
    baselines, run = view.baselines, trace.execution
    baseline = baselines.entry(run.workflow_id)
    delay = max(trace.startup_seconds or 0.0, view.responsiveness.delay_seconds or 0.0)
    longest: dict[str, tuple[float, Example]] = {}
    extra_seconds = 0.0
    for node in timed_nodes(baseline, trace):
        # Putting it back keeps the dict in order of last use, so that renamed nodes fall out first.
        known = baseline.nodes[node_key(node)] = baseline.nodes.pop(node_key(node), NodeBaseline())
        # A host that only an error has shown counts for as long as that error does.
        in_doubt = known.host in baselines.services and baselines.service(known.host or "").failures.change
        known.kind, known.host = node.kind, node.host or (known.host if in_doubt else None)
        name = service_of(view, run.workflow_id, node_key(node), node.kind, known.host)
        seconds, usual = working_seconds(node), known.usual
        more = node.items / max(1.0, known.items)
        scaled = seconds / more if more > MORE_ITEMS else seconds
        # Items that vary are part of the baseline. Only more of them in run after run are not.
        known.recent_items += (node.items - known.recent_items) / 4
        is_larger = known.recent_items > MORE_ITEMS**2 * known.items
        if usual.count and name is None and node.kind != "subworkflow":
            extra_seconds += seconds - usual.mean_seconds
        elif usual.count and is_larger and scaled < seconds:
            extra_seconds += max(
                0.0, min(seconds, usual.mean_seconds * seconds / scaled) - usual.mean_seconds
            )
        evidence = slowness(scaled, usual) if name else 0.0
        own_delay = EFFECT_ON_A_CALL * delay * node.runs > scaled - usual.typical_seconds
        if evidence > 0 and own_delay and name != COMPUTE:
            continue
        seen = Example(
            *(at, run.workflow_id, run.id, node.name, name, known.host, node.model),
            retries=node.retries,
            seconds=scaled,
            run_seconds=run.run_seconds or 0.0,
            usual_seconds=usual.typical_seconds,
        )
        shared = name is not None and baselines.service(name).slowness.confirmed is not None
        calm = not view.backlogged if run.resumed else did_not_queue(run)
        learn = calm and not (shared and usual.count) and may_learn(view, usual, [name])
        known.observe(evidence, seen, 3 * len(baselines.workflows), seconds, learn=learn)
        if learn and not known.change:
            remembered = min(max(1.0, known.usual.count), REMEMBERED_RUNS)
            known.items += (node.items - known.items) / remembered
            known.runs += (node.runs - known.runs) / (remembered if known.runs else 1)
        if name and usual.count and (name not in longest or scaled > longest[name][1].seconds):
            longest[name] = evidence, seen
        if name and usual.count:
            call = seen if is_larger else replace(seen, seconds=seconds)
            time_call(view, name, call, usual, trace.startup_seconds or 0.0)
    for key in list(baseline.nodes)[:-MAX_NODES]:
        del baseline.nodes[key]
    if trace.nodes and run.status == "success":
        baseline.extra_seconds = max(
            0.0, baseline.extra_seconds + (extra_seconds - baseline.extra_seconds) / 5
        )

    counted = 0.0
    if trace.nodes and (sighting := baselines.running.get(run.id)):
        counted, sighting.evidence, sighting.ended = sighting.evidence, 0.0, True
    suspects = time_by_service(view, run.workflow_id) if counted else {}
    for name in longest.keys() | suspects.keys():
        evidence, seen = longest.get(name, (0.0, Example(at, run.workflow_id, run.id)))
        add_evidence(view, name, evidence, seen, counted * (name in suspects))
