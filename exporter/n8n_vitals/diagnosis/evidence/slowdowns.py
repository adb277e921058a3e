"""The services that have become slow, and how sure that is."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from n8n_vitals.diagnosis.baselines.changes import (
    ESTABLISHED_RUNS,
    MOST_FROM_ONE_RUN,
    YOUNG_RUNS,
    Change,
    Example,
)
from n8n_vitals.diagnosis.baselines.quick_runs import calls_of, has_filter
from n8n_vitals.diagnosis.baselines.responsiveness import (
    EFFECT_ON_A_CALL,
    EFFECT_ON_A_RUN,
    RECENT_SECONDS,
    SLOW_START_SECONDS,
)
from n8n_vitals.diagnosis.baselines.services import COMPUTE, service_of, time_by_service
from n8n_vitals.diagnosis.baselines.usual import name_and_type, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.experiments import outcome
from n8n_vitals.diagnosis.evidence.notes import Intervention, Notes
from n8n_vitals.diagnosis.evidence.service_limits import (
    is_at,
    is_overrun,
    lighter,
    measured,
    was_as_slow_for_less,
)
from n8n_vitals.diagnosis.stats import quantile, ratio, unevenness
from n8n_vitals.model.readings.executions import RUNNER_TYPES
from n8n_vitals.model.report import ServiceLimit

BLOCKED_SECONDS = 90.0
FEW_CALLS = 10
BUSY_LOOP = 0.25
CLOSE_CALL = 2 * MOST_FROM_ONE_RUN
UNEVEN_BY_CHANCE = math.log(2000)


@dataclass(frozen=True, slots=True)
class Slowdown:
    service: str
    change: Change
    workflow_id: str | None = None
    """Set if only this workflow's calls have slowed."""
    rivals: tuple[str, ...] = ()
    """Other services of the same runs, where only whole runs were seen."""
    held_up: bool = False
    """A busy worker, which is late to take each answer, would explain it as well."""
    blocks: bool = False
    """A node computes for longer, and workers are late to start other runs."""
    slight: bool = False
    """Only its curve shows it."""
    is_faint: bool = False
    """Its latest calls are within the error of their baselines."""
    timed_factor: float | None = None
    """From its curve."""
    limit: ServiceLimit | None = None
    """Set if it is slow because it is at this limit."""
    proven: bool = False
    """That limit has held the slots before, or a step up has met it."""
    at_no_limit: bool = False
    """It is asked for no more than before, or has served more without slowing further."""

    @property
    def factor(self) -> float:
        """From the finished runs. While most have not finished, their ages give a lower bound."""
        latest = self.change.examples[-10:]
        ages = [ratio(example.seconds, example.usual_seconds) for example in latest if example.running]
        bound = (
            quantile(ages, 0.5)
            if self.change.finished < 3 or (2 * len(ages) > len(latest) and not self.timed_factor)
            else None
        )
        finished = math.exp(self.change.log_factor)
        # The curve is of all the service's callers, and the test follows a fast change sooner.
        if self.timed_factor and not self.workflow_id and finished < 2 * self.timed_factor:
            finished = self.timed_factor
        return max(finished, bound or 1.0)

    @property
    def traced(self) -> list[Example]:
        """The slow calls that were seen in payloads."""
        return [example for example in self.change.examples if example.node]

    @property
    def examples(self) -> list[Example]:
        return self.traced or self.change.examples

    @property
    def added_seconds(self) -> float:
        return quantile((e.seconds - e.usual_seconds for e in self.examples[-10:]), 0.8) or 0.0

    @property
    def none_finished(self) -> bool:
        return all(example.running for example in self.change.examples)

    @property
    def heaviest(self) -> Example:
        """The latest example of the node that adds most time."""
        added: Counter[tuple[str, str | None]] = Counter()
        for example in self.examples:
            added.update({(example.workflow_id, example.node): example.seconds - example.usual_seconds})
        top = added.most_common(1)[0][0]
        return next(e for e in reversed(self.examples) if (e.workflow_id, e.node) == top)


def may_be_usual(view: BaselineView, slowdown: Slowdown) -> bool:
    """Some workflows have quick runs and long ones, and a few runs may have shown too few of the long ones.

    The sequential tests take a baseline as exact. This compares its runs with the new ones as two samples."""
    change, runs, long_runs = slowdown.change, 0.0, 0.0
    known = sum(view.baselines.of(workflow_id).usual.count for workflow_id in change.workflows)
    if known < YOUNG_RUNS:
        return True
    if not slowdown.traced and all(_may_have_more_work(view, slowdown, key) for key in change.workflows):
        return True
    if slowdown.traced or known >= ESTABLISHED_RUNS:
        return False
    for workflow_id in change.workflows:
        baseline = view.baselines.of(workflow_id)
        # The first estimates from sightings leave out long runs on purpose.
        usual, count = baseline.usual, baseline.usual.count / (2 if baseline.is_estimated else 1)
        times = (e.run_seconds or e.seconds for e in slowdown.examples if e.workflow_id == workflow_id)
        runs += count
        long_runs += count * usual.share_above(quantile(times, 0.5) or math.inf)
    return unevenness(change.bad, max(change.bad, change.runs), long_runs, runs) < UNEVEN_BY_CHANCE


def _may_have_more_work(view: BaselineView, slowdown: Slowdown, workflow_id: str) -> bool:
    """A schedule that idles at night has its long runs in a row, so its baseline never learns them."""
    workflow = view.workflows.get(workflow_id)
    varies = has_filter(view, workflow_id) or len(calls_of(view, workflow_id)) > 1
    seconds = quantile((e.seconds for e in slowdown.examples if e.workflow_id == workflow_id), 0.5) or 0.0
    is_known = seconds <= 1.5 * view.baselines.of(workflow_id).longest_seconds
    return workflow is not None and workflow.scheduled and varies and is_known


def code_node(view: BaselineView, run: Example) -> str | None:
    """The Code node that this run's time was, or may have been, spent in. Such a node can wait or compute."""
    keys = (*view.baselines.of(run.workflow_id).nodes, *map(node_key, view.steps_of(run.workflow_id)))
    names = [name for name, node_type in map(name_and_type, keys) if node_type in RUNNER_TYPES]
    return next((name for name in names if run.node in (None, name)), None)


def measure_slowdowns(
    view: BaselineView, backlog: Backlog | None, notes: Notes, steps: Sequence[Intervention]
) -> list[Slowdown]:
    """Suspected ones too. `steps` are the latest steps up in slots."""
    found = _by_the_tests(view)
    for name, service in view.baselines.services.items():
        is_suspect = name in found or (backlog and service.curve.slower)
        if is_suspect and (it := _on_its_curve(view, name, found.get(name), backlog, notes, steps)):
            found[name] = it
    return _one_for_each_run(view, _beside_busy_workers(view, found, notes), notes)


def _on_its_curve(
    view: BaselineView,
    name: str,
    tested: Slowdown | None,
    backlog: Backlog | None,
    notes: Notes,
    steps: Sequence[Intervention],
) -> Slowdown | None:
    last = next((step for step in reversed(steps) if outcome(step) != "pending"), None)
    capped = last is not None and outcome(last) != "helped"
    curve, known = view.baselines.service(name).curve, notes.limits.get(name)
    since = backlog.log.waiting_since or 0.0 if backlog else 0.0
    now = curve.since(since)
    now = now if now.runs >= FEW_CALLS / 2 else curve.latest
    errors, earlier = 2 if name in notes.slow else 2.5 if capped else 3.2, lighter(curve, now, since)
    is_timed = now.calls >= FEW_CALLS
    is_slow = is_timed and (now.is_slow(errors) or bool(earlier and now.is_slower_than(earlier, errors)))
    proven = known is not None and is_at(known, now) and (capped or known.measured_at < since)
    if tested and tested.change.confirmed:
        # The tests take a baseline as it is, so many runs can confirm what is only its error.
        slowdown = replace(
            tested, timed_factor=math.exp(now.rise) if is_timed else None, is_faint=is_timed and not is_slow
        )
        slowdown = replace(slowdown, workflow_id=None) if is_slow and backlog else slowdown
    elif backlog and curve.slower and (is_slow or proven):
        # Too small a rise for the tests. It matters only when every slot is in use.
        change = replace(curve.slower, confirmed=True, bad=round(now.calls), finished=round(now.calls))
        slowdown = Slowdown(name, change, slight=True, timed_factor=math.exp(now.rise), is_faint=not is_slow)
    else:
        return tested
    if name == COMPUTE or not now.load or now.runs < FEW_CALLS / 2:
        return slowdown
    if slowdown.is_faint:
        return replace(slowdown, limit=known, proven=proven)
    slow_since = slowdown.change.since
    has_helped = last and not capped and last is steps[-1] and slow_since < last.at and not last.drained
    is_met = capped or any(step.at - view.paced(10) <= slow_since for step in steps)
    overrun = is_met or is_overrun(curve, now, slow_since, backlog)
    if has_helped or was_as_slow_for_less(curve, now, known) or (overrun is False and not proven):
        return replace(slowdown, at_no_limit=True)
    if not (known or overrun):
        return slowdown
    return replace(slowdown, limit=measured(name, now, view.now), proven=proven or capped)


def _by_the_tests(view: BaselineView) -> dict[str, Slowdown]:
    baselines = view.baselines
    found = {
        name: Slowdown(name, change)
        for name, service in baselines.services.items()
        if (change := service.slowness.suspected) and change.examples
    }
    # One host serves many endpoints, so a node can be slow alone.
    for workflow_id in sorted(baselines.changed):
        baseline = baselines.workflows[workflow_id]
        own = [(service_of(view, workflow_id, key, n.kind, n.host), n) for key, n in baseline.nodes.items()]
        whole = (
            []
            if baseline.has_traces
            else [(name, baseline.run) for name in time_by_service(view, workflow_id)]
        )
        for name, timing in (*own, *whole):
            if name and timing.confirmed:
                alone = Slowdown(name, timing.confirmed, workflow_id)
                if name not in found or _says_more(alone, found[name]):
                    found[name] = alone
    return found


def _beside_busy_workers(view: BaselineView, found: dict[str, Slowdown], notes: Notes) -> dict[str, Slowdown]:
    own_seconds = view.responsiveness.delay_seconds or 0.0
    if (computing := found.get(COMPUTE)) and computing.traced:
        # On a crowded machine, or in a worker that has just started, every node is late now and then.
        if (
            min(computing.added_seconds, own_seconds) >= SLOW_START_SECONDS
            and view.loop_shares.total() >= BUSY_LOOP
        ):
            found[COMPUTE] = replace(computing, blocks=computing.change.confirmed)
        if not code_node(view, computing.heaviest):
            own_seconds = max(own_seconds, computing.added_seconds)
    blocked_since = _blocked_since(view, found.get(COMPUTE), notes)
    return {
        name: replace(it, held_up=_is_held_up(view, it, own_seconds, blocked_since))
        for name, it in found.items()
    }


def _one_for_each_run(view: BaselineView, found: dict[str, Slowdown], notes: Notes) -> list[Slowdown]:
    """Runs that call several services count against one of them only."""
    timing = view.responsiveness
    responsive = timing.startup_seconds is not None and (timing.delay_seconds or 0.0) < SLOW_START_SECONDS

    def likelihood(slowdown: Slowdown) -> tuple[bool, bool, float]:
        """Close calls go to the service that is named already, then to a call, then to the longer call."""
        callers = slowdown.change.workflows
        share = ratio(
            sum(time_by_service(view, key).get(slowdown.service, 0.0) for key in callers), len(callers)
        )
        was_named = slowdown.service in notes.slow and slowdown.service != COMPUTE
        lead = CLOSE_CALL * (was_named + (slowdown.service != COMPUTE) / 2 + share / 2)
        # Whole runs speak against the workers wherever they speak against a service.
        plausible = slowdown.service != COMPUTE or not responsive
        return len(slowdown.traced) >= 2, plausible, slowdown.change.evidence + lead

    kept: list[Slowdown] = []
    for slowdown in sorted(found.values(), key=likelihood, reverse=True):
        named = (
            None
            if len(slowdown.traced) >= 2
            else next((k for k in kept if _explains(view, k, slowdown)), None)
        )
        if named is None:
            kept.append(slowdown)
        elif len(named.traced) < 2 and slowdown.change.evidence >= 0.8 * named.change.evidence - CLOSE_CALL:
            kept[kept.index(named)] = replace(named, rivals=(*named.rivals, slowdown.service))
    return kept


def _blocked_since(view: BaselineView, computing: Slowdown | None, notes: Notes) -> float:
    """From when a node is known to hold up the workers. An answer may then wait for many of its runs."""
    if computing and computing.blocks:
        return computing.change.since
    # While only some workers are blocked, many samples show nothing of it.
    since, last_seen_at = notes.blocked or (math.inf, 0.0)
    kept_seconds = view.paced(BLOCKED_SECONDS if view.backlogged else RECENT_SECONDS)
    return since if abs(view.now - last_seen_at) <= kept_seconds else math.inf


def _is_held_up(view: BaselineView, slowdown: Slowdown, own_seconds: float, blocked_since: float) -> bool:
    if slowdown.service == COMPUTE:
        return False
    if slowdown.change.since >= blocked_since - view.paced(30):
        return True
    if slowdown.slight:  # Its curve has only the calls of runs that started promptly.
        own_seconds = min(own_seconds, view.responsiveness.typical_startup_seconds or own_seconds)
    effect = EFFECT_ON_A_CALL if slowdown.traced else EFFECT_ON_A_RUN
    return own_seconds >= SLOW_START_SECONDS and effect * own_seconds > slowdown.added_seconds


def _says_more(alone: Slowdown, pooled: Slowdown) -> bool:
    """Most nodes compute for a moment as ever, which keeps the one that does not from showing in the pool."""
    return not pooled.change.confirmed or (
        alone.service == COMPUTE and len(alone.traced) > len(pooled.traced) and len(pooled.traced) < 3
    )


def _explains(view: BaselineView, named: Slowdown, other: Slowdown) -> bool:
    calls_it = Counter(named.service in time_by_service(view, e.workflow_id) for e in other.change.examples)
    return calls_it[True] >= 2 * calls_it[False]
