"""What the editing, unpublishing or deletion of a workflow does to its baselines and changes."""

from collections.abc import Container, Mapping
from dataclasses import replace
from heapq import nsmallest

from n8n_vitals.diagnosis.baselines.changes import YOUNG_RUNS, Change
from n8n_vitals.diagnosis.baselines.curves import Curve
from n8n_vitals.diagnosis.baselines.services import service_of, time_by_service
from n8n_vitals.diagnosis.baselines.usual import Baselines, WorkflowBaseline, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading

PROBATION_RUNS = 8
"""A slowdown that begins later than this after an edit is not the edit's doing."""
MAX_WORKFLOWS = 10_000
MAX_WITH_NODES = 3000
"""Only the workflows that ran last keep a baseline, and fewer still keep those of their nodes."""


def note_edits(view: BaselineView, reading: WorkflowsReading, at: float) -> None:
    baselines = view.baselines
    listed_at, baselines.listed_at = baselines.listed_at, at
    for workflow in reading.workflows:
        baseline = baselines.workflows.get(workflow.id)
        if baseline is None:
            continue
        if baseline.version and workflow.version != baseline.version:
            baseline.edited_at, view.edited[workflow.id] = at, listed_at
            if baseline.steps is None:  # It was edited while we were not running.
                baseline.on_probation = PROBATION_RUNS
        # A definition may be read later than its version.
        if workflow.steps is not None and workflow.steps != baseline.steps:
            if baseline.steps is not None:
                _note_edit(view, workflow, baseline, listed_at)
            baseline.steps = workflow.steps
        if baseline.active and not workflow.active:
            _withdraw(baselines, workflow.id, None)
        baseline.version, baseline.active = workflow.version, workflow.active
    for workflow_id in baselines.workflows.keys() - view.workflows.keys():
        baseline = baselines.workflows[workflow_id]
        if baseline.version:
            _withdraw(baselines, workflow_id, None)
            baseline.version = None
        if at - max(baseline.rhythm.starts_at, default=at) > 86400:
            del baselines.workflows[workflow_id]
    by_last_run = {key: baseline.rhythm.starts_at[-1:] for key, baseline in baselines.workflows.items()}
    for workflow_id in nsmallest(len(by_last_run) - MAX_WORKFLOWS, by_last_run, by_last_run.__getitem__):
        if workflow_id not in baselines.changed:
            del baselines.workflows[workflow_id]
    timed = [baseline for baseline in baselines.workflows.values() if baseline.nodes]
    for baseline in nsmallest(len(timed) - MAX_WITH_NODES, timed, lambda b: b.rhythm.starts_at[-1:]):
        baseline.nodes = {}


def _note_edit(view: BaselineView, workflow: Workflow, baseline: WorkflowBaseline, listed_at: float) -> None:
    """A baseline belongs to a node and its service, so it stays if the type and the host do."""
    before, after = list(baseline.steps or ()), workflow.steps or ()
    keys, edited = {node_key(step) for step in before}, []
    nodes = {key: node for key, node in baseline.nodes.items() if key not in keys}
    for step in sorted(after, key=lambda step: node_key(step) not in keys):
        alike = [old for old in before if (old.type, old.host) == (step.type, step.host)]
        if old := min(alike, key=lambda old: old.name != step.name, default=None):
            before.remove(old)
            edited += [node_key(step)] * (old.digest != step.digest)
            if node_key(old) in baseline.nodes:
                nodes[node_key(step)] = baseline.nodes[node_key(old)]
    baseline.nodes = nodes
    if before or len(after) != len(baseline.steps or ()):
        # The time of a whole run is new, but a change that the remaining nodes show goes on.
        baseline.forget_run()
        called = {service_of(view, workflow.id, node_key(step), step.kind, step.host) for step in after}
        _withdraw(view.baselines, workflow.id, called)
    if edited and not any(change.since < listed_at for change in _slowdowns(view, workflow.id)):
        baseline.on_probation = PROBATION_RUNS
        # Such a node may also be a little slower or quicker now. A young baseline soon follows that.
        for timing in (baseline.run, *(nodes[key] for key in edited if key in nodes)):
            timing.usual = replace(timing.usual, count=min(timing.usual.count, YOUNG_RUNS / 2))


def _slowdowns(view: BaselineView, workflow_id: str) -> list[Change]:
    baseline = view.baselines.of(workflow_id)
    services = (view.baselines.service(name).slowness for name in time_by_service(view, workflow_id))
    return [c for test in (baseline.run, *baseline.nodes.values(), *services) if (c := test.confirmed)]


def accept_edits(view: BaselineView, finished: Mapping[str, int]) -> None:
    """A node whose settings were changed may take longer from then on. If nothing else has slowed, and no
    job waits for it, that is no incident."""
    for workflow_id, runs in finished.items():
        baseline = view.baselines.of(workflow_id)
        if not baseline.on_probation:
            continue
        changes = _slowdowns(view, workflow_id)
        if view.backlogged or any(len(change.workflows) > 1 for change in changes):
            baseline.on_probation = 0
        elif changes:
            baseline.forget_durations()
            baseline.on_probation = 0
            _withdraw_slowness(view.baselines, workflow_id, ())
        elif baseline.quick_ends.confirmed or (baseline.full_runs and baseline.full_runs.confirmed):
            baseline.forget_run()
        elif (baseline.is_timed_late and baseline.untimed_since is not None) or _has_had_no_full_run(
            baseline
        ):
            continue
        elif not any(
            test.suspected for test in (baseline.run, baseline.quick_ends, *baseline.nodes.values())
        ):
            baseline.on_probation = max(0, baseline.on_probation - runs)


def _has_had_no_full_run(baseline: WorkflowBaseline) -> bool:
    return baseline.full_runs is not None and baseline.full_runs.passed_at < (baseline.edited_at or 0.0)


def _withdraw_slowness(baselines: Baselines, workflow_id: str, called: Container[str | None]) -> None:
    for sighting in baselines.running.values():
        if sighting.workflow_id == workflow_id:
            sighting.evidence = 0.0
    for name, service in baselines.services.items():
        if name not in called and _rests_on(service.slowness.change, workflow_id):
            service.slowness.change, service.curve = None, Curve()


def _withdraw(baselines: Baselines, workflow_id: str, called: set[str | None] | None) -> None:
    """Ends the changes that rest on this workflow, since no run of it will speak against them.

    `called` has the services that it still calls after an edit, and is None if it runs no more."""
    baseline = baselines.workflows[workflow_id]
    for timing in (baseline.run, *baseline.nodes.values()) if called is None else ():
        timing.end()
    _withdraw_slowness(baselines, workflow_id, called or ())
    for name, service in baselines.services.items():
        if name not in (called or ()) and _rests_on(service.failures.change, workflow_id):
            service.failures.end()
    for test in (baseline.failures, baseline.skips, baseline.quick_ends):
        blamed = {example.service for example in test.change.examples} if test.change else set()
        if called is None or blamed - called - {None}:
            test.end()
    if called is None and baseline.full_runs:
        baseline.full_runs.spell = None
    if called is None and (shared := baselines.failures.change):
        shared.losses.by_workflow.pop(workflow_id, None)


def _rests_on(change: Change | None, workflow_id: str) -> bool:
    if change is None or workflow_id not in change.workflows:
        return False
    own = change.workflows.pop(workflow_id)
    change.losses.by_workflow.pop(workflow_id, None)
    change.examples = [example for example in change.examples if example.workflow_id != workflow_id]
    return not change.examples or sum(change.workflows.values()) < min(3, own)
