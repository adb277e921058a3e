"""Follows the firings of every published workflow, and of each trigger where a workflow has several.

A workflow's firings are counted when their runs are created. Which trigger started a run shows only in its
mode or, once it has ended, in its data.
"""

import math
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from n8n_vitals.diagnosis.baselines.duplicates import Duplicates
from n8n_vitals.diagnosis.baselines.rhythm import Rhythm
from n8n_vitals.diagnosis.readings.window import DEFAULT_INTERVAL_SECONDS, Window
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    Past,
    PayloadsReading,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.run_log import UNCOUNTED_MODES
from n8n_vitals.model.triggers import Trigger

FIRED_MODES = ("trigger", "webhook")
UNPUBLISHED_SECONDS = 15 * 86400
"""For how long the rhythm of a workflow that is no longer published is kept."""
COPIES_WITHIN_SECONDS = {"listener": 1.0, "poller": 90.0}
"""How far apart two runs for one event begin. Two pollers each have their own time. For callers it is 2 s."""


def grain_of(deployment: Deployment) -> float:
    return max(DEFAULT_INTERVAL_SECONDS, deployment.interval_seconds)


@dataclass(slots=True)
class Rhythms:
    """Of one workflow. It is stored, so a new field needs a default."""

    whole: Rhythm = field(default_factory=Rhythm)
    by_node: dict[str, Rhythm] = field(default_factory=dict)
    """Only where it has several triggers."""
    shared: set[str] = field(default_factory=set)
    """The nodes that may have started its latest runs, whose data was not read."""
    duplicates: dict[str, Duplicates] = field(default_factory=dict)
    version: str | None = None
    published_stamp: float | None = None
    unpublished_at: float | None = None
    sources: int | None = None
    """A checksum of what its triggers listen to."""
    is_seeded: bool = False

    def hold(self, at: float) -> None:
        for rhythm in (self.whole, *self.by_node.values()):
            rhythm.hold(at)
        for test in self.duplicates.values():
            test.end()

    def note_publication(self, at: float) -> None:
        for rhythm in (self.whole, *self.by_node.values()):
            rhythm.note_publication(at)
        self.hold(at)


@dataclass(slots=True)
class _Lately:
    open_runs: Counter[str] | None = None
    overdrawn: Counter[str] = field(default_factory=Counter)
    """Runs that are no longer open. n8n may count an unsaved one a moment after its row has gone."""
    unclaimed: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """By workflow and mode, if that is known: the runs that any of several triggers may have started."""
    read_at: float = 0.0
    shift_seconds: float = 0.0
    was_blind: bool = False
    last_ran_at: dict[str, float] = field(default_factory=dict)
    """By n8n's statistics, when we started."""
    listed: WorkflowsReading | None = None
    unsettled: set[str] = field(default_factory=set)


@dataclass(slots=True)
class RhythmLog:
    workflows: dict[str, Rhythms] = field(default_factory=dict)
    _lately: Annotated[_Lately, Field(exclude=True)] = field(default_factory=_Lately, compare=False)

    def observe(self, sample: Sample, window: Window) -> None:
        """Call it after the window has the sample."""
        match sample.reading:
            case WorkflowsReading() as reading if reading.workflows and reading is not self._lately.listed:
                self._lately.listed = reading
                self._see_workflows(window, sample.at)
            case BackfillReading(workflows=pasts):
                for past in pasts:
                    self._seed(past, window, sample.at)
            case ExecutionsReading() as reading:
                self._see_runs(reading, window, sample.at)
            case PayloadsReading() as reading:
                self._see_traces(reading, window, sample.at)

    def hold(self, at: float) -> None:
        """For a time at which no trigger could fire, or none could be seen to."""
        for rhythms in self.workflows.values():
            rhythms.hold(at)

    def set_back(self, now: float) -> None:
        self._lately = _Lately()
        for rhythms in self.workflows.values():
            for rhythm in (rhythms.whole, *rhythms.by_node.values()):
                rhythm.set_back(now)

    def _see_workflows(self, window: Window, at: float) -> None:
        known, self.workflows = self.workflows, {}
        executions = window.last_known(ExecutionsReading)
        for workflow in window.workflows.values():
            rhythms = known.get(workflow.id)
            if workflow.active:
                rhythms = self.workflows[workflow.id] = rhythms or Rhythms(Rhythm(at))
                _follow_edits(rhythms, workflow, at, executions.shift_seconds if executions else 0.0)
            elif rhythms and at - (rhythms.unpublished_at or at) < UNPUBLISHED_SECONDS:
                rhythms.unpublished_at = rhythms.unpublished_at or at
                self.workflows[workflow.id] = rhythms

    def _seed(self, past: Past, window: Window, at: float) -> None:
        rhythms, workflow = self.workflows.get(past.workflow_id), window.workflows.get(past.workflow_id)
        last_ran_at = self._lately.last_ran_at.pop(past.workflow_id, 0.0)
        if rhythms is None or workflow is None or rhythms.is_seeded:
            return
        rhythms.is_seeded, live = True, rhythms.whole
        # Its stored runs must be its firings, all of them and nothing else.
        is_nested = any(trace.execution.mode in ("integrated", "error") for trace in past.traces)
        if not past.recent_starts_at or is_nested or not _saves_successes(workflow, window):
            if live.last_at is None and last_ran_at:
                live.since = min(live.since, last_ran_at)
            return
        grain = grain_of(window.deployment)
        stored = Rhythm.of_stored(past, grain)
        if live.last_at is not None and live.since <= stored.since:
            return
        if past.stored_since_at and past.first_start_at:
            stored.quiet_before_seconds = past.first_start_at - max(past.stored_since_at, live.held_at)
        for pause in live.pauses:
            if pause.end <= stored.exact_since:
                stored.add_pause(pause)
        stored.hold(live.held_at)
        if (latest := max(live.last_at or 0.0, last_ran_at)) > past.recent_starts_at[-1] + 2 * grain:
            stored.fire(min(at, latest), 1, grain, is_unsure=True)
        rhythms.whole = stored
        for rhythm in rhythms.by_node.values():  # While the workflow paused, each of its triggers did.
            for pause in stored.pauses:
                rhythm.add_pause(pause)

    def _see_runs(self, reading: ExecutionsReading, window: Window, at: float) -> None:
        lately, grain = self._lately, grain_of(window.deployment)
        self._give_up_on_unclaimed(window)
        open_runs = Counter[str]()
        for entry in reading.open_counts:
            if entry.mode in FIRED_MODES:
                open_runs[entry.workflow_id] += entry.count
        before, lately.open_runs = open_runs if lately.open_runs is None else lately.open_runs, open_runs
        lately.read_at, lately.was_blind = at, reading.elapsed_seconds > 3 * grain
        lately.shift_seconds = reading.shift_seconds
        if not reading.elapsed_seconds:
            self._catch_up(reading, at, grain)
            return
        if reading.open_counts_capped and any(entry.status == "new" for entry in reading.open_counts):
            self.hold(at)
        elif not reading.outcomes_exact:
            for listed in window.workflows.values():
                if listed.id in self.workflows and not _saves_successes(listed, window):
                    self.workflows[listed.id].hold(at)

        rows = defaultdict(list)
        for run in reading.finished:
            rows[run.workflow_id].append(run)
        counted = {t.workflow_id: t.succeeded + t.failed + t.canceled for t in reading.tallies}
        # Past the cap, a run that pauses is counted nowhere.
        paused = {t.workflow_id for t in reading.tallies if t.last_run_at and reading.open_counts_capped}
        overdrawn, lately.overdrawn = lately.overdrawn, Counter()
        for workflow_id in counted.keys() | open_runs.keys() | before.keys():
            rhythms, workflow = self.workflows.get(workflow_id), window.workflows.get(workflow_id)
            if rhythms is None or workflow is None:
                continue
            runs = [run for run in rows.get(workflow_id, ()) if run.mode not in UNCOUNTED_MODES]
            fired = [run for run in runs if run.mode in FIRED_MODES]
            # One that timed out is among both the failed and the canceled.
            ended = counted.get(workflow_id, 0) - (len(runs) - len(fired)) - sum(r.timed_out for r in runs)
            created = ended + open_runs[workflow_id] - before[workflow_id]
            lately.overdrawn[workflow_id] = max(0, -created)
            if created := max(created - overdrawn[workflow_id], workflow_id in paused):
                rhythms.whole.fire(at, created, grain, is_unsure=lately.was_blind)
            elif ended > 0 and any(trigger.kind == "listener" for trigger in workflow.triggers or ()):
                rhythms.whole.note_end_of_run(at)
            if ended > 0:
                self._share_out(workflow, fired, ended, at, grain)
        for workflow_id in list(lately.unsettled):
            tests = self.workflows[workflow_id].duplicates.values() if workflow_id in self.workflows else ()
            for test in tests:
                test.settle(at)
            if not any(test.is_waiting for test in tests):
                lately.unsettled.remove(workflow_id)

    def _catch_up(self, reading: ExecutionsReading, at: float, grain: float) -> None:
        """After a start, n8n's statistics say which workflows have run in the meantime."""
        ran_at = {t.workflow_id: min(at, t.last_run_at) for t in reading.tallies if t.last_run_at}
        self._lately.last_ran_at = ran_at
        for workflow_id, rhythms in self.workflows.items():
            last_at = rhythms.whole.last_at
            if last_at is not None and not ran_at:
                rhythms.hold(at)
            elif last_at is not None and (latest := ran_at.get(workflow_id, 0.0)) > last_at + grain:
                rhythms.whole.fire(latest, 1, grain, is_unsure=True)
                for rhythm in rhythms.by_node.values():
                    rhythm.hold(latest)

    def _share_out(
        self, workflow: Workflow, runs: list[Execution], ended: int, at: float, grain: float
    ) -> None:
        """Gives each run to its trigger, where only one has the run's mode."""
        by_node, lately = self.workflows[workflow.id].by_node, self._lately
        for mode in FIRED_MODES:
            own = [run for run in runs if run.mode == mode]
            triggers = [trigger for trigger in workflow.triggers or () if trigger.mode == mode]
            if own and len(triggers) > 1:
                lately.unclaimed[workflow.id, mode] += len(own)
            elif own and triggers:
                self._claim(workflow.id, triggers[0].node, own, grain)
                for run in own if triggers[0].kind == "schedule" else ():
                    self._note_event(triggers[0], run, None, at, grain)
        if by_node and ended > len(runs):
            lately.unclaimed[workflow.id, None] += ended - len(runs)

    def _see_traces(self, reading: PayloadsReading, window: Window, at: float) -> None:
        lately, grain = self._lately, grain_of(window.deployment)
        claimed = defaultdict(list)
        for trace in reading.traces:
            run = trace.execution
            workflow = window.workflows.get(run.workflow_id)
            if workflow is None or workflow.id not in self.workflows or run.mode not in FIRED_MODES:
                continue
            triggers = {t.node: t for t in workflow.triggers or () if t.mode == run.mode}
            trigger = next((triggers[node.name] for node in trace.nodes if node.name in triggers), None)
            if trigger and lately.unclaimed[workflow.id, run.mode] > 0:
                lately.unclaimed[workflow.id, run.mode] -= 1
                claimed[workflow.id, trigger.node].append(run)
            if trigger and (len(triggers) > 1 if trigger.kind == "schedule" else trace.event):
                self._note_event(trigger, run, trace.event, at, grain, reading.weights.get(workflow.id, 1.0))
        for (workflow_id, node), runs in claimed.items():
            self._claim(workflow_id, node, runs, grain)

    def _claim(self, workflow_id: str, node: str, runs: list[Execution], grain: float) -> None:
        """Each counts from its creation, since runs end less evenly than they begin."""
        rhythms, lately = self.workflows[workflow_id], self._lately
        if rhythm := rhythms.by_node.get(node):
            stamps = (run.created_stamp and run.created_stamp + lately.shift_seconds for run in runs)
            times = Counter(math.ceil(min(at or math.inf, lately.read_at) / grain) * grain for at in stamps)
            for at, events in sorted(times.items()):
                rhythm.fire(at, events, grain, is_unsure=lately.was_blind)
            rhythm.note_end_of_run(lately.read_at)
            rhythms.shared.discard(node)

    def _give_up_on_unclaimed(self, window: Window) -> None:
        """No data came for these runs, so none of the triggers that could have started them is silent."""
        unclaimed, self._lately.unclaimed = +self._lately.unclaimed, Counter()
        for workflow_id, mode in unclaimed:
            rhythms, workflow = self.workflows.get(workflow_id), window.workflows.get(workflow_id)
            for trigger in workflow.triggers or () if workflow else ():
                if rhythms and mode in (None, trigger.mode) and trigger.node in rhythms.by_node:
                    rhythms.by_node[trigger.node].hold(self._lately.read_at)
                    rhythms.shared.add(trigger.node)

    def _note_event(
        self, trigger: Trigger, run: Execution, digest: str | None, at: float, grain: float, weight: float = 1
    ) -> None:
        # The error of a poll or a connection is stored as a run that never started.
        if run.created_stamp is None or run.started_stamp is None or run.resumed:
            return
        within = COPIES_WITHIN_SECONDS.get(trigger.kind, 2.0)
        if trigger.kind == "schedule":
            # Each process picks its own second for a rule in minutes. Other rules may fire every second.
            is_by_minute = min((rule.spread_seconds for rule in trigger.schedules), default=0) >= 59
            within = 55.0 if is_by_minute else 1.0
            digest = str(run.created_stamp // (60 if is_by_minute else 1))
        tests = self.workflows[run.workflow_id].duplicates
        test = tests.get(trigger.node) or tests.setdefault(trigger.node, Duplicates())
        settles_at = at + within + 2 * grain + (run.run_seconds or 0.0)
        test.note(run.id, digest or "", run.created_stamp, within, settles_at, weight)
        self._lately.unsettled.add(run.workflow_id)


def _saves_successes(workflow: Workflow, window: Window) -> bool:
    own = workflow.saves_successes
    return window.deployment.saves_successes if own is None else own


def _follow_edits(rhythms: Rhythms, workflow: Workflow, at: float, shift_seconds: float) -> None:
    """Publishing starts every trigger anew. One that now listens to something else has a new rhythm."""
    is_edited = rhythms.version not in (None, workflow.version)
    if workflow.published_stamp and rhythms.published_stamp != workflow.published_stamp:
        rhythms.note_publication(min(at, workflow.published_stamp + shift_seconds))
    elif is_edited or rhythms.unpublished_at:
        rhythms.note_publication(at)
    rhythms.version, rhythms.published_stamp = workflow.version, workflow.published_stamp
    rhythms.unpublished_at = None
    if (triggers := workflow.triggers) is None:
        return
    sources = zlib.crc32(repr(sorted(repr((t.type, t.host, _rules(t))) for t in triggers)).encode())
    # An edit may have changed a rule that we cannot read.
    unread = [t.node for t in triggers if is_edited and t.is_unread_schedule]
    if unread or rhythms.sources not in (None, sources):
        rhythms.whole, rhythms.by_node, rhythms.is_seeded = Rhythm(at), {}, True
    rhythms.sources, nodes = sources, [trigger.node for trigger in triggers]
    rhythms.by_node = {node: rhythms.by_node.get(node) or Rhythm(at) for node in nodes if len(nodes) > 1}
    rhythms.shared &= rhythms.by_node.keys()
    rhythms.duplicates = {node: test for node, test in rhythms.duplicates.items() if node in nodes}


def _rules(trigger: Trigger) -> list[tuple[str, int]]:
    return [(rule.cron, rule.every) for rule in trigger.schedules]
