"""Feeds durations to the baselines and their tests: of nodes, of whole runs, and of jobs that still run."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from n8n_vitals.diagnosis.baselines import unsaved
from n8n_vitals.diagnosis.baselines.changes import (
    CLEARLY_SLOW,
    ESTABLISHED_RUNS,
    FIRST_RUNS,
    UNAFFECTED,
    YOUNG_RUNS,
    Example,
    SlownessTest,
    slowness,
)
from n8n_vitals.diagnosis.baselines.curves import SMALLEST_RISE, STRETCH_SECONDS
from n8n_vitals.diagnosis.baselines.lifetime import NEW_NORMAL_SECONDS
from n8n_vitals.diagnosis.baselines.responsiveness import EFFECT_ON_A_CALL, RECENT_SECONDS
from n8n_vitals.diagnosis.baselines.services import COMPUTE, service_of, time_by_service
from n8n_vitals.diagnosis.baselines.usual import NodeBaseline, Sighting, WorkflowBaseline, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.readings.queues import OUTSIDE_THE_QUEUE
from n8n_vitals.diagnosis.stats import Durations, log_seconds, ratio
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, NodeTrace, RunTime, Trace
from n8n_vitals.model.readings.queue import Queue

QUEUED_SECONDS = 2.0
"""A run that waited longer ran beside a backlog, so it is not learned."""
COLD_START_SECONDS = 0.6
TRIVIAL_SECONDS = 0.02
TRIVIAL = Durations(YOUNG_RUNS, log_seconds(TRIVIAL_SECONDS / 2), 1.0, TRIVIAL_SECONDS / 2)
MAX_NODES = 60
MORE_ITEMS = 1.25
"""A node that gets more than this many times its usual items may take longer in proportion."""
FEW_ROWS, FEW_TRACES = 90, 20
"""A reading with fewer has not met the collectors' caps, so what is not in it was not stored."""
REMEMBERED_RUNS = 300
SAME_START_SECONDS = 1.5
"""Insights keeps whole seconds."""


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
        _count_sightings(view, queue)
    called = {name for _, reading in outcomes for name in _count_runs(view, reading, traces)}
    for at, trace in traces:
        _observe_nodes(view, trace, at)
    scored = len(traces)
    cold = {trace.execution.id for _, trace in traces if began_slowly(view, trace)}
    for at, reading in outcomes:
        for run in reading.finished:
            if run.status == "success" and run.run_seconds is not None and run.id not in cold:
                seen = Example(at, run.workflow_id, run.id, seconds=run.run_seconds)
                scored += _observe_run(view, seen, calm=did_not_queue(run))
        for late in reading.run_times:
            scored += late.succeeded and _observe_late(view, late, at)
        _observe_unsighted(view, reading, at)
    # Every running job is seen, and only a sample of the finished ones. Both must weigh the same.
    finished = sum(t.succeeded + t.failed for _, reading in outcomes for t in reading.tallies)
    weight = min(1.0, ratio(max(scored, FEW_TRACES), finished) or 1.0)
    for at, queue in queues:
        _observe_jobs(view, queue, at, weight)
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


def _count_sightings(view: BaselineView, queue: Queue) -> None:
    """Before any age is judged: finished runs without their sightings would make the usual time too short."""
    for job in queue.active_jobs if queue.elapsed_seconds and not queue.waiting else ():
        workflow_id = view.workflow_of(job)
        if workflow_id and job.run_seconds is not None and _is_as_usual(view, workflow_id):
            seen = view.baselines.entry(workflow_id).occupancy
            seen.sightings += 1
            seen.job_seconds += queue.elapsed_seconds


def _count_runs(
    view: BaselineView, reading: ExecutionsReading, traces: Sequence[tuple[float, Trace]]
) -> set[str]:
    """What can be seen of each workflow's runs, and the work that they stand for. Returns their services."""
    baselines = view.baselines
    for service in () if reading.elapsed_seconds else baselines.services.values():
        service.curve.current = None  # Nothing was counted while we were not running.
    rows: defaultdict[str, list[Execution]] = defaultdict(list)
    for run in reading.finished:
        rows[run.workflow_id].append(run)
    traced = {t.execution.workflow_id for _, t in traces if t.nodes and t.execution.status == "success"}
    called = set()
    for tally in reading.tallies:
        if not (count := tally.succeeded + tally.failed):
            continue
        baseline, own = baselines.entry(tally.workflow_id), rows[tally.workflow_id]
        if any(run.status == "success" for run in own):
            baseline.without_row = 0
        elif len(reading.finished) < FEW_ROWS or not view.saves_successes(tally.workflow_id):
            baseline.without_row += tally.succeeded
        if tally.workflow_id in traced:
            baseline.without_trace = 0
        elif len(traces) < FEW_TRACES:
            baseline.without_trace += tally.succeeded
        if own:
            baseline.nested = all(run.mode in OUTSIDE_THE_QUEUE for run in own)
        if baseline.nested:
            continue
        for name, share in time_by_service(view, tally.workflow_id).items():
            service, seconds = baselines.service(name), share * baseline.usual.mean_seconds
            requests = sum(node.items for node in baseline.nodes.values() if node.host == name) or 1.0
            service.curve.count(tally.succeeded, requests, seconds, view.now)
            service.counted_at = view.now
            called.add(name)
        log = baselines.queues.get(baseline.queue or "") or next(iter(baselines.queues.values()), None)
        if log:
            timed = [run.run_seconds for run in own if run.run_seconds is not None]
            log.add_runs(count, tally.failed, baseline.slot_seconds, baseline.spread, timed)
            if log.waiting_since is None and _is_as_usual(view, tally.workflow_id):
                seen = baseline.occupancy
                kept = min(1.0, 10 * REMEMBERED_RUNS / (seen.finished + count))
                seen.sightings, seen.job_seconds = kept * seen.sightings, kept * seen.job_seconds
                seen.finished = kept * seen.finished + count
                seen.interval_seconds = reading.elapsed_seconds or seen.interval_seconds
    return called


def _is_as_usual(view: BaselineView, workflow_id: str) -> bool:
    baselines = view.baselines
    services = (baselines.services.get(name) for name in time_by_service(view, workflow_id))
    return not baselines.of(workflow_id).run.suspected and not any(
        service and (service.slowness.confirmed or service.failures.confirmed) for service in services
    )


def _may_learn(view: BaselineView, usual: Durations, services: Iterable[str | None]) -> bool:
    """A young baseline learns from every run, so it would follow even a slow rise. It stops for that, and
    for the calls that fill the slots just before the first job has to wait long."""
    if not YOUNG_RUNS <= usual.count < ESTABLISHED_RUNS:
        return True
    latest = (view.baselines.service(name).curve.latest for name in services if name)
    return not any(q.waiting for q in view.queues) and not any(
        now.is_slow(3) and view.now - now.since < NEW_NORMAL_SECONDS for now in latest
    )


def _time_call(view: BaselineView, name: str, call: Example, usual: Durations, delay: float) -> None:
    """Not if the worker's own delay would count for much."""
    startup = view.baselines.startup.usual
    late = delay - (startup.long_seconds if startup.count else 0.0)
    if name == COMPUTE or late < SMALLEST_RISE * max(usual.typical_seconds, call.seconds):
        view.baselines.service(name).curve.time(call, usual, backlogged=view.backlogged)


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
        learn = calm and not (shared and usual.count) and _may_learn(view, usual, [name])
        known.observe(evidence, seen, 3 * len(baselines.workflows), seconds, learn=learn)
        if learn and not known.change:
            known.items += (node.items - known.items) / min(max(1.0, known.usual.count), REMEMBERED_RUNS)
        if name and usual.count and (name not in longest or scaled > longest[name][1].seconds):
            longest[name] = evidence, seen
        if name and usual.count:
            call = seen if is_larger else replace(seen, seconds=seconds)
            _time_call(view, name, call, usual, trace.startup_seconds or 0.0)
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
        _add(view, name, evidence, seen, counted * (name in suspects))


def _observe_late(view: BaselineView, run: RunTime, at: float) -> bool:
    """A run whose time comes without its id. If it was sighted, its age has given some of its evidence."""
    baselines, ended_at = view.baselines, at - run.age_seconds
    sighted = {
        execution_id: abs(seen.at - seen.age_seconds - (ended_at - run.seconds))
        for execution_id, seen in baselines.running.items()
        if seen.workflow_id == run.workflow_id and seen.evidence and seen.age_seconds <= run.seconds + 1
    }
    nearest = min(sighted, key=sighted.__getitem__, default=None)
    execution_id = nearest if nearest is not None and sighted[nearest] <= SAME_START_SECONDS else None
    calm = not view.backlogged and not any(queue.waiting for queue in view.queues)
    return _observe_run(
        view, Example(ended_at, run.workflow_id, execution_id, seconds=run.seconds), calm=calm
    )


def _observe_unsighted(view: BaselineView, reading: ExecutionsReading, at: float) -> None:
    """Runs that leave no time are seldom sighted once they are quick again. That itself shows a recovery."""
    baselines = view.baselines
    sighted = {seen.workflow_id for seen in baselines.running.values()}
    for tally in reading.tallies if reading.elapsed_seconds and not view.backlogged else ():
        workflow_id, baseline = tally.workflow_id, baselines.of(tally.workflow_id)
        if baseline.has_rows or baseline.is_timed_late or workflow_id in sighted:
            continue
        tests: list[SlownessTest] = [baseline.run, *baseline.nodes.values()]
        tests += [baselines.service(name).slowness for name in time_by_service(view, workflow_id)]
        for test in tests:
            if (change := test.confirmed) and change.examples and workflow_id in change.workflows:
                chance = min(1 - UNAFFECTED, change.examples[-1].seconds / reading.elapsed_seconds)
                test.add(tally.succeeded * math.log(1 - chance), Example(at, workflow_id), 1)


def _observe_run(view: BaselineView, seen: Example, *, calm: bool, estimated: bool = False) -> bool:
    """A whole run stands in for its calls where those cannot be seen. Says whether it did."""
    baselines = view.baselines
    baseline, usual = baselines.entry(seen.workflow_id), baselines.of(seen.workflow_id).usual
    if seen.at - seen.seconds < baselines.disturbed_at and usual.count:
        return False
    seen = Example(
        seen.at,
        seen.workflow_id,
        seen.execution_id,
        seconds=seen.seconds,
        usual_seconds=usual.typical_seconds,
    )
    evidence = slowness(seen.seconds - baseline.extra_seconds, usual)
    services = time_by_service(view, seen.workflow_id)
    learn = calm and (not usual.count or _is_as_usual(view, seen.workflow_id))
    learn = learn and _may_learn(view, usual, services)
    if estimated:  # Long runs are the likeliest to be sighted. If they came first, they would be the usual.
        learn = learn and (evidence < CLEARLY_SLOW or baseline.run.usual.count >= YOUNG_RUNS)
    elif unsaved.ends_quickly(view, seen, usual):
        learn = False
    baseline.run.observe(evidence, seen, 3 * len(baselines.workflows), seen.seconds, learn=learn)
    if baseline.has_traces or not usual.count:
        return False
    # What the traces of failed runs have shown of a node, no trace of a success will take back.
    for node in baseline.nodes.values() if evidence < 0 else ():
        node.add(evidence, Example(seen.at, seen.workflow_id), 1)
    # An estimate from a sighting compares only with a baseline of such estimates.
    for name in services if not estimated or baseline.run.usual.count >= ESTABLISHED_RUNS else ():
        stretch = baselines.service(name).curve.current
        if not (baseline.is_timed_late and stretch and seen.at < stretch.since):
            _time_call(view, name, seen, usual, view.responsiveness.delay_seconds or 0.0)
    sighting = baselines.running.get(seen.execution_id or 0) or Sighting("", 0.0, 0.0)
    counted, sighting.evidence, sighting.ended = sighting.evidence, 0.0, True
    for name in _suspects(view, seen) if evidence > 0 else services:
        # A time that comes late may be from before the change that sightings have shown since.
        if evidence > 0 or not (change := baselines.service(name).slowness.change) or seen.at > change.since:
            _add(view, name, evidence, seen, counted)
    return True


def _suspects(view: BaselineView, run: Example) -> list[str]:
    """The services that a long run speaks against. None is blamed for what a busy worker explains."""
    delay = view.responsiveness.delay_seconds or 0.0
    own_delay = EFFECT_ON_A_CALL * delay > run.seconds - run.usual_seconds
    return [name for name in time_by_service(view, run.workflow_id) if name == COMPUTE or not own_delay]


def _observe_jobs(view: BaselineView, queue: Queue, at: float, weight: float) -> None:
    """A job's age is a lower bound on its duration. When a service slows, the quick runs finish first."""
    baselines = view.baselines
    in_doubt = consumers.in_doubt if (consumers := view.consumers.get(queue.name)) else ()
    for job in queue.active_jobs:
        workflow_id = view.workflow_of(job)
        if not workflow_id or job.execution_id is None or job.run_seconds is None:
            continue
        baseline = baselines.entry(workflow_id)
        baseline.queue, baseline.nested = queue.name, False
        sighting = baselines.running.setdefault(job.execution_id, Sighting(workflow_id, at, 0.0))
        sighting.at, sighting.age_seconds = at, job.run_seconds
        usual = baseline.usual
        if (
            sighting.ended
            or job.id in in_doubt
            or at - job.run_seconds < baselines.disturbed_at
            or job.run_seconds < usual.mean_seconds
            # The quick runs that would speak against it come late. Unless it is urgent, it waits for them.
            or (baseline.is_timed_late and not queue.waiting and job.run_seconds < RECENT_SECONDS)
        ):
            continue
        # A run that takes every branch is long without being slow.
        whole = sum(node.usual.typical_seconds for node in baseline.nodes.values()) + baseline.extra_seconds
        evidence = weight * slowness(
            job.run_seconds * min(1.0, ratio(usual.typical_seconds, whole) or 1.0), usual
        )
        if evidence > sighting.evidence:
            seen = Example(
                at,
                workflow_id,
                job.execution_id,
                seconds=job.run_seconds,
                usual_seconds=usual.typical_seconds,
                running=True,
            )
            for name in _suspects(view, seen):
                _add(view, name, evidence, seen, sighting.evidence)
            sighting.evidence = evidence

    for execution_id, sighting in list(baselines.running.items()):
        baseline = baselines.of(sighting.workflow_id)
        if sighting.at == at or baseline.queue != queue.name or len(queue.active_jobs) < queue.active:
            if abs(at - sighting.at) > view.paced(600):
                del baselines.running[execution_id]
            continue
        is_timed = baseline.has_rows or baseline.is_timed_late or execution_id in view.rows_finished
        if not is_timed and not sighting.ended:
            # It ended between two readings. A run that is shorter than that is halfway through when seen.
            seconds = sighting.age_seconds + min(sighting.age_seconds, (at - sighting.at) / 2)
            _observe_run(
                view,
                Example(at, sighting.workflow_id, execution_id, seconds=seconds),
                calm=not queue.waiting,
                estimated=True,
            )
            sighting.ended = True
        patience = view.paced(unsaved.LATE_SECONDS if baseline.is_timed_late else RECENT_SECONDS)
        if sighting.ended or not sighting.evidence or abs(at - sighting.at) > patience:
            del baselines.running[execution_id]


def _add(view: BaselineView, name: str, evidence: float, run: Example, counted: float) -> None:
    baselines = view.baselines
    test = baselines.service(name).slowness
    ended = test.add(
        evidence, run, test.among(len(baselines.services), 2 * baselines.failures.weekly_runs), counted
    )
    # A rare workflow need not show by its own runs that the service has recovered.
    for workflow_id in ended.workflows.keys() & baselines.workflows.keys() if ended else ():
        baseline = baselines.workflows[workflow_id]
        for timing in (baseline.run, *baseline.nodes.values()):
            if ended and timing.change and timing.change.last_bad_at <= ended.ended_at:
                timing.end()
