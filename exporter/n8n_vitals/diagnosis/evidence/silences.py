"""The triggers of which only their own rhythm says whether they work."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from typing import NamedTuple

from n8n_vitals.diagnosis.baselines.duplicates import Duplicates
from n8n_vitals.diagnosis.baselines.rhythm import EMPTY_READINGS, FEWEST_GAPS, Outlook, Rhythm
from n8n_vitals.diagnosis.baselines.rhythm_log import FIRED_MODES, Rhythms, grain_of
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.judgements import Judgement
from n8n_vitals.model.readings.executions import BackfillReading, Execution, Workflow
from n8n_vitals.model.triggers import CALLED_KINDS, Trigger, TriggerKind

CALLER_SECONDS = 900.0
"""Callers come and go, as in a load test. One must have kept its pace for this long to be missed."""
POLLER_SECONDS = 2 * 3600.0
"""A poller that has paused before may only look like a timer, for as long as each poll finds something."""
OPEN_RUN_SECONDS = 3600.0
"""A run that is open for longer no longer excuses a silence."""
DUPLICATES_SECONDS = 8 * 86400

JOINTLY = 1.25
"""So many times the silence that chance explains, added up over triggers that fail together."""
MAX_JOINT = 50

_WORKING = "It fires at its usual pace, and a silence would be noticed."
_RESTING = "It is quiet for no longer than its usual pauses, or at a time at which it usually rests."
_TOO_FEW = "It has fired too seldom for a silence to mean anything."
_TOO_YOUNG = "Its working hours are not known yet, so a silence could be a night or the end of a batch."
_SHARED = "Its runs cannot be told from those of the workflow's other triggers, since their data is not read."
_SILENT = "It has missed several of its usual events."
_DOUBLED = "Its latest events each started more than one run."


@dataclass(frozen=True, slots=True)
class Silence:
    workflow: Workflow
    triggers: tuple[Trigger, ...]
    """Those that it is about. Empty if the definition is not known."""
    rhythm: Rhythm
    outlook: Outlook
    missed_events: float
    is_joint: bool = False
    """Alone, it could be chance. It counts because others with the same way in are silent too."""

    @property
    def is_listener(self) -> bool:
        return {trigger.kind for trigger in self.triggers} == {"listener"}

    @property
    def last_at(self) -> float:
        return self.rhythm.last_at or 0.0


class Member(NamedTuple):
    workflow: Workflow
    trigger: Trigger
    rhythm: Rhythm


@dataclass(frozen=True, slots=True)
class Doubling:
    workflow: Workflow
    trigger: Trigger
    test: Duplicates


@dataclass(slots=True)
class RhythmEvidence:
    silences: list[Silence] = field(default_factory=list)
    doublings: list[Doubling] = field(default_factory=list)
    judgements: list[Judgement] = field(default_factory=list)


def stored_runs_are_read(view: BaselineView) -> bool:
    backfill = view.window.last_known(BackfillReading)
    return view.watched_seconds > 180 or (backfill is not None and backfill.done)


def measure_rhythms(view: BaselineView) -> RhythmEvidence:
    found = RhythmEvidence()
    if view.executions is None:
        return found
    judge, caught_up = _Judge(view), stored_runs_are_read(view)
    ways: defaultdict[tuple[str | None, ...], list[Member]] = defaultdict(list)
    for workflow_id, rhythms in view.logs.rhythms.workflows.items():
        workflow = view.workflows.get(workflow_id)
        if workflow is None or not workflow.active or not (caught_up or rhythms.is_seeded):
            continue
        triggers = workflow.triggers or ()
        for trigger in triggers if rhythms.duplicates else ():
            test = rhythms.duplicates.get(trigger.node)
            if test and test.is_confirmed and view.now - test.last_doubled_at < DUPLICATES_SECONDS:
                found.doublings.append(Doubling(workflow, trigger, test))
                found.judgements.append(
                    Judgement(workflow_id, trigger.node, "failing", _DOUBLED, "duplicate_runs", test.since)
                )
        # A schedule whose rule is known is held to that.
        unruled = [it for it in triggers if it.kind != "schedule" or it.is_unread_schedule]
        silences = [
            silence
            for trigger in unruled
            if (rhythm := rhythms.by_node.get(trigger.node))
            and (silence := judge.silence(workflow, (trigger,), rhythm))
        ]
        if not (silences or workflow.schedules or workflow.triggers == ()):
            silences += filter(None, [judge.silence(workflow, triggers, rhythms.whole)])
        found.silences += silences
        for trigger in unruled:
            if (way := way_in(trigger)) and trigger.node not in rhythms.shared:
                ways[way].append(Member(workflow, trigger, rhythms.by_node.get(trigger.node, rhythms.whole)))
        found.judgements += (
            judge.state(workflow, trigger, rhythms)
            for trigger in unruled
            if trigger.kind in ("listener", "schedule")  # Of the others, n8n's own records speak.
        )
    named = {(silence.workflow.id, t.node) for silence in found.silences for t in silence.triggers}
    for members in ways.values():
        joint = judge.joint_silences(members) if len(members) > 1 else ()
        found.silences += (it for it in joint if (it.workflow.id, it.triggers[0].node) not in named)
    found.judgements += (said for silence in found.silences for said in _silent(silence))
    return found


def way_in(trigger: Trigger) -> tuple[str | None, ...]:
    """The same for triggers that one fault can stop: all callers pass one proxy, and listeners with one
    credential hold connections to one server."""
    if trigger.kind in CALLED_KINDS:
        return ("callers",)
    return (trigger.type, trigger.credential) if trigger.kind == "listener" and trigger.credential else ()


def _silent(silence: Silence) -> Iterator[Judgement]:
    for trigger in silence.triggers:
        workflow_id, since = silence.workflow.id, silence.last_at
        if silence.is_listener:
            yield Judgement(workflow_id, trigger.node, "failing", _SILENT, "listener_lost", since)
        else:
            yield Judgement(workflow_id, trigger.node, "silent", _SILENT, since=since)


class _Judge:
    def __init__(self, view: BaselineView) -> None:
        assert view.executions is not None
        self._grain, self._among = grain_of(view.deployment), len(view.logs.rhythms.workflows)
        # Not the present: a reading may be late.
        self._read_at = sample.at if (sample := view.window.last_success("executions")) else view.now
        self._open: defaultdict[str, list[Execution]] = defaultdict(list)
        for run in view.executions.open:
            if run.status != "waiting" and run.mode in FIRED_MODES:
                self._open[run.workflow_id].append(run)
        counts = view.executions.open_counts if view.backlogged else ()
        self._queued = {entry.workflow_id for entry in counts if entry.status == "new"}

    def silence(self, workflow: Workflow, triggers: tuple[Trigger, ...], rhythm: Rhythm) -> Silence | None:
        outlook = self._outlook(workflow, triggers, rhythm)
        if outlook is None or outlook.missed_at is None or self._read_at < outlook.missed_at - 0.5:
            return None
        is_part = len(triggers) < len(workflow.triggers or ())
        if is_part or any(trigger.kind == "listener" for trigger in triggers):
            # An open run may be this trigger's own, and a listener may be waiting for it to end.
            modes, earliest = {t.mode for t in triggers}, (rhythm.last_at or 0.0) - 3 * self._grain
            if workflow.id in self._queued or any(
                run.mode in modes
                and (age := run.age_seconds or 0.0) < OPEN_RUN_SECONDS
                and earliest <= self._read_at - age < outlook.missed_at
                for run in self._open.get(workflow.id, ())
            ):
                return None
        missed = outlook.silent_seconds(0.0, self._read_at)
        if rhythm.pauses and missed < POLLER_SECONDS and any(t.kind == "poller" for t in triggers):
            return None
        return Silence(workflow, triggers, rhythm, outlook, missed / rhythm.event_seconds)

    def joint_silences(self, members: list[Member]) -> list[Silence]:
        """If none of them has fired for a time, the events that each has missed add up."""
        since = max(max(m.rhythm.last_at or 0.0, m.rhythm.held_at, m.rhythm.ran_until) for m in members)
        if self._read_at - since < EMPTY_READINGS * self._grain:
            return []
        silences, part = [], 0.0
        random = (m for m in members if m.rhythm.comes_singly and not self._is_busy(m))
        for workflow, trigger, rhythm in nsmallest(MAX_JOINT, random, lambda m: m.rhythm.long_gap):
            outlook = rhythm.outlook(self._grain, self._among, young_seconds=young_seconds({trigger.kind}))
            if outlook.chance_seconds and (seconds := outlook.silent_seconds(since, self._read_at)):
                part += seconds / outlook.chance_seconds
                unsure = replace(outlook, is_sure=False)
                silences.append(
                    Silence(workflow, (trigger,), rhythm, unsure, seconds / rhythm.event_seconds, True)
                )
        return silences if len(silences) > 1 and part >= JOINTLY else []

    def _is_busy(self, member: Member) -> bool:
        """A run that has not ended may be its own."""
        return member.workflow.id in self._queued or member.workflow.id in self._open

    def state(self, workflow: Workflow, trigger: Trigger, rhythms: Rhythms) -> Judgement:
        """Unless it is silent."""
        rhythm, is_shared = rhythms.by_node.get(trigger.node, rhythms.whole), trigger.node in rhythms.shared
        is_judged, basis = rhythm.can_miss(self._grain, self._among, young_seconds=0), _WORKING
        if is_judged and (outlook := self._outlook(workflow, (trigger,), rhythm)):
            is_judged, basis = outlook.missed_at is not None and outlook.is_explained, _RESTING
        if is_judged and not is_shared:
            return Judgement(workflow.id, trigger.node, "working", basis)
        is_young = rhythm.sightings >= FEWEST_GAPS and (rhythm.last_at or 0.0) - rhythm.since < 7 * 86400
        basis = _SHARED if is_shared else _TOO_YOUNG if is_young else _TOO_FEW
        if trigger.kind == "schedule":
            basis = f"Its rule cannot be read, so it is not known when it is due. {basis}"
        return Judgement(workflow.id, trigger.node, "unjudged", basis)

    def _outlook(self, workflow: Workflow, triggers: tuple[Trigger, ...], rhythm: Rhythm) -> Outlook | None:
        """None while its pace explains the time since it last fired."""
        if rhythm.last_at is None or not rhythm.is_overdue(self._read_at + 0.5, self._grain, self._among):
            return None
        kinds = {trigger.kind for trigger in triggers} or {"schedule" if workflow.scheduled else "webhook"}
        return rhythm.outlook(self._grain, self._among, young_seconds=young_seconds(kinds))


def young_seconds(kinds: set[TriggerKind]) -> float:
    if "poller" in kinds:  # It looks like a timer for as long as each poll finds something.
        return math.inf
    return 0.0 if kinds <= {"listener", "schedule"} else CALLER_SECONDS
