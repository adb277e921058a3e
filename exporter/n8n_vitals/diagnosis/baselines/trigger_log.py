"""What is remembered of triggers from one reading to the next."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from n8n_vitals.diagnosis.baselines.firings import Firings
from n8n_vitals.diagnosis.baselines.polls import PollLog
from n8n_vitals.diagnosis.baselines.refused_calls import CallLog
from n8n_vitals.diagnosis.readings.window import Window
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.connections import ProbesReading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.readings.triggers import FailedPoll, TriggersReading
from n8n_vitals.model.triggers import Trigger

MAX_WAITING_POLLS = 2000


def switched_off_key(workflow_id: str = "") -> str:
    """Without a workflow, of the finding that stands for many."""
    return f"trigger_failing:switched_off:{workflow_id}".removesuffix(":")


@dataclass(slots=True)
class SwitchedOff:
    at: float
    triggers: tuple[Trigger, ...] = ()
    silenced_until: float | None = None
    """A silence that names it acknowledges it: unless that is ended early, it is not reported again."""


@dataclass(slots=True)
class _Relearned:
    firings: Firings = field(default_factory=Firings)
    calls: CallLog = field(default_factory=CallLog)
    waiting_polls: list[FailedPoll] = field(default_factory=list)
    """Of workflows whose definitions have not been read yet."""


@dataclass(slots=True)
class TriggerLog:
    """It is stored, so a new field needs a default."""

    polls: PollLog = field(default_factory=PollLog)
    switched_off: dict[str, SwitchedOff] = field(default_factory=dict)
    """By workflow. It outlasts the crashed runs that showed it, which n8n prunes."""
    first_seen_at: dict[str, dict[str, float]] = field(default_factory=dict)
    """By reason and workflow, for the faults of which n8n records no time."""
    seen: Annotated[_Relearned, Field(exclude=True)] = field(default_factory=_Relearned)

    def observe(self, sample: Sample, window: Window) -> None:
        executions = window.last_known(ExecutionsReading)
        shift = executions.shift_seconds if executions else 0.0
        self.seen.firings.observe(sample, shift)
        match reading := sample.reading:
            case ExecutionsReading():
                self.seen.calls.count_runs(reading)
            case ProbesReading(calls=calls) if calls is not None:
                self.seen.calls.add(calls, sample.at)
            case FleetReading(failed_starts=ids) if ids is not None:
                self._see("not_started", ids, sample.at)
            case TriggersReading() if window.workflows:
                if "registrations" in reading.read:
                    rowless = (f.workflow_id for f in reading.faults if f.reason == "webhook_unregistered")
                    self._see("webhook_unregistered", tuple(rowless), sample.at)
                self._see_polls(reading, window, sample.at, shift)
                self._see_unpublished(reading, window, sample.at, shift)

    def _see(self, reason: str, workflow_ids: tuple[str, ...], at: float) -> None:
        before = self.first_seen_at.pop(reason, {})
        if workflow_ids:
            self.first_seen_at[reason] = {w: min(at, before.get(w, at)) for w in workflow_ids}

    def _see_polls(self, reading: TriggersReading, window: Window, at: float, shift: float) -> None:
        polls, self.seen.waiting_polls = (*self.seen.waiting_polls, *reading.failed_polls), []
        for poll in polls[-MAX_WAITING_POLLS:]:
            workflow = window.workflows.get(poll.workflow_id)
            if workflow and workflow.triggers is None:
                self.seen.waiting_polls.append(poll)
            elif workflow:
                self.polls.add(poll, workflow, window.deployment.timezone, at, shift)
        self.polls.drop_ended(window.workflows, self.seen.firings, at, shift)

    def _see_unpublished(self, reading: TriggersReading, window: Window, at: float, shift: float) -> None:
        for fault in reading.faults:
            if fault.reason == "switched_off":
                since = min(at, (fault.since_stamp or at) + shift)
                self.switched_off.setdefault(fault.workflow_id, SwitchedOff(since)).triggers = fault.triggers
        silences = [mute for mute in window.deployment.mutes if mute.finding == "trigger_failing"]
        for workflow_id, entry in list(self.switched_off.items()):
            workflow = window.workflows.get(workflow_id)
            if workflow is None or workflow.active or workflow.archived:
                del self.switched_off[workflow_id]
            elif entry.silenced_until is None or at < entry.silenced_until:
                names = (switched_off_key(workflow_id), switched_off_key(), workflow_id, workflow.name)
                naming = (
                    mute for mute in silences if mute.subject in names and (mute.since or 0.0) >= entry.at
                )
                entry.silenced_until = next((mute.until for mute in naming), None)
